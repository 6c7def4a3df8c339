"""Who enqueues which commands, and in what order. The executor and the simulator must agree on that."""

import math
from bisect import bisect_right, insort
from collections import defaultdict
from collections.abc import Sequence
from functools import partial

from blasgraph.scheduler.memory.commands import (
    Command,
    Compute,
    Download,
    Receive,
    Transfer,
    Upload,
    bytes_of,
    receives_by_send,
    turn_of,
)
from blasgraph.scheduler.planning.cost import hardware
from blasgraph.scheduler.planning.planner import Schedule

Bookings = list[tuple[float, float]]
"""The periods in which a link is taken, in order."""


def lane_of(command: Command) -> tuple[int, str]:
    """Each device has a lane for what comes in, one for kernels and one for what goes out."""
    return command.device, command.queue if isinstance(command, Transfer) else "kernels"


def has_one_thread(schedule: Schedule, commands: Sequence[Command]) -> bool:
    """Python's threads take longer to wake each other than a command takes. So only the host's copies get any."""
    models = [schedule.targets[device].model for device in {command.device for command in commands}]
    return hardware.shares_one_thread(models, bytes_of(commands, Upload, Download), bytes_of(commands, Receive))


def order_in_lanes(schedule: Schedule, commands: Sequence[Command]) -> list[int]:
    """One order that all lanes follow. Every wait points backwards in it, and each `Receive` is behind its `Send`."""
    turns = partial(turn_of, commands)
    receives = receives_by_send(commands)
    if not (receives and has_one_thread(schedule, commands)):
        return sorted(range(len(commands)), key=turns)
    starts = _expected_starts(schedule, commands, receives)
    return sorted(range(len(commands)), key=lambda index: (starts[index], turns(index)))


def _expected_starts(schedule: Schedule, commands: Sequence[Command], receives: dict[int, list[int]]) -> list[float]:
    """Exchanges are listed by when their tiles are needed, so one whose tile is not yet computed would hold up those
    behind it. Instead each books the first period in which its tile is ready and the earlier ones leave its links free.
    """
    starts, ends = [0.0] * len(commands), [0.0] * len(commands)
    busy_until = [0.0] * len(schedule.targets)
    links: defaultdict[tuple[int, str], Bookings] = defaultdict(list)
    for index, command in enumerate(commands):
        if isinstance(command, Receive):
            continue
        together, seconds = [index, *receives.get(index, ())], _seconds(schedule, command)
        start = max([ends[earlier] for each in together for earlier in commands[each].after], default=0.0)
        if isinstance(command, Upload) and command.leader is not None:
            start = max(start, starts[command.leader])
        if isinstance(command, Transfer):
            start = _book([links[lane] for lane in {lane_of(commands[each]) for each in together}], start, seconds)
        else:
            start = max(start, busy_until[command.device])
            busy_until[command.device] = start + seconds
        for each in together:
            starts[each], ends[each] = start, start + seconds
    return starts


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
