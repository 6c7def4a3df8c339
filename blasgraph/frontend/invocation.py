"""A node of a graph of ops: a formula, and what its arguments and symbols stand for."""

from collections.abc import Mapping, Sequence
from itertools import count
from typing import NamedTuple, Self

from blasgraph.decompose.program import Formula, Window
from blasgraph.decompose.step import Scalar, Symbol
from blasgraph.frontend.operands import Operand
from blasgraph.frontend.sources import NUMPY_RESULT, Form, NewResult

_SYMBOLS = {name: Symbol(name) for name in ("alpha", "beta")}
_serial_numbers = count()


class Invocation:
    """One call of a formula on some operands, of which the last is the output. An `Op` is its public face."""

    parents: Sequence["Invocation"] = ()
    """The invocations whose results it uses."""
    has_out = False
    """It writes into an existing matrix, and not into a new result."""
    submitted = False

    def __init__(
        self, name: str, formula: Formula, operands: Sequence[Operand], scalars: Mapping[str, complex], out: object
    ) -> None:
        """`out` is the caller's object behind the last operand, or None if that is a new result."""
        self.name, self.formula, self.operands, self.scalars, self.out = name, formula, operands, scalars, out
        self.serial = next(_serial_numbers)

    @property
    def result(self) -> "Value":
        return Value(self.operands[-1], self)

    def after(self, values: Sequence["Value"]) -> Self:
        """Record the invocations that compute these values as its parents."""
        self.parents = [value.parent for value in values if value.parent]
        return self

    def write_to(self, target: Operand, out: object) -> None:
        """Make it write into `target`, in place of a new result of the same form."""
        self.operands, self.out, self.has_out = [*self.operands[:-1], target], out, True

    def check_reusable(self, name: str) -> None:
        if self.submitted and self.has_out:
            raise ValueError(
                f"{name} is an op with `out` that was already submitted, and would run again; pass its out"
            )


class Value(NamedTuple):
    """An operand, and the invocation that has to compute it first."""

    operand: Operand
    parent: Invocation | None = None


def new_result(inputs: Sequence[Operand], form: Form, window: Window, zeroed: bool = False) -> Operand:
    """A result that is yet to be made, of the type that ranks highest among the inputs'.

    A result with no axes reaches the caller as a NumPy scalar, but hands that type on to ops that read it.
    """
    result_type = inputs[0].result_type
    for operand in inputs:
        if operand.result_type.rank > result_type.rank:
            result_type = operand.result_type
    return Operand(NewResult(result_type if form.shape else NUMPY_RESULT, form, zeroed), window, form, result_type)


def bind_scalar(name: str, number: complex, scalars: dict[str, complex]) -> Scalar:
    """A symbol for the number, whose value goes into `scalars`, so that one plan serves any value.

    Zero and one stay numbers, because they decide which matrices are read.
    """
    if number in (0, 1):
        return 1 if number else 0
    scalars[name] = number
    return _SYMBOLS[name]
