"""One order for all steps, which starts computing early, finishes tiles early, and reuses what is on a device."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence

from blasgraph.decompose.graph import TaskGraph
from blasgraph.decompose.patterns.pattern import Placed, Priority
from blasgraph.decompose.rect import Rect
from blasgraph.decompose.step import Step
from blasgraph.scheduler.machines.machine import Machine
from blasgraph.scheduler.planning.cost.targets import Target
from blasgraph.scheduler.planning.order.interleaving import interleave, travel_seconds
from blasgraph.scheduler.planning.place.groups import StepGroup
from blasgraph.scheduler.planning.place.policies import Placement


def order_steps(
    graph: TaskGraph, groups: Sequence[StepGroup], placement: Placement, targets: Sequence[Target], machine: Machine
) -> list[int]:
    """A topological order. Each device follows its own priorities, and devices take turns as their clocks advance."""
    steps, devices = graph.steps, placement.devices
    if len(steps) == 1:
        return [0]
    priorities: list[Priority] = [()] * len(graph.steps)
    seconds = [targets[device].seconds(step.work) for step, device in zip(steps, devices, strict=True)]
    for number, group in enumerate(groups):
        followers = {node for node in group.nodes if steps[node].kind.pattern.pointwise and graph.predecessors[node]}
        if group.anchor and steps[group.nodes[0]].flops:  # the joins stand last, so that no product waits behind one
            priorities[group.nodes.start : group.nodes.stop] = [(number, node) for node in group.nodes]
            continue
        if len(group.nodes) == 1:  # uncut calls keep their order, or all the maps of one matrix would be held at once
            followers.clear()
        nodes = [node for node in group.nodes if node not in followers]
        distances = _distances(graph, nodes, devices, seconds, machine)
        for node, priority in zip(nodes, _within_call(graph, group, nodes, devices, distances, targets), strict=True):
            priorities[node] = number, *priority
        for node in sorted(followers):  # copies and sums run while what they read is still on the device
            priorities[node] = max(priorities[earlier] for earlier in graph.predecessors[node])
    for node, given in enumerate(placement.priorities):
        priorities[node] = given, *priorities[node]
    return interleave(graph, priorities, seconds, placement, machine)


def _within_call(
    graph: TaskGraph,
    group: StepGroup,
    nodes: Sequence[int],
    devices: Sequence[int],
    distances: Iterable[float],
    targets: Sequence[Target],
) -> Iterable[Priority]:
    if len(nodes) <= 1:
        return [()] * len(nodes)
    steps, team = [graph.steps[node] for node in nodes], {devices[node] for node in nodes}
    orders = distances, _for_reuse(graph, nodes, devices, targets)
    placed = Placed(steps, len(team), *orders, memory=sum(targets[device].budget for device in team))
    return group.pattern.priorities(placed)


def _for_reuse(
    graph: TaskGraph, nodes: Sequence[int], devices: Sequence[int], targets: Sequence[Target]
) -> Iterator[Priority]:
    shares: defaultdict[int, list[Step]] = defaultdict(list)
    for node in nodes:
        shares[devices[node]].append(graph.steps[node])
    orders = {device: _sweep(steps, targets[device]) for device, steps in shares.items()}
    for node in nodes:
        yield next(orders[devices[node]])


def _sweep(steps: Sequence[Step], target: Target) -> Iterator[Priority]:
    """While the factors fit, grow a square of finished C tiles. Else hold a block of C, and run K outermost in it."""
    rows: dict[int, int] = {}
    cols: dict[int, int] = {}
    lengths: Counter[Rect] = Counter()
    places = []
    for step in steps:
        rect = step.c.rect
        row, col = (rect.left, rect.top) if step.c.transposed else (rect.top, rect.left)
        places.append((rows.setdefault(row, len(rows)), cols.setdefault(col, len(cols)), lengths[rect]))
        lengths[rect] += 1
    grid = len(rows), len(cols), max(lengths.values())
    block, slabs = _block_of_c(steps[0], target, *grid), _opening_slabs(steps[0], target, *grid)
    for step, (i, j, k) in zip(steps, places, strict=True):
        if block is None:
            keeps_a_triangle = step.c.structure != "general"  # so its tile of C has to go up
            yield slabs if keeps_a_triangle else min(k, slabs), max(i, j), j > i, i, j, k
        else:
            yield j // block[1], i // block[0], k, i, j


def _distances(
    graph: TaskGraph, nodes: Sequence[int], devices: Sequence[int], seconds: Sequence[float], machine: Machine
) -> Iterator[float]:
    """The longest path from each step to the end of its call, with the time that tiles take to change devices."""
    travels = {node: travel_seconds(machine, devices[node], graph.steps[node].c.nbytes) for node in nodes}
    after = dict.fromkeys(nodes, 0.0)
    for node in reversed(nodes):
        after[node] += seconds[node]
        for earlier in graph.predecessors[node]:
            if earlier in after:
                travel = travels[earlier] if devices[earlier] != devices[node] else 0.0
                after[earlier] = max(after[earlier], travel + after[node])
    yield from after.values()


def _opening_slabs(step: Step, target: Target, rows: int, cols: int, depth: int) -> int:
    """How many values of k sweep all of C before any tile is finished.

    An upload then feeds a whole row or column of steps, so the device is busy almost at once. The other half of the
    depth is left to hide the downloads behind. It does not pay if the first sweep has to upload C.
    """
    _, _, c = _tile_bytes(step, target)
    fits = _room_beside_factors(step, target, rows, cols, depth) >= rows * cols * c
    return depth // 2 if fits and step.c_in is None else 0


def _room_beside_factors(step: Step, target: Target, rows: int, cols: int, depth: int) -> int:
    """The bytes that both factors, whole, and three steps under way leave free. Negative if they do not fit."""
    a, b, _ = _tile_bytes(step, target)
    room = target.budget * target.needs(step).method.arithmetic.room_for_factors
    return int(room) - (rows * a + cols * b) * depth - 3 * target.needs(step).total


def _tile_bytes(step: Step, target: Target) -> tuple[int, int, int]:
    m, n, k = step.shape
    needs, itemsize = target.needs(step), step.precision.itemsize
    a, b = needs.packed or (0, 0)
    if needs.reads_tiles:
        a, b = a + m * k * itemsize, b + k * n * itemsize
    return a, b, m * n * itemsize


def _block_of_c(step: Step, target: Target, rows: int, cols: int, depth: int) -> tuple[int, int] | None:
    """The block, in tiles, that costs the fewest uploads; None if the factors fit whole."""
    if _room_beside_factors(step, target, rows, cols, depth) >= 0:
        return None
    needs, (a, b, c) = target.needs(step), _tile_bytes(step, target)
    best = (rows * cols * (a + b), 1, 1)
    for width in range(1, cols + 1):
        essential = width * b + needs.total - c
        with_prefetch = essential + width * b + 4 * max(a, b)
        height = min(rows, (target.budget - max(essential, min(with_prefetch, target.budget // 2))) // (width * c))
        if height < 1:
            break
        down, across = -(-rows // height), -(-cols // width)
        best = min(best, (across * rows * a + down * cols * b, -(-cols // across), -(-rows // down)))
    return best[2], best[1]
