"""The level-3 routines as ops: each checks its arguments and returns an `Op`, without running anything.

Flags are BLAS letters or words, in any case. op(x) is x, its transpose or its conjugate transpose, for a `trans`
of "N", "T" or "C". `out` is BLAS's C; nothing else is written.
"""

from typing import Any, Literal

from blasgraph.decompose import equations
from blasgraph.decompose.view import Structure, View
from blasgraph.frontend import flags
from blasgraph.frontend.op import Arguments, Op

__all__ = ["Op", "gemm", "gemmt", "hemm", "her2k", "herk", "symm", "syr2k", "syrk", "trmm", "trsm"]


def gemm(
    a: Any, b: Any, *, trans_a: str = "N", trans_b: str = "N", alpha: complex = 1, beta: complex = 0, out: Any = None
) -> Op:
    """alpha op(a) op(b) + beta out."""
    return _general(Arguments("gemm", {"a": a, "b": b}, out), None, trans_a, trans_b, alpha, beta)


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
    """The `uplo` triangle of alpha op(a) op(b) + beta out. The other triangle is left alone."""
    return _general(Arguments("gemmt", {"a": a, "b": b}, out), flags.is_lower(uplo), trans_a, trans_b, alpha, beta)


def symm(
    a: Any, b: Any, *, uplo: str, side: str = "left", alpha: complex = 1, beta: complex = 0, out: Any = None
) -> Op:
    """alpha a b + beta out, or alpha b a + beta out on the right side. `a` is symmetric, stored in `uplo`."""
    return _mirrored(Arguments("symm", {"a": a, "b": b}, out), False, uplo, side, alpha, beta)


def hemm(
    a: Any, b: Any, *, uplo: str, side: str = "left", alpha: complex = 1, beta: complex = 0, out: Any = None
) -> Op:
    """alpha a b + beta out, or alpha b a + beta out on the right side. `a` is Hermitian, stored in `uplo`."""
    return _mirrored(Arguments("hemm", {"a": a, "b": b}, out), True, uplo, side, alpha, beta)


def syrk(a: Any, *, uplo: str, trans: str = "N", alpha: complex = 1, beta: complex = 0, out: Any = None) -> Op:
    """The `uplo` triangle of alpha op(a) op(a)ᵀ + beta out. `uplo="full"` mirrors the lower one."""
    return _update(Arguments("syrk", {"a": a}, out), False, uplo, trans, alpha, beta)


def herk(a: Any, *, uplo: str, trans: str = "N", alpha: float = 1, beta: float = 0, out: Any = None) -> Op:
    """The `uplo` triangle of alpha op(a) op(a)ᴴ + beta out. `uplo="full"` mirrors the lower one."""
    return _update(Arguments("herk", {"a": a}, out), True, uplo, trans, alpha, beta)


def syr2k(a: Any, b: Any, *, uplo: str, trans: str = "N", alpha: complex = 1, beta: complex = 0, out: Any = None) -> Op:
    """The `uplo` triangle of alpha op(a) op(b)ᵀ + alpha op(b) op(a)ᵀ + beta out, or with "full" all of it."""
    return _update(Arguments("syr2k", {"a": a, "b": b}, out), False, uplo, trans, alpha, beta)


def her2k(a: Any, b: Any, *, uplo: str, trans: str = "N", alpha: complex = 1, beta: float = 0, out: Any = None) -> Op:
    """The `uplo` triangle of alpha op(a) op(b)ᴴ + conj(alpha) op(b) op(a)ᴴ + beta out, or with "full" all of it."""
    return _update(Arguments("her2k", {"a": a, "b": b}, out), True, uplo, trans, alpha, beta)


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
    """alpha op(a) b, or alpha b op(a) on the right side, for a triangular `a`. `out=b` works in place."""
    return _triangular("trmm", a, b, uplo, side, trans, unit_diagonal, alpha, out)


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
    """The x of op(a) x = alpha b, or of x op(a) = alpha b on the right side. `out=b` works in place."""
    return _triangular("trsm", a, b, uplo, side, trans, unit_diagonal, alpha, out)


