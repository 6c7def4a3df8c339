"""Device buffers, reused from job to job because drivers take milliseconds to allocate or free a large one."""

import threading
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from time import monotonic
from typing import Any

import pyopencl as cl

from blasgraph.scheduler.runtime.devices.cuda.bridge import BridgeError
from blasgraph.scheduler.runtime.devices.device import Device
from blasgraph.scheduler.runtime.hook import perform
from blasgraph.scheduler.runtime.memory.shared_tile import SharedTile

_JOBS_KEPT = 64
"""An idle buffer is freed once this many jobs have done without it."""

_MUCH_IDLE_MEMORY = 1 / 32
"""Above this share of the budget, idle buffers are freed sooner, because other programs may want the memory."""

_FEWEST_JOBS_KEPT, _FEWEST_SECONDS_KEPT = 4, 2.0
"""Even then, both must have passed. So a loop finds the buffers of its last pass, or is too slow to miss them."""

_Idle = tuple[Any, int, float]
"""A `cl.Buffer` or a `SharedTile`, and since which job and what time it has been idle."""


class BufferPool:
    """A buffer may be given back while commands still use it, if all later commands on the device follow those."""

    def __init__(self, device: Device) -> None:
        self._device = device
        self._lock = threading.Lock()
        self._idle: defaultdict[tuple[int, type], list[_Idle]] = defaultdict(list)
        """By size and type, the oldest first."""
        self._lent_tiles: dict[int, SharedTile] = {}
        """By the handles of their buffers."""
        self._job = 0
        self.lent_bytes = self.idle_bytes = 0

    def take(self, nbytes: int, commits: bool = False) -> cl.Buffer:
        """Drivers may put off finding a new buffer's memory until its first use. If this `commits`, they cannot."""
        return perform("allocate", self._device, self._take, nbytes, commits)

    def take_shared(self, nbytes: int) -> cl.Buffer:
        """The buffer of a `SharedTile`, or else a plain one. Give it back: it must not be released or kept."""
        return perform("allocate", self._device, self._take_shared, nbytes)

    def shared_tile(self, buffer: cl.Buffer) -> SharedTile | None:
        return self._lent_tiles.get(buffer.int_ptr)

    def give_back(self, buffers: Iterable[cl.Buffer]) -> None:
        job, now, idle, total = self._job, monotonic(), self._idle, 0
        with self._lock:
            for buffer in buffers:
                tile = self._lent_tiles.pop(buffer.int_ptr, None) if self._lent_tiles else None
                nbytes = tile.nbytes if tile else buffer.size
                idle[nbytes, SharedTile if tile else cl.Buffer].append((tile or buffer, job, now))
                total += nbytes
            self.idle_bytes += total
            self.lent_bytes -= total

    def write_off(self, nbytes: int) -> None:
        """Note that lent buffers of this size in all have gone straight back to the driver."""
        with self._lock:
            self.lent_bytes -= nbytes

    def count_job(self) -> None:
        """Call it when a job starts on the device. It frees the buffers that have been idle for too long."""
        self._job += 1
        if not self._job % _JOBS_KEPT:
            self._free_idle(self._job - _JOBS_KEPT, monotonic())
        if self.idle_bytes > _MUCH_IDLE_MEMORY * self._device.budget:
            self._free_idle(self._job - _FEWEST_JOBS_KEPT, monotonic() - _FEWEST_SECONDS_KEPT)

    def clear(self) -> None:
        with self._lock:
            self._trim(0)

    def _free_idle(self, since_job: int, since_time: float) -> None:
        with self._lock:
            for (nbytes, kind), idle in list(self._idle.items()):
                while idle and idle[0][1] <= since_job and idle[0][2] <= since_time:
                    del idle[0]
                    self.idle_bytes -= nbytes
                if not idle:
                    del self._idle[nbytes, kind]

    def _take(self, nbytes: int, commits: bool = False) -> cl.Buffer:
        with self._lock:
            buffer: cl.Buffer | None = self._reuse_or_make_room(nbytes, cl.Buffer)
            if buffer is None:
                buffer = cl.Buffer(self._device.context, cl.mem_flags.READ_WRITE, nbytes)
                if commits:
                    unwritten = cl.mem_migration_flags.CONTENT_UNDEFINED
                    cl.enqueue_migrate_mem_objects(self._device.queues["pack"], [buffer], unwritten).wait()
            self.lent_bytes += nbytes
            return buffer

    def _take_shared(self, nbytes: int) -> cl.Buffer:
        with self._lock, suppress(BridgeError):
            tile: SharedTile = self._reuse_or_make_room(nbytes, SharedTile) or SharedTile(self._device, nbytes)
            tile.acquire(self._device.queues["upload"])  # it may be new, or come back from a copy that failed
            self._lent_tiles[tile.buffer.int_ptr] = tile
            self.lent_bytes += nbytes
            return tile.buffer
        return self._take(nbytes)

    def _reuse_or_make_room(self, nbytes: int, kind: type) -> Any:
        if idle := self._idle.get((nbytes, kind)):
            self.idle_bytes -= nbytes
            return idle.pop()[0]
        self._trim(self._device.budget - self.lent_bytes - nbytes)
        return None

    def _trim(self, room: int) -> None:
        """Free idle buffers until they take no more than `room` bytes."""
        for (nbytes, _), idle in self._idle.items() if self.idle_bytes > room else ():
            while idle and self.idle_bytes > room:
                del idle[0]
                self.idle_bytes -= nbytes
