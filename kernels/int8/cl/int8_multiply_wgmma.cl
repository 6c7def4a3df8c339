// The int8 multiply for compute capability 9.0. Its instruction, `wgmma`, is run by four warps together, reads both
// factors from local memory, and goes on in the background.
//
// A work-group computes a block. Two teams of four warps each hold 64 of its rows. One work-item of a ninth warp, the
// feeder, copies squares of the factors into a ring of stages. A stage has two gates (see ptx_copies.cl): `filled`
// opens when its copies have arrived, and `drained` when both teams have used it. The feeder goes on into the next job
// while the teams store the sums of the last one.
//
// The OpenCL compiler refuses `wgmma`. So those lines are written as PTX comments, which programs.py then uncomments.

#include "int8_jobs.cl"
#include "ptx_copies.cl"

#define STAGES 4
#define FEEDER 256  // the first work-item of the ninth warp
#define SUMS 128    // that a work-item holds
#define FEWEST_PACED_SQUARES 24  // the factors of shorter jobs stay in the cache anyway

typedef uchar Stage[3][SQUARE_BYTES];  // a square of the left factor, and two of the right

typedef struct {
    ulong filled[STAGES], drained[STAGES];
} Gates;

// The operand that tells `wgmma` where rows lie in local memory: their address, that eight rows take 1024 bytes, and
// that their chunks are shuffled as in `place_in_square`.
INLINE ulong descriptor(local const uchar *rows) {
    return 1UL << 62 | (1024UL / 16) << 32 | 1UL << 16 | (SHARED(rows) & 0x3ffff) / 16;
}

#define FOUR(i) "+r"(sums[i]), "+r"(sums[i + 1]), "+r"(sums[i + 2]), "+r"(sums[i + 3])
#define SIXTEEN(i) FOUR(i), FOUR(i + 4), FOUR(i + 8), FOUR(i + 12)

// Starts to add 32 terms to the team's 64 x 256 sums. If `keep` is 0, the old sums are overwritten instead.
INLINE void start_product(uint sums[SUMS], ulong left, ulong right, uint keep) {
    __asm__ volatile(
        ONLY_SM_90A "{ .reg .pred p; setp.ne.b32 p, %130, 0; wgmma.mma_async.sync.aligned.m64n256k32.s32.u8.u8 {"
        "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, %16, %17, %18, %19, %20, %21, %22,"
        " %23, %24, %25, %26, %27, %28, %29, %30, %31, %32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, "
        "%43, %44, %45, %46, %47, %48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63,"
        " %64, %65, %66, %67, %68, %69, %70, %71, %72, %73, %74, %75, %76, %77, %78, %79, %80, %81, %82, %83, "
        "%84, %85, %86, %87, %88, %89, %90, %91, %92, %93, %94, %95, %96, %97, %98, %99, %100, %101, %102, %103, "
        "%104, %105, %106, %107, %108, %109, %110, %111, %112, %113, %114, %115, %116, %117, %118, %119, %120, "
        "%121, %122, %123, %124, %125, %126, %127"
        "}, %128, %129, p; }"
        : SIXTEEN(0), SIXTEEN(16), SIXTEEN(32), SIXTEEN(48), SIXTEEN(64), SIXTEEN(80), SIXTEEN(96), SIXTEEN(112)
        : "l"(left), "l"(right), "r"(keep));
}

// Starts a stage's products, and returns when those of the stage before have ended.
INLINE void start_stage(uint sums[SUMS], local Stage *stage, bool first) {
    ulong left = descriptor((*stage)[0] + get_local_id(0) / 128 * (SQUARE_BYTES / 2)), right = descriptor((*stage)[1]);
    __asm__ volatile(ONLY_SM_90A "wgmma.fence.sync.aligned;" ::: "memory");
    UNROLL for (uint chunk = 0; chunk < CHUNKS; chunk += 2)
        start_product(sums, left + chunk, right + chunk, !first || chunk);
    __asm__ volatile(ONLY_SM_90A "wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 1;" ::: "memory");
}

