"""The rules of LU, and of the steps that solve with its factors.

Each takes a `dtype`, since all the steps of one solve compute in the precision that its operands have together.
"""

from blasgraph.decompose import equations
from blasgraph.decompose.equations import Equations
from blasgraph.decompose.kinds.triangular import LOWER_TRSM, TRSM
from blasgraph.decompose.view import INT64, DType
from blasgraph.frontend.operations.signatures import Arguments


def factored(call: Arguments, dtype: DType, refuses_singular: bool) -> Equations:
    """The factors, and as a further result the pivots."""
    call.dtype = dtype
    a = call.matrix("a")
    pivots = call.result((min(a.shape),), INT64, name="pivots", is_numpy=True)
    return equations.lu(a, call.result(a.shape), pivots, refuses_singular=refuses_singular)


def eliminated(call: Arguments, dtype: DType) -> Equations:
    """U, and as a further result the right-hand sides that go with it."""
    call.dtype = dtype
    a, b = call.square("a"), call.matrix_or_column("b")
    pivots, y = call.result(a.shape[:1], INT64, name="pivots"), call.result(call.forms["b"].shape, name="y")
    return equations.eliminated(a, b, call.result(a.shape), pivots, y)


def swapped(call: Arguments, dtype: DType, backwards: bool) -> Equations:
    call.dtype = dtype
    b, c = call.matrix_or_column("b"), call.result(call.forms["b"].shape)
    return equations.swapped(b, call.view("pivots", INT64), c, backwards=backwards)


def substituted(call: Arguments, dtype: DType, trans: str) -> Equations:
    """inverse(op(L U)) b"""
    call.dtype = dtype
    factors, b = call.square("lu"), call.matrix_or_column("b")
    lower = call.transposed(factors.structured("triangular", lower=True, unit=True), trans)
    upper = call.transposed(factors.structured("triangular", lower=False), trans)
    first, second = (lower, upper) if trans == "N" else (upper, lower)
    steps = equations.two_solves(first, second, b, call.result(call.forms["b"].shape))
    return tuple(step._replace(precise=True) for step in steps)


def back_substituted(call: Arguments, dtype: DType, precise: bool) -> Equations:
    """inverse(U) b"""
    call.dtype = dtype
    upper, b = call.square("lu").structured("triangular", lower=False), call.matrix_or_column("b")
    steps = equations.triangular(TRSM, 1, upper, b, call.result(call.forms["b"].shape))
    return tuple(step._replace(precise=precise) for step in steps)


def lower_inverted(call: Arguments) -> Equations:
    """inverse(L) b, where b is the identity."""
    lower = call.square("lu").structured("triangular", lower=True, unit=True)
    return equations.triangular(LOWER_TRSM, 1, lower, call.square("b"), call.result(lower.shape))
