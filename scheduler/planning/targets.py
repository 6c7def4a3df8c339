"""What the planner needs to know of a device, real or modelled, and the memory that a step takes there."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from blasgraph.decompose.kinds import GEMM, SYRK
from blasgraph.decompose.program import Layout
from blasgraph.decompose.step import Kind, Shape, Step
from blasgraph.decompose.view import DType
from blasgraph.scheduler.machines.machine import DeviceModel
from blasgraph.scheduler.planning import cost, residue_cost
from blasgraph.scheduler.planning.footprints import Footprint, TypicalFootprint, TypicalResidueFootprint

Arithmetic = Literal["auto", "native", "residue"]
"""Users choose between the first two. The last sends all that fits in memory by residues, however slow that is."""

USABLE_MEMORY = 0.85
"""The part of a device's memory that jobs take by default. The rest is left to the driver and other programs."""

_ROOM_FOR_LONE_STEP, _ROOM_FOR_SHARING_STEPS = 2, 8
"""Residues take three times the memory of a tile. They are worth it only if the budget holds this many such steps.
Else they would push out other matrices, or factors that later steps then have to upload again."""


class Needs(NamedTuple):
    """Bytes of device memory for one step."""

    packed: tuple[int, ...]
    """For each factor. Empty if the step reads its inputs as they are."""
    sides_alike: bool
    """A packed copy serves as either factor."""
    scratch: int
    total: int
    largest: int
    residue_levels: int = 0
    """See `residue_cost`."""


