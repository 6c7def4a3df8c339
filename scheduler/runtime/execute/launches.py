"""How each kind of step runs on a device: its kernel launches, and the scratch memory that those ask for."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, cast

from blasgraph.decompose.expression import Term
from blasgraph.decompose.kinds import (
    cholesky,
    eigen,
    householder,
    lu,
    pointwise,
    products,
    reductions,
    taking,
    triangular,
)
from blasgraph.decompose.stacks import Stack
from blasgraph.decompose.step import Kind, Work
from blasgraph.decompose.view import DType
from blasgraph.kernels.arithmetic import Multiplier, MultiplierFootprint
from blasgraph.kernels.build.block import Block, Members
from blasgraph.kernels.build.launch import BufferParameter, Launch, Report, ScalarParameter
from blasgraph.kernels.eigen.banding import banding_scratch
from blasgraph.kernels.eigen.chase import chase_scratch
from blasgraph.kernels.eigen.unchase import unchase_scratch
from blasgraph.kernels.factor.householder_shapes import HouseholderShapes
from blasgraph.kernels.factor.lu import getrf_scratch
from blasgraph.kernels.launchers import Kernels
from blasgraph.scheduler.planning.cost.arithmetic import Arithmetic, Side
from blasgraph.scheduler.runtime.devices.device import Device


class StepArguments(NamedTuple):
    """A step as the kernels see it."""

    inputs: tuple[Any, ...]
    """Each is a `Block`, or for a kind that multiplies it may be `Packed`."""
    outputs: tuple[Block, ...]
    c_in: Block | None
    """The old value of C: `c` itself, another block, or None if the step does not read it."""
    alpha: complex | ScalarParameter
    beta: complex | ScalarParameter
    constants: list[complex | ScalarParameter]
    scratch: BufferParameter | None
    multiplier: Multiplier
    """What launches the step's products, in the arithmetic that the plan gave it."""
    reports: list[Report]
    """One for each of its kind's `checks`."""
    terms: tuple[Term, ...]
    results: tuple[int, ...]
    """These two are its expression's."""
    stack: Stack | None
    numbering: tuple[int, int, int]
    dtype: DType
    """That of C."""
    rows_before: int

    @property
    def c(self) -> Block:
        return self.outputs[0]


def _as_its_kind_says(footprint: MultiplierFootprint, work: Work) -> int:
    return work.kind.cost.scratch(*work.shape) * work.precision.itemsize


class Launcher(NamedTuple):
    launches: Callable[[Kernels, StepArguments], list[Launch]]
    scratch_bytes: Callable[[Any, Work], int] = _as_its_kind_says
    """It gets the footprint of the kernels of the step's arithmetic."""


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
    return step.multiplier.trmm(step.alpha, step.inputs[0], step.c_in or step.c, step.c, step.scratch)


def _getrf(kernels: Kernels, step: StepArguments) -> list[Launch]:
    assert step.scratch
    (c, pivots, *_), zeros = step.outputs, step.reports[0] if step.reports else None
    return _old_value(kernels, step) + step.multiplier.getrf(c, pivots, step.rows_before, step.scratch, zeros)


def _eliminate(kernels: Kernels, step: StepArguments) -> list[Launch]:
    (b,), (c, pivots, y) = step.inputs, step.outputs
    lower = c._replace(structure="triangular", lower=True, unit=True)
    swapping = kernels.scale(1, b, 0, y) + kernels.swap(y, pivots, 0)
    return _getrf(kernels, step) + swapping + kernels.precise.trsm(1, lower, y, None)


def _swap(kernels: Kernels, step: StepArguments, *, backwards: bool = False) -> list[Launch]:
    return _old_value(kernels, step) + kernels.swap(step.c, step.inputs[0], step.rows_before, backwards)


def _trsm(kernels: Kernels, step: StepArguments) -> list[Launch]:
    return _old_value(kernels, step) + step.multiplier.trsm(step.alpha, step.inputs[0], step.c, step.scratch)


def _potrf(kernels: Kernels, step: StepArguments) -> list[Launch]:
    triangle = step.c._replace(structure="triangular")
    return _old_value(kernels, step) + step.multiplier.potrf(triangle, step.scratch, step.reports[0])


def _geqrt(kernels: Kernels, step: StepArguments) -> list[Launch]:
    assert step.scratch
    v, r, t = step.outputs
    return _old_value(kernels, step) + kernels.geqrt(v, r, t, step.scratch)


def _banding(kernels: Kernels, step: StepArguments) -> list[Launch]:
    assert step.scratch
    a, band = step.outputs
    return _old_value(kernels, step) + kernels.banding(a, band, step.scratch)


def _chase(kernels: Kernels, step: StepArguments) -> list[Launch]:
    assert step.scratch
    band, reflectors, diagonals = step.outputs
    return _old_value(kernels, step) + kernels.chase(band, reflectors, diagonals, step.scratch)


def _unchase(kernels: Kernels, step: StepArguments) -> list[Launch]:
    assert step.scratch
    return _old_value(kernels, step) + kernels.unchase(step.inputs[0], step.c, eigen.BAND, step.scratch)


def _ql(kernels: Kernels, step: StepArguments) -> list[Launch]:
    vectors, spectra = step.outputs
    return kernels.secular.blocks(step.inputs[0], vectors, spectra, *cast(list[int], step.constants))


def _secular(kernels: Kernels, step: StepArguments) -> list[Launch]:
    return kernels.secular.solve(step.inputs[0], step.c, *cast(list[int], step.constants))


