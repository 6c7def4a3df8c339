// Y = alpha X + beta Y. This also copies, transposes and mirrors matrices, and joins the slices of a product.
//
// X is the sum of `layers` matrices that lie one after the other in memory. With no layers, Y is only scaled.
// A work-group takes a square of TILE x TILE elements. The launcher transposes both if Y is not row-major.

#include "long_sums.cl"
#include "view.cl"

// alpha X[i, j]. An alpha of one is not multiplied by, so that a copy keeps every bit.
INLINE number term(global const number *data, View x, int layers, int i, int j, number alpha) {
    if (layers == 0) return 0;
    number sum = read_plain(data, x, i, j), rest = 0;
    for (int layer = 1; layer < layers; layer++) {
        x.offset += (long)x.rows * x.cols;
        rest += read_plain(data, x, i, j);
        BANK(number, sum, rest);
    }
    return equals_real(alpha, 1) ? sum : scaled(alpha, sum);
}

// Shares a rectangle out among the work-items, so that neighbours differ in `minor`.
#define EACH_OF(major, majors, minor, minors)                                                  \
    for (int major = get_local_id(0) / TILE; major < (majors); major += ceil_div(ITEMS, TILE)) \
        for (int minor = get_local_id(0) % TILE; minor < (minors); minor += smaller(ITEMS, TILE))

// A GPU reaches its bandwidth only with several loads under way for each work-item. So this loop has no branches.
INLINE void load_square(local number (*square)[TILE + 1], global const number *data, View x, int top, int left) {
    int major = get_local_id(0) / TILE, minor = get_local_id(0) % TILE;
    UNROLL for (int pass = 0; pass < (ITEMS > 1 ? TILE * TILE / ITEMS : 0); pass++, major += ITEMS / TILE) {
        int i = x.row_major ? major : minor, j = x.row_major ? minor : major;
        square[i][j] = read_plain(data, x, top + i, left + j);
    }
}

KERNEL(ITEMS) void scale(global const number *data_x, View x, int layers, global number *data_y, View y, number alpha,
                         number beta) {
    local number square[TILE][TILE + 1];  // the extra column keeps rows in different banks
    int across = ceil_div(y.cols, TILE), top = get_group_id(0) / across * TILE, left = get_group_id(0) % across * TILE;
    int rows = smaller(TILE, y.rows - top), cols = smaller(TILE, y.cols - left);
    bool copies = layers == 1 && equals_real(alpha, 1) && equals_real(beta, 0);
    bool copies_all = copies && is_plain(y, top, left, TILE, TILE);

#if ITEMS == 1
    // A CPU moves whole vectors only in a loop without bounds checks.
    if (copies_all && x.col_stride == 1 && y.col_stride == 1 && !x.conjugated) {
        for (int i = top; i < top + TILE; i++) {
            number row[TILE];
            UNROLL for (int j = 0; j < TILE; j++) row[j] = data_x[position(x, i, left) + j];
            UNROLL for (int j = 0; j < TILE; j++) data_y[position(y, i, left) + j] = row[j];
        }
        return;
    }
#endif

    // Neighbouring work-items should touch neighbouring memory. So a column-major X is read down its columns into
    // local memory, and from there along its rows.
    bool turn = !x.row_major, loads_all = ITEMS > 1 && copies_all;
    if (loads_all) {
        load_square(square, data_x, x, top, left);
    } else {
        EACH_OF(j, turn ? cols : 0, i, rows)
            if (is_stored(y, top + i, left + j)) square[i][j] = term(data_x, x, layers, top + i, left + j, alpha);
    }
    AWAIT_GROUP();
    EACH_OF(i, rows, j, cols)
        if (is_stored(y, top + i, left + j))
            update_element(data_y, y, top + i, left + j,
                           turn || loads_all ? square[i][j] : term(data_x, x, layers, top + i, left + j, alpha), beta);
}
