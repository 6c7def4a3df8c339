"""How tiles reach a device from a CUDA array, and go back: array ─CUDA─▶ mailbox ─OpenCL─▶ tile.

OpenCL cannot address CUDA's arrays, nor CUDA a plain tile. A *mailbox* is a buffer that both can.
"""

import logging
import threading
from contextlib import closing

import numpy as np
import pyopencl as cl

from blasgraph.decompose.rect import Rect
from blasgraph.decompose.view import DType
from blasgraph.scheduler.runtime.devices.cuda_bridge import (
    Allocation,
    BridgeError,
    CudaGpu,
    SharedMemory,
    closed_with,
    gpu_of,
)
from blasgraph.scheduler.runtime.devices.cuda_copies import CudaRect, copy_rect
from blasgraph.scheduler.runtime.devices.device import Device
from blasgraph.scheduler.runtime.storage.carriers import copy_rows, slot_bytes
from blasgraph.scheduler.runtime.storage.chunks import cut_into_chunks
from blasgraph.scheduler.runtime.storage.copies import Rows
from blasgraph.scheduler.units import GiB, MiB

_FEWEST_BYTES, _MOST_BYTES, _SHARE_OF_BUDGET = 2 * MiB, GiB, 32
"""The two drivers take turns on a GPU, and each round costs as long as copying 1 GiB. So a mailbox is large."""

_PATTERN_BYTES = 2**16

_log = logging.getLogger(__name__)


class CudaMailbox:
    """One device's mailbox. Its uploads and downloads take turns, and each has ended when its method returns."""

    _memory: SharedMemory

    def __init__(self, device: Device) -> None:
        self._device, self._lock = device, threading.Lock()
        self._size, self._limit = 0, min(_MOST_BYTES, max(_FEWEST_BYTES, device.budget // _SHARE_OF_BUDGET))
        self._serves: dict[CudaGpu, bool] = {}

    def serves(self, gpu: CudaGpu) -> bool:
        """Whether it can carry the tiles of arrays on a GPU. If not, they have to pass through the host."""
        with self._lock:
            if gpu not in self._serves:
                self._serves[gpu] = self._open_to(gpu)
            return self._serves[gpu]

    def carry(self, array: CudaRect, tile: Rows, dtype: DType, queue: cl.CommandQueue, *, up: bool) -> list[cl.Event]:
        """Copy between a rectangle of an array and one of a tile of `dtype`. Returns OpenCL's events."""
        events, size = list[cl.Event](), dtype.itemsize
        with self._lock:
            self._grow(tile.width * tile.height)
            self._memory.open_to(array.gpu)
            for chunk in cut_into_chunks(Rect.whole(*array.shape), self._size // size):
                in_tile = tile.piece(Rect(chunk.top, chunk.bottom, chunk.left * size, chunk.right * size))
                for_opencl = Rows(self._memory.buffer, 0, in_tile.width, in_tile.width, in_tile.height)
                for_cuda = CudaRect.dense(array.gpu, self._memory.address, chunk.shape, dtype)
                if up:
                    copy_rect(array.gpu, for_cuda, array.part(chunk))
                    events += self._copy(queue, in_tile, for_opencl)
                else:
                    events += self._copy(queue, for_opencl, in_tile)
                    copy_rect(array.gpu, array.part(chunk), for_cuda)
        return events

    def close(self) -> None:
        if self._size:
            self._size = 0
            self._close_memory()

    def _copy(self, queue: cl.CommandQueue, target: Rows, source: Rows) -> list[cl.Event]:
        events = copy_rows(self._device, queue, target, source)
        for event in events:
            event.wait()
        return events

    def _grow(self, nbytes: int) -> None:
        """Grow towards `nbytes`, as far as there is room. The array's library may hold most of the GPU's memory."""
        gpu = gpu_of(self._device)
        assert gpu is not None
        while (size := min(slot_bytes(nbytes), self._limit)) > self._size:
            try:
                memory = SharedMemory(gpu, self._device.context, size)
            except BridgeError:
                if not self._size:
                    raise
                self._limit = size // 2
            else:
                self.close()
                self._memory, self._size, self._close_memory = memory, size, closed_with(self, memory.close)

    def _open_to(self, gpu: CudaGpu) -> bool:
        own = gpu_of(self._device)
        if own is None or not gpu.can_reach(own):
            return False
        try:
            self._grow(_FEWEST_BYTES)
            self._memory.open_to(gpu)
            self._verify(gpu)
        except (BridgeError, cl.Error) as error:
            message = (
                "arrays on CUDA's GPU %d will reach device %d through the host, since copies on the GPU failed: %s"
            )
            _log.warning(message, gpu.ordinal, self._device.index, error)
            return False
        return True

    def _verify(self, gpu: CudaGpu) -> None:
        """Some machines' peer copies report success and deliver nothing, so random bytes must go each way first."""
        queue, memory = self._device.untimed_queue, self._memory
        sent = np.random.default_rng().integers(0, 256, (2, _PATTERN_BYTES), np.uint8)
        arrived = np.zeros_like(sent)
        with closing(Allocation(gpu, _PATTERN_BYTES)) as array:
            gpu.upload(array.address, sent[0])
            gpu.copy(memory.address, array.address, _PATTERN_BYTES)
            cl.enqueue_copy(queue, arrived[0], memory.buffer)
            cl.enqueue_copy(queue, memory.buffer, sent[1]).wait()
            gpu.copy(array.address, memory.address, _PATTERN_BYTES)
            gpu.download(arrived[1], array.address)
        if not np.array_equal(arrived, sent):
            raise BridgeError("a test pattern arrived damaged")
