// trsm and trmm on the LEAF x LEAF diagonal blocks of a lower triangular A, for GPUs.
// A work-group takes one block (dimension 1) and LEAF_COLS columns of B (dimension 0), which it holds in registers:
// a work-item has every CHUNK-th row of one column. The group works through A in chunks of CHUNK columns. It finishes
// the chunk's own rows of B in local memory, and then adds their multiples to the rows below.

#include "view.cl"

#define CHUNK (ITEMS / LEAF_COLS)
#define CHUNKS (LEAF / CHUNK)
#define LOADS (LEAF * CHUNK / ITEMS)

typedef number Columns[LEAF][CHUNK + 1];  // the extra column keeps rows in different banks
typedef number Rows[LEAF_COLS][CHUNK + 1];

INLINE int2 in_memory_order(View a, uint e) {
    return is_row_major(a) ? (int2)(e / CHUNK, e % CHUNK) : (int2)(e % LEAF, e / LEAF);
}

INLINE void fetch_chunk(number fetched[LOADS], global const number *data, View a, int top, int chunk) {
    UNROLL for (int l = 0; l < LOADS; l++) {
        int2 at = in_memory_order(a, l * ITEMS + get_local_id(0)) + (int2)(top, top + chunk * CHUNK);
        fetched[l] = is_stored(a, at.x, at.y) ? read_plain(data, a, at.x, at.y) : from_real(1);
    }
}

// Substitution within a chunk, for one column of B.
INLINE void substitute(local number *column, local number (*diagonal_block)[CHUNK + 1], bool unit) {
    number x[CHUNK];
    UNROLL for (int i = 0; i < CHUNK; i++) x[i] = column[i];
    UNROLL for (int k = 0; k < CHUNK; k++) {
        if (!unit) x[k] = quotient(x[k], diagonal_block[k][k]);
        UNROLL for (int i = k + 1; i < CHUNK; i++) x[i] = add_product(x[i], -diagonal_block[i][k], x[k]);
    }
    UNROLL for (int i = 0; i < CHUNK; i++) column[i] = x[i];
}

INLINE void leaf(bool solve, global const number *data_a, View a, global number *data_b, View b, number alpha,
                 local Columns columns, local Rows rows) {
    uint item = get_local_id(0), lane = item % CHUNK, col = item / CHUNK;
    int top = get_group_id(1) * LEAF, j = get_group_id(0) * LEAF_COLS + col;
    int chunks = ceil_div(smaller(LEAF, b.rows - top), CHUNK);

    number x[CHUNKS], fetched[LOADS];
    fetch_chunk(fetched, data_a, a, top, solve ? 0 : chunks - 1);
    UNROLL for (int q = 0; q < CHUNKS; q++) {
        int i = top + q * CHUNK + lane;
        x[q] = i < b.rows && j < b.cols ? data_b[position(b, i, j)] : (number)0;
    }
    if (solve) {
        UNROLL for (int q = 0; q < CHUNKS; q++) x[q] = scaled(alpha, x[q]);
    }

    // A solve needs the rows above a chunk finished, and a product needs them untouched.
    for (int done = 0; done < chunks; done++) {
        int chunk = solve ? done : chunks - 1 - done;
        UNROLL for (int l = 0; l < LOADS; l++) {
            int2 at = in_memory_order(a, l * ITEMS + item);
            columns[at.x][at.y] = fetched[l];
        }
        number own = 0;
        UNROLL for (int q = 0; q < CHUNKS; q++) own = q == chunk ? x[q] : own;
        rows[col][lane] = own;
        barrier(CLK_LOCAL_MEM_FENCE);
        if (done + 1 < chunks) fetch_chunk(fetched, data_a, a, top, solve ? chunk + 1 : chunk - 1);

        if (solve) {
            if (item < LEAF_COLS) substitute(rows[item], columns + chunk * CHUNK, a.unit);
            barrier(CLK_LOCAL_MEM_FENCE);
            own = rows[col][lane];
        } else {
            local const number *factors = columns[chunk * CHUNK + lane];
            if (!a.unit) own = add_product(0, factors[lane], own);
            for (int k = 0; k < lane; k++) own = add_product(own, factors[k], rows[col][k]);
        }

        number terms[CHUNK];
        UNROLL for (int k = 0; k < CHUNK; k++) terms[k] = solve ? -rows[col][k] : rows[col][k];
        UNROLL for (int q = 0; q < CHUNKS; q++) {
            if (q == chunk) x[q] = own;
            if (q > chunk) {
                UNROLL for (int k = 0; k < CHUNK; k++) x[q] = add_product(x[q], columns[q * CHUNK + lane][k], terms[k]);
            }
        }
        barrier(CLK_LOCAL_MEM_FENCE);
    }

    UNROLL for (int q = 0; q < CHUNKS; q++) {
        int i = top + q * CHUNK + lane;
        if (i < b.rows && j < b.cols) data_b[position(b, i, j)] = solve ? x[q] : scaled(alpha, x[q]);
    }
}

KERNEL(ITEMS) void trsm_leaves(global const number *data_a, View a, global number *data_b, View b, number alpha) {
    local Columns columns;
    local Rows rows;
    leaf(true, data_a, a, data_b, b, alpha, columns, rows);
}

KERNEL(ITEMS) void trmm_leaves(global const number *data_a, View a, global number *data_b, View b, number alpha) {
    local Columns columns;
    local Rows rows;
    leaf(false, data_a, a, data_b, b, alpha, columns, rows);
}
