"""The routines as ops: each checks its arguments and returns an `Op`, without running anything.

    gram = lazy.syrk(x, trans="T", uplo="lower")
    factor = scheduler.run(lazy.cholesky(gram, uplo="lower"))  # one graph; gram never leaves the devices

An op may be an operand of another. The other operands and the results are those of the blocking routines: see
`help(blasgraph.gemm)`. Flags are BLAS letters or words, in any case. `out` is BLAS's C, and nothing else is written.
"""

from typing import Any

from blasgraph.frontend.matrix import systems
from blasgraph.frontend.matrix.matmul import matmul_op
from blasgraph.frontend.matrix.op import Op, as_op, make_op
from blasgraph.frontend.operands.shapes import check_right_sides, square_side
from blasgraph.frontend.operations import flags

__all__ = [
    "Op",
    "array",
    "cho_solve",
    "cholesky",
    "gemm",
    "gemmt",
    "hemm",
    "her2k",
    "herk",
    "inv",
    "matmul",
    "solve",
    "symm",
    "syr2k",
    "syrk",
    "trmm",
    "trsm",
]


def array(a: Any) -> Op:
    """Any operand as an `Op`, so that operators on it build one graph. The operand is read when that graph runs.

    x = lazy.array(data)
    scheduler.run(1.5 * x - 0.5 * (x @ (x.T @ x)))  # two products, with the scalars and the sum folded in
    """
    return as_op("a", a)


def gemm(
    a: Any, b: Any, *, trans_a: str = "N", trans_b: str = "N", alpha: complex = 1, beta: complex = 0, out: Any = None
) -> Op:
    """The general matrix product: alpha op(a) op(b) + beta out.

    a, b: op(a) is m by k, and op(b) is k by n. `b` may be a vector, and the result is then one too.
    trans_a, trans_b: op(x) is x for "N", its transpose for "T", and its conjugate transpose for "C".
    out: BLAS's C, m by n, which receives the result. A `beta` other than zero needs it. It may overlap `a` or `b`.
    """
    options = flags.transposition("trans_a", trans_a), flags.transposition("trans_b", trans_b)
    return make_op("gemm", (a, b), out, options, alpha, beta)


def gemmt(
    a: Any,
    b: Any,
    *,
    uplo: str,
    trans_a: str = "N",
    trans_b: str = "N",
    alpha: complex = 1,
    beta: complex = 0,
    out: Any = None,
) -> Op:
    """One triangle of a square product: alpha op(a) op(b) + beta out, in half the flops of `gemm`.

    uplo: "lower" or "upper". The other triangle is left alone in `out`, and is zero in a new result.
    The other arguments are those of `gemm`.
    """
    options = flags.transposition("trans_a", trans_a), flags.transposition("trans_b", trans_b), flags.is_lower(uplo)
    return make_op("gemmt", (a, b), out, options, alpha, beta)


def symm(
    a: Any, b: Any, *, uplo: str, side: str = "left", alpha: complex = 1, beta: complex = 0, out: Any = None
) -> Op:
    """The product with a symmetric matrix: alpha a b + beta out.

    uplo: "lower" or "upper", the triangle of `a` that is read. The other is taken as its transpose.
    side: "left", or "right" for alpha b a + beta out.
    out: BLAS's C, shaped like `b`, which receives the result. A `beta` other than zero needs it.
    """
    return make_op("symm", (a, b), out, (flags.is_lower(uplo), flags.is_left(side)), alpha, beta)


def hemm(
    a: Any, b: Any, *, uplo: str, side: str = "left", alpha: complex = 1, beta: complex = 0, out: Any = None
) -> Op:
    """The product with a Hermitian matrix: alpha a b + beta out.

    uplo: "lower" or "upper", the triangle of `a` that is read. The other is taken as its conjugate transpose, and
        the diagonal as real.
    The other arguments are those of `symm`.
    """
    return make_op("hemm", (a, b), out, (flags.is_lower(uplo), flags.is_left(side)), alpha, beta)


def syrk(a: Any, *, uplo: str, trans: str = "N", alpha: complex = 1, beta: complex = 0, out: Any = None) -> Op:
    """A matrix times its own transpose: alpha a aᵀ + beta out, in half the flops of `gemm`.

    uplo: "lower" or "upper", the triangle to compute. The other is left alone in `out`, and is zero in a new result.
        "full" computes the lower one and mirrors it.
    trans: "N", or "T" for alpha aᵀ a + beta out.
    out: BLAS's C, which receives the result. A `beta` other than zero needs it.
    """
    return make_op("syrk", (a,), out, _update_flags(uplo, trans), alpha, beta)


def herk(a: Any, *, uplo: str, trans: str = "N", alpha: float = 1, beta: float = 0, out: Any = None) -> Op:
    """A matrix times its conjugate transpose: alpha a aᴴ + beta out, for a real alpha and beta.

    trans: "N", or "C" for alpha aᴴ a + beta out.
    `uplo` and `out` are as in `syrk`.
    """
    return make_op("herk", (a,), out, _update_flags(uplo, trans), alpha, beta)


