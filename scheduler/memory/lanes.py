"""Who enqueues which commands, in what order, and how tiles travel. The executor and the simulator share this."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from blasgraph.scheduler.machines.machine import Machine
from blasgraph.scheduler.memory.commands import (
    Command,
    Download,
    Receive,
    Upload,
    bytes_of,
    turn_of,
)
from blasgraph.scheduler.memory.rough_times import rough_times
from blasgraph.scheduler.planning.cost import hardware
from blasgraph.scheduler.planning.planner import Schedule

_SLOWEST_RELAY = 2
"""GPUs may share a link to the host, so the relay must hide its copies even if they take this many times as long."""

_HIDDEN = 1.15
"""Exchanges are hidden if a job takes no more than this many times the kernels of its busiest device."""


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


def gains_by_direct_copies(schedule: Schedule, commands: Sequence[Command]) -> bool:
    """They are faster than the relay, but cost the host more, and wait for the kernels that are running at both ends.

    So the relay is better for small exchanges, and for those that it hides behind the kernels.
    """
    receives = [command for command in commands if isinstance(command, Receive)]
    relaying = sum(hardware.link_seconds(schedule.targets[each.device].model, each.nbytes, 0) for each in receives)
    if relaying <= 2 * len(receives) * hardware.DIRECT_DISPATCH_SECONDS:
        return False
    times = rough_times(schedule, commands, _SLOWEST_RELAY)
    return times.end > _HIDDEN * times.busiest


def as_used(machine: Machine, schedule: Schedule, commands: Sequence[Command]) -> Machine:
    """Without its peer copies, if the job does without them."""
    is_idle = machine.peer_gb_s and not gains_by_direct_copies(schedule, commands)
    return replace(machine, peer_gb_s=None) if is_idle else machine
