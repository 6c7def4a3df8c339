"""Sums, extremes and norms along axes, as invocations."""

import math
from functools import lru_cache
from typing import Any

from numpy.lib.array_utils import normalize_axis_tuple

from blasgraph.decompose import equations
from blasgraph.decompose.program import Formula
from blasgraph.decompose.rect import Rect
from blasgraph.decompose.view import DType, View
from blasgraph.frontend import flags, maps, routines
from blasgraph.frontend.invocation import Invocation, Value, new_result
from blasgraph.frontend.operands import whole
from blasgraph.frontend.precision import promoted
from blasgraph.frontend.signatures import signature_of
from blasgraph.frontend.slicing import as_matrix, transposed
from blasgraph.frontend.sources import Form


def reduce(operation: str, value: Value, axis: Any = None, keepdims: bool = False) -> Invocation:
    """`operation` is "sum", "mean", "max", "min" or "norm". The other arguments are NumPy's."""
    operand, (shape, stored) = as_matrix(value.operand), value.operand.form
    axes, keeps = _axes(axis, len(shape)), flags.boolean("keepdims", keepdims)
    terms = math.prod(shape[each] for each in axes)
    if operation == "mean":
        return maps.apply("divide", [reduce("sum", value, axis, keepdims).result, terms])
    if operation in ("max", "min") and not terms:
        raise ValueError(f"there is no {operation} of no elements, and the shape is {shape}")
    lengths = [1 if each in axes else length for each, length in enumerate(shape) if keeps or each not in axes]
    form = Form(tuple(lengths), promoted(stored))
    if not axes:
        return maps.converted(value, form.dtype)
    if len(axes) == 1:
        return _of_each_row(operation, Value(operand if axes == (1,) else transposed(operand), value.parent), form)

    rows, cols = operand.form.shape  # the longer axis goes first, which leaves the least for the second call
    wide = Value(operand if rows <= cols else transposed(operand), value.parent)
    if min(rows, cols) != 1:
        wide = _of_each_row(operation, wide, Form((1, min(rows, cols)), form.dtype)).result
    return _of_each_row(operation, wide, form)


def diagonal(square: Value) -> Invocation:
    form = Form(square.operand.form.shape[:1], promoted(square.operand.form.dtype))
    formula = signature_of(routines.DIAGONAL, (square.operand.form,), form.dtype, 1, 0, ()).formula
    operands = [square.operand, new_result([square.operand], form, whole(form))]
    return Invocation("diagonal", formula, operands, {}, None).after([square])


def _axes(axis: Any, ndim: int) -> tuple[int, ...]:
    if axis is None:
        return tuple(range(ndim))
    try:
        return (axis,) if type(axis) is int and 0 <= axis < ndim else normalize_axis_tuple(axis, ndim)
    except TypeError:
        raise TypeError(f"axis must be None, a whole number or a tuple of them, not {axis!r}") from None


def _of_each_row(operation: str, rows: Value, form: Form) -> Invocation:
    """Reduce each row to one element. The result may have the form of a vector, a row, a column or a scalar."""
    formula = _reduction(operation, rows.operand.form.matrix_shape, form.matrix_shape, form.dtype)
    operands = [rows.operand, new_result([rows.operand], form, whole(form))]
    return Invocation(operation, formula, operands, {}, None).after([rows])


@lru_cache(1024)
def _reduction(operation: str, shape: tuple[int, int], result: tuple[int, int], dtype: DType) -> Formula:
    a, c = View("a", Rect.whole(*shape), dtype), View("c", Rect.whole(*result), dtype)
    return Formula(operation, ("a", "c"), equations.reduced(operation, a, c if result[1] == 1 else c.T))
