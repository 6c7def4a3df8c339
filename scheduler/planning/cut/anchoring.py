"""Cuts a call along the tiles of its largest operand, the *anchor*, so that only the smaller ones have to travel."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import product
from typing import NamedTuple

from blasgraph.decompose.calls import Call
from blasgraph.decompose.cuts import Cuts, Lengths, Shape, overlaid
from blasgraph.decompose.program import Layout
from blasgraph.decompose.step import Step
from blasgraph.decompose.view import View
from blasgraph.scheduler.machines.machine import Machine
from blasgraph.scheduler.planning.cost import hardware
from blasgraph.scheduler.planning.cost.anchored import AnchoredEstimate
from blasgraph.scheduler.planning.cost.blocks import ALIGNMENT, largest_steps
from blasgraph.scheduler.planning.cost.targets import Target, moves_through_host
from blasgraph.scheduler.planning.cut import candidates
from blasgraph.scheduler.planning.cut.division import Anchor, Division, Team
from blasgraph.scheduler.planning.cut.spreads import Spread, refined

_LARGER, _LARGER_TRIANGLE = 2, 1.5
"""A product's anchor is at least this many times the size of each other operand. Less will do for the triangle of a
solve, since any other cut sends all of it to every device."""

_PARTS_OF_C, _PARTS_OF_K = (1, 2, 3, 4, 6, 8), (1, 4, 16, 64)
"""The anchor's tiles may be cut further. With C in parts, one travels while the next is computed. With K in parts,
the packed factors are smaller."""

_SHORTEST_PART = 4 * ALIGNMENT
"""Kernels lose speed on shorter sides."""

_WORTH_OF_A_RESULTS_PLACE = 0.1
"""A product may take this much longer to leave a large result in the tiles of other matrices of its shape."""

_WORKSPACE_SHARE = 1 / 8
"""A step's packed factors and scratch take at most this share of the budget, which leaves the anchor its room."""


class Anchoring(NamedTuple):
    targets: Sequence[Target]
    matrices: Mapping[str, Layout]
    machine: Machine
    has_threads: bool

    def division(self, call: Call, ranked: Team, spreads: Mapping[str, Spread]) -> Division | None:
        """The fastest one along the tiles of the largest operand, on the devices that hold it.

        There is none if no operand stands out, if it does not fit, or if any cut would do as well.
        """
        step = call.steps[0]
        if not (view := _largest_operand(step, spreads, self.matrices)):
            return None
        spread = spreads[view.matrix]
        team = tuple(device for device in ranked if device in spread.team) or ranked[:1]
        members = [self.targets[device] for device in team]
        cells = _cuts_along(step, view, spread if len(team) > 1 else Spread())
        in_tiles = spread.in_tiles(self.matrices[view.matrix], members)
        tiles = _cuts_along(step, view, in_tiles)
        is_one_tile = len(team) == 1 and all(len(lengths) == 1 for lengths in tiles)
        if step.flops and (is_one_tile or view.nbytes > sum(target.budget for target in members)):
            return None
        travelling = [each for each in step.views if not _lies_in(step, each, spreads.get(each.matrix), cells)]
        seams = tuple((each, _seams(each, view, in_tiles)) for each in call.steps)
        estimate = AnchoredEstimate(
            call, cells, seams[0][1], travelling, members, self.matrices, self.machine, self.has_threads
        )
        options = _finer_cuts(step, tiles, members[0])
        if step.flops:  # else the fewest steps are the fastest
            options = iter(sorted(options, key=estimate.rank))
        cuts = next((cuts for cuts in options if _is_possible(call, cuts.largest, members)), None)
        if not cuts:
            return None
        joined = _in_bands(step, cuts, estimate.parts_to_join(cuts) if step.kind.multiplies else 1, members[0])
        return Division(cuts.largest, team, estimate.seconds(cuts), Anchor(view, cells, cuts, seams, joined))

    def gathered(self, call: Call, view: View, device: int, readers: int) -> Division | None:
        """The call whole on one device. The job's `readers` of the view share the time to bring that there."""
        step, target, tile = call.steps[0], self.targets[device], candidates.whole_tile(call.steps[0])
        if moves_through_host(call, self.matrices, target) or not candidates.suits(step, tile, [target]):
            return None
        gathering = hardware.exchange_seconds(self.machine, target.model, view.nbytes) / max(1, readers)
        seconds = sum(target.seconds(each.work) + hardware.LONE_DISPATCH_SECONDS for each in call.steps)
        return Division(tile, (device,), seconds + gathering)

    def moving_seconds(self, call: Call, anchored: Division, receivers: int) -> float:
        """To bring the anchor into other tiles, on so many devices."""
        assert anchored.anchor
        model, nbytes = self.targets[anchored.team[0]].model, anchored.anchor.view.nbytes
        if anchored.anchor.view not in call.steps[0].reads:
            return _WORTH_OF_A_RESULTS_PLACE * anchored.seconds
        if len(anchored.team) == 1:
            return hardware.memory_seconds(model, 2 * nbytes)
        return hardware.exchange_seconds(self.machine, model, nbytes / min(receivers, len(anchored.team)))

    def is_unbeatable(self, call: Call, anchored: Division) -> bool:
        """Whether it would be over before any other division had its tiles."""
        return not call.steps[0].flops or anchored.seconds <= self.moving_seconds(call, anchored, len(anchored.team))


