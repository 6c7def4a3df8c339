"""A routine call that has been checked but not run."""

from collections.abc import Hashable, Mapping, Sequence
from functools import lru_cache
from itertools import count
from typing import Any

from blasgraph.decompose.program import Formula
from blasgraph.decompose.step import Scalar, Symbol
from blasgraph.decompose.view import DType
from blasgraph.frontend import flags
from blasgraph.frontend.operands import Operand, OperandSource, as_operand, as_output
from blasgraph.frontend.precision import precision_of
from blasgraph.frontend.signatures import Routine, signature_of
from blasgraph.frontend.sources import Form, NewResult

_SYMBOLS = {name: Symbol(name) for name in ("alpha", "beta")}
_serial_numbers = count()


class Invocation:
    """A formula, and what its arguments and symbols stand for."""

    parents: Sequence["Invocation"] = ()
    """Those whose results it uses."""
    has_out = submitted = False

    def __init__(
        self, name: str, formula: Formula, operands: Sequence[Operand], scalars: Mapping[str, complex], out: object
    ) -> None:
        """`out` is the caller's object behind the last operand, or None if that is a new result."""
        self.name, self.formula, self.operands, self.scalars, self.out = name, formula, operands, scalars, out
        self.serial = next(_serial_numbers)

    def check_reusable(self, name: str) -> None:
        if self.submitted and self.has_out:
            raise ValueError(
                f"{name} is an op with `out` that was already submitted, and would run again; pass its out"
            )


class Op(OperandSource):
    """What the routines of `blasgraph.lazy` return. Submit it to a scheduler, or use it as an operand of another."""

    def __init__(self, invocation: Invocation) -> None:
        self._invocation = invocation

    @property
    def shape(self) -> tuple[int, ...]:
        return self._invocation.operands[-1].form.shape

    @property
    def dtype(self) -> DType:
        return self._invocation.operands[-1].form.dtype.newbyteorder("=")

    def __repr__(self) -> str:
        return f"<Op {self._invocation.name}, shape {self.shape}, {self.dtype}>"

    def __array__(self, dtype: object = None, copy: object = None) -> Any:
        raise TypeError("an Op holds no result; run it with Scheduler.run")

    def _as_operand(self, name: str) -> Operand:
        self._invocation.check_reusable(name)
        return self._invocation.operands[-1]


def invocation_of(op: object) -> Invocation:
    if not isinstance(op, Op):
        raise TypeError(f"ops must be an Op from blasgraph.lazy or a list of them, not {type(op).__name__}")
    return op._invocation


def make_op(
    routine: Routine,
    inputs: Sequence[Any],
    out: Any,
    options: tuple[Hashable, ...] = (),
    alpha: object = 1,
    beta: object = 0,
    precision: DType | None = None,
) -> Op:
    """`options` are the routine's flags. With `precision`, the caller has checked the casts itself."""
    operands = list(map(as_operand, routine.inputs, inputs))
    if out is not None:
        operands.append(as_output(out))
    forms = tuple([operand.form for operand in operands])
    dtype = _precision(routine, forms) if precision is None else precision
    scalars: dict[str, complex] = {}
    alpha, beta = _bind("alpha", alpha, routine, dtype, scalars), _bind("beta", beta, routine, dtype, scalars)
    formula, form, window, zeroed = signature_of(routine, forms, dtype, alpha, beta, options)
    if out is None:
        result_type = operands[0].result_type
        for operand in operands:
            if operand.result_type.rank > result_type.rank:
                result_type = operand.result_type
        operands.append(Operand(NewResult(result_type, form, zeroed), window, form, result_type))
    invocation = Invocation(routine.name, formula, operands, scalars, out._invocation.out if type(out) is Op else out)
    invocation.has_out = out is not None
    for value in *inputs, out:
        if type(value) is Op:
            invocation.parents = [*invocation.parents, value._invocation]
    return Op(invocation)


@lru_cache(1024)
def _precision(routine: Routine, forms: tuple[Form, ...]) -> DType:
    inputs = {name: form.dtype for name, form in zip(routine.inputs, forms, strict=False)}
    return precision_of(inputs, forms[-1].dtype if len(forms) > len(inputs) else None)


def _bind(name: str, value: object, routine: Routine, dtype: DType, scalars: dict[str, complex]) -> Scalar:
    """Zero and one decide what is read, so they stay numbers. Other values are bound when the job runs."""
    number = flags.scalar(name, value, dtype, name in routine.real_scalars)
    if number in (0, 1):
        return 1 if number else 0
    scalars[name] = number
    return _SYMBOLS[name]
