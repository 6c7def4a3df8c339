"""The one way to call an operation: `invoke` checks the arguments, and joins them to the signature."""

from collections.abc import Hashable, Mapping, Sequence
from itertools import count
from typing import Any

from blasgraph.decompose.program import Result, Signature
from blasgraph.decompose.step import Scalar, Symbol
from blasgraph.frontend.operands.operand import Operand
from blasgraph.frontend.operands.sources import NUMPY_RESULT, NewResult, ResultType
from blasgraph.frontend.operations.flags import scalar
from blasgraph.frontend.operations.signatures import Kinds, precision_of, signature_of
from blasgraph.frontend.operations.table import OPERATIONS

_SYMBOLS = {name: Symbol(name) for name in ("alpha", "beta")}
_ONE, _ZERO = 1, 0
"""The usual alpha and beta, which need no check."""
_serial_numbers = count()


class Invocation:
    """A signature with its operands and scalars. It is a node in a graph of ops, and an `Op` is its public face."""

    submitted = False

    def __init__(
        self, signature: Signature, operands: Sequence[Operand], scalars: Mapping[str, complex], out: Any = None
    ) -> None:
        """The last operand is C. `out` is the caller's object behind that, if there is one."""
        self.signature, self.operands, self.scalars, self.out = signature, operands, scalars, out
        self.serial = next(_serial_numbers)

    @property
    def result(self) -> Operand:
        """C, as an operand of later invocations."""
        source, window, form, result_type, _ = self.operands[-1]
        return Operand(source, window, form, result_type, self)

    @property
    def has_out(self) -> bool:
        """Whether it writes into a matrix that exists before it."""
        return self.out is not None or self.operands[-1].parent is not None

    @property
    def is_stack(self) -> bool:
        return any(result.is_stack for result in self.signature.results)

    def into(self, target: Operand, out: object) -> "Invocation":
        """The same, with `target` in place of a new result of its form."""
        return Invocation(self.signature, [*self.operands[:-1], target], self.scalars, out)

    def check_reusable(self, name: str) -> None:
        if self.submitted and self.has_out:
            raise ValueError(
                f"{name} is an op with `out` that was already submitted, and would run again; pass its out"
            )


def invoke(
    name: str,
    inputs: Sequence[Operand | Any],
    flags: tuple[Hashable, ...] = (),
    target: Operand | None = None,
    out: object = None,
    alpha: Any = 1,
    beta: Any = 0,
) -> Invocation:
    """A call of the operation `name` on operands and numbers. `target` is `out` as an operand; else C is new."""
    operation, form = OPERATIONS[name], target and target.form
    operands: list[Operand] = []
    kinds: Kinds = ()
    for each in inputs:
        if type(each) is Operand:
            operands.append(each)
        kinds += (each.form if type(each) is Operand else type(each),)
    scalars: dict[str, complex] = {}
    if len(operands) < len(inputs) or alpha is not _ONE or beta is not _ZERO:
        dtype = precision_of(operation, kinds, form)
        for parameter, each in zip(operation.inputs, inputs, strict=False):
            if type(each) is not Operand:
                scalars[parameter] = scalar("a scalar", each, dtype)
        alpha = _coefficient("alpha", scalar("alpha", alpha, dtype, "alpha" in operation.real_scalars), scalars)
        beta = _coefficient("beta", scalar("beta", beta, dtype, "beta" in operation.real_scalars), scalars)
    signature = signature_of(operation, kinds, form, alpha, beta, flags)
    for result in signature.results[: -1 if target else None]:
        operands.append(_new(result, operands))
    return Invocation(signature, [*operands, target] if target else operands, scalars, out)


def _new(result: Result, inputs: Sequence[Operand]) -> Operand:
    """A result that is yet to be made, of the type that ranks highest among the inputs'.

    One that this type cannot hold reaches the caller from NumPy, but hands the type on to ops that read it.
    """
    wanted: ResultType = NUMPY_RESULT
    for operand in inputs:
        if operand.result_type.rank > wanted.rank:
            wanted = operand.result_type
    fits = wanted.holds_stacks if result.is_stack else bool(result.form.shape) and not result.is_numpy
    return Operand(NewResult(wanted if fits else NUMPY_RESULT, result), result.window, result.form, wanted)


def _coefficient(name: str, number: complex, scalars: dict[str, complex]) -> Scalar:
    """A symbol for the number, whose value goes into `scalars`, so that one plan serves any value.

    Zero and one stay numbers, because they decide which matrices are read.
    """
    if number in (0, 1):
        return 1 if number else 0
    scalars[name] = number
    return _SYMBOLS[name]
