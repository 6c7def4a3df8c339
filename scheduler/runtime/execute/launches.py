"""The kernel launches for each kind of step."""

from collections.abc import Callable
from typing import Any, NamedTuple

from blasgraph.decompose import kinds
from blasgraph.decompose.expression import Term
from blasgraph.decompose.stacks import Stack
from blasgraph.decompose.step import Kind
from blasgraph.kernels import Block, BufferParameter, Kernels, Launch, Members, Multiplier, Report, ScalarParameter


class StepArguments(NamedTuple):
    """A step as the kernels see it."""

    inputs: tuple[Any, ...]
    """Each is a `Block`, or for a kind that multiplies it may be `Packed`."""
    c: Block
    c_in: Block | None
    """The output's old value: `c` itself, another block, or None if the step does not read it."""
    alpha: complex | ScalarParameter
    beta: complex | ScalarParameter
    scratch: BufferParameter | None
    multiplier: Multiplier
    """What launches the step's products: the native kernels, or residues."""
    pivots: Report | None
    terms: tuple[Term, ...]
    constants: list[complex | ScalarParameter]
    stack: Stack | None


def _old_value(kernels: Kernels, step: StepArguments) -> list[Launch]:
    """Copies `c_in` into `c`, for a kernel that works in place."""
    return [] if step.c_in is None or step.c_in is step.c else kernels.scale(1, step.c_in, 0, step.c)


def _multiply(kernels: Kernels, step: StepArguments) -> list[Launch]:
    a, b = step.inputs
    return _old_value(kernels, step) + step.multiplier.multiply(step.alpha, a, b, step.beta, step.c, step.scratch)


def _batch(kernels: Kernels, step: StepArguments) -> list[Launch]:
    assert step.stack
    members, shared = step.stack
    a, b = (Members.of(factor, 1 if once else members) for factor, once in zip(step.inputs, shared, strict=True))
    return kernels.multiply_members(a, b, Members.of(step.c, members), members)


def _trmm(kernels: Kernels, step: StepArguments) -> list[Launch]:
    if step.c_in is not None and step.c_in is not step.c:
        return step.multiplier.trmm_into(step.alpha, step.inputs[0], step.c_in, step.c, step.scratch)
    return step.multiplier.trmm(step.alpha, step.inputs[0], step.c, step.scratch)


def _trsm(kernels: Kernels, step: StepArguments) -> list[Launch]:
    return _old_value(kernels, step) + step.multiplier.trsm(step.alpha, step.inputs[0], step.c, step.scratch)


def _potrf(kernels: Kernels, step: StepArguments) -> list[Launch]:
    assert step.pivots
    triangle = step.c._replace(structure="triangular")
    return _old_value(kernels, step) + step.multiplier.potrf(triangle, step.scratch, step.pivots)


def _scale(kernels: Kernels, step: StepArguments) -> list[Launch]:
    source = step.inputs[0] if step.inputs else None
    return _old_value(kernels, step) + kernels.scale(step.alpha, source, step.beta, step.c)


def _map(kernels: Kernels, step: StepArguments) -> list[Launch]:
    return kernels.map(step.terms, step.inputs, step.constants, step.c)


def _reduce(kernels: Kernels, step: StepArguments) -> list[Launch]:
    return kernels.reduce(step.terms[-1].operation, step.inputs[0], step.c_in is not None, step.c, step.scratch)


def _diagonal(kernels: Kernels, step: StepArguments) -> list[Launch]:
    return kernels.scale(1, step.inputs[0].diagonal(), 0, step.c)


def _add_diagonal(kernels: Kernels, step: StepArguments) -> list[Launch]:
    return kernels.map(step.terms, (*step.inputs, step.c.diagonal()), step.constants, step.c.diagonal())


_LAUNCHES: dict[Kind, Callable[[Kernels, StepArguments], list[Launch]]] = {
    kinds.GEMM: _multiply,
    kinds.SYRK: _multiply,
    kinds.BATCH: _batch,
    kinds.TRMM: _trmm,
    kinds.TRSM: _trsm,
    kinds.POTRF: _potrf,
    kinds.SCALE: _scale,
    kinds.MAP: _map,
    kinds.REDUCE: _reduce,
    kinds.DIAGONAL: _diagonal,
    kinds.ADD_DIAGONAL: _add_diagonal,
}


def launches_for(kind: Kind, kernels: Kernels, step: StepArguments) -> list[Launch]:
    if kind not in _LAUNCHES:
        raise NotImplementedError(f"steps of kind {kind.name!r} have no launch")
    return _LAUNCHES[kind](kernels, step)
