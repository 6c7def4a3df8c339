"""Device buffers, reused from job to job because drivers are slow to allocate and free them."""

import threading
from collections.abc import Iterable

import pyopencl as cl

from blasgraph.scheduler.runtime.devices.device import Device
from blasgraph.scheduler.runtime.hook import perform

_JOBS_KEPT, _JOBS_KEPT_IF_MANY = 64, 4
"""An idle buffer is freed once this many jobs have done without it."""

_MANY = 1 / 32
"""The part of the budget from which idle buffers count as many. Other programs may want the memory."""


class BufferPool:
    """A buffer may be given back while commands still use it, if all later commands on the device follow those."""

    def __init__(self, device: Device) -> None:
        self._device = device
        self._lock = threading.Lock()
        self._idle: dict[int, list[tuple[cl.Buffer, int]]] = {}
        """By size: each with the number of the job that last had it."""
        self._job = 0
        self.lent_bytes = self.idle_bytes = 0

    def take(self, nbytes: int) -> cl.Buffer:
        return perform("allocate", self._device, self._take, nbytes)

    def give_back(self, buffers: Iterable[cl.Buffer]) -> None:
        with self._lock:
            for buffer in buffers:
                nbytes = buffer.size
                self._idle.setdefault(nbytes, []).append((buffer, self._job))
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
                for nbytes, idle in list(self._idle.items()):
                    while idle and idle[0][1] <= oldest:
                        del idle[0]
                        self.idle_bytes -= nbytes
                    if not idle:
                        del self._idle[nbytes]

    def clear(self) -> None:
        with self._lock:
            self._trim(0)

    def _take(self, nbytes: int) -> cl.Buffer:
        with self._lock:
            if idle := self._idle.get(nbytes):
                buffer, _ = idle.pop()
                self.idle_bytes -= nbytes
            else:
                self._trim(self._device.budget - self.lent_bytes - nbytes)
                buffer = cl.Buffer(self._device.context, cl.mem_flags.READ_WRITE, nbytes)
            self.lent_bytes += nbytes
            return buffer

    def _trim(self, room: int) -> None:
        for nbytes, idle in self._idle.items() if self.idle_bytes > room else ():
            while idle and self.idle_bytes > room:
                del idle[0]
                self.idle_bytes -= nbytes
