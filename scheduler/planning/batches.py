"""Calls, split into the steps of one graph. A batch remembers which nodes came from which call."""

from collections.abc import Sequence
from typing import NamedTuple

from blasgraph.decompose.graph import TaskGraph
from blasgraph.decompose.program import Call, MatrixInfo, new_temporary
from blasgraph.decompose.rules import cut, split, spread_depth
from blasgraph.decompose.step import Step
from blasgraph.scheduler.planning.estimate import spreads_depth
from blasgraph.scheduler.planning.shares import apportion
from blasgraph.scheduler.planning.targets import Target
from blasgraph.scheduler.planning.tiling import Tiling, cuts_for


class Batch(NamedTuple):
    nodes: range
    striped: bool
    """Its independent pieces are whole columns of C, not single tiles."""
    team: tuple[int, ...]
    """The devices to share it among."""
    movable: bool = False
    """It is meant for one device, which may be any in `team`."""


def add_call(
    graph: TaskGraph, call: Call, tiling: Tiling, targets: Sequence[Target], matrices: dict[str, MatrixInfo]
) -> list[Batch]:
    def add(steps: Sequence[Step], team: tuple[int, ...]) -> Batch:
        nodes = graph.extend(piece for step in steps for piece in split(step, cuts_for(step, tiling.tile)))
        return Batch(nodes, call.steps[0].is_triangular, team)

    if call.fenced:
        graph.fence()
    if not spreads_depth(call, tiling.tile, len(tiling.team)):
        return [add(call.steps, tiling.team)]

    first = call.steps[0]
    weights = {device: targets[device].model.rate(first.dtype) for device in tiling.team}
    depths = apportion(cut(first.shape[2], tiling.tile[2]), weights)
    products: list[list[Step]] = []
    sums: list[Step] = []
    for step in call.steps:
        if step.is_product:
            partials = [new_temporary(matrices, "partial", step.c.shape, step.dtype) for _ in range(len(depths) - 1)]
            parts, joins = spread_depth(step, [int(depth) for depth in depths.values()], [*map(step.c.onto, partials)])
            products.append(parts)
            sums += joins
        else:
            sums.append(step)
    chains = [add(parts, (device,)) for device, parts in zip(depths, zip(*products, strict=True), strict=True)]
    return [*chains, add(sums, chains[0].team)] if sums else chains
