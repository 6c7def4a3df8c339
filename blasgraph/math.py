"""Elementwise functions, with NumPy's broadcasting, promotion and rules for NaN.

With an `Op` among the operands, the result is an `Op`. Otherwise, with a `Matrix` among them, the work is recorded
and a `Matrix` comes back at once. With only arrays, the call waits for the devices, as a blocking routine does.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from blasgraph.frontend.matrix.algebra import Algebra, as_argument
from blasgraph.frontend.matrix.matrix import Matrix
from blasgraph.frontend.matrix.op import Op, as_op
from blasgraph.frontend.operands.operand import Operand
from blasgraph.frontend.operands.precision import floating
from blasgraph.frontend.operations.invocation import invoke
from blasgraph.frontend.operations.table import OPERATIONS
from blasgraph.frontend.session.scheduler import run_blocking

__all__ = [
    "clip",
    "cos",
    "erf",
    "exp",
    "expm1",
    "isfinite",
    "isnan",
    "log",
    "log1p",
    "maximum",
    "minimum",
    "sign",
    "sin",
    "sqrt",
    "tanh",
    "tril",
    "triu",
    "where",
]


def exp(x: Any) -> Any:
    """e to the power of each element."""
    return _apply("exp", x)


def expm1(x: Any) -> Any:
    """exp(x) - 1, which keeps its digits where x is near zero."""
    return _apply("expm1", x)


def log(x: Any) -> Any:
    """The natural logarithm of each element. A negative element of a real matrix gives NaN."""
    return _apply("log", x)


def log1p(x: Any) -> Any:
    """log(1 + x), which keeps its digits where x is near zero."""
    return _apply("log1p", x)


def sqrt(x: Any) -> Any:
    """The square root of each element. A negative element of a real matrix gives NaN."""
    return _apply("sqrt", x)


def sin(x: Any) -> Any:
    """The sine of each element."""
    return _apply("sin", x)


def cos(x: Any) -> Any:
    """The cosine of each element."""
    return _apply("cos", x)


def tanh(x: Any) -> Any:
    """The hyperbolic tangent of each element."""
    return _apply("tanh", x)


def erf(x: Any) -> Any:
    """The error function of each element, as `scipy.special.erf` gives it."""
    return _apply("erf", x)


def sign(x: Any) -> Any:
    """-1, 0 or 1 for each real element, and x / abs(x) for a complex one. NaN stays NaN."""
    return _apply("sign", x)


def isnan(x: Any) -> Any:
    """A mask of the elements that are NaN."""
    return _apply("isnan", x)


def isfinite(x: Any) -> Any:
    """A mask of the elements that are neither NaN nor infinite."""
    return _apply("isfinite", x)


def maximum(a: Any, b: Any) -> Any:
    """The larger of each pair, or NaN if either is. Complex numbers compare by real part, then by imaginary part."""
    return _apply("maximum", a, b)


def minimum(a: Any, b: Any) -> Any:
    """The smaller of each pair, or NaN if either is. Complex numbers compare by real part, then by imaginary part."""
    return _apply("minimum", a, b)


def clip(x: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None) -> Any:
    """`minimum(maximum(x, a_min), a_max)`. A bound that is None is left out. As in NumPy, each has two names."""
    if (a_min is not None or a_max is not None) and (min is not None or max is not None):
        raise ValueError("give the bounds as a_min and a_max, or as min and max; not both")
    a_min, a_max = min if a_min is None else a_min, max if a_max is None else a_max
    if a_min is not None and a_max is not None:
        return _apply("clip", x, a_min, a_max)
    if a_max is not None:
        return minimum(x, a_max)
    return maximum(x, x if a_min is None else a_min)


def where(condition: Any, x: Any, y: Any) -> Any:
    """The element of x where the condition is not zero, and else that of y."""
    if not isinstance(condition, Algebra):
        condition = as_argument("the condition", condition)
        condition = condition if isinstance(condition, Operand) else bool(condition)
    return _apply("where", condition, x, y)


def tril(x: Any, k: int = 0) -> Any:
    """A copy with zeros above diagonal k. That is the main one for 0, and lies above it for a positive k."""
    return _triangle(x, k, operator.le)


def triu(x: Any, k: int = 0) -> Any:
    """A copy with zeros below diagonal k. That is the main one for 0, and lies above it for a positive k."""
    return _triangle(x, k, operator.ge)


def _triangle(x: Any, k: int, keeps: Callable[[Any, Any], Any]) -> Any:
    if not isinstance(x, Algebra):
        return run_blocking(_triangle(as_op("x", x), k, keeps))
    if not x.ndim:
        raise ValueError("a scalar has no triangle")
    rows, cols = x.shape[0], x.shape[-1]  # as in NumPy, a vector stands for each row of a square
    shift = max(-rows, min(operator.index(k), cols))
    down, across = (x._constant(np.arange(*span, dtype=np.int64)) for span in ((shift, shift + rows), (0, cols)))
    return where(keeps(across, down[:, None]), x, False)


def _apply(operation: str, *operands: Any) -> Any:
    for kind in Op, Matrix:
        for operand in operands:
            if type(operand) is kind:
                return operand._apply(operation, operands)
    arguments = [as_argument(f"an operand of {operation}", operand) for operand in operands]
    if any(isinstance(argument, Operand) for argument in arguments):
        return run_blocking(Op(invoke(operation, _with_floats(operation, arguments))))
    if operation == "erf":  # which NumPy lacks
        return _apply(operation, np.array(arguments))[0]
    return getattr(np, operation)(*arguments)[()]  # a scalar, such as the sum of a whole Matrix, is on the host already


def _with_floats(operation: str, arguments: list[Any]) -> list[Any]:
    """As in a routine, arrays of integers and bools are read as floating-point numbers."""
    named = dict(zip(OPERATIONS[operation].inputs, arguments, strict=True))
    values = {name: each for name, each in named.items() if name != "condition"}
    dtype = floating({name: x.form.dtype if type(x) is Operand else type(x) for name, x in values.items()}, None)
    for name, each in values.items():
        if type(each) is Operand and each.form.dtype.kind not in "fc":
            named[name] = each._replace(form=each.form._replace(dtype=dtype))
    return list(named.values())
