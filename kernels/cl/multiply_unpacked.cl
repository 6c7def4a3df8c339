// The product on the matrix units in one launch, straight from the memory of two general factors.

#include "ring.cl"

KERNEL(ITEMS) void multiply(global const number *data_a, View a, global const number *data_b, View b, int slice_depth,
                            global number *data_c, View whole_c, number alpha, number beta) {
    local Stage stages[STAGES] __attribute__((aligned(128)));
    View c = slice_of(whole_c);
    Corner tile = tile_corner(c);
    if (tile.left >= c.cols) return;
    int start = slice_start(slice_depth), depth = smaller(slice_depth, a.cols - start);
    Ring ring = start_ring(stages, data_a, a, data_b, b, tile, start, start + depth);
    Sums sums;
    EACH_SUM(i, p) sums[i][p] = 0;
    add_stages(sums, &ring, ceil_div(depth, TERMS));
    store_sums(data_c, c, tile, alpha, beta, sums);
    stop_ring();
}
