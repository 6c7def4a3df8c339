"""What the planner needs to know of a device, real or modelled: the arithmetic, time and memory of a step there."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar, cast

import numpy as np

from blasgraph.decompose.calls import Call
from blasgraph.decompose.kinds.products import GEMM
from blasgraph.decompose.program import Layout
from blasgraph.decompose.step import Step, Work
from blasgraph.decompose.view import DType, View
from blasgraph.scheduler.machines.machine import DeviceModel
from blasgraph.scheduler.planning.cost.arithmetic import NATIVE, Arithmetic, Footprint, Method, packed_factors
from blasgraph.scheduler.planning.cost.hardware import link_seconds, step_seconds
from blasgraph.scheduler.planning.cost.int8 import BYTE_PRODUCTS
from blasgraph.scheduler.planning.cost.residues import RESIDUES

Answer = TypeVar("Answer")

FAST_ARITHMETICS: list[Arithmetic] = [BYTE_PRODUCTS, RESIDUES]
"""A step gets the first of these that suits it, and else stays native."""

USABLE_MEMORY = 0.85
"""The part of a device's memory that jobs take by default. The rest is left to the driver and other programs."""

_ROOM_FOR_EACH_USE, _ROOM_FOR_LONG_STEPS, _ROOM_FOR_SHORT_STEPS = 2, 4, 8
"""A fast arithmetic takes several times the memory of a tile. It is worth it only if the budget holds this many such
steps. Else it would push out other matrices, or factors that later steps then have to upload again. That matters less
to a long step, which outlasts such an upload, and to one whose factors have few uses."""

_MOST_ANSWERS_REMEMBERED = 8192


class Needs(NamedTuple):
    """Bytes of device memory for one step."""

    method: Method
    packed: tuple[int, ...]
    """For each factor. Empty if the step reads its inputs as they are."""
    sides_alike: bool
    """A packed copy serves as either factor."""
    scratch: int
    total: int
    largest: int

    @property
    def reads_tiles(self) -> bool:
        """Whether the step reads its inputs as they lie in their tiles."""
        return not self.packed or self.method.arithmetic.reads_tiles


def _typical(arithmetic: Arithmetic, precision: DType) -> Footprint:
    return arithmetic.typical_footprint(precision)