def outgrows_its_inputs(step: Step) -> bool:
    """As an outer product does. Its result is then the operand that should lie where later calls expect it."""
    return all(view.rect.size < step.c.rect.size for view in step.reads)


def _is_possible(call: Call, tile: Shape, team: Sequence[Target]) -> bool:
    def has_room(step: Step, target: Target) -> bool:
        needs = target.native_needs(step)
        return target.holds(step) and sum(needs.packed) + needs.scratch <= _WORKSPACE_SHARE * target.budget

    fits = all(has_room(step, target) for step in largest_steps(call, tile) for target in team)
    return fits and candidates.ends_soon(call.steps[0], tile, team)


def _largest_operand(step: Step, spreads: Mapping[str, Spread], matrices: Mapping[str, Layout]) -> View | None:
    """The view that should stay where it is, if the step has one and it is known where that lies."""
    pattern = step.kind.pattern
    if not pattern.can_be_anchored:
        return None
    # A result that replaces a part of a matrix must lie with the rest.
    is_part = step.c.rect.shape != matrices[step.c.matrix].shape
    operands = (step.c, *step.reads) if is_part or outgrows_its_inputs(step) else step.reads
    size = max(view.rect.size for view in operands)
    known = [view for view in operands if view.rect.size == size and view.matrix in spreads]
    if not known or not size:
        return None
    largest = max(known, key=lambda view: len(spreads[view.matrix].team))
    if pattern.stays_with_data or pattern.pointwise:
        return largest
    others = [view for view in step.views if view[:2] != largest[:2] and not (largest is step.c_in and view is step.c)]
    larger = _LARGER_TRIANGLE if pattern.is_pipeline and largest is step.inputs[0] else _LARGER
    return largest if all(larger * view.rect.size <= size for view in others) else None


def _cuts_along(step: Step, view: View, spread: Spread) -> Cuts:
    """The seams, with the tied axes cut alike."""
    seams, tied = _seams(step, view, spread), step.kind.pattern.tied_axes(step)
    return Cuts(*(overlaid([seams[each] for each in tied]) if axis in tied else seams[axis] for axis in range(3)))


def _seams(step: Step, view: View, spread: Spread) -> Cuts:
    """The step's axes, cut wherever the grid cuts an operand that is the same part of the same matrix as `view`."""
    found: list[list[Lengths]] = [[(length,)] for length in step.shape]
    for operand, axes in step.kind.pattern.operand_axes(step):
        if operand[:2] == view[:2] or (view is step.c_in and operand is step.c):
            seen = operand if operand[:2] == view[:2] else view
            for axis, lengths in zip(axes, spread.cuts_of(seen), strict=True):
                if sum(lengths) == step.shape[axis]:  # else it is broadcast
                    found[axis].append(lengths)
    return Cuts(*map(overlaid, found))


def _lies_in(step: Step, view: View, spread: Spread | None, cells: Cuts) -> bool:
    """Whether an operand is spread in just these cells. It is then taken to lie on the same devices."""
    return spread is not None and _cuts_along(step, view, spread) == cells


def _finer_cuts(step: Step, cuts: Cuts, target: Target) -> Iterator[Cuts]:
    """The cuts themselves, and those that are worth comparing with them."""
    pattern = step.kind.pattern
    tied, grids = pattern.tied_axes(step), [grid for parts in _PARTS_OF_C for grid in ((parts, 1), (1, parts))]
    if pattern.is_pipeline:  # its rows overlap the exchanges of one chain, and its columns make more chains
        grids += product(_PARTS_OF_C[1:3], _PARTS_OF_C[1:])
    depths = _PARTS_OF_K if step.shape[2] and 2 not in tied else (1,)

    def finer(parts: Shape) -> Cuts:
        alike = max((parts[axis] for axis in tied), default=1)
        return _refined(cuts, [alike if axis in tied else parts[axis] for axis in range(3)], target)

    return iter(dict.fromkeys(finer((*grid, depth)) for depth in depths for grid in grids))


def _in_bands(step: Step, cuts: Cuts, parts: int, target: Target) -> Cuts:
    """With the rows of C in so many parts, and a triangle's columns too."""
    rows = refined(cuts.m, parts, target) if parts > 1 else cuts.m
    return cuts._replace(m=rows, n=cuts.n if step.c.structure == "general" else rows)


def _refined(cuts: Cuts, parts: Sequence[int], target: Target) -> Cuts:
    counts = (min(count, max(lengths) // _SHORTEST_PART) for lengths, count in zip(cuts, parts, strict=True))
    return Cuts(*(refined(one, count, target) if count > 1 else one for one, count in zip(cuts, counts, strict=True)))
