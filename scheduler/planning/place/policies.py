"""Placement: a device for every step."""

import math
import numbers
import operator
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from types import MappingProxyType
from typing import TYPE_CHECKING, Literal, NamedTuple, get_args

from blasgraph.decompose.graph import TaskGraph
from blasgraph.decompose.rect import Rect
from blasgraph.decompose.step import Step
from blasgraph.decompose.view import View
from blasgraph.scheduler.machines.machine import Machine
from blasgraph.scheduler.planning.cost.hardware import link_seconds
from blasgraph.scheduler.planning.cost.targets import Target, team_rates
from blasgraph.scheduler.planning.place.groups import StepGroup
from blasgraph.scheduler.planning.place.locality import Locality
from blasgraph.scheduler.planning.place.shares import Piece, deal_cyclically, deal_in_turn, share_out

if TYPE_CHECKING:
    import networkx as nx

PolicyName = Literal["compute-units", "throughput", "earliest-finish"]
PolicyFunction = Callable[["nx.DiGraph[int]", Machine], Mapping[int, int | tuple[int, float]]]
Policy = str | PolicyFunction
POLICY_NAMES: tuple[str, ...] = get_args(PolicyName)

_DEALS = {"cyclically": deal_cyclically, "in turn": deal_in_turn}


class Placement(NamedTuple):
    devices: list[int]
    steps: list[Step]
    """The graph's own, except that the terms of a sum may have changed places."""
    priorities: Sequence[float] = ()
    """If given, one for each step. Among a device's ready steps, the lower goes first."""
    senders: Mapping[int, int] = MappingProxyType({})
    """For a step whose tile of C has been dealt to another device than the one that holds it, the latter."""


def place_in_proportion(
    graph: TaskGraph, groups: Sequence[StepGroup], targets: Sequence[Target], locality: Locality
) -> Placement:
    """Give each device a compact share of each call's flops, in proportion to its rate."""
    senders: dict[int, int] = {}
    placement = Placement([0] * len(graph.steps), list(graph.steps), senders=senders)
    devices = placement.devices
    busy = [0.0] * len(targets)
    for group in groups:
        first, team = graph.steps[group.nodes[0]], [targets[device] for device in group.team]
        rates = dict(zip(group.team, team_rates(team, first.work), strict=True))
        if group.anchor:
            for node in _follow_anchor(group, placement, locality):
                busy[devices[node]] += graph.steps[node].flops / rates[devices[node]]
            continue
        chains = _chains(graph, group)
        pieces = [_piece(graph, chain) for chain in chains]
        if group.movable or len(chains) == 1:
            work = sum(piece.work for piece in pieces)
            finish = {device: busy[device] + work / rate for device, rate in rates.items()}
            owners = [_one_device(graph, group, finish, devices, targets, locality)] * len(chains)
        elif deal := _DEALS.get(group.pattern.dealing):
            owners = deal(pieces, rates)
            for (node, *_), owner in zip(chains, owners, strict=True):
                if (holder := locality.holder(graph.steps[node].reads[-1:], range(len(targets)), owner)) != owner:
                    senders[node] = holder
        else:
            owners = share_out(pieces, rates, evenly=not group.uses_host)
            if group.pattern.stays_with_data:
                reads = ([view for node in chain for view in graph.steps[node].reads] for chain in chains)
                owners = [locality.holder(own, group.team, owner) for own, owner in zip(reads, owners, strict=True)]
            elif locality.knows(first):
                work_of: defaultdict[int, list[Step]] = defaultdict(list)
                for chain, owner in zip(chains, owners, strict=True):
                    work_of[owner] += [graph.steps[node] for node in chain]
                owners = list(map(locality.keep_shares(work_of, rates).__getitem__, owners))
        for chain, piece, owner in zip(chains, pieces, owners, strict=True):
            busy[owner] += piece.work / rates[owner]
            _assign(chain, owner, group, placement, locality)
    return placement


def place_by_earliest_finish(
    graph: TaskGraph, groups: Sequence[StepGroup], targets: Sequence[Target], locality: Locality
) -> Placement:
    """List scheduling: each chain of steps goes where it would end first, counting the tiles that must be sent."""
    placement = Placement([0] * len(graph.steps), list(graph.steps))
    ends = [0.0] * len(graph.steps)
    busy, link_busy = [0.0] * len(targets), [0.0] * len(targets)
    held: list[set[tuple[str, Rect]]] = [set() for _ in targets]
    for group in groups:
        if group.anchor:
            for node in _follow_anchor(group, placement, locality):
                owner = placement.devices[node]
                start = max([busy[owner], *(ends[earlier] for earlier in graph.predecessors[node])])
                busy[owner] = ends[node] = start + targets[owner].seconds(graph.steps[node].work)
            continue
        for chain in _chains(graph, group):
            steps = [graph.steps[node] for node in chain]
            itemsize, works = steps[0].precision.itemsize, Counter(step.work for step in steps)
            tiles = {(view.matrix, view.rect) for step in steps for view in step.views}
            holders = {tile: locality.elements_held([tile]) for tile in tiles} if locality.knows(steps[0]) else {}
            ready = max((ends[earlier] for node in chain for earlier in graph.predecessors[node]), default=0.0)
            options = []
            for device in group.team:
                model = targets[device].model
                absent = tiles - held[device]
                at_hand = sum(holders[tile][device] for tile in absent) if holders else 0
                sending = link_seconds(model, (sum(rect.size for _, rect in absent) - at_hand) * itemsize)
                work = sum(count * targets[device].seconds(each) for each, count in works.items())
                sent = link_busy[device] + sending
                end = max(max(busy[device], ready) + work, sent + work / len(chain))
                options.append((end + sending, end, sent, device))  # traffic also delays the chains that follow
            _, end, sent, owner = min(options)
            busy[owner], link_busy[owner] = end, sent
            held[owner] |= tiles
            for node in chain:
                ends[node] = end
            _assign(chain, owner, group, placement, locality)
    return placement


