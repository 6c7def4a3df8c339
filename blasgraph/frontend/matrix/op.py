"""A routine call that has been checked but not run."""

from collections.abc import Hashable, Sequence
from functools import cached_property
from typing import Any, NoReturn, Self

import numpy as np
from numpy.typing import NDArray

from blasgraph.decompose.program import Form, Window
from blasgraph.decompose.view import INT64, DType
from blasgraph.frontend.matrix.algebra import Algebra, as_argument, widened
from blasgraph.frontend.operands.arrays import as_operand, as_output
from blasgraph.frontend.operands.operand import Operand
from blasgraph.frontend.operands.precision import promoted
from blasgraph.frontend.operands.sources import ResidentResult
from blasgraph.frontend.operations.invocation import Invocation, invoke
from blasgraph.frontend.operations.signatures import precision_of
from blasgraph.frontend.operations.table import OPERATIONS


def _has_no_values(self: "Op", *_: object, **__: object) -> NoReturn:
    raise TypeError("an Op holds no result; run it with Scheduler.run")


class Op(Algebra):
    """What the routines of `blasgraph.lazy` return. Submit it to a scheduler, or use it as an operand of another.

    Operators, reductions, `T` and indexing give further ops. An op holds no values: `Scheduler.run(op)` computes them,
    each time anew.
    """

    __array_ufunc__ = None  # so NumPy leaves `array + op` to the op
    __pandas_priority__ = 5000  # above a frame's, so that pandas does the same

    __bool__ = __float__ = __array__ = _has_no_values

    def __init__(self, value: Invocation | Operand) -> None:
        """An op that is only an operand is a view. Other ops read it where it is. Run by itself, it gives a copy."""
        if isinstance(value, Invocation):
            self._operand, self._invocation = value.result, value
        else:
            self._operand = value
        self._is_view = self._operand is value
        _, self._window, self._form, _, _ = self._operand

    @property
    def dtype(self) -> DType:
        """The type of the result's elements."""
        return self._operand.form.dtype.newbyteorder("=")

    def __repr__(self) -> str:
        parent = self._operand.parent
        return f"<Op {parent.signature.name if parent else 'array'}, shape {self.shape}, {self.dtype}>"

    @cached_property
    def _invocation(self) -> Invocation:
        """A view's is the copy that it gives when it is run."""
        return invoke("astype", [self._operand], (self.dtype,))

    def _as_operand(self, name: str) -> Operand:
        if parent := self._operand.parent:
            parent.check_reusable(name)
            if parent.is_stack:
                raise ValueError(f"{name} is {self!r}; run it first, since only a matmul of stacks can read it lazily")
        return self._operand

    def _further_result(self) -> "Op":
        """What its call gives besides C, such as pivots."""
        return Op(self._invocation.operands[-2]._replace(parent=self._invocation))

    def _view(self, window: Window, form: Form) -> Self:
        return type(self)(self._as_operand("the op")._replace(window=window, form=form))

    def _apply(self, name: str, inputs: Sequence[Any], flags: tuple[Hashable, ...] = ()) -> "Op":
        return Op(invoke(name, [as_argument("an operand", each) for each in inputs], flags))

    def _constant(self, array: NDArray[Any]) -> "Op":
        return Op(as_operand("a constant", array))

    def _as_exponents(self) -> Any:
        """They depend on a step that fails the job if any is negative."""
        failures = (self < 0).any().astype(INT64)
        return self + self._apply("check_exponents", (self._constant(np.zeros(1, INT64)), failures))


def as_op(name: str, value: Any) -> Op:
    """As in `Scheduler.put`, an array of integers or bools becomes float64. A Matrix keeps its dtype."""
    if isinstance(value, Op):
        return value
    operand = as_operand(name, value)
    if isinstance(operand.result_type, ResidentResult):
        return Op(operand)
    return Op(operand._replace(form=Form(operand.form.shape, promoted(operand.form.dtype))))


def invocation_of(op: object) -> Invocation:
    if not isinstance(op, Op):
        raise TypeError(f"ops must be an Op from blasgraph.lazy or a list of them, not {type(op).__name__}")
    return op._invocation


def invocations_of(ops: Op | Sequence[Op]) -> Invocation | list[Invocation]:
    return list(map(invocation_of, ops)) if isinstance(ops, list | tuple) else invocation_of(ops)


def _converted(name: str, value: Any, operand: Operand, dtype: DType) -> Operand:
    """A mask or integers that are on the devices are converted there, unless they are numbers of rows."""
    if not isinstance(value, Algebra) or operand.form.dtype.kind in "fc" or name == "pivots":
        return operand
    return as_operand("an operand", widened(Op(operand), operand, dtype))


def _all_converted(name: str, inputs: Sequence[Any], operands: list[Operand], target: Operand | None) -> list[Operand]:
    dtype = precision_of(OPERATIONS[name], tuple(operand.form for operand in operands), target and target.form)
    return [_converted(*each, dtype) for each in zip(OPERATIONS[name].inputs, inputs, operands, strict=False)]


def make_op(
    name: str, inputs: Sequence[Any], out: Any, flags: tuple[Hashable, ...] = (), alpha: object = 1, beta: object = 0
) -> Op:
    """The op for a call of a routine on the caller's own objects. `flags` are as the routine's rule takes them."""
    operands = list(map(as_operand, OPERATIONS[name].inputs, inputs))
    target = None if out is None else as_output(out)
    for operand in operands:
        if operand.form.dtype.kind in "bi":
            operands = _all_converted(name, inputs, operands, target)
            break
    if isinstance(out, Op):
        if out._is_view:
            raise TypeError("out cannot be a view of an op, or come from lazy.array; pass the array or Matrix itself")
        out = out._invocation.out
    return Op(invoke(name, operands, flags, target, out, alpha, beta))
