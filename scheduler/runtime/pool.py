"""Device buffers, reused from job to job because drivers are slow to allocate and free them."""

import threading
from collections import deque

import pyopencl as cl

_JOBS_KEPT = 4
"""An idle buffer is freed once this many jobs have done without it."""


class BufferPool:
    """Only buffers that no queued command uses may be given back."""

    def __init__(self, context: cl.Context) -> None:
        self._context = context
        self._lock = threading.Lock()
        self._idle: dict[int, list[tuple[cl.Buffer, int]]] = {}
        self._idle_bytes = self._job = 0
        self._returned: deque[cl.Buffer] = deque()
        self.lent_bytes = 0

    def take(self, nbytes: int, budget: int) -> cl.Buffer:
        with self._lock:
            if self._idle.get(nbytes):
                buffer, _ = self._idle[nbytes].pop()
                self._idle_bytes -= nbytes
            else:
                self._trim(budget - self.lent_bytes - nbytes)
                buffer = cl.Buffer(self._context, cl.mem_flags.READ_WRITE, nbytes)
            self.lent_bytes += nbytes
            return buffer

    def give_back(self, buffer: cl.Buffer) -> None:
        """Takes no lock, so that a finalizer may call it. It counts from the next `begin_job`."""
        self._returned.append(buffer)

    def free(self, buffer: cl.Buffer) -> None:
        with self._lock:
            self.lent_bytes -= buffer.size
        buffer.release()

    def begin_job(self) -> None:
        with self._lock:
            self._job += 1
            self._collect()
            for nbytes, idle in list(self._idle.items()):
                while idle and idle[0][1] + _JOBS_KEPT <= self._job:
                    del idle[0]
                    self._idle_bytes -= nbytes
                if not idle:
                    del self._idle[nbytes]

    def clear(self) -> None:
        with self._lock:
            self._collect()
            self._trim(0)

    def _collect(self) -> None:
        while self._returned:
            buffer = self._returned.popleft()
            nbytes = buffer.size
            self._idle.setdefault(nbytes, []).append((buffer, self._job))
            self._idle_bytes += nbytes
            self.lent_bytes -= nbytes

    def _trim(self, room: int) -> None:
        for nbytes, idle in self._idle.items():
            while idle and self._idle_bytes > room:
                del idle[0]
                self._idle_bytes -= nbytes
