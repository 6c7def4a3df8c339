"""The events' own timestamps, brought onto one clock."""

from collections import defaultdict
from collections.abc import Sequence

from blasgraph.scheduler.memory.commands import Command
from blasgraph.scheduler.runtime.board import Board

Interval = tuple[float, float]


def read_times(commands: Sequence[Command], board: Board) -> list[Interval]:
    """When each command started and ended, in seconds from the job's start. Transfers include their staging."""
    origin = min(filter(None, (*board.started, *board.staging_began.values())), default=0.0)
    times: list[Interval] = []
    queue_ends: defaultdict[tuple[int, str], float] = defaultdict(float)
    for index, (command, stamp) in enumerate(zip(commands, _event_times(commands, board, origin), strict=True)):
        ready = max((times[earlier][1] for earlier in command.after), default=0.0)
        start, end = stamp or (ready, ready)
        queue = command.device, command.queue
        if index in board.staging_began:  # the host copies ahead, which shows only where nothing else was awaited
            start = min(start, max(board.staging_began[index] - origin, ready, queue_ends[queue]))
        if index in board.staging_ended:
            end = max(end, board.staging_ended[index] - origin)
        queue_ends[queue] = end
        times.append((start, end))
    return times


def _event_times(commands: Sequence[Command], board: Board, origin: float) -> list[Interval | None]:
    """Every device has its own clock. An event is queued a moment after the host noted the time, so the latest
    such note gives the closest offset, and it never puts a command before the host issued it.
    """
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
    return [
        stamp and ((stamp[0] + offsets[command.device]) / 1e9, (stamp[1] + offsets[command.device]) / 1e9)
        for command, stamp in zip(commands, stamps, strict=True)
    ]
