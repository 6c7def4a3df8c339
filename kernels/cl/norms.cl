// The 2-norm of each row of X. A row is shared by `sharers` work-items, a power of two.

#include "long_sums.cl"
#include "view.cl"

// Blue's method sums the squares of small, medium and large reals apart, each scaled to stay in range.
#if USES_DOUBLE
#define SMALL 0x1p-511
#define LARGE 0x1p486
#define SCALE_UP 0x1p537
#define SCALE_DOWN 0x1p-538
#else
#define SMALL 0x1p-63f
#define LARGE 0x1p44f
#define SCALE_UP 0x1p86f
#define SCALE_DOWN 0x1p-84f
#endif

typedef VECTOR(REAL, 3) Squares;

INLINE Squares square(real x) {
    real size = fabs(x), raised = size * SCALE_UP, lowered = size * SCALE_DOWN;
    if (size < SMALL) return (Squares)(raised * raised, 0, 0);
    return size > LARGE ? (Squares)(0, 0, lowered * lowered) : (Squares)(0, size * size, 0);
}

// Unlike hypot(), this lets NaN win over an infinity.
INLINE real joined(real a, real b) { return isnan(a + b) ? a + b : hypot(a, b); }

INLINE real root(Squares sums) {
    return joined(joined(sqrt(sums.x) / SCALE_UP, sqrt(sums.y)), sqrt(sums.z) / SCALE_DOWN);
}

KERNEL(ITEMS) void row_norms(global const number *data_x, View x, int sharers, int accumulate, global number *data_y,
                             View y) {
    local Squares shares[ITEMS];
    int item = get_local_id(0), rows = ITEMS / sharers, gap = x.row_major ? 1 : rows;
    int share = item / gap % sharers, i = get_group_id(0) * rows + (x.row_major ? item / sharers : item % rows);

    Squares total = 0, sums = 0;
    for (int first = share; i < x.rows && first < x.cols; first += RUN * sharers) {
        for (int j = first; j < smaller(x.cols, first + RUN * sharers); j += sharers) {
            number element = data_x[position(x, i, j)];
            sums += square(real_part(element));
            if (PARTS == 2) sums += square(imaginary_part(element));
        }
        BANK(Squares, total, sums);
    }
    shares[item] = total;
    for (int reach = sharers / 2; reach > 0; reach /= 2) {
        AWAIT_GROUP();
        if (share < reach) shares[item] += shares[item + reach * gap];
    }
    if (share == 0 && i < x.rows) {
        global number *norm = data_y + position(y, i, 0);
        *norm = from_real(joined(root(shares[item]), accumulate ? real_part(*norm) : 0));
    }
}
