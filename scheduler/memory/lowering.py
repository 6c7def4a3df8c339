"""Walks a schedule and writes its commands: what each step needs brought in, and what can then be written back."""

import math
from collections.abc import Callable, Container, Mapping, Sequence
from functools import cached_property, partial
from itertools import cycle

from blasgraph.decompose.program import Layout, Program
from blasgraph.decompose.step import Step
from blasgraph.decompose.view import View
from blasgraph.scheduler.memory.buffers import NEVER, Buffer, DeviceMemory, Ledger
from blasgraph.scheduler.memory.commands import COMPUTE_QUEUES, CommandList, Compute, Holding, Pack, Slot, Wait
from blasgraph.scheduler.memory.directory import MOST_PARTS_IN_A_JOB, Directory
from blasgraph.scheduler.memory.forecast import Forecast, PackedCopy, Turn
from blasgraph.scheduler.memory.tiles import InPlace, Tile
from blasgraph.scheduler.planning.cost.arithmetic import Arithmetic
from blasgraph.scheduler.planning.planner import Schedule

Holdings = Mapping[str, Sequence[Holding]]

_SHORT_JOB_SECONDS = 0.02

_MOST_FOR_RESIDENTS = 0.92
"""Resident matrices fit if they take at most this share of the budgets. Steps need the rest."""


def lower(
    schedule: Schedule, holdings: Holdings, blank: Container[str] = (), check: Callable[[], None] = lambda: None
) -> CommandList:
    """The commands that run `schedule` within each device's budget.

    `holdings` are the tiles on the devices to begin with. They may belong to matrices outside the schedule, which
    are then evicted as needed. The storage of the `blank` resident matrices holds only zeros.
    `check` is called for each step, and may raise to give up.
    """
    return _Lowering(schedule, holdings, blank).run(check)


def _runs_in_order(schedule: Schedule) -> bool:
    """Whether it has nothing to overlap: no array to copy, and calls that are uncut or short."""
    stays = all(layout.stays_on_devices for layout in schedule.matrices.values())
    return stays and (_is_uncut(schedule) or (len(schedule.team) == 1 and schedule.seconds < _SHORT_JOB_SECONDS))


def _is_uncut(schedule: Schedule) -> bool:
    return len(schedule.order) <= sum(len(request.signature.equations) for request in schedule.program.requests)


def _sliced_residents(program: Program) -> set[int]:
    return {
        matrix
        for _, matrices, windows in program.requests
        for matrix, window in zip(matrices, windows, strict=True)
        if program.layouts[matrix].resident and window.rect.shape != program.layouts[matrix].shape
    }


