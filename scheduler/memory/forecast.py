"""A look ahead through the ordered steps: when each tile will be wanted again, and when it is last read and written.

A position is a step's place in the schedule's order. A step uses a tile either plain, as it lies in the matrix, or as a
packed copy.
"""

import heapq
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from blasgraph.decompose.index import Overlaps
from blasgraph.decompose.rect import Rect
from blasgraph.decompose.view import View
from blasgraph.scheduler.memory.buffers import NEVER, Buffer
from blasgraph.scheduler.memory.commands import Triangle
from blasgraph.scheduler.planning.cost.arithmetic import Arithmetic, Side
from blasgraph.scheduler.planning.cost.targets import Needs
from blasgraph.scheduler.planning.planner import Schedule


def _first_after(positions: list[int], position: int) -> float:
    index = bisect_right(positions, position)
    return positions[index] if index < len(positions) else NEVER


def _latest(positions: Mapping[Rect, int], rects: list[Rect]) -> int:
    return max([positions.get(rect, -1) for rect in rects], default=-1)


@dataclass(slots=True, eq=False)
class PackedCopy:
    """A factor, packed on one device. A write to its source makes later steps use another `PackedCopy`."""

    side: Side
    view: View
    nbytes: int
    arithmetic: Arithmetic
    precise: bool
    uses: list[int] = field(default_factory=list)
    buffer: Buffer | None = None

    def next_use(self, position: int) -> float:
        return _first_after(self.uses, position)


class Turn(NamedTuple):
    """What lowering needs to know of one step. If it is `fenced`, all earlier steps must end before it starts."""

    node: int
    needs: Needs
    packed: tuple[PackedCopy, ...]
    fenced: bool


class _Upcoming:
    """The next position in any of several sorted lists. The position asked about must never go down.

    Thousands of steps may each use another part of one tile. With a heap, a question looks only at the lists that
    have been passed since the last one.
    """

    def __init__(self, lists: list[list[int]]) -> None:
        self._lists = lists
        self._heap: list[tuple[float, int]] = sorted((each[0], number) for number, each in enumerate(lists))

    def first_after(self, position: int) -> float:
        heap = self._heap
        while heap and heap[0][0] <= position:
            number = heap[0][1]
            heapq.heapreplace(heap, (_first_after(self._lists[number], position), number))
        return heap[0][0] if heap else NEVER


class MatrixForecast:
    """The uses of one matrix. `Forecast` first notes them all, and lowering then asks about them in order."""

    def __init__(self) -> None:
        self._used, self._written = Overlaps(), Overlaps()
        self._reads: dict[Rect, int] = {}
        self._writes: dict[Rect, int] = {}
        self._plain_uses: defaultdict[tuple[int, Rect], list[int]] = defaultdict(list)
        self._triangles: dict[Rect, Triangle | None] = {}
        self._upcoming: dict[tuple[int, Rect], _Upcoming] = {}
        self._last_reads: dict[Rect, int] = {}

    def note_read(self, rect: Rect, position: int) -> None:
        self._reads[rect] = position

    def note_write(self, rect: Rect, position: int) -> None:
        self._written.add(rect)
        self._writes[rect] = position

    def note_plain_use(self, device: int, view: View, position: int) -> None:
        self._used.add(view.reach)
        self._plain_uses[device, view.reach].append(position)
        triangle: Triangle | None = None
        if view.structure != "general" and not view.unit:
            triangle = "upper" if view.lower == view.transposed else "lower"
        if self._triangles.setdefault(view.reach, triangle) != triangle:
            self._triangles[view.reach] = None

    @property
    def elements_used(self) -> int:
        """One that lies in several distinct rectangles counts for each."""
        return sum(rect.size for rect in self._triangles)

    def sole_triangle(self, rect: Rect) -> Triangle | None:
        """The triangle of a tile, if no step reads or writes anything else of it."""
        triangle = self._triangles.get(rect)
        return triangle if triangle and len(self._used[rect]) == 1 else None

    def next_plain_use(self, device: int, rect: Rect, position: int) -> float:
        """The first position after this one at which the device uses any part of `rect` unpacked."""
        uses, overlapping = self._plain_uses, self._used[rect]
        if len(overlapping) == 1:
            return _first_after(uses.get((device, overlapping[0]), []), position)
        if (device, rect) not in self._upcoming:
            lists = [uses[device, other] for other in overlapping if (device, other) in uses]
            self._upcoming[device, rect] = _Upcoming(lists)
        return self._upcoming[device, rect].first_after(position)

    def last_read(self, rect: Rect) -> int:
        """The last position at which any device reads a part of `rect`, or -1."""
        if rect not in self._last_reads:
            self._last_reads[rect] = _latest(self._reads, self._used[rect])
        return self._last_reads[rect]

    def last_write(self, rect: Rect) -> int:
        """The last position noted so far at which any device writes a part of `rect`, or -1."""
        return _latest(self._writes, self._written[rect]) if self._writes else -1


class Forecast:
    def __init__(self, schedule: Schedule) -> None:
        self.matrices: defaultdict[str, MatrixForecast] = defaultdict(MatrixForecast)
        self.turns: list[Turn] = []
        self._schedule = schedule
        self._packed: dict[object, PackedCopy] = {}
        fences = set(schedule.graph.fences)
        for position, node in enumerate(schedule.order):
            if position in fences:  # a fence has as many nodes before it in any order
                self._packed.clear()
            self.turns.append(self._note(position, node, position in fences))

    def _note(self, position: int, node: int, fenced: bool) -> Turn:
        step, device = self._schedule.graph.steps[node], self._schedule.devices[node]
        needs = self._schedule.targets[device].needs(step)
        packed: tuple[PackedCopy, ...] = ()
        if needs.packed:
            a, b = step.inputs
            packed = (
                self._use_packed(position, device, "left", a, needs, step.precise),
                self._use_packed(position, device, "right", b.T, needs, step.precise),
            )
        for view in step.reads[0 if needs.reads_tiles else len(packed) :]:
            self.matrices[view.matrix].note_plain_use(device, view, position)
            self.matrices[view.matrix].note_read(view.reach, position)
        for view in step.outputs:
            output = self.matrices[view.matrix]
            output.note_plain_use(device, view, position)
            output.note_write(view.reach, position)
            if view.structure != "general":  # the step keeps the other triangle, which is like reading it
                output.note_read(view.reach, position)
        return Turn(node, needs, packed, fenced)

    def _use_packed(
        self, position: int, device: int, side: Side, view: View, needs: Needs, precise: bool
    ) -> PackedCopy:
        arithmetic = needs.method.arithmetic
        matrix = self.matrices[view.matrix]
        version = matrix.last_write(view.reach)
        key = device, needs.sides_alike or side, arithmetic, precise, view, version
        copy = self._packed.get(key)
        if copy is None:
            copy = self._packed[key] = PackedCopy(side, view, needs.packed[side == "right"], arithmetic, precise)
            matrix.note_plain_use(device, view, position)  # only to pack it
        copy.uses.append(position)
        matrix.note_read(view.reach, position)
        return copy
