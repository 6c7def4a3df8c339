"""All of a scheduler's resident matrices, and the return of their memory when they go."""

import threading
import weakref
from collections import deque
from collections.abc import Sequence

import pyopencl as cl

from blasgraph.decompose.program import Layout
from blasgraph.scheduler.errors import Failure
from blasgraph.scheduler.runtime.memory.pool import BufferPool
from blasgraph.scheduler.runtime.memory.resident import DeviceTiles, Resident
from blasgraph.scheduler.runtime.storage.interface import Array
from blasgraph.scheduler.runtime.threads import DeferredInterrupts


class _Remains(weakref.ref[Resident]):
    """A reference to a matrix, with what must be known of it once it has died."""

    __slots__ = "nbytes", "size", "tiles"

    size: int
    nbytes: list[int]
    tiles: Sequence[DeviceTiles] | None
    """None if their buffers are not to be recycled."""


class Residents:
    """When a matrix dies, its weak reference is appended to a deque, and the next job takes its tiles back.

    That runs no Python code and takes no lock. So it is safe wherever the garbage collector strikes, and it cannot
    swallow a Ctrl-C as a `__del__` would. Defer interrupts around `adopt` and `collect`, or bytes may stay counted.
    """

    def __init__(self, pools: Sequence[BufferPool]) -> None:
        self._pools, self._counting = pools, threading.Lock()
        self.nbytes = 0
        """What all the matrices would take on a device."""
        self._remains: dict[weakref.ref[Resident], _Remains] = {}
        self._dead: deque[_Remains] = deque()

    def new(self, layout: Layout, array: Array | None = None) -> Resident:
        resident = Resident(layout)
        with DeferredInterrupts():
            self.adopt(resident, array)
            self.collect()
        return resident

    def adopt(self, resident: Resident, array: Array | None = None) -> None:
        if not resident.tiles:
            resident.open(array, len(self._pools))
            remains, layout = _Remains(resident, self._dead.append), resident.layout
            remains.size = layout.shape[0] * layout.shape[1] * layout.dtype.itemsize
            remains.nbytes, remains.tiles = resident.nbytes, resident.tiles
            self._remains[remains] = remains
            with self._counting:
                self.nbytes += remains.size

    def living(self) -> list[Resident]:
        return [resident for reference in list(self._remains) if (resident := reference())]

    def do_not_recycle(self, resident: Resident) -> None:
        """Its buffers will go back to the driver as soon as it dies. A finalizer may call this."""
        if remains := self._remains.get(weakref.ref(resident)):
            remains.tiles = None

    def collect(self) -> None:
        if not self._dead:
            return
        dead = []
        with self._counting:
            while self._dead:
                dead.append(remains := self._dead.popleft())
                del self._remains[remains]
                self.nbytes -= remains.size
        for device, pool in enumerate(self._pools):
            buffers: list[cl.Buffer] = []
            for remains in dead:
                if remains.tiles:
                    buffers += remains.tiles[device].buffers.values()
                elif remains.nbytes[device]:
                    pool.write_off(remains.nbytes[device])
            if buffers:
                pool.give_back(buffers)

    def lose_device(self, device: int, failure: Failure) -> None:
        for resident in self.living():
            for holding in list(resident.tiles[device].buffers):
                self._pools[device].write_off(resident.lose_tile(holding, failure).size)

    def close(self) -> None:
        self.collect()
        for resident in self.living():
            resident.close()
