"""Plays the executor's own commands on a modelled machine."""

import heapq
from collections import defaultdict, deque
from collections.abc import Hashable, Iterable, Sequence
from functools import partial
from typing import NamedTuple

from blasgraph.scheduler.analysis.demands import Demand, Resource, direct_exchanges, find_demands
from blasgraph.scheduler.machines.machine import Machine
from blasgraph.scheduler.memory.commands import (
    LAUNCHES,
    Command,
    CommandList,
    Compute,
    Exchange,
    Send,
    Upload,
    lane_of,
    sent_launches,
    turn_of,
)
from blasgraph.scheduler.memory.lanes import has_one_thread, order_in_lanes
from blasgraph.scheduler.planning.cost import hardware
from blasgraph.scheduler.planning.planner import Schedule

Times = list[tuple[float, float]]

_THE_THREAD = "the thread"


class Simulation(NamedTuple):
    times: Times
    """When each command starts and ends."""
    enqueued: list[float]
    """When the host began to enqueue each."""
    direct_exchanges: set[int]

    @property
    def seconds(self) -> float:
        return max((end for _, end in self.times), default=0.0)


class _Task(NamedTuple):
    """A command on its queue, or the host's work to put it there."""

    queue: Hashable
    demand: Demand
    after: tuple[int, ...]
    """The tasks that must end first."""
    behind: tuple[tuple[int, float], ...] = ()
    """The tasks that must start first, and by how long."""
    earliest: float = 0.0
    yields: bool = True
    """In a tie it goes after those that do not."""


def simulate(schedule: Schedule, command_list: CommandList, machine: Machine) -> Simulation:
    """Queues run in order. A device runs one kernel at a time, the host stages one tile at a time at its full rate,
    and no command starts before Python has had time to enqueue it.
    """
    commands = command_list.commands
    if is_lone := has_one_thread(schedule, commands):
        order = order_in_lanes(schedule, commands)
    else:
        order = sorted(range(len(commands)), key=partial(_turn, commands))
    direct = direct_exchanges(schedule, commands, machine)
    demands = find_demands(schedule, command_list, machine, order, direct)
    if is_lone and len({command.device for command in commands}) > 1:
        return _polled(schedule, commands, demands, order, direct)
    each = hardware.LONE_DISPATCH_SECONDS if is_lone else hardware.DISPATCH_SECONDS
    enqueued, now = [0.0] * len(commands), 0.0
    for index in order:
        enqueued[index], now = now, now + each + _launching_seconds(schedule, commands[index])
    tasks = [
        _Task((command.device, command.queue), demand, command.after + demand.after, _fed_by(demand), moment)
        for command, demand, moment in zip(commands, demands, enqueued, strict=True)
    ]
    return Simulation(_play(tasks, order), enqueued, direct)


def _polled(
    schedule: Schedule, commands: Sequence[Command], demands: Sequence[Demand], order: list[int], direct: set[int]
) -> Simulation:
    """One thread goes round the lanes. It enqueues a copy once that can run, and a launch once its inputs are on their
    way. So each command is two tasks, and the thread's are numbered after the queues'.
    """
    count, awaited = len(commands), sent_launches(commands, direct)
    chunks = [_count_chunks(command, index in direct) for index, command in enumerate(commands)]

    def on_its_way(earlier: int, device: int) -> int:
        return count + earlier if chunks[earlier] == 1 and commands[earlier].device == device else earlier

    held: dict[int, tuple[int, ...]] = {}
    running, enqueueing = [], []
    for index, (command, demand) in enumerate(zip(commands, demands, strict=True)):
        lane, after, device = lane_of(command), command.after + demand.after, command.device
        first, further = _polling_seconds(schedule, command, index in direct, chunks[index])
        running.append(_Task(lane, demand, after, ((count + index, first),)))
        if isinstance(command, LAUNCHES):
            after = (*[on_its_way(earlier, device) for earlier in after], *held.get(device, ()))
            held[device] = (index,) if index in awaited else ()
        work, is_urgent = Demand(0.0, ((_THE_THREAD, first + further),)), index in direct and isinstance(command, Send)
        enqueueing.append(_Task((_THE_THREAD, lane), work, after, _fed_by(demand), yields=not is_urgent))
    times = _play(running + enqueueing, [*order, *(count + index for index in order)])
    origin = min(start for start, _ in times[:count])
    enqueued = [start for start, _ in times[count:]]
    return Simulation([(start - origin, end - origin) for start, end in times[:count]], enqueued, direct)


