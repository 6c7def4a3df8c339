"""Device buffers, reused from job to job because drivers are slow to allocate and free them."""

import threading
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

import pyopencl as cl

from blasgraph.scheduler.runtime.devices.cuda_bridge import BridgeError, gpu_of
from blasgraph.scheduler.runtime.devices.device import Device
from blasgraph.scheduler.runtime.hook import perform
from blasgraph.scheduler.runtime.storage.shared_tile import SharedTile

_JOBS_KEPT, _JOBS_KEPT_IF_MANY = 64, 4
"""An idle buffer is freed once this many jobs have done without it."""

_MANY = 1 / 32
"""The part of the budget from which idle buffers count as many. Other programs may want the memory."""


class BufferPool:
    """A buffer may be given back while commands still use it, if all later commands on the device follow those."""

    def __init__(self, device: Device) -> None:
        self._device = device
        self._lock = threading.Lock()
        self._idle: dict[tuple[int, type], list[tuple[Any, int]]] = {}
        """By size and type, plain buffers and shared tiles: each with the number of the job that last had it."""
        self._shared: dict[int, SharedTile] = {}
        """Those that are lent, by their buffers' handles."""
        self._job = 0
        self.lent_bytes = self.idle_bytes = 0

    def take(self, nbytes: int) -> cl.Buffer:
        return perform("allocate", self._device, self._take, nbytes)

    def take_shared(self, nbytes: int) -> cl.Buffer:
        """That of a `SharedTile`, if one can be had. It must be given back, and not released or kept."""
        return perform("allocate", self._device, self._take_shared, nbytes)

    def shared_tile(self, buffer: cl.Buffer) -> SharedTile | None:
        return self._shared.get(buffer.int_ptr)

    def give_back(self, buffers: Iterable[cl.Buffer]) -> None:
        with self._lock:
            for buffer in buffers:
                tile = self._shared.pop(buffer.int_ptr, None) if self._shared else None
                nbytes, kind = (tile.nbytes, SharedTile) if tile else (buffer.size, cl.Buffer)
                self._idle.setdefault((nbytes, kind), []).append((tile or buffer, self._job))
                self.idle_bytes += nbytes
                self.lent_bytes -= nbytes

    def write_off(self, nbytes: int) -> None:
        """Buffers of this size in all have gone straight back to the driver."""
        with self._lock:
            self.lent_bytes -= nbytes

    def count_job(self) -> None:
        self._job += 1
        many = self.idle_bytes > _MANY * self._device.budget
        if many or not self._job % _JOBS_KEPT:
            oldest = self._job - (_JOBS_KEPT_IF_MANY if many else _JOBS_KEPT)
            with self._lock:
                for (nbytes, kind), idle in list(self._idle.items()):
                    while idle and idle[0][1] <= oldest:
                        del idle[0]
                        self.idle_bytes -= nbytes
                    if not idle:
                        del self._idle[nbytes, kind]

    def clear(self) -> None:
        with self._lock:
            self._trim(0)

    def _take(self, nbytes: int) -> cl.Buffer:
        with self._lock:
            buffer: cl.Buffer | None = self._reuse_or_make_room(nbytes, cl.Buffer)
            if buffer is None:
                buffer = cl.Buffer(self._device.context, cl.mem_flags.READ_WRITE, nbytes)
            self.lent_bytes += nbytes
            return buffer

    def _take_shared(self, nbytes: int) -> cl.Buffer:
        gpu = gpu_of(self._device)
        assert gpu is not None
        with self._lock, suppress(BridgeError):
            tile: SharedTile = self._reuse_or_make_room(nbytes, SharedTile) or SharedTile(gpu, self._device, nbytes)
            self._shared[tile.buffer.int_ptr] = tile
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
        for (nbytes, _), idle in self._idle.items() if self.idle_bytes > room else ():
            while idle and self.idle_bytes > room:
                del idle[0]
                self.idle_bytes -= nbytes
