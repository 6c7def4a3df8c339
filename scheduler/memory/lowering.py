"""Walks a schedule and writes its commands: what each step needs brought in, and what can then be sent home."""

from collections.abc import Callable, Container, Mapping, Sequence
from functools import partial
from itertools import cycle

from blasgraph.decompose.program import MatrixInfo
from blasgraph.decompose.step import DType
from blasgraph.decompose.view import View
from blasgraph.scheduler.memory.buffers import NEVER, Buffer, DeviceMemory, Ledger
from blasgraph.scheduler.memory.commands import COMPUTE_QUEUES, CommandList, Compute, Holding, Pack, Release, Slot
from blasgraph.scheduler.memory.directory import Directory, Tile
from blasgraph.scheduler.memory.forecast import Forecast, PackedCopy, Turn
from blasgraph.scheduler.planning.planner import Schedule

Holdings = Mapping[str, Sequence[Holding]]


def lower(
    schedule: Schedule, holdings: Holdings, blank: Container[str] = (), check: Callable[[], None] = lambda: None
) -> CommandList:
    """The commands that run `schedule` within each device's budget.

    `holdings` are the tiles on the devices to begin with. They may belong to matrices outside the schedule, which
    are then evicted as needed. The homes of the `blank` resident matrices hold only zeros.
    `check` is called for each step, and may raise to give up.
    """
    return _Lowering(schedule, holdings, blank).run(check)


