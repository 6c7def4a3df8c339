"""How an operator on matrices is recognised when a loop comes to it again."""

from collections.abc import Hashable
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

from blasgraph.decompose.program import Form, Layout, Window
from blasgraph.frontend.operations.signatures import precision_of, signature_of
from blasgraph.frontend.operations.table import OPERATIONS
from blasgraph.scheduler.runtime.engine import Engine, Operator

_REMEMBERED = 4096


@dataclass(frozen=True, eq=False, slots=True)
class Look:
    """All that tells a `Matrix` from other operands. It compares by identity, which is quick, so use `look_of`."""

    form: Form
    is_transposed: bool
    is_slice: bool


look_of = lru_cache(_REMEMBERED)(Look)


def whole_look(form: Form) -> Look:
    return look_of(form, False, False)


class KnownOperator(NamedTuple):
    operator: Operator
    scalars: list[str]
    """The names of its inputs that are scalars."""
    layout: Layout
    window: Window
    look: Look
    """These three are a new result's."""


def new_operator(
    engine: Engine, name: str, flags: tuple[Hashable, ...], target: Look | None, *inputs: Look | type
) -> KnownOperator:
    """Checks an operation, and leaves it with the tape under these arguments. A scalar is given by its type."""
    operation, out = OPERATIONS[name], target and target.form
    kinds = tuple([each.form if isinstance(each, Look) else each for each in inputs])
    signature, precision = signature_of(operation, kinds, out, 1, 0, flags), precision_of(operation, kinds, out)
    looks = [each for each in (*inputs, target) if isinstance(each, Look)]
    slices = tuple([position for position, look in enumerate(looks) if look.is_slice])
    operator, result = engine.tape.new_operator(signature, precision, slices), signature.results[-1]
    scalars = [parameter for parameter, each in zip(operation.inputs, inputs, strict=False) if isinstance(each, type)]
    known = KnownOperator(operator, scalars, result.resident, result.window, whole_look(result.form))
    if len(engine.tape.operators) >= _REMEMBERED:
        engine.tape.operators.clear()
    engine.tape.operators[name, flags, target, *inputs] = known
    return known
