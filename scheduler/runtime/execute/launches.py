"""The kernel launches for each kind of step."""

from collections.abc import Callable
from typing import Any, NamedTuple

from blasgraph.decompose import kinds
from blasgraph.decompose.step import Kind
from blasgraph.kernels import Block, BufferParameter, Kernels, Launch, ScalarParameter


class StepArguments(NamedTuple):
    """A step as the kernels see it. They work in place, so `c` already holds `c_in`."""

    inputs: tuple[Any, ...]
    """Each is a `Block`, or for a kind that multiplies it may be `Packed`."""
    c: Block
    reads_c: bool
    alpha: complex | ScalarParameter
    beta: complex | ScalarParameter
    scratch: BufferParameter | None


def _multiply(kernels: Kernels, step: StepArguments) -> list[Launch]:
    a, b = step.inputs
    return kernels.multiply(step.alpha, a, b, step.beta, step.c, step.scratch)


def _trmm(kernels: Kernels, step: StepArguments) -> list[Launch]:
    return kernels.trmm(step.alpha, step.inputs[0], step.c, step.scratch)


def _trsm(kernels: Kernels, step: StepArguments) -> list[Launch]:
    return kernels.trsm(step.alpha, step.inputs[0], step.c, step.scratch)


def _scale(kernels: Kernels, step: StepArguments) -> list[Launch]:
    return kernels.scale(step.alpha, step.inputs[0] if step.inputs else None, step.beta, step.c)


def _norm(kernels: Kernels, step: StepArguments) -> list[Launch]:
    return kernels.row_norms(step.inputs[0], step.reads_c, step.c)


def _diagonal(kernels: Kernels, step: StepArguments) -> list[Launch]:
    (a,) = step.inputs
    column = a.window(0, 0, a.rows, 1)._replace(row_stride=a.row_stride + a.col_stride)
    return kernels.scale(1, column, 0, step.c)


_LAUNCHES: dict[Kind, Callable[[Kernels, StepArguments], list[Launch]]] = {
    kinds.GEMM: _multiply,
    kinds.SYRK: _multiply,
    kinds.TRMM: _trmm,
    kinds.TRSM: _trsm,
    kinds.SCALE: _scale,
    kinds.NORM: _norm,
    kinds.DIAGONAL: _diagonal,
}


def launches_for(kind: Kind, kernels: Kernels, step: StepArguments) -> list[Launch]:
    if kind not in _LAUNCHES:
        raise NotImplementedError(f"steps of kind {kind.name!r} have no launch")
    return _LAUNCHES[kind](kernels, step)
