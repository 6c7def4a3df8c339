"""A quick guess at when each command can start, in one pass and with the host left out."""

import math
from bisect import bisect_right, insort
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from blasgraph.scheduler.memory.commands import Command, Compute, Receive, Transfer, Upload, lane_of, receives_by_send
from blasgraph.scheduler.planning.cost import hardware
from blasgraph.scheduler.planning.planner import Schedule

Bookings = list[tuple[float, float]]
"""The periods in which a link is taken, in order."""


class RoughTimes(NamedTuple):
    starts: list[float]
    end: float
    busiest: float
    """The kernels' time on the device that has most."""


def rough_times(schedule: Schedule, commands: Sequence[Command], slowness: float = 1) -> RoughTimes:
    """Kernels keep their order. Copies are listed by when their tiles are needed, so one whose tile is not yet computed
    would hold up those behind it. Instead each books the first period in which its tile is ready, and the earlier ones
    leave its links free. Copies take `slowness` times their links' time.
    """
    starts, ends, receives = [0.0] * len(commands), [0.0] * len(commands), receives_by_send(commands)
    busy, busy_until = [0.0] * len(schedule.targets), [0.0] * len(schedule.targets)
    links: defaultdict[tuple[int, str], Bookings] = defaultdict(list)
    for index, command in enumerate(commands):
        if isinstance(command, Receive):
            continue
        together, seconds = [index, *receives.get(index, ())], _seconds(schedule, command)
        start = max([ends[earlier] for each in together for earlier in commands[each].after], default=0.0)
        if isinstance(command, Upload) and command.leader is not None:
            start = max(start, starts[command.leader])
        if isinstance(command, Transfer):
            seconds *= slowness
            start = _book([links[lane] for lane in {lane_of(commands[each]) for each in together}], start, seconds)
        else:
            start = max(start, busy_until[command.device])
            busy_until[command.device] = start + seconds
            busy[command.device] += seconds
        for each in together:
            starts[each], ends[each] = start, start + seconds
    return RoughTimes(starts, max(ends, default=0.0), max(busy))


def _book(links: Sequence[Bookings], start: float, seconds: float) -> float:
    """Take all the links for so long, as soon as they are free from `start` on. Returns when that is."""
    while (free := max(_first_free(link, start, seconds) for link in links)) > start:
        start = free
    for link in links:
        insort(link, (start, start + seconds))
    return start


def _first_free(link: Bookings, start: float, seconds: float) -> float:
    for number in range(max(0, bisect_right(link, (start, math.inf)) - 1), len(link)):
        taken, freed = link[number]
        if taken >= start + seconds:
            break
        start = max(start, freed)
    return start


def _seconds(schedule: Schedule, command: Command) -> float:
    target = schedule.targets[command.device]
    if isinstance(command, Compute):
        return target.seconds(schedule.graph.steps[command.node].work)
    if isinstance(command, Transfer):
        return hardware.link_seconds(target.model, command.nbytes)
    return hardware.LAUNCH_SECONDS
