"""Elementwise operations, called maps, as invocations, with NumPy's broadcasting and promotion."""

import numbers
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from blasgraph.decompose import equations
from blasgraph.decompose.expression import Expression, Term
from blasgraph.decompose.program import Formula
from blasgraph.decompose.rect import Rect
from blasgraph.decompose.step import Symbol
from blasgraph.decompose.view import DType, View
from blasgraph.frontend import flags
from blasgraph.frontend.invocation import Invocation, Value, new_result
from blasgraph.frontend.operands import Operand, whole
from blasgraph.frontend.precision import check_convertible, promoted
from blasgraph.frontend.slicing import as_matrix, transposed
from blasgraph.frontend.sources import Form

INPUT_NAMES = "abdefghi"  # "c" is the result
SCALAR_NAMES = tuple(f"s{number}" for number in range(16))
"""A map has at most this many inputs and scalars, so that they fit in the arguments of any device's kernel."""

Argument = Value | complex | np.generic


class Map(NamedTuple):
    expression: Expression
    inputs: tuple[Operand, ...]
    """Each input has two axes. Each axis is as long as the result's, or of length one and broadcast."""
    scalars: tuple[complex, ...]


class MapInvocation(Invocation):
    def __init__(self, map: Map, target: Operand) -> None:
        shapes = tuple([operand.form.shape for operand in map.inputs])
        formula = _formula(map.expression, shapes, target.form.matrix_shape)
        scalars = dict(zip(SCALAR_NAMES, map.scalars, strict=False))
        super().__init__(map.expression.terms[-1].operation, formula, [*map.inputs, target], scalars, None)
        self.map = map


def apply(operation: str, arguments: Sequence[Argument], dtype: DType | None = None) -> Invocation:
    """One elementwise operation, named as NumPy's ufunc is. With a `dtype`, the result is then converted to that."""
    kinds: Any = tuple([each.operand.form if isinstance(each, Value) else type(each) for each in arguments])
    values = [each for each in arguments if isinstance(each, Value)]
    if len(values) == 2 and values[0].operand[:3] == values[1].operand[:3]:  # `x * x` reads x once
        values.pop()
    expression, form, precision = _signature(operation, kinds, len(values), dtype)
    inputs = tuple([_aligned(value.operand, form) for value in values])
    scalars = tuple([flags.scalar("a scalar", each, precision) for each in arguments if not isinstance(each, Value)])
    return MapInvocation(Map(expression, inputs, scalars), new_result(inputs, form, whole(form))).after(values)


def converted(value: Value, dtype: DType) -> Invocation:
    """A copy in `dtype`. A complex value that becomes real loses its imaginary part."""
    return apply("real" if value.operand.form.dtype.kind == "c" != dtype.kind else "astype", [value], dtype)


def assign(value: Value, target: Operand, out: object) -> Invocation:
    """`target[...] = value`, which broadcasts the value and rounds it to the target's precision."""
    shape, room = value.operand.form.shape, target.form.shape
    if len(shape) > len(room) or any(own not in (1, side) for own, side in zip(shape[::-1], room[::-1], strict=False)):
        raise ValueError(f"a value of shape {shape} does not fit a slice of shape {room}")
    expression, _, _ = _signature("astype", (value.operand.form,), 1, target.form.dtype)
    invocation = MapInvocation(Map(expression, (_aligned(value.operand, target.form),), ()), target).after([value])
    invocation.write_to(target, out)
    return invocation


def add_diagonal(square: Operand, addend: Argument) -> Invocation:
    """Add a scalar or a vector to the diagonal, in place. The window of `square` must not be transposed."""
    if not isinstance(addend, Value):
        scalars = {SCALAR_NAMES[0]: flags.scalar("value", addend, square.form.dtype)}
        return Invocation("add_diagonal", _diagonal_formula(square.form, None), [square], scalars, None)
    formula = _diagonal_formula(square.form, addend.operand.form)
    return Invocation("add_diagonal", formula, [addend.operand, square], {}, None).after([addend])


