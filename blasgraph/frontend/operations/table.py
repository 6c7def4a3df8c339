"""The rules of the routines, and at the end the table that has a row for each operation.

A rule checks the shapes, folds the flags into views, and gives the equations.
"""

import math
from functools import partial

import numpy as np

from blasgraph.decompose import equations
from blasgraph.decompose.equations import Equations
from blasgraph.decompose.kinds.products import with_short_sums
from blasgraph.decompose.kinds.triangular import TRMM, TRSM
from blasgraph.decompose.stacks import Stack
from blasgraph.decompose.step import Kind
from blasgraph.decompose.view import Structure, View
from blasgraph.frontend.operands import precision
from blasgraph.frontend.operations import eigen, elementwise, systems
from blasgraph.frontend.operations.elementwise import Axes, a_mask, a_real, an_index, mapped, reduced, the_same
from blasgraph.frontend.operations.signatures import Arguments, Operation


def _general(call: Arguments, trans_a: str, trans_b: str, lower: bool | None = None) -> Equations:
    a, b = call.matrix("a", trans_a), call.matrix_or_column("b", trans_b)
    (m, k), (rows, n) = a.shape, b.shape
    _check_depth(call, k, rows)
    if lower is not None and m != n:
        raise call.mismatch(f"a square product, not {m} by {n}")
    c = call.result((m,) if call.forms["b"].is_vector else (m, n), zeroed=lower is not None)
    steps = equations.product(call.alpha, a, b, call.beta, c if lower is None else c.structured("triangular", lower))
    if "d" in call.forms:  # beta multiplies this matrix, in place of the old C
        return tuple(step._replace(c_in=call.view("d")) for step in steps)
    return steps


def _matmul(call: Arguments, leading: Axes | None = None, flipped: tuple[bool, bool] = (False, False)) -> Equations:
    """NumPy's product, in which a vector is a row on the left and a column on the right.

    With `leading` axes it is a stack of products. Each factor is then one matrix or vector, or has those axes and may
    hold its members `flipped`.
    """
    members = (form.shape[-2:] for form in call.forms.values())
    first, second = (shape[::-1] if flip else shape for shape, flip in zip(members, flipped, strict=True))
    (m, k), (rows, n), core = (1, *first)[-2:], (*second, 1)[:2], first[:-1] + second[1:]
    _check_depth(call, k, rows)
    a, b = call.view("a"), call.view("b")
    a, b = a.T if flipped[0] or len(first) == 1 else a, b.T if flipped[1] else b
    if leading is None:  # a vector result is a column
        return equations.product(1, *((b.T, a.T) if len(first) == 1 else (a, b)), 0, call.result(core))
    stack = Stack(math.prod(leading), (len(call.forms["a"].shape) < 3, len(call.forms["b"].shape) < 3))
    return equations.stacked_products(a, b, call.result(leading + core, stacked_as=(stack.members * m, n)), stack)


def _check_depth(call: Arguments, columns: int, rows: int) -> None:
    if columns != rows:
        raise call.mismatch(f"as many columns in op(a) as rows in op(b); {columns} columns meet {rows} rows")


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
    c = call.result(call.forms["b"].shape)
    if not left:
        a, b, c = (a.T, b, c) if vector else (a.T, b.T, c.T)
    if b.shape[0] != a.shape[0]:
        raise call.mismatch(f"{a.shape[0]} {'elements' if vector else 'rows' if left else 'columns'} in b")
    return a, b, c


def _update(hermitian: bool, call: Arguments, triangle: str, trans: str) -> Equations:
    allowed = "C" if hermitian else "T"
    if call.is_complex and trans not in ("N", allowed):
        raise ValueError(f"trans must be 'N' or {allowed!r} in a complex {call.name}, not {trans!r}")
    a = call.matrix("a", trans)
    n, rank_2 = a.shape[0], "b" in call.forms
    if rank_2 and call.forms["b"].shape != call.forms["a"].shape:
        raise call.mismatch("the same shape in both")
    c = call.result((n, n), zeroed=triangle != "full").structured(_symmetry(call, hermitian), triangle != "upper")
    if rank_2:
        steps = equations.rank_2k(call.alpha, a, call.matrix("b", trans), call.beta, c)
    else:
        steps = equations.product(call.alpha, a, equations.flipped(a, c), call.beta, c)
    return equations.mirrored(steps, c) if triangle == "full" else steps


def _cholesky(call: Arguments, lower: bool) -> Equations:
    a = call.square("a")
    c = call.result(a.shape, zeroed=True)
    if not lower:  # transposed, A = Uᴴ U is Aᵀ = Uᵀ (Uᵀ)ᴴ
        a, c = a.T, c.T
    return equations.cholesky(*(view.structured(_symmetry(call, hermitian=True), lower=True) for view in (a, c)))


def _cholesky_solve(call: Arguments, lower: bool) -> Equations:
    factor, b, c = _from_the_left(call, call.square("factor").structured("triangular", lower), left=True)
    adjoint = call.transposed(factor, "C")
    return equations.two_solves(*((factor, adjoint) if lower else (adjoint, factor)), b, c)


def _reflectors(call: Arguments) -> Equations:
    """Besides V, it writes its arguments r and t."""
    a, r, t = call.matrix("a"), call.square("r"), call.square("t")
    if not a.shape[0] >= a.shape[1] == r.shape[0] == t.shape[0]:
        raise call.mismatch("no more columns than rows in a, and as many in r and in t")
    return equations.reflectors(a, call.result(a.shape), r, t)


