// The int8 multiply for compute capability 8.x and 12.x, within the 48 KiB of local memory that those allow.
//
// A work-group of eight warps computes a block, and each warp holds a column of its pieces. No other warp needs that
// warp's rows of the right factor, so it loads them straight into registers. All warps need the whole left factor, so
// each copies 16 rows of it into local memory, in the order in which the matrix instruction takes them.
// They go along k by half a square at a time, and load the next half while they multiply.

#include "int8_jobs.cl"

#define PIECES_DOWN (BLOCK_ROWS / 16)
#define SQUARE_CHUNKS (SQUARE * CHUNKS)

// Four lanes share a row, and the terms may be summed in any order. So each lane loads one whole chunk of each half of
// a square, and gives 8 of its 16 terms to each of two instructions.
#define HALVES 2

typedef uint4 Stage[PIECES_DOWN][2][32];

// Lane 4 g + t gives terms of rows g and g + 8 on the left, interleaved, and of row g on the right.
INLINE void add_32_terms(uint sums[4], uint4 left, uint2 right) {
    __asm__("mma.sync.aligned.m16n8k32.row.col.s32.u8.u8.s32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, "
            "{%0, %1, %2, %3};"
            : "+r"(sums[0]), "+r"(sums[1]), "+r"(sums[2]), "+r"(sums[3])
            : "r"(left.x), "r"(left.y), "r"(left.z), "r"(left.w), "r"(right.x), "r"(right.y));
}

INLINE uint own_lane(void) { return (uint)get_local_id(0) % 32; }
INLINE uint own_warp(void) { return (uint)get_local_id(0) / 32; }

// Loads the lane's chunks of two of the 16 rows, from half number `which` of their square.
INLINE void fetch_16_rows(uint4 chunks[2], global const uint4 *rows, int which) {
    rows += place_in_square(own_lane() / 4, own_lane() % 4 + 4 * which);
    chunks[0] = rows[0];
    chunks[1] = rows[8 * CHUNKS];
}

INLINE void fetch_32_rows(uint4 chunks[4], global const uint4 *rows, int which) {
    fetch_16_rows(chunks, rows, which);
    fetch_16_rows(chunks + 2, rows + 16 * CHUNKS, which);
}

INLINE void stage_left(local Stage *stage, const uint4 chunks[2]) {
    (*stage)[own_warp()][0][own_lane()] = (uint4)(chunks[0].x, chunks[1].x, chunks[0].y, chunks[1].y);
    (*stage)[own_warp()][1][own_lane()] = (uint4)(chunks[0].z, chunks[1].z, chunks[0].w, chunks[1].w);
}

INLINE void add_half(uint sums[PIECES_DOWN][16], local const Stage *stage, const uint4 right[4]) {
    UNROLL for (int e = 0; e < 2 * PIECES_DOWN; e++) {
        int second = e / PIECES_DOWN, piece = e % PIECES_DOWN;
        uint4 left = (*stage)[piece][second][own_lane()];
        UNROLL for (int j = 0; j < 4; j++) add_32_terms(sums[piece] + 4 * j, left, second ? right[j].hi : right[j].lo);
    }
}

KERNEL(ITEMS) void multiply(MULTIPLY_PARAMETERS, global uint *begun) {
    local Stage stages[HALVES];
    uint first_col = own_warp() * 32;
    Jobs jobs = LIST_JOBS();
    EACH_JOB(number, jobs) {
        Job job = job_numbered(jobs, number);
        Squares squares = squares_of_job(a, b, product, job);
        global const uint4 *left = (global const uint4 *)squares.left + own_warp() * 16 * CHUNKS;
        global const uint4 *right = (global const uint4 *)squares.right + first_col % SQUARE * CHUNKS;
        right += (long)(first_col / SQUARE) * jobs.squares * SQUARE_CHUNKS;

        uint sums[PIECES_DOWN][16];
        UNROLL for (int e = 0; e < PIECES_DOWN * 16; e++) sums[e / 16][e % 16] = 0;
        uint4 left_chunks[2], right_chunks[HALVES][4];
        fetch_16_rows(left_chunks, left, 0);
        fetch_32_rows(right_chunks[0], right, 0);
        _Pragma("unroll 1") for (int remaining = jobs.squares - 1; remaining >= 0; remaining--) {
            UNROLL for (int which = 0; which < HALVES; which++) {
                int next = 1 - which, onwards = which && remaining ? SQUARE_CHUNKS : 0;  // the last fetch is not used
                stage_left(stages + which, left_chunks);
                // These loads come before the barrier, or the assembler would delay them until their first use.
                fetch_16_rows(left_chunks, left += onwards, next);
                fetch_32_rows(right_chunks[next], right += onwards, next);
                barrier(CLK_LOCAL_MEM_FENCE);
                add_half(sums, stages + which, right_chunks[which]);
            }
        }
        global uint4 *chunks = sums_of(scratch, product, job.plane, job.block) + get_local_id(0);
        UNROLL for (int piece = 0; piece < PIECES_DOWN; piece++)
            keep_sums(chunks + piece * ITEMS, sums[piece], job.plane);
    }
}