def _polling_seconds(schedule: Schedule, command: Command, is_direct: bool, chunks: int) -> tuple[float, float]:
    """The thread's time until the command can start, and for the rest of it."""
    if isinstance(command, LAUNCHES):
        is_fast = isinstance(command, Compute) and command.method.levels
        further = _launching_seconds(schedule, command) + (hardware.FAST_STEP_DISPATCH_SECONDS if is_fast else 0.0)
        return hardware.POLLED_LAUNCH_SECONDS, further
    each = hardware.POLLED_CHUNK_SECONDS + (hardware.DIRECT_DISPATCH_SECONDS if is_direct else 0.0)
    return each, each * (chunks - 1)


def _play(tasks: Sequence[_Task], order: Iterable[int]) -> Times:
    queues: defaultdict[Hashable, deque[int]] = defaultdict(deque)
    for index in order:
        queues[tasks[index].queue].append(index)
    times: list[tuple[float, float] | None] = [None] * len(tasks)
    blocked: defaultdict[int, list[tuple[deque[int], float]]] = defaultdict(list)
    runnable: list[tuple[float, bool, int, deque[int]]] = []
    free: defaultdict[Resource, float] = defaultdict(float)

    def offer(queue: deque[int], ready: float) -> None:
        _, _, after, behind, earliest, yields = tasks[queue[0]]
        for earlier in after:
            if not (time := times[earlier]):
                return blocked[earlier].append((queue, ready))
            ready = max(ready, time[1])
        for earlier, lag in behind:
            if not (time := times[earlier]):
                return blocked[earlier].append((queue, ready))
            ready = max(ready, time[0] + lag)
        return heapq.heappush(runnable, (max(ready, earliest), yields, queue[0], queue))

    for queue in queues.values():
        offer(queue, 0.0)
    while runnable:
        ready, yields, index, queue = heapq.heappop(runnable)
        own, shared, feeder, _ = tasks[index].demand
        all_free = max([free[resource] for resource, _ in shared], default=0.0)
        if all_free > ready:  # whoever is first in the list goes first when they are
            heapq.heappush(runnable, (all_free, yields, index, queue))
            continue
        end = ready + own
        for resource, seconds in shared:
            free[resource] = ready + seconds
            end = max(end, ready + seconds)
        if feeder and (fed := times[feeder.command]):
            end = max(end, fed[1] + feeder.lag)
        times[index] = ready, end
        queue.popleft()
        if queue:
            offer(queue, end)
        for waiting in blocked.pop(index, ()):
            offer(*waiting)
    played = [time for time in times if time is not None]
    assert len(played) == len(tasks), "every wait points backwards, so every command runs"
    return played


def _count_chunks(command: Command, is_direct: bool) -> int:
    return -(-command.nbytes // hardware.exchange_chunk_bytes(direct=is_direct)) if isinstance(command, Exchange) else 1


def _fed_by(demand: Demand) -> tuple[tuple[int, float], ...]:
    return (demand.feeder,) if demand.feeder else ()


def _launching_seconds(schedule: Schedule, command: Command) -> float:
    return hardware.launching_seconds(schedule.graph.steps[command.node].work) if isinstance(command, Compute) else 0.0


def _turn(commands: Sequence[Command], index: int) -> int:
    """An upload that shares another's staging is enqueued along with that one."""
    command = commands[index]
    return command.leader if isinstance(command, Upload) and command.leader is not None else turn_of(commands, index)