@dataclass(frozen=True, eq=False)
class Target:
    model: DeviceModel
    budget: int
    largest_buffer: int
    footprint: Callable[[Arithmetic, DType], Footprint | None] = _typical
    """It builds a real device's kernels. None if those of a fast arithmetic do not work."""
    arithmetic: str = "native"
    """Either "auto", or the name of one that takes all that fits in memory, however slow that is."""
    true_model: DeviceModel | None = None
    """Given if a policy has changed the rates in `model`. It still decides how long a step may be."""
    _answers: dict[Hashable, Any] = field(default_factory=dict, init=False, repr=False)

    @classmethod
    def modelled(cls, model: DeviceModel, memory_limit: int | None, arithmetic: str) -> "Target":
        budget = int(model.memory * USABLE_MEMORY) if memory_limit is None else min(memory_limit, model.memory)
        return cls(model, budget, model.memory // 4, arithmetic=arithmetic)

    def unbuilt_footprint(self, arithmetic: Arithmetic, precision: DType) -> Footprint | None:
        """As `footprint`, but it builds only the native kernels."""
        return (self.footprint if arithmetic is NATIVE else _typical)(arithmetic, precision)

    def uses_in_place(self, layout: Layout, dtype: DType) -> bool:
        """Whether its kernels read and write the matrix where the caller keeps it, with no tiles."""
        if not self.model.shares_host_memory or layout.frame is None or layout.dtype != dtype:
            return False
        return layout.frame.size * dtype.itemsize <= self.largest_buffer

    def uploaded_dtype(self, layout: Layout, dtype: DType) -> DType:
        """That in which a matrix travels to tiles of `dtype`. A narrow one keeps its own, and the device widens it."""
        crosses_a_link = layout.location in ("host", "pinned") and not self.model.shares_host_memory
        if not crosses_a_link or dtype.kind not in "fc" or layout.stored_dtype.itemsize >= dtype.itemsize:
            return dtype
        return layout.stored_dtype if np.can_cast(layout.dtype, dtype) else dtype

    def offers(self, precision: DType) -> list[Arithmetic]:
        """The fast arithmetics that its steps may get."""
        if self.arithmetic != "auto":
            return [each for each in FAST_ARITHMETICS if each.name == self.arithmetic]
        return [each for each in FAST_ARITHMETICS if each.rate(self.model, precision) > self.model.rate(precision)]

    def seconds(self, work: Work) -> float:
        """In the arithmetic that such a step would get, with its share of preparing the factors for that."""
        return self._remembered(self._seconds, work)

    def chooses_an_arithmetic(self, work: Work) -> bool:
        """Whether a fast arithmetic, which it is free to leave, would gain in such a step."""
        return self.arithmetic == "auto" and bool(self._method(work).levels)

    def needs(self, step: Step) -> Needs:
        """The memory that a step takes in the arithmetic that it gets here."""
        return self._remembered(self._chosen_needs, step.work, _tile_bytes(step))

    def native_needs(self, step: Step) -> Needs:
        return self._remembered(self._native_needs, step.work, _tile_bytes(step))

    def holds(self, step: Step) -> bool:
        """Whether the step fits. Only its native needs count, since it stays native if nothing else has room."""
        return self._has_room(self.native_needs(step))

    def _remembered(self, work_out: Callable[..., Answer], *question: Hashable) -> Answer:
        key = work_out.__name__, question
        answer: Answer | None = self._answers.get(key)
        if answer is None:
            if len(self._answers) > _MOST_ANSWERS_REMEMBERED:
                self._answers.clear()
            answer = self._answers[key] = work_out(*question)
        return answer

    def _seconds(self, work: Work) -> float:
        arithmetic, levels = self._method(work) if self.arithmetic == "auto" else Method()
        return arithmetic.seconds(self.model, work, levels, work.uses * (1 + work.one_factor))

    def _method(self, work: Work) -> Method:
        """It builds only native kernels, so a job that stays native never waits for others."""
        for arithmetic in self.offers(work.precision):
            if self.arithmetic == "auto":
                levels = arithmetic.levels_that_gain(self.model, work, self._native_footprint(work))
            else:
                levels = arithmetic.all_levels(work)
            if levels and (self.arithmetic != "auto" or self._has_room_to_gain(arithmetic, work)):
                return Method(arithmetic, levels)
        return Method()

    def _has_room_to_gain(self, arithmetic: Arithmetic, work: Work) -> bool:
        (m, n, k), needs = work.shape, _measure(Method(), arithmetic.typical_footprint(work.precision), work, ())
        tiles = (m * k + m * n + (k * n if needs.packed else 0)) * work.precision.itemsize
        is_long = step_seconds(self.model, work) > link_seconds(self.model, max(m, n) * k * work.precision.itemsize)
        steps = min(_ROOM_FOR_EACH_USE * work.uses, _ROOM_FOR_LONG_STEPS if is_long else _ROOM_FOR_SHORT_STEPS)
        return self._has_room(needs._replace(total=steps * (needs.total + tiles)))

    def _chosen_needs(self, work: Work, tiles: tuple[int, ...]) -> Needs:
        method = self._method(work)
        if method.levels and (footprint := self.footprint(method.arithmetic, work.precision)):
            needs = _measure(method, footprint, work, tiles)
            if self._has_room(needs):
                return needs
        return self._remembered(self._native_needs, work, tiles)

    def _native_needs(self, work: Work, tiles: tuple[int, ...]) -> Needs:
        """Factors are packed for other steps to share only if there is room for that."""
        footprint = self._native_footprint(work)
        needs = _measure(Method(), footprint, work, tiles)
        return needs if self._has_room(needs) else _measure(Method(), footprint, work._replace(uses=1), tiles)

    def _native_footprint(self, work: Work) -> Footprint:
        return cast(Footprint, self.footprint(NATIVE, work.precision))

    def _has_room(self, needs: Needs) -> bool:
        return needs.total <= self.budget and needs.largest <= self.largest_buffer


def is_copied(view: View, matrices: Mapping[str, Layout], target: Target) -> bool:
    """Whether the view's tiles are copied between the host and the device."""
    layout = matrices[view.matrix]
    return layout.location in ("host", "pinned") and not target.uses_in_place(layout, view.dtype)


def moves_through_host(call: Call, matrices: Mapping[str, Layout], target: Target) -> bool:
    """Whether any of the call's operands is copied between the host and the device."""
    return any(is_copied(view, matrices, target) for view in call.steps[0].views)


def team_rates(team: Sequence[Target], work: Work) -> list[float]:
    """The rates by which devices share such steps. A fast arithmetic counts if it speeds up some more than others."""
    rates = [target.model.rate(work.precision) for target in team]
    if all(target.model == team[0].model for target in team[1:]) or not all(work.shape):
        return rates
    product = work.of(GEMM)
    gains = [NATIVE.seconds(target.model, product, 0) / target.seconds(product) for target in team]
    return [rate * gain for rate, gain in zip(rates, gains, strict=True)]


def _tile_bytes(step: Step) -> tuple[int, ...]:
    views = *(step.inputs if step.c_in == step.c else step.reads), *step.outputs
    tiles = [view.nbytes for view in views if not view.slide]
    if len(tiles) < len(views):
        tiles += {view.matrix: view.reach.size * view.dtype.itemsize for view in views if view.slide}.values()
    return tuple(tiles)


def _measure(method: Method, footprint: Footprint, work: Work, tiles: tuple[int, ...]) -> Needs:
    packed, scratch = packed_factors(footprint, work), footprint.scratch_bytes(work)
    buffers = *tiles, *packed, scratch
    return Needs(method, packed, footprint.sides_alike, scratch, sum(buffers), max(buffers))
