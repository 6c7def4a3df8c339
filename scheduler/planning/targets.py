"""What the planner needs to know of a device, real or modelled, and the memory that a step takes there."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, Protocol

from blasgraph.decompose.program import Layout
from blasgraph.decompose.step import Step
from blasgraph.decompose.view import DType
from blasgraph.scheduler.machines.machine import DeviceModel

Side = Literal["left", "right"]

USABLE_MEMORY = 0.85
"""The part of a device's memory that jobs take by default. The rest is left to the driver and other programs."""


class Footprint(Protocol):
    """The memory that a kernel family needs beyond the tiles themselves."""

    @property
    def sides_alike(self) -> bool: ...
    def packs(self, m: int, n: int, k: int, mirrored: bool = False, uses: int = 1) -> bool: ...
    def packed_bytes(self, side: Side, extent: int, depth: int) -> int: ...
    def scratch_bytes(self, kind: str, m: int, n: int, k: int, mirrored: bool = False, uses: int = 1) -> int: ...


@dataclass(frozen=True)
class TypicalFootprint:
    """Stands in for the kernels of a device that exists only as a model."""

    dtype: DType
    sides_alike: bool = True

    def packs(self, m: int, n: int, k: int, mirrored: bool = False, uses: int = 1) -> bool:
        return min(m, n) >= 256

    def packed_bytes(self, side: Side, extent: int, depth: int) -> int:
        return extent * depth * self.dtype.itemsize

    def scratch_bytes(self, kind: str, m: int, n: int, k: int, mirrored: bool = False, uses: int = 1) -> int:
        return m * n * self.dtype.itemsize if kind in ("trmm", "trsm") and self.packs(m, n, k) else 0


class Needs(NamedTuple):
    """Bytes of device memory for one step."""

    packed: tuple[int, ...]
    """For each factor. Empty if the step reads its inputs as they are."""
    scratch: int
    total: int
    largest: int


@dataclass(frozen=True, eq=False)
class Target:
    model: DeviceModel
    budget: int
    largest_buffer: int
    footprint: Callable[[DType], Footprint]
    _needs: dict[object, Needs] = field(default_factory=dict, init=False, repr=False)

    @classmethod
    def modelled(cls, model: DeviceModel, memory_limit: int | None) -> "Target":
        budget = int(model.memory * USABLE_MEMORY) if memory_limit is None else min(memory_limit, model.memory)
        return cls(model, budget, model.memory // 4, TypicalFootprint)

    def uses_in_place(self, layout: Layout, dtype: DType) -> bool:
        """Whether its kernels read and write the matrix where the caller keeps it, with no tiles."""
        if not self.model.shares_host_memory or layout.frame is None or layout.dtype != dtype:
            return False
        return layout.frame.size * dtype.itemsize <= self.largest_buffer

    def needs(self, step: Step) -> Needs:
        separate_c = step.c_in is not None and step.c_in != step.c
        key = step.kind.name, step.shape, step.dtype, len(step.inputs), separate_c, _is_mirrored(step), step.factor_uses
        needs = self._needs.get(key)
        if needs is None:
            if len(self._needs) > 4096:
                self._needs.clear()
            needs = self._measure(step, separate_c, step.factor_uses)
            if not self._has_room(needs):  # packing for the sake of other steps is optional
                needs = self._measure(step, separate_c, 1)
            self._needs[key] = needs
        return needs

    def holds(self, step: Step) -> bool:
        return self._has_room(self.needs(step))

    def _has_room(self, needs: Needs) -> bool:
        return needs.total <= self.budget and needs.largest <= self.largest_buffer

    def _measure(self, step: Step, separate_c: bool, uses: int) -> Needs:
        m, n, k = step.shape
        footprint, mirrored = self.footprint(step.dtype), _is_mirrored(step)
        packed: tuple[int, ...] = ()
        if step.kind.multiplies and footprint.packs(m, n, k, mirrored, uses):
            packed = footprint.packed_bytes("left", m, k), footprint.packed_bytes("right", n, k)
        scratch = footprint.scratch_bytes(step.kind.name, m, n, k, mirrored, uses) if step.flops else 0
        views = *(step.reads if separate_c else step.inputs), step.c
        buffers = [view.rect.size * view.dtype.itemsize for view in views] + [*packed, scratch]
        return Needs(packed, scratch, sum(buffers), max(buffers))


def _is_mirrored(step: Step) -> bool:
    return any(view.structure in ("symmetric", "hermitian") for view in step.inputs)