def _general(call: Arguments, lower: bool | None, trans_a: str, trans_b: str, alpha: complex, beta: complex) -> Op:
    a = call.matrix("a", flags.transposition("trans_a", trans_a))
    b = call.matrix_or_column("b", flags.transposition("trans_b", trans_b))
    (m, k), (rows, n) = a.shape, b.shape
    if k != rows:
        raise call.mismatch(f"as many columns in op(a) as rows in op(b), not {k} and {rows}")
    if lower is not None and m != n:
        raise call.mismatch(f"a square product, not {m} by {n}")
    c = call.result(m, n, vector=call.operands["b"].vector, zeroed=lower is not None)
    if lower is not None:
        c = c.structured("triangular", lower)
    return Op(call, equations.product(call.dtype, call.scalar("alpha", alpha), a, b, call.scalar("beta", beta), c))


def _mirrored(call: Arguments, hermitian: bool, uplo: str, side: str, alpha: complex, beta: complex) -> Op:
    a = call.square("a").structured(_symmetry(call, hermitian), flags.is_lower(uplo))
    a, b, c = _from_the_left(call, a, side)
    return Op(call, equations.product(call.dtype, call.scalar("alpha", alpha), a, b, call.scalar("beta", beta), c))


def _triangular(
    kind: Literal["trmm", "trsm"],
    a: Any,
    b: Any,
    uplo: str,
    side: str,
    trans: str,
    unit: bool,
    alpha: complex,
    out: Any,
) -> Op:
    call = Arguments(kind, {"a": a, "b": b}, out)
    triangle = call.square("a").structured("triangular", flags.is_lower(uplo), flags.boolean("unit_diagonal", unit))
    views = _from_the_left(call, call.transposed(triangle, flags.transposition("trans", trans)), side)
    return Op(call, equations.triangular(kind, call.dtype, call.scalar("alpha", alpha), *views))


def _from_the_left(call: Arguments, a: View, side: str) -> tuple[View, View, View]:
    """A, B and C of the left-side equation. The right side's C = B A is Cᵀ = Aᵀ Bᵀ, and a row's transpose a column."""
    left, vector = flags.is_left(side), call.operands["b"].vector
    b = call.matrix_or_column("b")
    c = call.result(*b.shape, vector=vector)
    if not left:
        a, b, c = (a.T, b, c) if vector else (a.T, b.T, c.T)
    if b.shape[0] != a.shape[0]:
        raise call.mismatch(f"{a.shape[0]} {'elements' if vector else 'rows' if left else 'columns'} in b")
    return a, b, c


def _update(call: Arguments, hermitian: bool, uplo: str, trans: str, alpha: complex, beta: complex) -> Op:
    triangle, trans = flags.update_triangle(uplo), flags.transposition("trans", trans)
    allowed = "C" if hermitian else "T"
    if call.is_complex and trans not in ("N", allowed):
        raise ValueError(f"trans must be 'N' or {allowed!r} in a complex {call.routine}, not {trans!r}")
    a = call.matrix("a", trans)
    n, rank_2 = a.shape[0], "b" in call.operands
    if rank_2 and call.operands["b"].shape != call.operands["a"].shape:
        raise call.mismatch("the same shape in both")
    c = call.result(n, n, zeroed=triangle != "full").structured(_symmetry(call, hermitian), triangle != "upper")
    first = call.scalar("alpha", alpha, real=hermitian and not rank_2)
    kept = call.scalar("beta", beta, real=hermitian)
    if rank_2:
        alphas = first, call.conjugate(first) if hermitian else first
        steps = equations.rank_2k(call.dtype, alphas, a, call.matrix("b", trans), kept, c)
    else:
        steps = equations.product(call.dtype, first, a, equations.flipped(a, c), kept, c)
    return Op(call, steps + equations.mirror(call.dtype, c) if triangle == "full" else steps)


def _symmetry(call: Arguments, hermitian: bool) -> Structure:
    return "hermitian" if hermitian and call.is_complex else "symmetric"
