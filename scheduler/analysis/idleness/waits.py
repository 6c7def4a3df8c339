"""Tells a wait for data from a wait for a buffer, which an earlier command must be done with before it is reused."""

from blasgraph.scheduler.analysis.planned import PlannedJob
from blasgraph.scheduler.memory.commands import (
    Command,
    Compute,
    Copy,
    Download,
    Fill,
    Pack,
    Receive,
    Release,
    Send,
    Slot,
    Upload,
    Wait,
)


def buffer_holders(planned: PlannedJob, index: int) -> list[int]:
    """The commands that this one waits for only because it needs their memory."""
    commands = planned.command_list.commands
    holders: list[int] = []
    for earlier in commands[index].after:
        if isinstance(commands[earlier], Release):
            holders += commands[earlier].after
        elif not _supplies(planned, commands[earlier], commands[index]):
            holders.append(earlier)
    return holders


def _supplies(planned: PlannedJob, earlier: Command, later: Command) -> bool:
    if isinstance(earlier, Wait) or isinstance(later, Wait):
        return True
    if earlier.device != later.device:  # they meet in the host's memory
        return isinstance(earlier, Download | Compute) and not isinstance(later, Download)
    if isinstance(earlier, Download) and isinstance(later, Upload):
        return earlier.matrix == later.matrix and earlier.rect.overlaps(later.rect)
    if isinstance(earlier, Upload | Receive | Copy | Fill) and isinstance(later, Upload | Receive | Copy | Fill):
        is_another_piece = _written(earlier) == _written(later) and not earlier.rect.overlaps(later.rect)
        if is_another_piece:  # whoever needs the whole tile waits only for its last piece
            return True
    return not {*map(_buffer, _written(earlier))}.isdisjoint(map(_buffer, _read(planned, later)))


def _written(command: Command) -> tuple[Slot | int, ...]:
    if isinstance(command, Compute):
        return command.outputs
    if isinstance(command, Pack | Copy | Fill):
        return (command.target,)
    return (command.tile,) if isinstance(command, Upload | Receive) else ()


def _read(planned: PlannedJob, command: Command) -> tuple[Slot | int, ...]:
    if isinstance(command, Compute):
        step = planned.schedule.graph.steps[command.node]
        updated = (slot for view, slot in zip(step.outputs, command.outputs, strict=True) if view in step.reads)
        return *command.packed, *command.inputs, *updated, *([command.c_in] if command.c_in else [])
    if isinstance(command, Pack | Copy):
        return (command.source,)
    return (command.tile,) if isinstance(command, Download | Send) else ()


def _buffer(place: Slot | int) -> int:
    return place.buffer if isinstance(place, Slot) else place
