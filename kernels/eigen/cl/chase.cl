// Takes a Hermitian band matrix to tridiagonal form, by chasing bulges (Lang; Haidar, Ltaief and Dongarra).
//
// Sweep s clears column s below its subdiagonal. That makes a bulge further down, whose first column the sweep clears
// next, and so on to the end. Hop j of the sweep changes only the BAND rows from s + 1 + j BAND on. It follows hop
// j - 1 of its own sweep, and hop j + 1 of the sweep before. So the hops of a *wave*, with equal 2 s + j, are
// independent. chase_waves.cl and chase_sweeps.cl are two ways to keep that order.
//
// The matrix must be scaled so that its largest element is about 1.

#include "view.cl"

// The work-items form a square with SIDE on each side. Each holds HELD by HELD elements of a block.
#define HELD (BAND / SIDE)

#if ITEMS > 1  // registers cannot be indexed
#define EACH_HELD(h) UNROLL_ON_GPU for (int h = 0; h < HELD; h++)
#define EACH_IN_TRIANGLE(c, r) EACH_HELD(c) if (c <= r)
#else
#define EACH_HELD(h) for (int h = 0; h < HELD; h++)
#define EACH_IN_TRIANGLE(c, r) for (int c = 0; c <= r; c++)
#endif
#define ACROSS ((int)get_local_id(0) % SIDE)
#define DOWN ((int)get_local_id(0) / SIDE)
#define ROW(r) (DOWN + (r) * SIDE)
#define COL(c) (ACROSS + (c) * SIDE)

// The first work-items own the elements of the vectors. They alone do the sums that everybody would only repeat.
#define IS_OWNER (get_local_id(0) < BAND)
#if ITEMS < BAND
#define EACH_OWN(i) for (int i = get_local_id(0); i < BAND; i += ITEMS)
#else
#define EACH_OWN(i) for (int i = get_local_id(0); i < BAND; i = BAND)
#endif

// Each block of BAND rows holds three blocks of columns, of which the last is on the diagonal.
// The elements of a row lie side by side, and (i + BAND, j + BAND) lies straight below (i, j).
INLINE long in_band(View band, uint i, int j) {
    return band.offset + i * band.row_stride + (j - (int)(i / BAND - 2) * BAND);
}

typedef struct {
    number parts[BAND * (SIDE + 1)], x[BAND], y[BAND], v[BAND], z[BAND], tau;
    real terms[BAND], beta;
} Shared;

// SIDE work-items each have a part of each element of a product with a vector.
#define PART(element, part) shared->parts[(element) * (SIDE + 1) + (part)]

INLINE number total_of(local const Shared *shared, int element) {
    number totals[2] = {0, 0};
    UNROLL for (int part = 0; part < SIDE; part++) totals[part % 2] += PART(element, part);
    return totals[0] + totals[1];
}

// Copies the elements of a vector that meet the work-item's rows or columns.
INLINE void hold(number *held, local const number *vector, int first) {
    EACH_HELD(h) held[h] = vector[first + h * SIDE];
}

// Of the first `count` elements. A CPU holds many, and sums them in the lanes of a vector.
#define LANES (HELD < 16 ? 1 : 8)
INLINE number row_times(const number *row, const number *vector, int count) {
    number sums[LANES], sum = 0;
    UNROLL for (int k = 0; k < LANES; k++) sums[k] = 0;
    for (int c = 0; c + LANES <= count; c += LANES) {
        UNROLL for (int k = 0; k < LANES; k++) sums[k] = add_product(sums[k], row[c + k], vector[c + k]);
    }
    for (int c = count - count % LANES; c < count; c++) sum = add_product(sum, row[c], vector[c]);
    UNROLL for (int k = 0; k < LANES; k++) sum += sums[k];
    return sum;
}

// Four sums round less than one, and do not wait for each other.
INLINE real sum_of(local const real *terms) {
    real sums[4] = {0, 0, 0, 0};
    UNROLL for (int i = 0; i < BAND; i++) sums[i % 4] += terms[i];
    return (sums[0] + sums[1]) + (sums[2] + sums[3]);
}

INLINE number times(number a, number b) { return add_product(0, a, b); }

// I - tau v v^H, whose adjoint takes the column (alpha, x) to (beta, 0). v is (1, x inverse).
typedef struct {
    number tau, inverse;
    real beta;
} Reflector;

// An x whose squares might underflow is far below the matrix's rounding errors, so it is dropped.
INLINE Reflector reflector_of(number alpha, real squares) {
    real top = real_part(alpha), rest = imaginary_part(alpha) * imaginary_part(alpha) + squares;
    real beta = -copysign(sqrt(top * top + rest), top);
    number gap = alpha - from_real(beta);
    Reflector h = {-gap / beta, conjugate(gap) / real_part(times(gap, conjugate(gap))), beta};
    Reflector identity = {from_real(0), from_real(0), top};
    return rest < REAL_MIN / REAL_EPSILON ? identity : h;
}

// Row s of `h` gets the reflectors of sweep s, each in the columns of the rows that it changes, with tau in place of
// its leading 1. Row s of `t` gets the diagonal and subdiagonal of column s.
#define CHASE_PARAMETERS global number *data, View band, global number *data_h, View h, global number *data_t, View t
#define CHASE_ARGUMENTS data, band, data_h, h, data_t, t

// Only the last sweep has no row to change. It still has a diagonal element to report.
INLINE int hops_of(View band, int s) { return max(1, ceil_div(band.rows - s - 1, BAND)); }