def syr2k(a: Any, b: Any, *, uplo: str, trans: str = "N", alpha: complex = 1, beta: complex = 0, out: Any = None) -> Op:
    """The symmetric rank-2k update: alpha a bᵀ + alpha b aᵀ + beta out, for an `a` and a `b` of one shape.

    trans: "N", or "T" for alpha aᵀ b + alpha bᵀ a + beta out.
    `uplo` and `out` are as in `syrk`.
    """
    return make_op("syr2k", (a, b), out, _update_flags(uplo, trans), alpha, beta)


def her2k(a: Any, b: Any, *, uplo: str, trans: str = "N", alpha: complex = 1, beta: float = 0, out: Any = None) -> Op:
    """The Hermitian rank-2k update: alpha a bᴴ + conj(alpha) b aᴴ + beta out, for a real beta.

    trans: "N", or "C" for alpha aᴴ b + conj(alpha) bᴴ a + beta out.
    `uplo` and `out` are as in `syrk`.
    """
    return make_op("her2k", (a, b), out, _update_flags(uplo, trans), alpha, beta)


def trmm(
    a: Any,
    b: Any,
    *,
    uplo: str,
    side: str = "left",
    trans: str = "N",
    unit_diagonal: bool = False,
    alpha: complex = 1,
    out: Any = None,
) -> Op:
    """The product with a triangular matrix: alpha op(a) b.

    side: "left", or "right" for alpha b op(a).
    The other arguments are those of `trsm`.
    """
    return make_op("trmm", (a, b), out, _triangle_flags(uplo, side, trans, unit_diagonal), alpha)


def trsm(
    a: Any,
    b: Any,
    *,
    uplo: str,
    side: str = "left",
    trans: str = "N",
    unit_diagonal: bool = False,
    alpha: complex = 1,
    out: Any = None,
) -> Op:
    """The solution x of a triangular system: op(a) x = alpha b. A singular `a` gives infinities or NaN.

    b: a matrix or a vector.
    uplo: "lower" or "upper", the triangle of `a` that is read. The other is taken as zero.
    side: "left", or "right" for x op(a) = alpha b.
    trans: op(a) is a for "N", its transpose for "T", and its conjugate transpose for "C".
    unit_diagonal: take the diagonal of `a` as ones, without reading it.
    out: receives the result. `out=b` works in place.
    """
    return make_op("trsm", (a, b), out, _triangle_flags(uplo, side, trans, unit_diagonal), alpha)


def matmul(a: Any, b: Any, *, out: Any = None) -> Op:
    """The product as `numpy.matmul` defines it, for vectors, matrices and stacks of matrices.

    The last two axes of a stack are the rows and columns, and the axes before them broadcast. A stack is shared among
    the devices. A result with other than one or two axes is never a `Matrix`.
    """
    return matmul_op(a, b, out)


def cholesky(a: Any, *, uplo: str, out: Any = None) -> Op:
    """The Cholesky factor of a symmetric or Hermitian positive definite matrix.

    uplo: "lower" gives the L of a = L Lᴴ, and "upper" the U of a = Uᴴ U. Only that triangle of `a` is read.
    out: receives the factor, and keeps its other triangle, which in a new result is zero. `out=a` works in place.

    If `a` is not positive definite, or has NaN in that triangle, the job fails with `numpy.linalg.LinAlgError`.
    """
    return make_op("cholesky", (a,), out, (flags.is_lower(uplo),))


def cho_solve(factor: Any, b: Any, *, uplo: str, out: Any = None) -> Op:
    """The solution x of a x = b, given the Cholesky factor of a.

    factor, uplo: what `cholesky(a, uplo=uplo)` returned, and that same `uplo`.
    b: a matrix or a vector.
    out: receives the result. `out=b` works in place.
    """
    return make_op("cho_solve", (factor, b), out, (flags.is_lower(uplo),))


def solve(a: Any, b: Any, *, out: Any = None) -> Op:
    """The solution x of a x = b, by LU with partial pivoting.

    b: a matrix or a vector.
    out: receives the result. `out=b` works in place.

    If a pivot is zero, the job fails with `numpy.linalg.LinAlgError`.
    """
    check_right_sides(square_side("a", a), b)
    return systems.system_op(a, b, out)


def inv(a: Any, *, out: Any = None) -> Op:
    """The inverse of a square matrix, by LU with partial pivoting.

    out: receives the result. `out=a` works in place.

    If a pivot is zero, the job fails with `numpy.linalg.LinAlgError`.
    """
    square_side("a", a)
    return systems.inverse_op(systems.factor_ops(a, systems.common_precision(out, a=a), refuses_singular=True), out)


def _update_flags(uplo: str, trans: str) -> tuple[str, str]:
    return flags.update_triangle(uplo), flags.transposition("trans", trans)


def _triangle_flags(uplo: str, side: str, trans: str, unit: bool) -> tuple[bool, bool, str, bool]:
    transposition = flags.transposition("trans", trans)
    return flags.is_lower(uplo), flags.is_left(side), transposition, flags.boolean("unit_diagonal", unit)
