"""Calls, split into the steps of one graph. A group remembers which nodes came from which call."""

from collections.abc import Sequence
from typing import NamedTuple

from blasgraph.decompose.calls import Call, new_temporary
from blasgraph.decompose.cuts import cut
from blasgraph.decompose.graph import TaskGraph
from blasgraph.decompose.kinds import reduce_in_parts, spread_depth
from blasgraph.decompose.program import Layout
from blasgraph.decompose.step import Kind, Step
from blasgraph.scheduler.planning.blocks import cuts_for, spreads_depth
from blasgraph.scheduler.planning.shares import apportion
from blasgraph.scheduler.planning.targets import Target, moves_through_host
from blasgraph.scheduler.planning.tiling import Division


class StepGroup(NamedTuple):
    nodes: range
    kind: Kind
    """That of the whole call, which says how its steps depend on each other."""
    team: tuple[int, ...]
    """The devices to share it among."""
    movable: bool = False
    """It is meant for one device, which may be any in `team`."""
    uses_host: bool = True
    """Its tiles come from the host or go there, so it matters more that shares are compact than that they are even."""


def add_call(
    graph: TaskGraph, call: Call, division: Division, targets: Sequence[Target], matrices: dict[str, Layout]
) -> list[StepGroup]:
    uses_host = moves_through_host(call, matrices, targets[division.team[0]])

    def add(steps: Sequence[Step], team: tuple[int, ...]) -> StepGroup:
        nodes = graph.extend(piece for step in steps for piece in step.split(cuts_for(step, division.tile)))
        return StepGroup(nodes, call.steps[0].kind, team, uses_host=uses_host)

    if call.fenced:
        graph.fence()
    first = call.steps[0]
    if first.kind.reduces and len(lengths := cut(first.shape[2], division.tile[2])) > 1:
        # Each tile is reduced where it lies. That also keeps a long sum from drifting.
        results = new_temporary(matrices, "partial", (len(lengths), first.shape[0]), first.dtype).T
        tiles, joining = reduce_in_parts(first, lengths, results)
        return [add(tiles, division.team), add([joining], division.team)]
    if not spreads_depth(call, division.tile, len(division.team)):
        return [add(call.steps, division.team)]

    weights = {device: targets[device].model.rate(first.dtype) for device in division.team}
    depths = apportion(cut(first.shape[2], division.tile[2]), weights)
    products: list[list[Step]] = []
    sums: list[Step] = []
    for step in call.steps:
        if step.kind.multiplies:
            partials = [new_temporary(matrices, "partial", step.c.shape, step.dtype) for _ in range(len(depths) - 1)]
            parts, joins = spread_depth(step, [int(depth) for depth in depths.values()], [*map(step.c.onto, partials)])
            products.append(parts)
            sums += joins
        else:
            sums.append(step)
    chains = [add(parts, (device,)) for device, parts in zip(depths, zip(*products, strict=True), strict=True)]
    return [*chains, add(sums, chains[0].team)] if sums else chains