@dataclass(frozen=True, eq=False)
class Target:
    model: DeviceModel
    budget: int
    largest_buffer: int
    footprint: Callable[[DType], Footprint]
    residue_footprint: Callable[[DType], Footprint | None] = TypicalResidueFootprint
    """None if the residue kernels do not work."""
    arithmetic: Arithmetic = "native"
    _needs: dict[object, Needs] = field(default_factory=dict, init=False, repr=False)

    @classmethod
    def modelled(cls, model: DeviceModel, memory_limit: int | None, arithmetic: Arithmetic) -> "Target":
        budget = int(model.memory * USABLE_MEMORY) if memory_limit is None else min(memory_limit, model.memory)
        return cls(model, budget, model.memory // 4, TypicalFootprint, arithmetic=arithmetic)

    def uses_in_place(self, layout: Layout, dtype: DType) -> bool:
        """Whether its kernels read and write the matrix where the caller keeps it, with no tiles."""
        if not self.model.shares_host_memory or layout.frame is None or layout.dtype != dtype:
            return False
        return layout.frame.size * dtype.itemsize <= self.largest_buffer

    def needs(self, step: Step) -> Needs:
        separate_c = step.c_in is not None and step.c_in != step.c
        sharing = step.factor_uses, has_one_factor(step)
        key = (
            step.kind.name,
            step.shape,
            step.dtype,
            len(step.inputs),
            separate_c,
            _is_mirrored(step),
            sharing,
            step.stack,
            step.expression and tuple([(view.shape, view.dtype) for view in (*step.inputs, step.c)]),
        )
        needs = self._needs.get(key)
        if needs is None:
            if len(self._needs) > 4096:
                self._needs.clear()
            needs = self._needs[key] = self._needs_by_residues(step) or self.native_needs(step)
        return needs

    def holds(self, step: Step) -> bool:
        """A step for which residues have no room stays native."""
        return self._has_room(self.native_needs(step))

    def native_needs(self, step: Step) -> Needs:
        footprint = self.footprint(step.dtype)
        needs = _measure(step, footprint, step.factor_uses)
        return needs if self._has_room(needs) else _measure(step, footprint, 1)  # packing for others is optional

    def step_seconds(self, kind: Kind, shape: Shape, dtype: DType, uses: int = 1, one_factor: bool = False) -> float:
        """In the arithmetic that such a step would get. Residues count its share of preparing the factors."""
        if self.arithmetic == "auto" and (levels := self._residue_levels(kind, shape, dtype, uses, one_factor)):
            return residue_cost.residue_seconds(self.model, kind, shape, dtype, levels, uses * (1 + one_factor)).total
        return cost.step_seconds(self.model, kind, shape, dtype)

    def _residue_levels(self, kind: Kind, shape: Shape, dtype: DType, uses: int, one_factor: bool) -> int:
        """It builds no residue kernels, so a job that stays native never waits for them."""
        if self.arithmetic == "native" or not (kind.multiplies or kind.striped or kind.factorises) or not all(shape):
            return 0
        if self.arithmetic == "residue":
            return residue_cost.all_levels(kind, shape)
        if not self.model.int8_tops:
            return 0
        packs = kind.multiplies and self.footprint(dtype).packs(*shape, uses=uses)
        levels = residue_cost.levels_that_gain(self.model, kind, shape, dtype, uses * (1 + one_factor), packs)
        return levels if levels and self._has_room_for_residues(kind, shape, dtype, uses) else 0

    def _has_room_for_residues(self, kind: Kind, shape: Shape, dtype: DType, uses: int) -> bool:
        m, n, k = shape
        packed, scratch = _workspace(TypicalResidueFootprint(dtype), kind, shape)
        total = (m * k + k * n * kind.multiplies + m * n) * dtype.itemsize + sum(packed) + scratch
        steps = _ROOM_FOR_LONE_STEP if uses == 1 else _ROOM_FOR_SHARING_STEPS
        return steps * total <= self.budget and max((*packed, scratch)) <= self.largest_buffer

    def _needs_by_residues(self, step: Step) -> Needs | None:
        levels = self._residue_levels(step.kind, step.shape, step.dtype, step.factor_uses, has_one_factor(step))
        if not levels or (footprint := self.residue_footprint(step.dtype)) is None:
            return None
        needs = _measure(step, footprint, step.factor_uses)._replace(residue_levels=levels)
        return needs if self._has_room(needs) else None

    def _has_room(self, needs: Needs) -> bool:
        return needs.total <= self.budget and needs.largest <= self.largest_buffer


def team_rates(team: Sequence[Target], tile: Shape, dtype: DType, uses: int) -> list[float]:
    """The rates by which devices share a call. Residues count where they speed up some more than others."""
    rates = [target.model.rate(dtype) for target in team]
    if len({round(target.model.int8_tops * 1e12 / rate, 6) for target, rate in zip(team, rates, strict=True)}) == 1:
        return rates
    return [
        rate * cost.step_seconds(target.model, GEMM, tile, dtype) / target.step_seconds(GEMM, tile, dtype, uses)
        for target, rate in zip(team, rates, strict=True)
    ]


def has_one_factor(step: Step) -> bool:
    """Whether it multiplies a real matrix by its own transpose, so that one packed copy serves both sides."""
    return step.kind == SYRK and step.dtype.kind != "c" and step.inputs[0] == step.inputs[1].T


def _measure(step: Step, footprint: Footprint, uses: int) -> Needs:
    computes = step.flops or step.kind.reduces
    packed, scratch = _workspace(footprint, step.kind, step.shape, _is_mirrored(step), uses) if computes else ((), 0)
    views = *(step.inputs if step.c_in == step.c else step.reads), step.c
    buffers = [view.rect.size * view.dtype.itemsize for view in views] + [*packed, scratch]
    return Needs(packed, footprint.sides_alike, scratch, sum(buffers), max(buffers))


def _workspace(
    footprint: Footprint, kind: Kind, shape: Shape, mirrored: bool = False, uses: int = 1
) -> tuple[tuple[int, ...], int]:
    """The bytes of each packed factor, and of scratch memory."""
    m, n, k = shape
    packed: tuple[int, ...] = ()
    if kind.multiplies and footprint.packs(m, n, k, mirrored, uses):
        packed = footprint.packed_bytes("left", m, k), footprint.packed_bytes("right", n, k)
    return packed, footprint.scratch_bytes(kind.name, m, n, k, mirrored, uses)


def _is_mirrored(step: Step) -> bool:
    return any(view.structure in ("symmetric", "hermitian") for view in step.inputs)
