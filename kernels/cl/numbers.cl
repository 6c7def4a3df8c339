// Arithmetic on `number`, the element type: REAL if PARTS is 1, or a complex pair of them if it is 2.

#if USES_DOUBLE
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
#endif
// Products are written a * b + c, because some runtimes do not inline fma() or mad().
#pragma OPENCL FP_CONTRACT ON

#define INLINE static inline __attribute__((always_inline))
#define UNROLL _Pragma("unroll")
#define PASTE(type, width) type##width
#define VECTOR(type, width) PASTE(type, width)

// The hint tells CPU runtimes not to vectorize across work-items, which gains nothing here and slows the build.
#define KERNEL(items) kernel __attribute__((reqd_work_group_size(items, 1, 1), vec_type_hint(float4)))

// For kernels whose group may be a single work-item. It has nobody to wait for, and PoCL 5 can crash on its barriers.
#define AWAIT_GROUP() if (ITEMS > 1) barrier(CLK_LOCAL_MEM_FENCE)

#if FOLDED_GROUPS
#include "folded_groups.cl"
#endif

typedef REAL real;
typedef VECTOR(REAL, 2) real2;

INLINE int ceil_div(int dividend, int divisor) { return (dividend + divisor - 1) / divisor; }
INLINE int smaller(int a, int b) { return a < b ? a : b; }

#if PARTS == 1

typedef real number;

INLINE number from_real(real x) { return x; }
INLINE real real_part(number x) { return x; }
INLINE real imaginary_part(number x) { return 0; }
INLINE number conjugate(number x) { return x; }
INLINE number add_product(number sum, number a, number b) { return a * b + sum; }
INLINE number quotient(number dividend, number divisor) { return dividend / divisor; }

#else

typedef real2 number;

INLINE number from_real(real x) { return (number)(x, 0); }
INLINE real real_part(number x) { return x.x; }
INLINE real imaginary_part(number x) { return x.y; }
INLINE number conjugate(number x) { return (number)(x.x, -x.y); }
INLINE number add_product(number sum, number a, number b) { return a.y * (number)(-b.y, b.x) + (a.x * b + sum); }

// Smith's method, which never squares the divisor and so survives tiny and huge ones.
INLINE number quotient(number dividend, number divisor) {
    if (fabs(divisor.x) < fabs(divisor.y)) {
        dividend = (number)(dividend.y, -dividend.x);
        divisor = (number)(divisor.y, -divisor.x);
    }
    real ratio = divisor.y / divisor.x;
    return (ratio * (number)(dividend.y, -dividend.x) + dividend) / (ratio * divisor.y + divisor.x);
}

#endif

INLINE bool equals_real(number x, real value) { return real_part(x) == value && imaginary_part(x) == 0; }

// A real scalar multiplies each part alone. As a complex number, its zero would turn an infinity into NaN.
INLINE number scaled(number scalar, number x) {
    return imaginary_part(scalar) == 0 ? real_part(scalar) * x : add_product(0, scalar, x);
}
