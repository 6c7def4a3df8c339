// The jobs of the int8 multiply in a product by residues.
//
// The kernel is launched twice. First it multiplies the magnitudes of all blocks, if the guard needs them. Then it is
// launched with `guarded` set, and multiplies the residues of the accepted blocks. The host does not know how many jobs
// there are, so it launches a fixed number of work-groups, which take them in turn.

#include "residue_blocks.cl"

#define MULTIPLY_PARAMETERS PRODUCT_PARAMETERS, int guarded
#define LIST_JOBS() list_jobs(scratch, product, guarded)

typedef struct {
    global const int *accepted;  // the numbers of the accepted blocks; null before the guard
    int blocks, count;
    int squares;  // along k, in each job
} Jobs;

INLINE Jobs list_jobs(global uchar *scratch, Product product, bool guarded) {
    Summary summary = *summary_in(scratch);
    Jobs jobs = {0, product.blocks, 0, count_squares(product.left, guarded ? 0 : MAGNITUDES)};
    if (guarded) {
        jobs.accepted = accepted_in(scratch, product);
        jobs.blocks = summary.accepted;
        jobs.count = PARTS * summary.accepted * summary.moduli;
    } else if (summary.on_all == REFUSED) {
        jobs.count = PARTS * product.blocks;
    }
    return jobs;
}

// Jobs are numbered plane by plane, so that work-groups that run at the same time read the same cached squares.
INLINE Job job_numbered(Jobs jobs, int number) {
    Job job = {number / jobs.blocks, number % jobs.blocks};
    if (jobs.accepted)
        job.block = jobs.accepted[job.block];
    else
        job.plane += MAGNITUDES;
    return job;
}

INLINE Squares squares_of_job(global const uchar *a, global const uchar *b, Product product, Job job) {
    Corner corner = block_corner(product.c, job.block);
    int col = corner.left < product.c.cols ? corner.left : 0;
    int left_plane = holds_magnitudes(job.plane) ? job.plane - job.plane % PARTS : job.plane;
    Squares squares = {squares_of(a, product.left, left_plane, corner.top),
                       squares_of(b, product.right, job.plane, col)};
    return squares;
}

// Reduces each of a lane's 16 sums to one byte: its residue, or for magnitudes a tiny float.
INLINE void keep_sums(global uint4 *chunk, const uint sums[16], int plane) {
    uint words[4] = {0, 0, 0, 0};
    if (holds_magnitudes(plane)) {
        UNROLL for (int e = 0; e < 16; e++) words[e / 4] += byte_of_magnitude(sums[e]) << e % 4 * 8;
    } else {
        uint modulus = moduli[plane / PARTS], reciprocal = reciprocals[plane / PARTS];
        UNROLL for (int e = 0; e < 16; e++) words[e / 4] += residue(sums[e], modulus, reciprocal) << e % 4 * 8;
    }
    *chunk = as_chunk(words);
}
