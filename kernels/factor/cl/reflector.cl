// A Householder reflector from sums that are scaled to stay in range.

#include "numbers.cl"

// Squares would overflow and underflow, so a sum takes the pivot column times 2^-exponent. Powers of two round nothing.
// A number's leading bits, less its sign, order it by size, and hold its exponent.
#if USES_DOUBLE
#define TOP_EXPONENT 1022
INLINE int leading_bits(real x) { return (int)(as_ulong(x) >> 32) & INT_MAX; }
INLINE int exponent_in(int bits) { return (bits >> 20) - 1023; }
INLINE real two_to(int exponent) { return as_double((ulong)(max(exponent + 1023, 0) << 20) << 32); }
#else
#define TOP_EXPONENT 126
INLINE int leading_bits(real x) { return as_int(x) & INT_MAX; }
INLINE int exponent_in(int bits) { return (bits >> 23) - 127; }
INLINE real two_to(int exponent) { return as_float(max(exponent + 127, 0) << 23); }
#endif

INLINE int size_of(number x) { return max(leading_bits(real_part(x)), leading_bits(imaginary_part(x))); }

// A sum, restated for an exponent that is higher `by` so much. That of the pivot column itself has the scale twice.
INLINE number lowered(number sum, int by, bool is_pivot) { return sum * two_to(-(by << is_pivot)); }

// I - tau v v^H, whose adjoint takes the column (alpha, x) to (beta, 0). v is (1, x 2^-exponent inverse).
typedef struct {
    number tau, inverse;
    real beta;
    int exponent;
} Reflector;

// `squares` is the sum of those of x 2^-exponent. As in LAPACK, beta is real, and has the sign that avoids cancelling.
INLINE Reflector reflector_of(number alpha, real squares, int exponent) {
    int common = min(max(exponent, exponent_in(size_of(alpha))), TOP_EXPONENT);
    number top = alpha * two_to(-common);
    real rest = real_part(lowered(from_real(squares), common - exponent, true));
    real beta = -copysign(sqrt(real_part(add_product(from_real(rest), top, conjugate(top)))), real_part(top));
    number gap = top - from_real(beta);
    Reflector h = {-gap / beta, quotient(from_real(1), gap), beta * two_to(common), common};
    Reflector identity = {from_real(0), from_real(0), real_part(alpha), common};
    return squares == 0 && imaginary_part(alpha) == 0 ? identity : h;
}