INLINE void await_sums(uint sums[SUMS]) {
    __asm__ volatile(ONLY_SM_90A "wgmma.wait_group.sync.aligned 0;" ::: "memory");
    UNROLL for (int e = 0; e < SUMS; e++) __asm__ volatile("" : "+r"(sums[e]) :: "memory");  // uses must come later
}

INLINE void leave_stage(local Gates *gates, uint turn) {
    if (get_local_id(0) % 128 == 0) arrive(&gates->drained[turn % STAGES]);
}

// Groups that share squares find them in the cache only while they are level along k, and left alone they drift apart.
// So a feeder starts a long job only when all others are about to start theirs. That is only for speed, and the wait
// is bounded by about the time of a job. The last job to begin sets the counter back to zero.
INLINE void keep_pace(global uint *begun, Jobs jobs, uint number) {
    if (jobs.squares < FEWEST_PACED_SQUARES) return;
    __asm__ volatile("red.relaxed.gpu.global.inc.u32 [%0], %1;" :: "l"(begun), "r"(jobs.count - 1) : "memory");
    uint groups = get_num_groups(0), all = number - number % groups + groups;
    int tries = number + groups < jobs.count ? 2 * jobs.squares : 0;
    while (tries > 0 && *(volatile global uint *)begun < all) tries--;
}

INLINE void feed(local Stage *ring, local Gates *gates, global const uchar *a, global const uchar *b, Product product,
                 Jobs jobs, global uint *begun) {
    uint turn = 0;
    long length = (long)jobs.squares * SQUARE_BYTES;
    EACH_JOB(number, jobs) {
        Squares squares = squares_of_job(a, b, product, job_numbered(jobs, number));
        keep_pace(begun, jobs, number);
        for (long along = 0; along < length; along += SQUARE_BYTES, turn++) {
            uint stage = turn % STAGES;
            local ulong *filled = &gates->filled[stage];
            if (turn >= STAGES) wait_at(&gates->drained[stage], turn / STAGES - 1);
            arrive_announcing(filled, sizeof(Stage));
            copy_in_bulk(ring[stage][0], squares.left + along, SQUARE_BYTES, filled);
            copy_in_bulk(ring[stage][1], squares.right + along, SQUARE_BYTES, filled);
            copy_in_bulk(ring[stage][2], squares.right + length + along, SQUARE_BYTES, filled);
        }
    }
}

INLINE void consume(local Stage *ring, local Gates *gates, global uchar *scratch, Product product, Jobs jobs) {
    uint item = get_local_id(0), turn = 0, sums[SUMS];
    UNROLL for (int e = 0; e < SUMS; e++) sums[e] = 0;
    EACH_JOB(number, jobs) {
        Job job = job_numbered(jobs, number);
        _Pragma("unroll 1") for (int along = 0; along < jobs.squares; along++, turn++) {
            wait_at(&gates->filled[turn % STAGES], turn / STAGES);
            start_stage(sums, ring + turn % STAGES, along == 0);
            if (along) leave_stage(gates, turn - 1);
        }
        await_sums(sums);
        leave_stage(gates, turn - 1);
        // A warp holds a row of pieces.
        global uint4 *chunks = sums_of(scratch, product, job.plane, job.block);
        chunks += item / 32 * PIECES_ACROSS * 32 + item % 32;
        UNROLL for (int piece = 0; piece < PIECES_ACROSS; piece++)
            keep_sums(chunks + piece * 32, sums + piece * 16, job.plane);
    }
}

KERNEL(ITEMS) void multiply(MULTIPLY_PARAMETERS, global uint *begun) {
    local Stage ring[STAGES] __attribute__((aligned(1024)));
    local Gates gates;
    uint item = get_local_id(0);
    if (item < STAGES) {
        open_after(&gates.filled[item], 1);
        open_after(&gates.drained[item], 2);
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    Jobs jobs = LIST_JOBS();
    if (item == FEEDER)
        feed(ring, &gates, a, b, product, jobs, begun);
    else if (item < FEEDER)
        consume(ring, &gates, scratch, product, jobs);
}
