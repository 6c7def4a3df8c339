"""A look ahead through the ordered steps: when each tile, plain or packed, will be wanted again."""

from bisect import bisect_right
from collections import defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

from blasgraph.decompose.index import Overlaps
from blasgraph.decompose.rect import Rect
from blasgraph.decompose.view import View
from blasgraph.scheduler.memory.buffers import NEVER, Buffer
from blasgraph.scheduler.memory.commands import Triangle
from blasgraph.scheduler.planning.footprints import Needs, Side
from blasgraph.scheduler.planning.planner import Schedule


def _first_after(positions: list[int], position: int) -> float:
    index = bisect_right(positions, position)
    return positions[index] if index < len(positions) else NEVER


@dataclass(slots=True, eq=False)
class PackedCopy:
    """A factor, packed on one device. A write to its source makes later steps use another `PackedCopy`."""

    side: Side
    view: View
    nbytes: int
    residues: bool
    uses: list[int] = field(default_factory=list)
    buffer: Buffer | None = None

    def next_use(self, position: int) -> float:
        return _first_after(self.uses, position)


class Turn(NamedTuple):
    node: int
    needs: Needs
    packed: tuple[PackedCopy, ...]
    fenced: bool


class MatrixForecast:
    def __init__(self) -> None:
        self.overlaps = Overlaps()
        self.last_read: dict[Rect, int] = {}
        self.last_write: dict[Rect, int] = {}
        self.plain_uses: defaultdict[tuple[int, Rect], list[int]] = defaultdict(list)
        self._triangles: dict[Rect, Triangle | None] = {}

    def note_triangle(self, view: View) -> None:
        triangle: Triangle | None = None
        if view.structure != "general" and not view.unit:
            triangle = "upper" if view.lower == view.transposed else "lower"
        if self._triangles.setdefault(view.rect, triangle) != triangle:
            self._triangles[view.rect] = None

    def sole_triangle(self, rect: Rect) -> Triangle | None:
        """The triangle of a tile, if no step reads or writes anything else of it."""
        triangle = self._triangles.get(rect)
        return triangle if triangle and len(self.overlaps[rect]) == 1 else None

    def next_plain_use(self, device: int, rect: Rect, position: int) -> float:
        uses = self.plain_uses
        return min([_first_after(uses.get((device, other), []), position) for other in self.overlaps[rect]])

    def latest(self, accesses: dict[Rect, int], rect: Rect) -> int:
        """The last position among `last_read` or `last_write` that touches `rect`, or -1."""
        return max([accesses.get(other, -1) for other in self.overlaps[rect]])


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
                self._use_packed(position, device, "left", a, needs),
                self._use_packed(position, device, "right", b.T, needs),
            )
        for view in step.reads[len(packed) :]:
            self._use_plain(position, device, view).last_read[view.rect] = position
        output = self._use_plain(position, device, step.c)
        output.last_write[step.c.rect] = position
        if step.c.structure != "general":  # the triangle that it leaves alone has to be there
            output.last_read[step.c.rect] = position
        return Turn(node, needs, packed, fenced)

    def _use_plain(self, position: int, device: int, view: View) -> MatrixForecast:
        matrix = self.matrices[view.matrix]
        matrix.plain_uses[device, matrix.overlaps[view.rect][0]].append(position)
        matrix.note_triangle(view)
        return matrix

    def _use_packed(self, position: int, device: int, side: Side, view: View, needs: Needs) -> PackedCopy:
        residues = bool(needs.residue_levels)
        matrix = self.matrices[view.matrix]
        version = matrix.latest(matrix.last_write, view.rect) if matrix.last_write else -1
        key = device, needs.sides_alike or side, residues, view, version
        copy = self._packed.get(key)
        if copy is None:
            copy = self._packed[key] = PackedCopy(side, view, needs.packed[side == "right"], residues)
            self._use_plain(position, device, view)
        copy.uses.append(position)
        matrix.last_read[view.rect] = position
        return copy
