"""What carries an exchange's chunks from one device to others, and the two carriers that need only OpenCL."""

from abc import ABC, abstractmethod
from collections.abc import Collection
from typing import NamedTuple

import numpy as np
import pyopencl as cl
from numpy.typing import NDArray

from blasgraph.decompose.rect import Rect
from blasgraph.scheduler.planning.cost import hardware
from blasgraph.scheduler.runtime.devices.device import Device
from blasgraph.scheduler.runtime.hook import perform
from blasgraph.scheduler.runtime.pauses import Pauses
from blasgraph.scheduler.runtime.storage import copies
from blasgraph.scheduler.runtime.storage.copies import Rows
from blasgraph.scheduler.runtime.storage.pins.pinned import allocate_staging

Routes = Collection[tuple[Device, Device]]
"""Pairs of a sender and a receiver."""


class Chunk(NamedTuple):
    """Rows of bytes, with no gaps, in a slot of the sender's ring."""

    sender: Device
    slot: int
    height: int
    width: int

    def rows_in(self, buffer: cl.Buffer) -> Rows:
        return Rows(buffer, 0, self.width, self.width, self.height)

    def new_rows_on(self, device: Device) -> Rows:
        return self.rows_in(cl.Buffer(device.context, cl.mem_flags.READ_WRITE, self.height * self.width))


class Carrier(ABC):
    """A sender *posts* a chunk into a slot of its ring, and each receiver *collects* its part from there.

    Only the job whose turn it is on the sender may use that ring.

    The caller waits for the events of `post` before it calls `fetch` and then `collect`. It waits for the events of
    that before it uses the slot again.
    """

    is_direct: bool
    """Whether chunks go from device to device, and not through the host."""

    @property
    def chunk_bytes(self) -> int:
        return hardware.exchange_chunk_bytes(direct=self.is_direct)

    @property
    def slots(self) -> int:
        return hardware.EXCHANGE_RING_BYTES // self.chunk_bytes

    @abstractmethod
    def open(self, routes: Routes, nbytes: int) -> bool:
        """Get ready for chunks of up to `nbytes`. Returns whether it can serve all the routes."""

    @abstractmethod
    def post(self, chunk: Chunk, queue: cl.CommandQueue, source: Rows) -> list[cl.Event]:
        """Start to fill the chunk's slot, on one of the sender's queues."""

    def fetch(self, chunk: Chunk, part: Rect, device: Device) -> Pauses:
        """Bring a part of the chunk to where the device can collect it. Most carriers' slots are such a place."""
        return iter(())

    @abstractmethod
    def collect(self, chunk: Chunk, part: Rect, device: Device, queue: cl.CommandQueue, target: Rows) -> list[cl.Event]:
        """Start to copy a part of the chunk to a device, on one of its queues. The part's columns are bytes."""

    @abstractmethod
    def close(self) -> None: ...


def slot_bytes(nbytes: int) -> int:
    """The size to allocate for `nbytes`. Slots grow by doubling, since they are slow to allocate."""
    return 1 << (nbytes - 1).bit_length()


class Relay(Carrier):
    """Downloads a chunk into pinned memory, and uploads it from there to each receiver. The host copies nothing."""

    is_direct = False

    def __init__(self) -> None:
        self._slots: dict[tuple[Device, int], NDArray[np.uint8]] = {}

    def open(self, routes: Routes, nbytes: int) -> bool:
        return True

    def post(self, chunk: Chunk, queue: cl.CommandQueue, source: Rows) -> list[cl.Event]:
        key, nbytes = (chunk.sender, chunk.slot), chunk.height * chunk.width
        if key not in self._slots or self._slots[key].size < nbytes:
            self._slots[key] = allocate_staging([chunk.sender], slot_bytes(nbytes))
        return [perform("download", chunk.sender, copies.download, queue, source, self._array(chunk), None)]

    def collect(self, chunk: Chunk, part: Rect, device: Device, queue: cl.CommandQueue, target: Rows) -> list[cl.Event]:
        return [perform("upload", device, copies.upload, queue, target, self._array(chunk)[part.slices], None)]

    def close(self) -> None:
        self._slots.clear()

    def _array(self, chunk: Chunk) -> NDArray[np.uint8]:
        return np.ndarray((chunk.height, chunk.width), np.uint8, self._slots[chunk.sender, chunk.slot])


class ContextCopies(Carrier):
    """Copies between devices of one context. The slots are buffers on the sender.

    A driver may move a whole buffer to the device that uses it, so a receiver does not read the sender's tile itself.
    """

    is_direct = True

    def __init__(self) -> None:
        self._mailboxes: dict[tuple[Device, int], cl.Buffer] = {}

    def open(self, routes: Routes, nbytes: int) -> bool:
        return all(sender.context == receiver.context for sender, receiver in routes)

    def post(self, chunk: Chunk, queue: cl.CommandQueue, source: Rows) -> list[cl.Event]:
        key, nbytes = (chunk.sender, chunk.slot), chunk.height * chunk.width
        if key not in self._mailboxes or self._mailboxes[key].size < nbytes:
            self._mailboxes[key] = cl.Buffer(chunk.sender.context, cl.mem_flags.READ_WRITE, slot_bytes(nbytes))
        return copy_rows(chunk.sender, queue, chunk.rows_in(self._mailboxes[key]), source)

    def collect(self, chunk: Chunk, part: Rect, device: Device, queue: cl.CommandQueue, target: Rows) -> list[cl.Event]:
        return copy_rows(device, queue, target, chunk.rows_in(self._mailboxes[chunk.sender, chunk.slot]).piece(part))

    def close(self) -> None:
        self._mailboxes.clear()


def copy_rows(device: Device, queue: cl.CommandQueue, target: Rows, source: Rows) -> list[cl.Event]:
    return perform("copy", device, copies.copy_on_device, queue, target, source, None)
