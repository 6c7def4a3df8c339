// Writes out the eigenvectors of many merges, one below the other, from a few numbers for each row and each column.
// `Merges` in blasgraph/linalg/eigen/merges.py explains those.

#include "view.cl"

enum { POLE, EXACT_WEIGHT, RANK, WEIGHT };  // the columns of `rows`
enum { ORIGIN, OFFSET, SCALE, RUN_START, OWN_RANK, OWN_ELEMENT };  // and those of `cols`

#define ROWS(column) data_rows[position(rows, i, column)]
#define COLS(column) data_cols[position(cols, vector, column)]

// C starts at (`top`, `left`) of the whole, and `rows` at `top`. A work-group takes GROUP_ROWS rows.
KERNEL(ITEMS) void merge_vectors(global const real *data_rows, View rows, global const real *data_cols, View cols,
                                 global real *data, View c, int top, int left, int width) {
    int first = get_group_id(0) * GROUP_ROWS, end = smaller(first + GROUP_ROWS, c.rows);
    for (int j = get_local_id(0); j < c.cols; j += ITEMS) {
        for (int i = first; i < end; i++) {
            int vector = (top + i) / width * width + left + j;
            real element;
            if (vector >= cols.rows) {
                element = 0;
            } else if (COLS(OFFSET) != 0) {
                element = ROWS(EXACT_WEIGHT) / ((ROWS(POLE) - COLS(ORIGIN)) - COLS(OFFSET)) * COLS(SCALE);
            } else if (ROWS(RANK) == COLS(OWN_RANK)) {
                element = COLS(OWN_ELEMENT);
            } else {
                element = COLS(RUN_START) <= ROWS(RANK) && ROWS(RANK) < COLS(OWN_RANK) ? ROWS(WEIGHT) * COLS(SCALE) : 0;
            }
            data[position(c, i, j)] = element;
        }
    }
}
