"""List scheduling: the order in which placed steps would start, if each device took its most urgent ready one."""

import heapq
from collections.abc import Sequence
from functools import cache

from blasgraph.decompose.graph import TaskGraph
from blasgraph.decompose.patterns.pattern import Priority
from blasgraph.scheduler.machines.machine import Machine
from blasgraph.scheduler.planning.cost.hardware import exchange_seconds
from blasgraph.scheduler.planning.place.policies import Placement

_TRAVELS = 2
"""A tile reaches another device in about this many times a link's time for it, since it waits behind other tiles."""

_SHARED_LINK = 1.25
"""A device that deals out its tiles takes this many times its link's time for each, since it sends results too."""


def travel_seconds(machine: Machine, sender: int, nbytes: int) -> float:
    return _TRAVELS * exchange_seconds(machine, machine.devices[sender], nbytes)


def interleave(
    graph: TaskGraph,
    priorities: Sequence[Priority],
    seconds: Sequence[float],
    placement: Placement,
    machine: Machine,
) -> list[int]:
    """A topological order. Queues run in order, so a step is not put ahead of others while its inputs still travel.

    A device sends the tiles that were dealt to others in the order of their urgency. Else an idle device would start
    on a tile that can wait, whose transfer would hold up the critical path.
    """

    @cache
    def largest_read(node: int) -> int:
        return max([view.nbytes for view in graph.steps[node].reads], default=0)

    devices, models = placement.devices, machine.devices
    waiting = [len(before) for before in graph.predecessors]
    successors: list[list[int]] = [[] for _ in waiting]
    for node, before in enumerate(graph.predecessors):
        for earlier in before:
            successors[earlier].append(node)
    ready_at, sending = [0.0] * len(waiting), [0.0] * len(models)
    for node in sorted(placement.senders, key=priorities.__getitem__):
        sender = placement.senders[node]
        sending[sender] += _SHARED_LINK * exchange_seconds(machine, models[sender], graph.steps[node].c.nbytes)
        ready_at[node] = sending[sender]
    ready: list[list[tuple[Priority, int]]] = [[] for _ in models]
    is_busy = [False] * len(models)
    # At equal times, steps become ready before devices choose.
    events = sorted([(ready_at[node], False, node) for node, count in enumerate(waiting) if not count])
    order = []
    while events:
        now, is_choice, subject = heapq.heappop(events)
        if not is_choice:
            device = devices[subject]
            heapq.heappush(ready[device], (priorities[subject], subject))
            if not is_busy[device]:
                is_busy[device] = True
                heapq.heappush(events, (now, True, device))
            continue
        is_busy[subject] = bool(ready[subject])
        if not ready[subject]:
            continue
        _, node = heapq.heappop(ready[subject])
        order.append(node)
        end, written = now + seconds[node], graph.steps[node].c.nbytes
        heapq.heappush(events, (end, True, subject))
        for later in successors[node]:
            arrival = end
            if devices[later] != subject:  # it may need only a part of a large result
                arrival += travel_seconds(machine, subject, min(written, largest_read(later)))
            ready_at[later] = max(ready_at[later], arrival)
            waiting[later] -= 1
            if not waiting[later]:
                heapq.heappush(events, (ready_at[later], False, later))
    return order
