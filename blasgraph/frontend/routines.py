"""Each routine's rule: it checks the shapes, folds the flags into views, and gives the equations."""

from functools import partial

from blasgraph.decompose import equations, kinds
from blasgraph.decompose.equations import Equations
from blasgraph.decompose.step import Kind
from blasgraph.decompose.view import Structure, View
from blasgraph.frontend.signatures import Arguments, Routine


def _general(call: Arguments, trans_a: str, trans_b: str, lower: bool | None = None) -> Equations:
    a, b = call.matrix("a", trans_a), call.matrix_or_column("b", trans_b)
    (m, k), (rows, n) = a.shape, b.shape
    if k != rows:
        raise call.mismatch(f"as many columns in op(a) as rows in op(b), not {k} and {rows}")
    if lower is not None and m != n:
        raise call.mismatch(f"a square product, not {m} by {n}")
    c = call.result(m, n, vector=call.forms["b"].is_vector, zeroed=lower is not None)
    if lower is not None:
        c = c.structured("triangular", lower)
    return equations.product(call.alpha, a, b, call.beta, c)


def _mirrored(hermitian: bool, call: Arguments, lower: bool, left: bool) -> Equations:
    a, b, c = _from_the_left(call, call.square("a").structured(_symmetry(call, hermitian), lower), left)
    return equations.product(call.alpha, a, b, call.beta, c)


def _triangular(kind: Kind, call: Arguments, lower: bool, left: bool, trans: str, unit: bool) -> Equations:
    triangle = call.transposed(call.square("a").structured("triangular", lower, unit), trans)
    return equations.triangular(kind, call.alpha, *_from_the_left(call, triangle, left))


def _from_the_left(call: Arguments, a: View, left: bool) -> tuple[View, View, View]:
    """The views A, B and C of an equation C = A B.

    A call from the right, C = B A, becomes Cᵀ = Aᵀ Bᵀ. A vector is stored as a column, so it is transposed already.
    """
    b, vector = call.matrix_or_column("b"), call.forms["b"].is_vector
    c = call.result(*b.shape, vector=vector)
    if not left:
        a, b, c = (a.T, b, c) if vector else (a.T, b.T, c.T)
    if b.shape[0] != a.shape[0]:
        raise call.mismatch(f"{a.shape[0]} {'elements' if vector else 'rows' if left else 'columns'} in b")
    return a, b, c


def _update(hermitian: bool, call: Arguments, triangle: str, trans: str) -> Equations:
    allowed = "C" if hermitian else "T"
    if call.is_complex and trans not in ("N", allowed):
        raise ValueError(f"trans must be 'N' or {allowed!r} in a complex {call.routine}, not {trans!r}")
    a = call.matrix("a", trans)
    n, rank_2 = a.shape[0], "b" in call.forms
    if rank_2 and call.forms["b"].shape != call.forms["a"].shape:
        raise call.mismatch("the same shape in both")
    c = call.result(n, n, zeroed=triangle != "full").structured(_symmetry(call, hermitian), triangle != "upper")
    if rank_2:
        steps = equations.rank_2k(call.alpha, a, call.matrix("b", trans), call.beta, c)
    else:
        steps = equations.product(call.alpha, a, equations.flipped(a, c), call.beta, c)
    return steps + equations.mirror(c) if triangle == "full" else steps


def _cholesky(call: Arguments, lower: bool) -> Equations:
    a = call.square("a")
    c = call.result(*a.shape, zeroed=True)
    if not lower:  # transposed, A = Uᴴ U is Aᵀ = Uᵀ (Uᵀ)ᴴ
        a, c = a.T, c.T
    return equations.cholesky(*(view.structured(_symmetry(call, hermitian=True), lower=True) for view in (a, c)))


def _cholesky_solve(call: Arguments, lower: bool) -> Equations:
    factor, b, c = _from_the_left(call, call.square("factor").structured("triangular", lower), left=True)
    adjoint = call.transposed(factor, "C")
    return equations.two_solves(*((factor, adjoint) if lower else (adjoint, factor)), b, c)


def _symmetry(call: Arguments, hermitian: bool) -> Structure:
    return "hermitian" if hermitian and call.is_complex else "symmetric"


def _copy(call: Arguments) -> Equations:
    a = call.matrix_or_column("a")
    return equations.copy(a, call.result(*a.shape, vector=call.forms["a"].is_vector))


def _diagonal(call: Arguments) -> Equations:
    a = call.square("a")
    return equations.diagonal(a, call.result(a.shape[0], 1, vector=True))


_A, _AB = ("a",), ("a", "b")

GEMM = Routine("gemm", _AB, _general)
GEMMT = Routine("gemmt", _AB, _general)
SYMM = Routine("symm", _AB, partial(_mirrored, False))
HEMM = Routine("hemm", _AB, partial(_mirrored, True))
SYRK = Routine("syrk", _A, partial(_update, False))
HERK = Routine("herk", _A, partial(_update, True), real_scalars=("alpha", "beta"))
SYR2K = Routine("syr2k", _AB, partial(_update, False))
HER2K = Routine("her2k", _AB, partial(_update, True), real_scalars=("beta",))
TRMM = Routine("trmm", _AB, partial(_triangular, kinds.TRMM))
TRSM = Routine("trsm", _AB, partial(_triangular, kinds.TRSM))
CHOLESKY = Routine("cholesky", _A, _cholesky)
CHO_SOLVE = Routine("cho_solve", ("factor", "b"), _cholesky_solve)
COPY = Routine("copy", _A, _copy)
DIAGONAL = Routine("diagonal", _A, _diagonal)
