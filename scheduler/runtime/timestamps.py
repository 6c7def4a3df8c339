"""The events' own timestamps, brought onto one clock."""

from collections.abc import Sequence

from blasgraph.scheduler.memory.commands import Command
from blasgraph.scheduler.runtime.board import Board


def read_times(commands: Sequence[Command], board: Board) -> list[tuple[float, float]]:
    """When each command started and ended, in seconds from the first enqueue.

    Every device has its own clock. An event is queued a moment after the host noted the time, so the latest
    such note gives the closest offset, and it never puts a command before the host issued it.
    """
    origin = min(filter(None, board.started), default=0.0)
    offsets: dict[int, int] = {}
    stamps: list[tuple[int, int] | None] = []
    for command, events, started in zip(commands, board.events, board.started, strict=True):
        if events:
            start = min(event.profile.start for event in events)
            queued = min(start, *(event.profile.queued for event in events))
            offset = int((started - origin) * 1e9) - queued
            offsets[command.device] = max(offsets.get(command.device, offset), offset)
            stamps.append((start, max(event.profile.end for event in events)))
        else:
            stamps.append(None)
    times: list[tuple[float, float]] = []
    for command, stamp in zip(commands, stamps, strict=True):
        if stamp is None:
            moment = max((times[earlier][1] for earlier in command.after), default=0.0)
            times.append((moment, moment))
        else:
            times.append(((stamp[0] + offsets[command.device]) / 1e9, (stamp[1] + offsets[command.device]) / 1e9))
    return times