def check_assignment(assignment: object, graph: TaskGraph, targets: Sequence[Target]) -> Placement:
    """What a caller's policy returned: for each node a device, or a device and a priority."""
    if not isinstance(assignment, Mapping):
        raise ValueError(f"policy must return a mapping from node to device index, not {type(assignment).__name__}")
    devices, priorities = [], []
    for node, step in enumerate(graph.steps):
        if node not in assignment:
            raise ValueError(f"policy gave no device to node {node}; it must place all {len(graph.steps)} nodes")
        answer = assignment[node]
        device, priority = answer if isinstance(answer, tuple | list) and len(answer) == 2 else (answer, 0)
        if not isinstance(priority, numbers.Real) or math.isnan(priority):
            raise ValueError(f"policy gave node {node} the priority {priority!r}; it must be a number")
        if not hasattr(device, "__index__") or not 0 <= operator.index(device) < len(targets):
            raise ValueError(f"policy gave node {node} to device {device!r}; the indices are 0 to {len(targets) - 1}")
        if not targets[device].model.rate(step.precision):
            raise ValueError(f"policy gave node {node} to device {device}, which cannot run {step.precision} steps")
        devices.append(operator.index(device))
        priorities.append(float(priority))
    return Placement(devices, graph.steps, priorities)


def _follow_anchor(group: StepGroup, placement: Placement, locality: Locality) -> range:
    """Place each step of an anchored group. Returns their nodes.

    Two maps that read the same two parts of the anchor, as in `x + x.T`, go to one device. Only one part then travels,
    and none does if the result is used in the same way.
    """
    pairs: dict[frozenset[Rect], int] = {}
    loads: Counter[int] = Counter()
    for node in group.nodes:
        step = placement.steps[node]
        views = [view for view in step.views if view.matrix == group.anchor] or step.views[-2:-1] or step.views
        device = locality.holder(views[:1], group.team, group.team[0])
        if group.pattern.pointwise and (mirror := _mirror_image(views)):
            holders = device, locality.holder([mirror], group.team, device)
            device = pairs.setdefault(frozenset({views[0].rect, mirror.rect}), min(holders, key=loads.__getitem__))
            loads[device] += 1
        placement.devices[node] = device
        locality.record(step.outputs, device)
    return group.nodes


def _mirror_image(views: Sequence[View]) -> View | None:
    """Another of the views, which lies opposite the first across the diagonal."""
    top, bottom, left, right = views[0].rect
    return next((view for view in views[1:] if view.rect == (left, right, top, bottom)), None)


def _one_device(
    graph: TaskGraph,
    group: StepGroup,
    finish: Mapping[int, float],
    devices: Sequence[int],
    targets: Sequence[Target],
    locality: Locality,
) -> int:
    """The device for a group that needs only one. `finish` says when each would end it, if nothing had to move.

    It follows its largest operand, or else the step that it waits for. A short one stays with the group before it.
    """
    first = group.nodes[0]
    reads = {view[:2]: view for node in group.nodes for view in graph.steps[node].reads}.values()
    sources = [devices[node] for node in graph.predecessors[first] if devices[node] in finish]
    if not sources and group.is_short and first and devices[first - 1] in finish:
        sources = [devices[first - 1]]
    owner = sources[-1] if sources else min(finish, key=finish.__getitem__)
    if largest := max(reads, key=lambda view: view.rect.size, default=None):
        holder, *others = locality.elements_held([largest[:2]]) or [owner]
        if not others and holder in finish:
            moving = link_seconds(targets[holder].model, largest.nbytes)
            owner = holder if sources or finish[holder] <= finish[owner] + moving else owner
    locality.note_copies(reads, owner)
    return owner


def _assign(chain: Sequence[int], device: int, group: StepGroup, placement: Placement, locality: Locality) -> None:
    steps = [placement.steps[node] for node in chain]
    if group.pattern.multiplies and locality.knows(steps[0]):
        steps = locality.local_terms_first(steps, device)
    for node, step in zip(chain, steps, strict=True):
        placement.devices[node], placement.steps[node] = device, step
    locality.record({view for step in steps for view in step.outputs}, device)


def _chains(graph: TaskGraph, group: StepGroup) -> list[list[int]]:
    """The group's nodes, grouped so that no tile of C has to change devices."""
    chains: defaultdict[object, list[int]] = defaultdict(list)
    for node in group.nodes:
        chains[group.pattern.chain_of(graph.steps[node])].append(node)
    return list(chains.values())


def _piece(graph: TaskGraph, chain: Sequence[int]) -> Piece:
    steps = [graph.steps[node] for node in chain]
    rect = steps[0].c.rect
    return Piece(rect.top, rect.left, *rect.shape, sum(step.flops for step in steps) or rect.size)
