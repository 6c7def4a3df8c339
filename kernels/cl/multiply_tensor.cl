// The product on NVIDIA's float64 matrix units. The factors pass through a ring of STAGES stages of local memory,
// each DEPTH terms deep. A warp is 8 x 4 lanes, and holds 8 PATCH_ROWS x 4 PATCH_COLS sums.

#define ROW_OF(i) ((i) * 8)
#define COL_OF(j) ((j) / 2 * 8 + (j) % 2)

#include "store.cl"
#include "tiles.cl"
#include "ptx.cl"

#define WARP_ROWS (8 * PATCH_ROWS)
#define WARP_COLS (4 * PATCH_COLS)
#define WARPS_DOWN (TILE_ROWS / WARP_ROWS)
#define WARPS (WARPS_DOWN * TILE_COLS * PARTS / WARP_COLS)
#define ITEMS (32 * WARPS)

#define PANEL LEFT_PANEL
#define PANEL_PAIRS (PANEL * DEPTH / 2)
#define A_PANELS (TILE_ROWS / PANEL)
#define PANELS (A_PANELS + TILE_COLS * PARTS / PANEL)

typedef double2 Stage[PANELS][PANEL_PAIRS];  // A's panels, then B's
typedef global const double2 *Sources[PANELS];

// `a` and `b` point at this lane's pair in the warp's first 16 x 4 piece of each factor.
INLINE void accumulate(double2 sums[PATCH_ROWS][PATCH_PAIRS], local const double2 *a, local const double2 *b) {
    UNROLL for (int k = 0; k < DEPTH; k += 4) {
        double2 from_a[PATCH_ROWS / 2], from_b[PATCH_PAIRS / 2];
        UNROLL for (int i = 0; i < PATCH_ROWS / 2; i++) from_a[i] = a[k * PANEL / 2 + i * 32];
        UNROLL for (int p = 0; p < PATCH_PAIRS / 2; p++) from_b[p] = b[k * PANEL / 2 + p * 32];
        UNROLL for (int i = 0; i < PATCH_ROWS; i += 2) {
            UNROLL for (int p = 0; p < PATCH_PAIRS; p++)
                multiply_fragments(&sums[i][p], &sums[i + 1][p], from_a[i / 2],
                                   p % 2 ? from_b[p / 2].y : from_b[p / 2].x);
        }
    }
}

#if HOPPER

// Bulk copies feed the ring. Each stage has two gates, so no warp ever waits for the whole group.
typedef struct {
    ulong filled[STAGES], drained[STAGES];
} Gates;

INLINE void fill(local Stage *ring, local Gates *gates, Sources sources, uint step) {
    uint stage = step % STAGES;
    if (step >= STAGES) wait_at(&gates->drained[stage], step / STAGES - 1);
    arrive_announcing(&gates->filled[stage], sizeof(Stage));
    UNROLL for (int panel = 0; panel < PANELS; panel++)
        copy_in_bulk(ring[stage][panel], sources[panel] + (long)step * PANEL_PAIRS, PANEL_PAIRS * sizeof(double2),
                     &gates->filled[stage]);
}

INLINE void run_ring(local Stage *ring, local Gates *gates, Sources sources, uint steps, uint pair_a, uint pair_b,
                     double2 sums[PATCH_ROWS][PATCH_PAIRS]) {
    uint item = get_local_id(0);
    if (item == 0) {
        for (int stage = 0; stage < STAGES; stage++) {
            open_after(&gates->filled[stage], 1);
            open_after(&gates->drained[stage], WARPS);
        }
        for (uint step = 0; step < STAGES - 1 && step < steps; step++) fill(ring, gates, sources, step);
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    _Pragma("unroll 1") for (uint step = 0; step < steps; step++) {
        uint stage = step % STAGES;
        wait_at(&gates->filled[stage], step / STAGES);
        accumulate(sums, ring[stage][0] + pair_a, ring[stage][0] + pair_b);
        join_warp();
        if (item % 32 == 0) arrive(&gates->drained[stage]);
        // The warps take turns to refill the stage of the step before, which the others have most likely left by now.
        if (item == step % WARPS * 32 && step + STAGES - 1 < steps) fill(ring, gates, sources, step + STAGES - 1);
        join_warp();
    }
}

#else

// Without bulk copies every work-item copies its share of a stage, and the group meets once a step.
typedef char Gates;

INLINE void fill(local Stage *ring, Sources sources, uint step, uint steps) {
    if (step < steps) {
        UNROLL for (int e = 0; e < PANELS * PANEL_PAIRS; e += ITEMS) {
            uint panel = e / PANEL_PAIRS, pair = e % PANEL_PAIRS + get_local_id(0);
            copy_pair(ring[step % STAGES][panel] + pair, sources[panel] + (long)step * PANEL_PAIRS + pair);
        }
    }
    close_batch_of_copies();
}

INLINE void run_ring(local Stage *ring, local Gates *unused, Sources sources, uint steps, uint pair_a, uint pair_b,
                     double2 sums[PATCH_ROWS][PATCH_PAIRS]) {
    for (uint step = 0; step < STAGES - 1; step++) fill(ring, sources, step, steps);
    _Pragma("unroll 1") for (uint step = 0; step < steps; step++) {
        WAIT_FOR_ALL_BATCHES_BUT(STAGES - 2);
        barrier(CLK_LOCAL_MEM_FENCE);
        fill(ring, sources, step + STAGES - 1, steps);
        accumulate(sums, ring[step % STAGES][0] + pair_a, ring[step % STAGES][0] + pair_b);
    }
}

#endif

KERNEL(ITEMS) void multiply(global const double *a, global const double *b, Factors factors, global number *data,
                            View whole_c, number alpha, number beta) {
    local Stage ring[STAGES] __attribute__((aligned(128)));
    local Gates gates;
    View c = slice_of(whole_c);
    Corner tile = tile_corner(c);
    if (tile.left >= c.cols) return;
    int start = slice_start(factors.slice_depth);
    uint lane = get_local_id(0) % 32, warp = get_local_id(0) / 32;
    uint row = warp % WARPS_DOWN * WARP_ROWS, col = warp / WARPS_DOWN * WARP_COLS;

    Sources sources;
    UNROLL for (int panel = 0; panel < PANELS; panel++)
        sources[panel] = (global const double2 *)(
            panel < A_PANELS ? a + LEFT_START(factors, tile.top / PANEL + panel, c, start)
                             : b + RIGHT_START(factors, tile.left * PARTS / PANEL + panel - A_PANELS, c, start));
    uint pair_a = row / PANEL * PANEL_PAIRS + row % PANEL * 2 + lane;
    uint pair_b = (A_PANELS + col / PANEL) * PANEL_PAIRS + col % PANEL * 2 + lane;

    double2 sums[PATCH_ROWS][PATCH_PAIRS];
    UNROLL for (int e = 0; e < PATCH_ROWS * PATCH_PAIRS; e++) sums[e / PATCH_PAIRS][e % PATCH_PAIRS] = 0;
    run_ring(ring, &gates, sources, terms_of_row(factors, tile.top, start) / DEPTH, pair_a, pair_b, sums);
    store_patch(data, c, tile.top + row + lane / 4, tile.left + (col + lane % 4 * 2) / PARTS, alpha, beta, sums);
}
