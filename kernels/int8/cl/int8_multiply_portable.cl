// The int8 multiply in plain OpenCL C. It is slow, but lets tests run such products on any device.

#include "int8_jobs.cl"

INLINE uint16 chunk_of(global const uchar *squares, int count, int row, int along, int chunk) {
    global const uchar *square = squares + ((long)row / SQUARE * count + along) * SQUARE_BYTES;
    return convert_uint16(((global const uchar16 *)square)[place_in_square(row, chunk)]);
}

INLINE uint dot_product(Squares squares, int count, int row, int col) {
    uint16 sums = 0;
    for (int along = 0; along < count; along++) {
        for (int chunk = 0; chunk < CHUNKS; chunk++)
            sums += chunk_of(squares.left, count, row, along, chunk) *
                    chunk_of(squares.right, count, col, along, chunk);
    }
    uint4 four = sums.lo.lo + sums.lo.hi + sums.hi.lo + sums.hi.hi;
    return four.x + four.y + four.z + four.w;
}

KERNEL(ITEMS) void multiply(MULTIPLY_PARAMETERS, global uint *begun) {
    Jobs jobs = LIST_JOBS();
    EACH_JOB(number, jobs) {
        Job job = job_numbered(jobs, number);
        Squares squares = squares_of_job(a, b, product, job);
        Corner corner = block_corner(product.c, job.block);
        for (uint lane = get_local_id(0); lane < LANES; lane += ITEMS) {
            int2 first = first_sum(corner, lane);
            if (!has_sums(product, first)) continue;
            uint sums[16];
            for (int e = 0; e < 16; e++) {
                int2 at = first + (int2)(PATCH_ROW(e), PATCH_COL(e));
                int count = has_sums(product, at) ? jobs.squares : 0;
                sums[e] = dot_product(squares, count, at.x % BLOCK_ROWS, at.y % BLOCK_COLS);
            }
            keep_sums(sums_of(scratch, product, job.plane, job.block) + lane, sums, job.plane);
        }
    }
}