class _Lowering:
    def __init__(self, schedule: Schedule, holdings: Holdings, blank: Container[str]) -> None:
        self._schedule = schedule
        self._ledger = Ledger()
        self._commands = self._ledger.commands
        self._forecast = Forecast(schedule)
        self._memories = [DeviceMemory(i, target, self._ledger) for i, target in enumerate(schedule.targets)]
        self._queues = [cycle(COMPUTE_QUEUES) for _ in schedule.targets]
        bystanders = {
            name: MatrixInfo(name, (0, 0), tiles[0].dtype, "computed") for name, tiles in holdings.items() if tiles
        }
        self._directories = {
            name: Directory(info._replace(blank=True) if name in blank else info, self._memories, self._ledger)
            for name, info in (bystanders | schedule.matrices).items()
        }
        for name, tiles in holdings.items():
            for holding in tiles:
                self._directories[name].restore(holding)
        for directory in self._directories.values():
            for tile in directory.all_tiles():
                self._review(directory, tile, -1)

    def run(self, check: Callable[[], None]) -> CommandList:
        for position, turn in enumerate(self._forecast.turns):
            check()
            if turn.fenced:
                self._fence(self._schedule.devices[turn.node])
            self._step(position, turn)
        for view in self._schedule.program.fetches:
            self._directories[view.matrix].write_back(view.rect)
        kept = {}
        for name, directory in self._directories.items():
            if directory.info.resident:
                kept[name] = [(_holding(t), t.buffer.number) for t in directory.all_tiles() if not t.duplicate]
            elif directory.info.location != "temporary":
                directory.vacate()
        peaks = [memory.peak for memory in self._memories]
        return CommandList(self._commands, self._ledger.buffers, self._ledger.allocations, peaks, kept)

    def _step(self, position: int, turn: Turn) -> None:
        step, device = self._schedule.graph.steps[turn.node], self._schedule.devices[turn.node]
        memory, dtype = self._memories[device], step.dtype
        memory.begin_step(position, turn.needs.total)
        reads: list[Buffer] = []
        plain: list[View] = [step.c]

        def fetch(view: View | None) -> Slot | None:
            if view is None:
                return None
            tile = self._directories[view.matrix].tile_for(device, view.rect, dtype, load=True)
            reads.append(tile.buffer)
            plain.append(view)
            return tile.slot

        a: Slot | int | None
        b: Slot | int | None
        if turn.packed:
            for copy in turn.packed:  # claim both first, so that packing one cannot evict the other
                if copy.buffer is not None and not memory.claim(copy.buffer, copy.nbytes):
                    self._forget(device, copy)
            reads += [copy.buffer or self._pack(device, dtype, copy, plain) for copy in turn.packed]
            a, b = reads[0].number, reads[1].number
        else:
            a, b = fetch(step.a), fetch(step.b)
        in_place = step.c_in == step.c
        c_in = None if in_place else fetch(step.c_in)
        output = self._directories[step.c.matrix]
        c = output.tile_for(device, step.c.rect, dtype, load=in_place or step.c.structure != "general")
        scratch = memory.take(turn.needs.scratch) if turn.needs.scratch else None

        index = len(self._commands)
        queue = self._queue_for(device, c.buffer)
        after = set(c.buffer.write(index) + (scratch.write(index) if scratch else []))
        for buffer in reads:
            after.update(buffer.read(index))
        after.discard(index)
        self._commands.append(
            Compute(device, queue, tuple(after), turn.node, a, b, c_in, c.slot, scratch.number if scratch else None)
        )

        output.record_write(c, step.c.rect)
        future = self._forecast.matrices[step.c.matrix]
        goes_home = not output.info.resident and output.info.location != "temporary"
        if goes_home and future.latest(future.last_write, step.c.rect) == position:
            output.save(c, step.c.rect)
        if scratch:
            memory.make_idle(scratch)
        for copy in turn.packed or ():
            if copy.buffer is not None:
                copy.buffer.next_use = copy.next_use(position)
                if copy.buffer.next_use == NEVER:
                    self._forget(device, copy)
                    plain.append(copy.view)
        for view in plain:
            directory = self._directories[view.matrix]
            for tile in directory.tiles_touching(view.rect):
                self._review(directory, tile, position)

    def _queue_for(self, device: int, c: Buffer) -> str:
        """A chain of steps stays on its queue, and the next chain takes the other."""
        previous = None if c.writer is None else self._commands[c.writer]
        return previous.queue if isinstance(previous, Compute) else next(self._queues[device])

    def _pack(self, device: int, dtype: DType, copy: PackedCopy, plain: list[View]) -> Buffer:
        source = self._directories[copy.view.matrix].tile_for(device, copy.view.rect, dtype, load=True)
        copy.buffer = target = self._memories[device].take(copy.nbytes)
        target.evict = partial(self._forget, device, copy)
        index = len(self._commands)
        after = (*source.buffer.read(index), *target.write(index))
        self._commands.append(Pack(device, "pack", after, copy.side, copy.view, dtype, source.slot, target.number))
        plain.append(copy.view)
        return target

    def _forget(self, device: int, copy: PackedCopy) -> None:
        assert copy.buffer is not None
        self._memories[device].make_idle(copy.buffer)
        copy.buffer = None

    def _review(self, directory: Directory, tile: Tile, position: int) -> None:
        """Note when a tile is next wanted, and give it up if that is never."""
        future, extent = self._forecast.matrices[directory.info.name], tile.slot.extent
        tile.buffer.next_use = future.next_plain_use(tile.device, extent, position)
        if tile.buffer.next_use != NEVER or directory.info.resident:
            return
        if directory.info.location != "temporary":
            directory.evict(tile)
        elif not tile.dirty or future.latest(future.last_read, extent) <= position:
            directory.drop(tile)

    def _fence(self, device: int) -> None:
        """Matrices that alias each other meet at home: all earlier transfers end before any later one starts."""
        aliased = [self._directories[name] for name in sorted(set().union(*self._schedule.program.aliases))]
        transfers = tuple(index for directory in aliased for index in directory.vacate())
        for directory in aliased:
            directory.resume_after(len(self._commands))
        self._commands.append(Release(device, "pack", transfers, None))


def _holding(tile: Tile) -> Holding:
    return Holding(tile.device, tile.slot.extent, tile.dtype, tile.buffer.nbytes, tuple(tile.stale), tuple(tile.dirty))
