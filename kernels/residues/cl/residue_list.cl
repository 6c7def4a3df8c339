// Lists the blocks that the guard has accepted, so that the multiply's work-groups can share them equally. It also
// counts their multiply-adds, for the job's trace.
//
// There is one work-group. Each work-item counts the accepted blocks in its own run of block numbers. It then adds up
// the counts of the runs before its own, which tells it where in the list to write its blocks.

#include "residue_blocks.cl"

// Counts the elements (i, j) of a rectangle for which j < i + reach.
INLINE int up_to_diagonal(int rows, int cols, int reach) {
    int first = clamp(1 - reach, 0, rows), end = clamp(cols - reach, first, rows);  // the rows that the diagonal cuts
    return (end - first) * (first + end - 1 + 2 * reach) / 2 + (rows - end) * cols;
}

INLINE int count_stored(View c, Corner corner) {
    int rows = smaller(BLOCK_ROWS, c.rows - corner.top), cols = smaller(TILE_COLS, c.cols - corner.left);
    if (c.structure == GENERAL) return rows * cols;
    int ahead = corner.top - corner.left;
    return c.lower ? up_to_diagonal(rows, cols, ahead + 1) : rows * cols - up_to_diagonal(rows, cols, ahead);
}

typedef struct {
    long elements;
    int accepted, refused, moduli;
} Run;

KERNEL(ITEMS) void list_accepted(PRODUCT_PARAMETERS, global long *reports, int report, int is_continued) {
    local Run runs[ITEMS];
    int item = get_local_id(0), length = ceil_div(product.blocks, ITEMS);
    int first = item * length, end = smaller(first + length, product.blocks);
    Run own = {0, 0, 0, 0};
    for (int block = first; block < end; block++) {
        Corner corner = block_corner(product.c, block);
        int verdict = verdict_on(scratch, product.c, corner);
        own.refused += verdict == REFUSED && is_inside(product.c, corner);
        if (verdict == REFUSED) continue;
        own.elements += count_stored(product.c, corner);
        own.accepted++;
        own.moduli = max(own.moduli, verdict);
    }
    runs[item] = own;
    barrier(CLK_LOCAL_MEM_FENCE);

    Run so_far = {0, 0, 0, 0};
    for (int other = 0; other <= item; other++) {
        so_far.elements += runs[other].elements;
        so_far.accepted += runs[other].accepted;
        so_far.refused += runs[other].refused;
        so_far.moduli = max(so_far.moduli, runs[other].moduli);
    }
    for (int block = first, place = so_far.accepted - own.accepted; block < end; block++) {
        if (verdict_on(scratch, product.c, block_corner(product.c, block)) != REFUSED)
            accepted_in(scratch, product)[place++] = block;
    }
    if (item == ITEMS - 1) {
        global Summary *summary = summary_in(scratch);
        summary->accepted = so_far.accepted;
        summary->refused = so_far.refused;
        summary->moduli = so_far.moduli;
        reports[report] = (is_continued ? reports[report] : 0) + so_far.elements * product.left.depth;
    }
}