class _Lowering:
    def __init__(self, schedule: Schedule, holdings: Holdings, blank: Container[str]) -> None:
        self._schedule, self._names, self._holdings = schedule, list(schedule.matrices), holdings
        self._ledger = Ledger()
        self._commands = self._ledger.commands
        self._forecast = Forecast(schedule)
        in_order = _runs_in_order(schedule)
        rounds = _is_uncut(schedule) or any(layout.resident for layout in schedule.program.layouts)
        self._memories = [
            DeviceMemory(device, target, self._ledger, lambda: self._residents_fit, in_order=in_order, rounds=rounds)
            for device, target in enumerate(schedule.targets)
        ]
        self._queues = [cycle(COMPUTE_QUEUES) for _ in schedule.targets]
        others = {name: Layout((0, 0), tiles[0].dtype, "computed") for name, tiles in holdings.items() if tiles}
        self._directories = {
            name: Directory(
                name,
                layout._replace(blank=True) if name in blank else layout,
                self._forecast.matrices[name],
                self._memories,
                self._ledger,
            )
            for name, layout in (others | schedule.matrices).items()
        }
        for matrix in _sliced_residents(schedule.program):
            self._directories[self._names[matrix]].is_sliced = True
        for name, tiles in holdings.items():
            for holding in tiles:
                self._directories[name].restore(holding)
        for name, layout in schedule.matrices.items():
            if layout.location == "spread":
                self._assume_tiles(self._directories[name])
        for directory in self._directories.values():
            for tile in directory.all_tiles():
                self._review(directory, tile, -1)

    def run(self, check: Callable[[], None]) -> CommandList:
        for position, turn in enumerate(self._forecast.turns):
            check()
            if turn.fenced:
                self._fence(self._schedule.devices[turn.node])
            self._step(position, turn)
        for signature, matrices, windows in self._schedule.program.requests:
            if signature.fetches:
                self._directories[self._names[matrices[0]]].write_back(windows[0].rect)
        kept = {}
        for name, directory in self._directories.items():
            if directory.layout.resident:
                directory.tidy()
                kept[name] = [(tile.holding(), tile.buffer.number) for tile in directory.all_tiles()]
            elif directory.layout.location != "temporary":
                directory.vacate()
        ledger, peaks = self._ledger, [memory.peak for memory in self._memories]
        for memory in self._memories:
            memory.close()
        return CommandList(self._commands, ledger.buffers, ledger.borrowed, ledger.allocations, peaks, kept)

    @cached_property
    def _residents_fit(self) -> bool:
        total = 0
        for name, directory in self._directories.items():
            if (layout := directory.layout).resident:
                whole = math.prod(layout.shape) * layout.dtype.itemsize
                held = sum(holding.nbytes for holding in self._holdings.get(name, ()))
                used = (
                    whole if layout.location == "spread" else directory.forecast.elements_used * layout.dtype.itemsize
                )
                total += min(whole or held, max(held, used))
        return total <= _MOST_FOR_RESIDENTS * sum(self._memories[device].budget for device in self._schedule.team)

    def _assume_tiles(self, directory: Directory) -> None:
        """Those of a resident placeholder. What does not fit has been evicted by now."""
        dtype = directory.layout.dtype
        for rect, device in directory.layout.shares:
            memory, nbytes = self._memories[device], rect.size * dtype.itemsize
            if memory.used + nbytes <= memory.budget:
                directory.restore(Holding(device, rect, dtype, nbytes, stale=(), dirty=(rect,)))

    def _step(self, position: int, turn: Turn) -> None:
        step, device = self._schedule.graph.steps[turn.node], self._schedule.devices[turn.node]
        memory = self._memories[device]
        memory.begin_step(position, turn.needs.total)
        reads: list[Buffer | Tile | InPlace] = []
        used: list[View] = list(step.outputs)

        def fetch(view: View) -> Slot:
            place = self._directories[view.matrix].place(device, view.reach, view.dtype, load=True)
            reads.append(place)
            used.append(view)
            return place.slot

        for copy in turn.packed:  # reserve both first, so that packing one cannot evict the other
            if copy.buffer is not None and not memory.reserve(copy.buffer, copy.nbytes):
                self._forget(device, copy)
        packed = [copy.buffer or self._pack(device, copy, used) for copy in turn.packed]
        reads += packed
        inputs = tuple(map(fetch, step.inputs if turn.needs.reads_tiles else ()))
        c_in = None if step.c_in is None or step.c_in == step.c else fetch(step.c_in)
        outputs = {view: self._room_for(device, view, step) for view in step.outputs}
        scratch = memory.take(turn.needs.scratch, use="workspace") if turn.needs.scratch else None

        index = len(self._commands)
        queue = self._queue_for(device, outputs[step.c].writer, turn.needs.method.arithmetic)
        after = {earlier for place in reads for earlier in place.read(index)}
        after.update(*(place.write(index) for place in outputs.values()), scratch.write(index) if scratch else ())
        after.discard(index)
        places = inputs, c_in, tuple([place.slot for place in outputs.values()]), scratch.number if scratch else None
        copies = tuple([buffer.number for buffer in packed])
        self._commands.append(Compute(device, queue, tuple(after), turn.node, copies, *places, turn.needs.method))

        self._record_writes(outputs, position)
        if scratch:
            memory.make_idle(scratch)
        for copy in turn.packed:
            if copy.buffer is not None:
                copy.buffer.next_use = copy.next_use(position)
                if copy.buffer.next_use == NEVER:
                    self._forget(device, copy)
                    used.append(copy.view)
        for view in used:
            directory = self._directories[view.matrix]
            for tile in directory.tiles_touching(view.reach):
                self._review(directory, tile, position)

    def _room_for(self, device: int, output: View, step: Step) -> Tile | InPlace:
        directory = self._directories[output.matrix]
        is_partial = output.structure != "general" and not step.is_mirrored_later
        keeps_a_triangle = is_partial and not directory.masked_triangle(output.reach)
        loads = output in step.reads or keeps_a_triangle or bool(output.slide)
        return directory.place(device, output.reach, output.dtype, load=loads)

    def _record_writes(self, outputs: Mapping[View, Tile | InPlace], position: int) -> None:
        for view, place in outputs.items():  # first for all, so that none is dropped as outdated by another
            if isinstance(place, Tile):
                place.mark_dirty(view.reach)
        for view, place in outputs.items():
            directory = self._directories[view.matrix]
            directory.outdate_others(place, view.reach)
            if not directory.layout.stays_on_devices and directory.forecast.last_write(view.reach) == position:
                directory.write_back(view.reach)

    def _queue_for(self, device: int, writer: int | None, arithmetic: Arithmetic) -> str:
        """A chain of steps stays on its queue, and the next chain takes the other."""
        if arithmetic.runs_alone:
            return COMPUTE_QUEUES[0]
        previous = None if writer is None else self._commands[writer]
        return previous.queue if isinstance(previous, Compute) else next(self._queues[device])

    def _pack(self, device: int, copy: PackedCopy, used: list[View]) -> Buffer:
        view, directory = copy.view, self._directories[copy.view.matrix]
        dtype = directory.layout.dtype if copy.arithmetic.takes_bytes else view.dtype
        source = directory.place(device, view.reach, dtype, load=True)
        copy.buffer = target = self._memories[device].take(copy.nbytes, use="workspace")
        target.evict = partial(self._forget, device, copy)
        index = len(self._commands)
        after = (*source.read(index), *target.write(index))
        places = source.slot, dtype, target.number
        queue = COMPUTE_QUEUES[0] if copy.arithmetic.runs_alone else "pack"
        self._commands.append(Pack(device, queue, after, copy.side, view, *places, copy.arithmetic, copy.precise))
        used.append(view)
        return target

    def _forget(self, device: int, copy: PackedCopy) -> None:
        assert copy.buffer is not None
        self._memories[device].make_idle(copy.buffer)
        copy.buffer = None

    def _review(self, directory: Directory, tile: Tile, position: int) -> None:
        """Note when a tile is next wanted, and give it up if that is never."""
        future, extent = directory.forecast, tile.slot.extent
        tile.buffer.next_use = future.next_plain_use(tile.device, extent, position)
        if directory.is_sliced:
            directory.limit_parts(tile, MOST_PARTS_IN_A_JOB)
        if tile.buffer.next_use != NEVER or directory.layout.resident:
            return
        if tile.dirty and future.last_read(extent) > position:  # another device will ask for it
            return
        (directory.drop if directory.layout.location == "temporary" else directory.evict)(tile)

    def _fence(self, device: int) -> None:
        """Matrices that alias each other meet in their storage: all earlier uses end before any later one starts."""
        numbers = sorted({number for pair in self._schedule.program.aliases for number in pair})
        aliased = [self._directories[self._names[number]] for number in numbers]
        for directory in aliased:
            directory.vacate()
        earlier = {index for directory in aliased for index in directory.storage.since_fence}
        for directory in aliased:
            directory.storage.resume_after(len(self._commands))
        self._commands.append(Wait(device, "pack", tuple(sorted(earlier))))
