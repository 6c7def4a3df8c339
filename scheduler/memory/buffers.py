"""One device's memory during a job: buffers within a budget, and which to give up when it runs out."""

import math
from collections import OrderedDict, defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal

from blasgraph.scheduler.memory.commands import Allocation, Command, Download, PlannedBuffer, Release, Send
from blasgraph.scheduler.planning.cost.targets import Target
from blasgraph.scheduler.units import GiB, MiB

NEVER = math.inf

_FEWEST_IDLE, _MOST_IDLE, _IDLE_BYTES = 6, 24, GiB
"""Idle buffers of one size pile up to this, at least two steps' worth, before the oldest is reused. Else the next
upload would wait for the step that just used it, and copies would no longer run ahead of the kernels."""

_FEWEST_IDLE_FOR_KERNELS = 2
"""What only kernels write, packed factors and scratch, has no upload to keep ahead."""

_SLICE_TILE_BYTES, _SLICE_TILE_SHARE = 32 * MiB, 1 / 64
"""A small slice gets a tile of up to this size and this share of the budget, so that later slices find room in it."""

_SLICE_GROWTH = 1.25
"""A large slice that has left its tile gets a new one of up to this many times its size."""

_SIZE_BITS, _ROUNDING_SHARE = 3, 1 / 512
"""Rounded sizes have this many significant bits. Rounding adds at most this share of the budget to a job."""

Use = Literal["copies", "result", "workspace"]
"""What first writes a buffer: a copy, a step for its result, or a kernel for packed factors or scratch."""


@dataclass(slots=True, eq=False)
class Buffer:
    number: int
    nbytes: int
    writer: int | None = None
    readers: list[int] = field(default_factory=list)
    next_use: float = NEVER
    evict: Callable[[], None] | None = None
    """Saves and forgets its contents. None while the buffer is idle."""
    is_sole_copy: Callable[[], bool] | None = None
    """Given if it holds a tile of a matrix that stays on the devices: whether to evict it involves the host."""
    draining: bool = False
    """It became idle behind a download or send, which may be long in finishing. Such buffers pile up on their own."""

    @property
    def last_use(self) -> int:
        return self.readers[-1] if self.readers else self.writer or 0

    @property
    def users(self) -> list[int]:
        """The commands that the next writer must wait for."""
        return self.readers if self.writer is None else [self.writer, *self.readers]

    def read(self, command: int) -> list[int]:
        self.readers.append(command)
        return [] if self.writer is None else [self.writer]

    def write(self, command: int) -> list[int]:
        earlier = self.users
        self.writer, self.readers = command, []
        return earlier


@dataclass
class Ledger:
    """What planning memory produces, for all devices."""

    commands: list[Command] = field(default_factory=list)
    buffers: list[PlannedBuffer] = field(default_factory=list)
    borrowed: dict[int, str] = field(default_factory=dict)
    allocations: list[Allocation] = field(default_factory=list)

    def add_buffer(self, device: int, nbytes: int, release: int | None = None) -> int:
        self.buffers.append(PlannedBuffer(device, nbytes, release))
        return len(self.buffers) - 1


