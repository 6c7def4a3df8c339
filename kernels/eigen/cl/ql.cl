// The eigenvalues and eigenvectors of many real tridiagonal blocks of WIDTH rows, by QL with Wilkinson's shift.
// A work-item takes a block. It scales that to about 1, so that the bulge of a step does not underflow.

#include "view.cl"

#define MOST_STEPS (30 * WIDTH)  // about two for each eigenvalue are usual

// One step on the rows from `first` to `last`. `e[i]` couples rows i and i + 1, and each row of `z` is a vector.
INLINE void shifted_step(real *d, real *e, real z[WIDTH][WIDTH], int first, int last) {
    real ratio = (d[first + 1] - d[first]) / (2 * e[first]);
    real below_first = e[first] / (ratio + copysign(hypot(ratio, (real)1), ratio));  // where the shift lies
    real kept = (d[last] - d[first]) + below_first, sine = 1, cosine = 1, change = 0;
    for (int i = last - 1; i >= first; i--) {
        real bulge = sine * e[i], coupling = cosine * e[i], length = hypot(bulge, kept);
        sine = length > 0 ? bulge / length : 0;
        cosine = length > 0 ? kept / length : 1;
        real lower = d[i + 1] - change, turned = (d[i] - lower) * sine + 2 * cosine * coupling;
        change = sine * turned;
        d[i + 1] = lower + change;
        e[i + 1] = length;
        kept = cosine * turned - coupling;
        UNROLL for (int j = 0; j < WIDTH; j++) {
            real upper = z[i][j];
            z[i][j] = cosine * upper - sine * z[i + 1][j];
            z[i + 1][j] = sine * upper + cosine * z[i + 1][j];
        }
    }
    d[first] -= change;
    e[first] = kept;
    e[last] = 0;
}

// `t` has the diagonal and the subdiagonal as its columns. The blocks' vectors are the columns of squares that lie one
// below the other in `c`. `spectra` gets the ascending values of each block, and the first and last element of their
// vectors. A block that has not converged gets NaN.
KERNEL(1) void solve_blocks(global const real *data_t, View t, global real *data, View c, global real *data_spectra,
                            View spectra) {
    int top = get_group_id(0) * WIDTH, size = smaller(WIDTH, t.rows - top), first = 0;
    real d[WIDTH], e[WIDTH], z[WIDTH][WIDTH], largest = 0;
    for (int i = 0; i < size; i++) {
        d[i] = data_t[position(t, top + i, 0)];
        e[i] = i < size - 1 ? data_t[position(t, top + i, 1)] : 0;
        largest = fmax(largest, fmax(fabs(d[i]), fabs(e[i])));
        for (int j = 0; j < WIDTH; j++) z[i][j] = i == j;
    }

    int exponent;
    real negligible = frexp(largest, &exponent) * (REAL_EPSILON / 2);
    for (int i = 0; i < size; i++) {
        d[i] = ldexp(d[i], -exponent);
        e[i] = ldexp(e[i], -exponent);
    }
    for (int step = 0; step < MOST_STEPS && first < size; step++) {
        int last = first;
        while (fabs(e[last]) > negligible) last++;
        if (last > first) shifted_step(d, e, z, first, last);
        first += last == first;
    }

    for (int k = 0; k < c.cols; k++) {
        int rank = k < size ? 0 : k;
        for (int i = 0; k < size && i < size; i++) rank += d[i] < d[k] || (d[i] == d[k] && i < k);
        for (int i = 0; i < size; i++) data[position(c, top + i, rank)] = k < size ? z[k][i] : 0;
        if (k >= size) continue;
        data_spectra[position(spectra, top + rank, 0)] = first < size ? NAN : ldexp(d[k], exponent);
        data_spectra[position(spectra, top + rank, 1)] = z[k][0];
        data_spectra[position(spectra, top + rank, 2)] = z[k][size - 1];
    }
}
