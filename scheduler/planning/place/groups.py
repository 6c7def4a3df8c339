"""Calls, split into the steps of one graph. A group remembers which nodes came from which call."""

from collections import deque
from collections.abc import Iterable, Sequence
from functools import partial
from typing import NamedTuple

from blasgraph.decompose.calls import Call, new_temporary
from blasgraph.decompose.graph import TaskGraph
from blasgraph.decompose.kinds.products import spread_depth, sum_apart, sum_apart_by_blocks
from blasgraph.decompose.patterns.pattern import Pattern
from blasgraph.decompose.program import Layout
from blasgraph.decompose.step import NewMatrix, Step
from blasgraph.scheduler.planning.cost.blocks import Blocks, pieces
from blasgraph.scheduler.planning.cost.targets import Target, moves_through_host
from blasgraph.scheduler.planning.cut.division import Anchor, Division
from blasgraph.scheduler.planning.cut.tiling import SHORT_SECONDS
from blasgraph.scheduler.planning.place.shares import apportion


class StepGroup(NamedTuple):
    nodes: range
    pattern: Pattern
    team: tuple[int, ...]
    """The devices to share it among."""
    movable: bool = False
    """It is meant for one device, which may be any in `team`."""
    uses_host: bool = True
    """Its tiles come from the host or go there, so it matters more that shares are compact than that they are even."""
    anchor: str | None = None
    """Given if each step goes to the device that holds its part of this matrix, or else its part of C."""
    is_short: bool = False
    """It works on resident matrices, and is over before another device could be of help."""


def add_call(
    graph: TaskGraph, call: Call, division: Division, targets: Sequence[Target], matrices: dict[str, Layout]
) -> list[StepGroup]:
    first, (tile, team, seconds, anchor) = call.steps[0], division
    is_shared = len(team) > 1
    uses_host = is_shared and moves_through_host(call, matrices, targets[team[0]])
    new_partial = partial(new_temporary, matrices, "partial")

    is_short = seconds < SHORT_SECONDS and all(matrices[view.matrix].stays_on_devices for view in first.views)
    anchored = anchor.view.matrix if anchor and is_shared else None

    def group(steps: list[Step], pattern: Pattern, team: tuple[int, ...]) -> StepGroup:
        return StepGroup(graph.extend(steps), pattern, team, uses_host=uses_host, anchor=anchored, is_short=is_short)

    def split(step: Step) -> Iterable[Step]:
        return step.split(division.cuts(step)) if anchor else pieces(step, tile)

    def add(steps: Sequence[Step], team: tuple[int, ...]) -> StepGroup:
        return group([piece for step in steps for piece in split(step)], steps[0].kind.pattern, team)

    if call.fenced:
        graph.fence()
    if anchor and first.kind.multiplies and len(anchor.cells.k) > 1:
        terms, joins = _sum_in_cells(call, anchor, new_partial)
        as_joined = division._replace(anchor=anchor._replace(cuts=anchor.joined))
        joins += [piece for step in call.steps[len(call.passes) :] for piece in step.split(as_joined.cuts(step))]
        return [group(terms + joins, first.kind.pattern, team)]
    if anchor or not (is_shared and Blocks.of(first, tile).shares_depth(len(team))):
        return [add(stage, team) for stage in first.kind.stages(call.steps, division.cuts(first).k, new_partial)]

    depths = apportion(first.cuts(tile).k, {device: targets[device].model.rate(first.precision) for device in team})
    products: list[list[Step]] = []
    sums: list[Step] = []
    for step in call.passes:
        partials = [step.c.onto(new_partial(step.c.shape, step.precision)) for _ in range(len(depths) - 1)]
        parts, own = spread_depth(step, [int(depth) for depth in depths.values()], partials)
        products.append(parts)
        sums += own
    sums += call.steps[len(products) :]
    chains = [add(parts, (device,)) for device, parts in zip(depths, zip(*products, strict=True), strict=True)]
    return [*chains, add(sums, chains[0].team)] if sums else chains


def _sum_in_cells(call: Call, anchor: Anchor, new_partial: NewMatrix) -> tuple[list[Step], list[Step]]:
    """The terms of a product, summed apart in each cell along K, and the sums that join them.

    The cells take turns to hold a block of C, so that no device has to receive all the others' sums. If the
    products leave C whole, only the joins cut it.
    """
    first, spans, depth = call.steps[0], anchor.terms_by_cell, len(anchor.cuts.k)
    by_blocks = anchor.joined != anchor.cuts
    partials = [first.c.onto(new_partial(first.c.rect.shape, first.precision)) for _ in spans[not by_blocks :]]
    passes = [list(step.split(anchor.cuts)) for step in call.passes]
    products, joins = [], []
    for number, (rows, cols, _, _) in enumerate(first.output_blocks(anchor.cuts)):
        chains = [terms[number * depth : (number + 1) * depth] for terms in passes]
        runs = deque([term for chain in chains for term in chain[span]] for span in spans)
        if by_blocks:
            return sum_apart_by_blocks(runs, partials, anchor.joined)
        runs.rotate(-number)
        terms, sums = sum_apart(runs, [partial.block(rows, cols) for partial in partials])
        products += terms
        joins += sums
    return products, joins
