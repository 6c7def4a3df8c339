"""Who enqueues which commands, in what order, and how tiles travel. The executor and the simulator share this."""

from collections.abc import Sequence
from functools import partial
from typing import cast

from blasgraph.scheduler.memory.commands import (
    Command,
    Download,
    Receive,
    Send,
    Upload,
    bytes_of,
    receives_by_send,
    turn_of,
)
from blasgraph.scheduler.memory.rough_times import rough_times
from blasgraph.scheduler.planning.cost import hardware
from blasgraph.scheduler.planning.planner import Schedule

_SLOWEST_RELAY = 1.5
"""GPUs may share a link to the host, so the relay must hide its copies even if they take this many times as long."""

_HIDDEN = 1.4
"""Exchanges count as hidden if a job takes no more than this many times its busiest device's kernels, or the
host's commands. Direct copies get no closer, since they wait for both."""


def has_one_thread(schedule: Schedule, commands: Sequence[Command]) -> bool:
    """Python's threads take longer to wake each other than a command takes. So only the host's copies get any."""
    models = [schedule.targets[device].model for device in {command.device for command in commands}]
    return hardware.shares_one_thread(models, bytes_of(commands, Upload, Download), bytes_of(commands, Receive))


def order_in_lanes(schedule: Schedule, commands: Sequence[Command]) -> list[int]:
    """One order that all lanes follow. Every wait points backwards in it, and each `Receive` is behind its `Send`."""
    turns = partial(turn_of, commands)
    if not (bytes_of(commands, Receive) and has_one_thread(schedule, commands)):
        return sorted(range(len(commands)), key=turns)
    starts = rough_times(schedule, commands).starts
    return sorted(range(len(commands)), key=lambda index: (starts[index], turns(index)))


def worth_sending_directly(schedule: Schedule, commands: Sequence[Command]) -> set[int]:
    """The exchanges, at both ends, that should not be relayed if the machine has another way.

    That is faster than the relay, but costs the host more, and waits for the kernels that are running at both ends. So
    the relay is better for a small exchange, and for all of a job's if its kernels or the host set its pace.
    """
    large = {
        index
        for send, receives in receives_by_send(commands).items()
        if _outlasts_the_mailboxes(schedule, cast(Send, commands[send]))
        for index in (send, *receives)
    }
    if not large:
        return large
    times = rough_times(schedule, commands, _SLOWEST_RELAY)
    enqueueing = len(commands) * hardware.LONE_DISPATCH_SECONDS + len(large) * hardware.DIRECT_DISPATCH_SECONDS
    return large if times.end > _HIDDEN * max(times.busiest, enqueueing) else set()


def _outlasts_the_mailboxes(schedule: Schedule, send: Send) -> bool:
    on_one_link = hardware.link_seconds(schedule.targets[send.device].model, send.nbytes, tiles=0)
    return on_one_link > 2 * hardware.DIRECT_DISPATCH_SECONDS