class DeviceMemory:
    def __init__(
        self,
        device: int,
        target: Target,
        ledger: Ledger,
        residents_fit: Callable[[], bool],
        *,
        in_order: bool,
        rounds: bool,
    ) -> None:
        """With `in_order`, kernels run one after the other anyway, so each may overwrite what the last one read.

        If it `rounds` sizes up, a loop whose shapes change a little in each pass finds its last pass's buffers.
        """
        self._in_order, self._residents_fit = in_order, residents_fit
        self._left_for_rounding = int(_ROUNDING_SHARE * target.budget) if rounds else 0
        self.device, self.target, self.budget, self._ledger = device, target, target.budget, ledger
        # A CPU's copies run on its cores, so no more of them can run ahead than it has.
        self._most_idle = min(_MOST_IDLE, target.model.compute_units if target.model.shares_host_memory else math.inf)
        self.used = self.peak = 0
        self._by_age: OrderedDict[Buffer, None] = OrderedDict()
        self._idle: defaultdict[tuple[int, bool], OrderedDict[Buffer, None]] = defaultdict(OrderedDict)
        self._last_release: int | None = None
        self._reserved: set[Buffer] = set()
        self._now = self._slack = 0
        self._has_filled_up = False

    def begin_step(self, position: int, needs: int) -> None:
        self._now, self._slack = position, self.budget - needs
        self._reserved.clear()

    def reserve(self, buffer: Buffer, nbytes: int) -> bool:
        """Keep a buffer for the current step, which needs `nbytes` of it. False if the excess would crowd it out."""
        if buffer not in self._reserved:
            if buffer.nbytes - nbytes > self._slack:
                return False
            self._slack -= buffer.nbytes - nbytes
            self._reserved.add(buffer)
            self._by_age.move_to_end(buffer)
        return True

    def room_for_slice(self, nbytes: int, has_moved: bool) -> int:
        """The bytes that the tile of a slice may take. It `has_moved` if a part of it is in another tile already."""
        usual = min(_SLICE_TILE_BYTES, _SLICE_TILE_SHARE * self.budget)
        wanted = max(usual, _SLICE_GROWTH * nbytes if has_moved else nbytes)
        return int(min(wanted, nbytes + self._slack, self.target.largest_buffer))

    def take(self, nbytes: int, quiet_by: float = NEVER, *, use: Use, spare: int = 0) -> Buffer:
        """An empty buffer for the current step. The caller sets its `evict`, or makes it idle again.

        It has `spare` bytes beyond those that the step needs. If memory allows, no command from number `quiet_by` on
        has used it.
        """
        self._slack -= spare
        nbytes += spare
        rounded = self._rounded(nbytes)
        for size in {rounded: None, nbytes: None}:
            if buffer := self._take_idle(size, quiet_by, use):
                self.reserve(buffer, nbytes)
                return buffer
        if rounded - nbytes <= self._left_for_rounding and self.used + rounded <= self.budget:
            self._left_for_rounding -= rounded - nbytes
            self._slack -= rounded - nbytes
            nbytes = rounded
        while self.used + nbytes > self.budget:
            victim, self._has_filled_up = self._choose_victim(nbytes), True
            if victim.evict is not None:
                victim.evict()
            del self._idle[victim.nbytes, victim.draining][victim]
            if nbytes <= victim.nbytes <= 2 * nbytes and self.reserve(victim, nbytes):
                return victim
            self._release(victim)
        buffer = self.adopt(nbytes)
        self._reserved.add(buffer)
        return buffer

    def take_landing(self, nbytes: int, tile_bytes: int, quiet_by: float) -> Buffer | None:
        """A buffer for data on its way into a tile. None if it would crowd out what the current step needs.

        On a full device it is as large as the tile. The two can then take each other's place, and none is released.
        """
        nbytes = tile_bytes if self._has_filled_up else nbytes
        return self.take(0, quiet_by, use="copies", spare=nbytes) if nbytes <= self._slack else None

    def adopt(self, nbytes: int) -> Buffer:
        """Count a buffer against the budget, whether it fits or not."""
        number = self._ledger.add_buffer(self.device, nbytes, self._last_release)
        buffer = Buffer(number, nbytes, writer=self._last_release)
        self._by_age[buffer] = None
        self._account(nbytes)
        return buffer

    def make_idle(self, buffer: Buffer) -> None:
        buffer.evict, buffer.is_sole_copy, buffer.next_use = None, None, NEVER
        buffer.draining = any(
            isinstance(self._ledger.commands[reader], Download | Send) for reader in buffer.readers[-1:]
        )
        self._idle[buffer.nbytes, buffer.draining][buffer] = None

    def close(self) -> None:
        """Break the cycles of references, which would leave all of a job's lowering to the garbage collector."""
        del self._residents_fit
        for buffer in self._by_age:
            buffer.evict = buffer.is_sole_copy = None

    def _rounded(self, nbytes: int) -> int:
        rounded = nbytes + -nbytes % (1 << max(0, nbytes.bit_length() - _SIZE_BITS))
        return rounded if rounded <= min(nbytes + self._slack, self.target.largest_buffer) else nbytes

    def _take_idle(self, nbytes: int, quiet_by: float, use: Use) -> Buffer | None:
        draining, quiet = self._idle[nbytes, True], self._idle[nbytes, False]
        if self._in_order and use != "copies" and quiet:
            return quiet.popitem()[0]  # the latest, which may still be in the device's cache
        fewest = _FEWEST_IDLE_FOR_KERNELS if use == "workspace" else _FEWEST_IDLE
        enough = min(self._most_idle, max(fewest, _IDLE_BYTES // nbytes))
        for idle in draining, quiet:
            if len(idle) >= enough and next(iter(idle)).last_use < quiet_by:
                return idle.popitem(last=False)[0]
        return None

    def _choose_victim(self, nbytes: int) -> Buffer:
        """The buffer whose next use is furthest away; among those not needed for a long while, the longest unused.

        The second half spares tiles that kernels may still be reading, so that copies keep overlapping them.
        If the resident matrices fit, copies and packed factors go first, since the device can make those again.
        """
        horizon = self._now + 2 * max(len(self._by_age), self.budget // nbytes)
        victim, highest, spares = None, (False, -NEVER), self._residents_fit()
        for buffer in self._by_age:
            if buffer not in self._reserved:
                rank = not (spares and buffer.is_sole_copy and buffer.is_sole_copy()), min(buffer.next_use, horizon)
                if rank == (True, horizon):
                    return buffer
                if rank > highest:
                    victim, highest = buffer, rank
        assert victim is not None, "the planner checked that every step fits"
        return victim

    def _release(self, buffer: Buffer) -> None:
        del self._by_age[buffer]
        self._account(-buffer.nbytes)
        self._last_release = len(self._ledger.commands)
        after = tuple(buffer.write(self._last_release))
        self._ledger.commands.append(Release(self.device, "pack", after, buffer.number))

    def _account(self, change: int) -> None:
        self.used += change
        self.peak = max(self.peak, self.used)
        self._ledger.allocations.append(Allocation(len(self._ledger.commands), self.device, self.used))
