"""A plan's commands for one arrangement of resident tiles, and what those commands do to the tiles."""

from collections.abc import Callable, Container, Sequence

from blasgraph.scheduler.memory.commands import Holding, Release
from blasgraph.scheduler.memory.lowering import Holdings, lower
from blasgraph.scheduler.planning.planner import Schedule
from blasgraph.scheduler.runtime.devices.device import Device
from blasgraph.scheduler.runtime.execute.prepared import PreparedCommands
from blasgraph.scheduler.runtime.plans.run_mode import RunMode


class Variant:
    """`before`, `added` and `removed` refer to each resident matrix by its position in `names`."""

    def __init__(
        self,
        schedule: Schedule,
        holdings: Holdings,
        blank: Container[str],
        devices: Sequence[Device],
        check: Callable[[], None],
    ) -> None:
        command_list = lower(schedule, holdings, blank, check)
        self.names = list(holdings)
        self.before = [(position, holding) for position, tiles in enumerate(holdings.values()) for holding in tiles]
        """The tiles that the job starts from. They are its first buffers."""
        self.prepared = PreparedCommands(schedule, command_list, devices, len(self.before))
        after = {
            (position, holding): number
            for position, name in enumerate(self.names)
            for holding, number in command_list.kept.get(name, ())
        }
        self.added: list[tuple[int, Holding, int]] = [
            (*tile, number) for tile, number in after.items() if self.before[number : number + 1] != [tile]
        ]
        self.new_bytes = sum(holding.nbytes for _, holding, number in self.added if number >= len(self.before))
        self.removed = [tile for tile in self.before if tile not in after]

        released = {command.buffer for command in command_list.commands if isinstance(command, Release)}
        taken = {*after.values(), *command_list.borrowed, *released}
        self.spare: dict[int, list[int]] = {}
        """For each device, the buffers that go back to its pool."""
        for number, buffer in enumerate(command_list.buffers):
            if number not in taken:
                self.spare.setdefault(buffer.device, []).append(number)

        self.own_bytes = [0] * len(devices)
        for _, holding in self.before:
            self.own_bytes[holding.device] += holding.nbytes
        self.room = [
            target.budget - peak for target, peak in zip(schedule.targets, command_list.peak_memory, strict=True)
        ]
        """For each device, the bytes that the job leaves to the tiles of other matrices."""
        # A job in flight has left the order. Only its tiles then make later jobs on its matrices queue for its device.
        can_follow = self.prepared.needs_no_host and all(map(command_list.kept.get, self.names))
        self.mode = RunMode.ALONE
        """The highest that it allows. A small job is as quick to enqueue as to hand to another thread."""
        if can_follow:
            self.mode = RunMode.INSTANT if self.prepared.is_small else RunMode.FOLLOWING
