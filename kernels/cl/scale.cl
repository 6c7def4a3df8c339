// Y = alpha X + beta Y, where X is the sum of `layers` matrices that lie one after the other (none, one, or the
// slices of a product). A work-group takes a TILE x TILE square. Y is row-major, or the launcher transposes both.

#include "long_sums.cl"
#include "view.cl"

// A factor of one is left out, so that a copy keeps every bit.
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

KERNEL(ITEMS) void scale(global const number *data_x, View x, int layers, global number *data_y, View y, number alpha,
                         number beta) {
    local number turned[TILE][TILE + 1];  // the extra column keeps rows in different banks
    int across = ceil_div(y.cols, TILE), top = get_group_id(0) / across * TILE, left = get_group_id(0) % across * TILE;
    int rows = smaller(TILE, y.rows - top), cols = smaller(TILE, y.cols - left);

#if ITEMS == 1
    // A CPU moves whole vectors only in a loop without guards.
    if (layers == 1 && equals_real(alpha, 1) && equals_real(beta, 0) && x.col_stride == 1 && y.col_stride == 1 &&
        !x.conjugated && is_plain(y, top, left, TILE, TILE)) {
        for (int i = top; i < top + TILE; i++) {
            number row[TILE];
            UNROLL for (int j = 0; j < TILE; j++) row[j] = data_x[position(x, i, left) + j];
            UNROLL for (int j = 0; j < TILE; j++) data_y[position(y, i, left) + j] = row[j];
        }
        return;
    }
#endif

    // A column-major X is read down its columns and turned in local memory, so that both sides are coalesced.
    bool turn = !x.row_major;
    EACH_OF(j, turn ? cols : 0, i, rows)
        if (is_stored(y, top + i, left + j)) turned[i][j] = term(data_x, x, layers, top + i, left + j, alpha);
    AWAIT_GROUP();
    EACH_OF(i, rows, j, cols)
        if (is_stored(y, top + i, left + j))
            update_element(data_y, y, top + i, left + j,
                           turn ? turned[i][j] : term(data_x, x, layers, top + i, left + j, alpha), beta);
}