def _inner_products(call: Arguments) -> Equations:
    """aᴴ b; or without a b, all of aᴴ a."""
    steps = _general(call, "C", "N") if "b" in call.forms else _update(True, call, "full", "C")
    return tuple(map(with_short_sums, steps))


def _symmetry(call: Arguments, hermitian: bool) -> Structure:
    return "hermitian" if hermitian and call.is_complex else "symmetric"


def _copy(call: Arguments, lower: bool | None = None, strictly: bool = False) -> Equations:
    """All of a matrix, or one triangle, which lacks the diagonal if it is taken `strictly`."""
    shape = call.forms["a"].shape
    if call.out and call.out.shape != shape:
        raise ValueError(f"a value of shape {shape} does not fit a slice of shape {call.out.shape}")
    source, target = call.matrix_or_column("a"), call.result(shape)
    if lower is not None:
        source, target = (view.structured("triangular", lower, strictly) for view in (source, target))
    return equations.copy(source, target)


def _map(ufunc: np.ufunc, outcome: elementwise.Outcome = the_same) -> Operation:
    return Operation(ufunc.__name__, _AB[: ufunc.nin], partial(mapped, outcome), precision.as_ufunc(ufunc))


_A, _AB = ("a",), ("a", "b")

_ROWS = (
    Operation("gemm", (*_AB, "d"), _general),
    Operation("gemmt", _AB, _general),
    Operation("matmul", _AB, _matmul),
    Operation("symm", _AB, partial(_mirrored, False)),
    Operation("hemm", _AB, partial(_mirrored, True)),
    Operation("syrk", _A, partial(_update, False)),
    Operation("herk", _A, partial(_update, True), real_scalars=("alpha", "beta")),
    Operation("syr2k", _AB, partial(_update, False)),
    Operation("her2k", _AB, partial(_update, True), real_scalars=("beta",)),
    Operation("trmm", _AB, partial(_triangular, TRMM)),
    Operation("trsm", _AB, partial(_triangular, TRSM)),
    Operation("lu_factor", _A, systems.factored),
    Operation("swap", ("b", "pivots"), systems.swapped, precision.apart_from_pivots),
    Operation("lu_solve", ("lu", "b"), systems.substituted),
    Operation("eliminate", _AB, systems.eliminated),
    Operation("invert_l", ("lu", "b"), systems.lower_inverted),
    Operation("u_solve", ("lu", "b"), systems.back_substituted),
    Operation("cholesky", _A, _cholesky),
    Operation("cho_solve", ("factor", "b"), _cholesky_solve),
    Operation("geqrt", ("a", "r", "t"), _reflectors),
    Operation("inner_products", _AB, _inner_products),
    Operation("banding", ("band",), eigen.banded),
    Operation("chase", ("reflectors", "tridiagonal"), eigen.chased),
    Operation("unchase", ("reflectors", "b"), eigen.unchased),
    Operation("ql", ("diagonals", "spectra"), eigen.block_vectors),
    Operation("secular", ("poles",), eigen.roots),
    Operation("merge_vectors", ("rows", "cols"), eigen.merge_vectors),
    Operation("block_products", _AB, eigen.block_products),
    *map(_map, (np.add, np.subtract, np.multiply, np.divide, np.power, np.maximum, np.minimum, np.negative, np.sign)),
    *map(_map, (np.exp, np.expm1, np.log, np.log1p, np.sqrt, np.sin, np.cos, np.tanh, np.conjugate)),
    *map(_map, (np.bitwise_and, np.bitwise_or, np.bitwise_xor, np.invert)),
    *(_map(ufunc, a_mask) for ufunc in (np.equal, np.not_equal, np.less, np.less_equal, np.greater, np.greater_equal)),
    *(_map(ufunc, a_mask) for ufunc in (np.isnan, np.isfinite)),
    _map(np.absolute, a_real),
    Operation("real", _A, partial(mapped, a_real), precision.common_dtype),
    Operation("imag", _A, partial(mapped, a_real), precision.common_dtype),
    Operation("astype", _A, partial(mapped, the_same), precision.common_dtype),
    Operation("erf", _A, partial(mapped, the_same), precision.floating),
    Operation("clip", ("a", "low", "high"), partial(mapped, the_same), precision.common_dtype),
    Operation("where", ("condition", *_AB), partial(mapped, the_same), precision.that_of_the_values),
    Operation("sum", _A, partial(reduced, the_same, 0), precision.summed),
    Operation("max", _A, partial(reduced, the_same, None), precision.common_dtype),
    Operation("min", _A, partial(reduced, the_same, None), precision.common_dtype),
    Operation("argmax", _A, partial(reduced, an_index, None), precision.common_dtype),
    Operation("argmin", _A, partial(reduced, an_index, None), precision.common_dtype),
    Operation("any", _A, partial(reduced, the_same, False), precision.logical),
    Operation("all", _A, partial(reduced, the_same, True), precision.logical),
    Operation("norm", _A, partial(reduced, a_real, 0), precision.floating),
    Operation("squared_deviations", _A, partial(reduced, a_real, 0), precision.floating),
    Operation("take", ("a", "indices"), elementwise.taken, precision.that_of_the_values),
    Operation("check_exponents", ("a", "indices"), elementwise.check_exponents, precision.that_of_the_values),
    Operation("copy", _A, _copy, precision.assigned),
    Operation("fill", _A, elementwise.fill, precision.assigned),
    Operation("diagonal", _A, elementwise.diagonal, precision.common_dtype),
    Operation("add_diagonal", _A, elementwise.add_diagonal, precision.updated),
)

OPERATIONS = {operation.name: operation for operation in _ROWS}
