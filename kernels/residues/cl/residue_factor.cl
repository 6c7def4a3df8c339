// How a factor is stored for products by residues. docs/kernels.md has the method and its proof.
//
// A row is a row of A or a column of B. Each row is scaled by a power of two and rounded to integers, and a `Row`
// records how. Then come the planes, which have one byte for each term. Plane i holds their residues modulo moduli[i].
// The last plane holds the terms' magnitudes, for the guard.
//
// Complex factors have two planes for each modulus. With j j = -1 modulo it, they hold a + j b and a - j b for the term
// a + b i, and such pairs multiply part by part. A plane of magnitudes is twice as long: a square of |a| is followed by
// one of |b|. The right factor has a second one in the other order, for the imaginary part of the product.
//
// The kernels run in this order:
//
//   residue_rows.cl        For each factor: chooses the scale of each row.
//   residue_planes.cl      For each factor: writes the planes.
//   residue_guard.cl       Tries to prove all errors small from the `Row`s alone.
//   int8_multiply_*.cl     If that failed, multiplies the planes of magnitudes.
//   residue_guard.cl       Accepts the blocks of C whose error is proved to be small.
//   residue_list.cl        Lists those blocks.
//   int8_multiply_*.cl     Multiplies the planes of residues, for those blocks.
//   residue_rebuild.cl     Finds their sums from the residues, and stores them in C.
//   The native kernels     If a block was refused, pack the factors and compute it.
//
// kernels/residues/tables.py defines the constants, and layout.py the sizes.

#include "int8_planes.cl"
#include "view.cl"

#define MAGNITUDES (PARTS * MOST_MODULI)  // the number of the first plane of magnitudes

typedef struct {
    int shift;            // the row is multiplied by 2^shift, and rounded to integers
    int magnitude_shift;  // its magnitudes are multiplied by 2^magnitude_shift, and rounded down
    int moduli;           // how many it takes to hold a product of two such rows
    int terms;            // how many of its reals are not zero
    // These two are multiplied by 2^magnitude_shift, as the magnitudes are. The proof calls them d and |x|_1 + k d.
    float rounding;       // the most by which rounding changes a term; NaN if the row cannot go by residues
    float weight;         // at least the sum of the terms' magnitudes, whether rounded or not
    // These two are divided by the mean of its magnitudes. The proof calls them r and v.
    float coarseness;     // the rounding; infinite if the row cannot go by residues
    float spread;         // at least the standard deviation of its magnitudes
} Row;

// One slice of k of a factor, as layout.py lays it out.
typedef struct {
    long rows_at, planes_at, plane_bytes;
    int extent, first, depth;  // its rows, and its terms: `depth` of them, from `first` on
    int guard_stride;          // a plane of magnitudes has only one in this many squares along k
    int magnitude_planes;
} Factor;

constant uint moduli[] = MODULI;
constant uint reciprocals[] = RECIPROCALS;  // 2^RECIPROCAL_BITS / modulus, rounded up

INLINE global Row *rows_of(global const uchar *buffer, Factor factor) {
    return (global Row *)(buffer + factor.rows_at);
}

INLINE bool holds_magnitudes(int plane) { return plane / PARTS == MOST_MODULI; }

// The squares that a plane has along k.
INLINE int count_squares(Factor factor, int plane) {
    int squares = ceil_div(factor.depth, holds_magnitudes(plane) ? factor.guard_stride * SQUARE : SQUARE);
    return holds_magnitudes(plane) ? PARTS * squares : squares;
}

// The first of the squares that hold `row`.
INLINE global uchar *squares_of(global const uchar *buffer, Factor factor, int plane, int row) {
    long before = (long)(row / SQUARE) * count_squares(factor, plane) * SQUARE_BYTES;
    int place = holds_magnitudes(plane) ? plane + plane % PARTS : plane;
    return (global uchar *)buffer + factor.planes_at + place * factor.plane_bytes + before;
}

// x modulo `modulus`, with a multiplication in place of the division. It is exact below
// 2^(RECIPROCAL_BITS - 8), which a slice's sum of products of residues never reaches.
INLINE uint residue(uint x, uint modulus, uint reciprocal) {
#if PORTABLE  // some runtimes do not inline mul_hi()
    return x - modulus * (uint)((ulong)x * reciprocal >> RECIPROCAL_BITS);
#else
    return x - modulus * (mul_hi(x, reciprocal) >> (RECIPROCAL_BITS - 32));
#endif
}

INLINE double part_of(number term, int part) { return part ? imaginary_part(term) : real_part(term); }

INLINE double power_of_two(int exponent) { return as_double((long)(1023 + exponent) << 52); }