INLINE void make_hop(CHASE_PARAMETERS, int s, int hop, local Shared *shared) {
    local number *x = shared->x, *y = shared->y, *v = shared->v, *z = shared->z;
    int top = s + 1 + hop * BAND, rows = band.rows - top, left = hop ? top - BAND : s, cols = hop ? BAND : 1;
    global number *moved = data + hop * BAND * band.row_stride, *in_d[HELD];
    EACH_HELD(r) in_d[r] = moved + in_band(band, s + 1 + ROW(r), s + 1 + ACROSS);

    // B lies beside the diagonal, and has yet to meet the last hop's reflector u. D is a lower triangle.
    number b[HELD][HELD], d[HELD][HELD], u[HELD], sums[HELD];
    number last_tau = hop ? data_h[position(h, s, left)] : 0;
    EACH_HELD(c) u[c] = hop && COL(c) ? data_h[position(h, s, left + COL(c))] : from_real(COL(c) == 0);
    EACH_HELD(r) {
        int i = ROW(r);
        EACH_HELD(c) b[r][c] = i < rows && COL(c) < cols ? in_d[r][c * SIDE - cols] : 0;
        EACH_IN_TRIANGLE(c, r) d[r][c] = i < rows && COL(c) <= i ? in_d[r][c * SIDE] : 0;
    }
    bool reports = hop == 0 && get_local_id(0) == 0;
    number diagonal = reports ? data[in_band(band, s, s)] : 0;

    // B += y u^H, with y = -tau B u. Its first column x gives the new reflector v.
    EACH_HELD(r) {
        PART(ROW(r), ACROSS) = row_times(b[r], u, HELD);
        if (ACROSS == 0) x[ROW(r)] = b[r][0];
    }
    AWAIT_GROUP();
    EACH_OWN(i) {
        y[i] = -times(last_tau, total_of(shared, i));
        x[i] += y[i];
        shared->terms[i] = i ? real_part(times(x[i], conjugate(x[i]))) : 0;
    }
    AWAIT_GROUP();
    if (IS_OWNER) {
        Reflector next = reflector_of(x[0], sum_of(shared->terms));
        EACH_OWN(i) v[i] = i ? times(x[i], next.inverse) : from_real(1);
        if (get_local_id(0) == 0) {
            shared->tau = next.tau;
            shared->beta = next.beta;
        }
    }
    EACH_HELD(r) EACH_HELD(c) b[r][c] = add_product(b[r][c], y[ROW(r)], conjugate(u[c]));
    AWAIT_GROUP();

    number tau = shared->tau, beta = from_real(shared->beta);
    EACH_OWN(i) if (i < rows) data_h[position(h, s, top + i)] = i ? v[i] : tau;
    if (reports) {
        data_t[position(t, s, 0)] = diagonal;
        data_t[position(t, s, 1)] = beta;
    }

    // B -= conj(tau) v z, with z = v^H B.
    number v_down[HELD], v_across[HELD], across[HELD];
    hold(v_down, v, DOWN);
    EACH_HELD(c) sums[c] = 0;
    EACH_HELD(r) EACH_HELD(c) sums[c] = add_product(sums[c], conjugate(v_down[r]), b[r][c]);
    EACH_HELD(c) PART(COL(c), DOWN) = sums[c];
    AWAIT_GROUP();
    EACH_OWN(j) z[j] = -times(conjugate(tau), total_of(shared, j));
    AWAIT_GROUP();
    hold(across, z, ACROSS);
    hold(v_across, v, ACROSS);
    EACH_HELD(r) EACH_HELD(c) {
        number element = COL(c) ? add_product(b[r][c], v_down[r], across[c]) : ROW(r) ? 0 : beta;
        if (ROW(r) < rows && COL(c) < cols) in_d[r][c * SIDE - cols] = element;
    }

    // y = tau D v, from the two triangles.
    EACH_HELD(c) sums[c] = 0;
    EACH_HELD(r) {
        if (ACROSS == DOWN) d[r][r] = from_real(real_part(d[r][r]));
        EACH_IN_TRIANGLE(c, r) sums[c] = add_product(sums[c], conjugate(d[r][c]), COL(c) < ROW(r) ? v_down[r] : 0);
        PART(ROW(r), ACROSS) = row_times(d[r], v_across, r + 1);
    }
    AWAIT_GROUP();
    EACH_HELD(c) PART(COL(c), DOWN) += sums[c];
    AWAIT_GROUP();
    EACH_OWN(i) {
        y[i] = times(tau, total_of(shared, i));
        shared->terms[i] = real_part(times(conjugate(times(tau, v[i])), y[i]));
    }
    AWAIT_GROUP();

    // D -= w v^H + v w^H, with w = y - conj(tau) (v^H y) v / 2 in place of y.
    if (IS_OWNER) {
        real shift = sum_of(shared->terms) / 2;
        EACH_OWN(i) y[i] -= shift * v[i];
    }
    AWAIT_GROUP();
    hold(across, y, ACROSS);
    EACH_HELD(r) {
        number w = y[ROW(r)];
        EACH_IN_TRIANGLE(c, r) {
            number change = add_product(times(w, conjugate(v_across[c])), v_down[r], conjugate(across[c]));
            if (ROW(r) < rows && COL(c) <= ROW(r)) in_d[r][c * SIDE] = d[r][c] - change;
        }
    }
    if (ITEMS > 1) barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);
}
