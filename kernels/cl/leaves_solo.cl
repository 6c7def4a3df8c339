// trsm (if SOLVE) or trmm on the LEAF x LEAF diagonal blocks of a lower triangular A, for CPUs.
// One work-item takes one block (dimension 1) and LEAF_COLS columns of B (dimension 0).

#include "leaves.cl"
#include "strip.cl"

#define STRIPS (LEAF_COLS / STRIP)
#define ELEMENT(row, j) STRIP_ELEMENT((row)[(uint)(j) / STRIP], (uint)(j) % STRIP)
#define SET_ELEMENT(row, j, x) SET_STRIP_ELEMENT((row)[(uint)(j) / STRIP], (uint)(j) % STRIP, x)

typedef Strip Row[STRIPS];

// row += sign (the first `count` elements of A's row `i`, from column `first`) x
INLINE void add_rows(Row row, real sign, global const number *data, View a, int i, int first, Row *x, int count) {
    Row sums;
    UNROLL for (int s = 0; s < STRIPS; s++) sums[s] = row[s];
    for (int k = 0; k < count; k++) {
        number factor = sign * read_plain(data, a, i, first + k);
        UNROLL for (int s = 0; s < STRIPS; s++) sums[s] = add_multiple(sums[s], factor, x[k][s]);
    }
    UNROLL for (int s = 0; s < STRIPS; s++) row[s] = sums[s];
}

INLINE void divide_row(Row row, number divisor, int cols) {
#if PARTS == 1
    UNROLL for (int s = 0; s < STRIPS; s++) row[s].parts[0] /= divisor;
#else
    for (int j = 0; j < cols; j++) {
        number x = quotient(ELEMENT(row, j), divisor);
        SET_ELEMENT(row, j, x);
    }
#endif
}

KERNEL(1) void leaves(LEAF_PARAMETERS) {
    int top = get_group_id(1) * LEAF, left = get_group_id(0) * LEAF_COLS;
    int rows = smaller(LEAF, b.rows - top), cols = smaller(LEAF_COLS, b.cols - left);
    Row x[LEAF];
    for (int i = 0; i < rows; i++) {
        UNROLL for (int s = 0; s < STRIPS; s++) x[i][s] = zero_strip();
        for (int j = 0; j < cols; j++) {
            number element = data_b[position(b, top + i, left + j)];
            if (SOLVE) element = scaled(alpha, element);
            SET_ELEMENT(x[i], j, element);
        }
    }
    // A solve needs the rows above it finished, and a product needs them untouched.
    for (int done = 0; done < rows; done++) {
        int i = SOLVE ? done : rows - 1 - done;
        number diagonal = read_element(data_a, a, top + i, top + i);
        if (!SOLVE && !a.unit) {
            UNROLL for (int s = 0; s < STRIPS; s++) x[i][s] = add_multiple(zero_strip(), diagonal, x[i][s]);
        }
        add_rows(x[i], SOLVE ? -1 : 1, data_a, a, top + i, top, x, i);
        if (SOLVE && !a.unit) divide_row(x[i], diagonal, cols);
    }
    for (int i = 0; i < rows; i++)
        for (int j = 0; j < cols; j++) {
            data_b[position(b, top + i, left + j)] = SOLVE ? ELEMENT(x[i], j) : scaled(alpha, ELEMENT(x[i], j));
#if PACKS
            pack_element(packed + offset, pitch, top + i, left + j, ELEMENT(x[i], j));
#endif
        }
}