def _aligned(operand: Operand, result: Form) -> Operand:
    """The operand with two axes. A vector is stored as a column, but beside a matrix NumPy takes it as a row."""
    is_row = operand.form.is_vector and len(result.shape) == 2
    return transposed(as_matrix(operand)) if is_row else as_matrix(operand)


@lru_cache(1024)
def _signature(
    operation: str, kinds: tuple[Form | type, ...], inputs: int, wanted: DType | None
) -> tuple[Expression, Form, DType]:
    """The expression of an operation, the form of its result, and the precision that it computes in.

    `kinds` has the form of each operand and the type of each scalar. `inputs` counts the distinct operands, so it is
    1 in `x * x`. `wanted` is a dtype to convert the result to.
    """
    shapes = [kind.shape for kind in kinds if isinstance(kind, Form)]
    try:
        shape = np.broadcast_shapes(*shapes)
    except ValueError:
        raise ValueError(f"{operation} cannot broadcast shapes {shapes[0]} and {shapes[1]} together") from None
    precision = promoted(*map(_promotes_as, kinds))
    leaves: list[Term] = []
    for kind in kinds:
        name = "input" if isinstance(kind, Form) else "scalar"
        number = min(sum(leaf.operation == name for leaf in leaves), inputs - 1)
        # Integers are converted on their way to the device. Floats keep their precision until the kernel widens them.
        own = promoted(kind.dtype) if isinstance(kind, Form) and kind.dtype.kind in "fc" else precision
        leaves.append(Term(name, (number,), own))
    dtype = np.finfo(precision).dtype if operation in ("absolute", "real") else precision
    terms = [*leaves, Term(operation, tuple(range(len(leaves))), dtype)]
    if wanted is not None and wanted != dtype:
        if not np.can_cast(dtype, wanted, "same_kind"):
            raise TypeError(f"the value is {dtype}, and does not fit a Matrix of {wanted}")
        terms.append(Term("astype", (len(leaves),), wanted))
    return Expression.of(terms), Form(shape, terms[-1].dtype), precision


def _promotes_as(kind: Form | type) -> Any:
    """As in NumPy, Python's scalars take on the operands' precision, and NumPy's own keep theirs."""
    if isinstance(kind, Form):
        return kind.dtype
    if issubclass(kind, np.generic):
        check_convertible("a scalar", np.dtype(kind))
        return np.dtype(kind)
    return 0.0 if issubclass(kind, numbers.Real) else 0j


@lru_cache(1024)
def _formula(expression: Expression, shapes: tuple[tuple[int, int], ...], shape: tuple[int, int]) -> Formula:
    dtypes = {term.operands[0]: term.dtype for term in expression.terms if term.operation == "input"}
    inputs = tuple(View(INPUT_NAMES[n], Rect.whole(*own), dtypes[n]) for n, own in enumerate(shapes))
    constants = tuple(map(Symbol, SCALAR_NAMES[: sum(term.operation == "scalar" for term in expression.terms)]))
    steps = equations.mapped(expression, inputs, constants, View("c", Rect.whole(*shape), expression.dtype))
    return Formula("map", (*INPUT_NAMES[: len(inputs)], "c"), steps)


@lru_cache(256)
def _diagonal_formula(square: Form, addend: Form | None) -> Formula:
    c = View("c", Rect.whole(*square.matrix_shape), square.dtype)
    if addend is None:
        return Formula("add_diagonal", ("c",), equations.add_diagonal(Symbol(SCALAR_NAMES[0]), c))
    if addend.shape not in ((), (1,), square.shape[:1]):
        raise ValueError(f"value must be a scalar or have shape {square.shape[:1]}, not {addend.shape}")
    if not np.can_cast(addend.dtype, square.dtype, "same_kind"):
        raise TypeError(f"value is {addend.dtype}, and does not fit a Matrix of {square.dtype}")
    a = View("a", Rect.whole(*addend.matrix_shape), promoted(addend.dtype))
    return Formula("add_diagonal", ("a", "c"), equations.add_diagonal(a, c))