def _merge(kernels: Kernels, step: StepArguments) -> list[Launch]:
    rows, cols = step.inputs
    return kernels.secular.vectors(rows, cols, step.c, *cast(list[int], step.constants))


def _scale(kernels: Kernels, step: StepArguments) -> list[Launch]:
    source = step.inputs[0] if step.inputs else None
    return _old_value(kernels, step) + kernels.scale(step.alpha, source, step.beta, step.c)


def _map(kernels: Kernels, step: StepArguments) -> list[Launch]:
    return kernels.map(step.terms, step.inputs, step.constants, *step.outputs, results=step.results)


def _reduce(kernels: Kernels, step: StepArguments) -> list[Launch]:
    accumulates, stored = step.c_in is not None, dict(zip(step.results[1:], step.outputs[1:], strict=True))
    operands = step.terms, step.inputs, step.constants
    return kernels.reduce(*operands, accumulates, step.c, step.scratch, step.numbering, stored)


def _take(kernels: Kernels, step: StepArguments) -> list[Launch]:
    (a, indices), (first, length) = step.inputs, cast(list[int], step.constants)
    return kernels.take(step.dtype, a, indices, first, length, step.c, step.reports[0] if step.reports else None)


def _diagonal(kernels: Kernels, step: StepArguments) -> list[Launch]:
    return kernels.map(step.terms, [step.inputs[0].diagonal()], (), step.c)


def _add_diagonal(kernels: Kernels, step: StepArguments) -> list[Launch]:
    return kernels.map(step.terms, (*step.inputs, step.c.diagonal()), step.constants, step.c.diagonal())


def _geqrt_scratch(footprint: Any, work: Work) -> int:
    return HouseholderShapes(footprint).scratch_bytes(*work.shape[:2])


def _product_scratch(footprint: MultiplierFootprint, work: Work, *, triangle: bool = False) -> int:
    return footprint.multiply_scratch(*work.shape, triangle=triangle, mirrored=work.mirrored, uses=work.uses)


def _trsm_scratch(footprint: MultiplierFootprint, work: Work) -> int:
    return footprint.trsm_scratch(*work.shape[:2])


def _getrf_scratch(footprint: MultiplierFootprint, work: Work) -> int:
    return getrf_scratch(footprint.update_scratch, *work.shape[:2], work.precision.itemsize)


LAUNCHERS = {
    products.GEMM: Launcher(_multiply, _product_scratch),
    products.SYRK: Launcher(_multiply, partial(_product_scratch, triangle=True)),
    products.BATCH: Launcher(_batch),
    triangular.TRMM: Launcher(_trmm, lambda footprint, work: footprint.trmm_scratch(*work.shape[:2])),
    triangular.TRSM: Launcher(_trsm, _trsm_scratch),
    triangular.LOWER_TRSM: Launcher(_trsm, _trsm_scratch),
    cholesky.POTRF: Launcher(_potrf, lambda footprint, work: footprint.potrf_scratch(work.shape[0])),
    householder.GEQRT: Launcher(_geqrt, _geqrt_scratch),
    eigen.BANDING: Launcher(_banding, lambda footprint, work: banding_scratch(footprint, *work.shape[1:], eigen.BAND)),
    eigen.CHASE: Launcher(_chase, lambda footprint, work: chase_scratch(work.shape[2])),
    eigen.UNCHASE: Launcher(_unchase, lambda footprint, work: unchase_scratch(footprint, *work.shape, eigen.BAND)),
    eigen.QL: Launcher(_ql),
    eigen.SECULAR: Launcher(_secular),
    eigen.MERGE: Launcher(_merge),
    pointwise.SCALE: Launcher(_scale),
    lu.GETRF: Launcher(_getrf, _getrf_scratch),
    lu.CHECKED_GETRF: Launcher(_getrf, _getrf_scratch),
    lu.ELIMINATE: Launcher(_eliminate, _getrf_scratch),
    lu.SWAP: Launcher(_swap),
    lu.SWAP_BACK: Launcher(partial(_swap, backwards=True)),
    pointwise.MAP: Launcher(_map),
    pointwise.DIAGONAL: Launcher(_diagonal),
    pointwise.ADD_DIAGONAL: Launcher(_add_diagonal),
    reductions.REDUCE: Launcher(_reduce, lambda footprint, work: footprint.reductions.scratch_bytes(*work.shape[::2])),
    taking.TAKE: Launcher(_take),
    taking.CHECKED_TAKE: Launcher(_take),
    taking.EXPONENT_CHECK: Launcher(_take),
}


def launcher_of(kind: Kind) -> Launcher:
    if kind not in LAUNCHERS:
        raise NotImplementedError(f"steps of kind {kind.name!r} have no launch")
    return LAUNCHERS[kind]


class DeviceFootprint:
    """That of a real device's kernels, as the planner asks for it."""

    def __init__(self, kernels: MultiplierFootprint) -> None:
        self._kernels, self.sides_alike = kernels, kernels.sides_alike

    @classmethod
    def of(cls, device: Device, arithmetic: Arithmetic, precision: DType) -> "DeviceFootprint | None":
        footprint = device.footprint(precision, arithmetic.name)
        return cls(footprint) if footprint else None

    def packs(self, work: Work) -> bool:
        return self._kernels.packs(*work.shape, work.mirrored, work.uses)

    def packed_bytes(self, side: Side, extent: int, depth: int) -> int:
        return self._kernels.packed_bytes(side, extent, depth)

    def scratch_bytes(self, work: Work) -> int:
        return launcher_of(work.kind).scratch_bytes(self._kernels, work)
