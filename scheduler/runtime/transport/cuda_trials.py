"""What CUDA's copies must show before tiles are trusted to them.

Some machines' peer copies report success and deliver nothing, so random values must make the trip first. On others
they crawl, so they must also beat the way through the host. A damaged pattern raises `BridgeError`.
"""

import timeit
from collections.abc import Callable
from contextlib import closing
from time import perf_counter

import numpy as np
import pyopencl as cl

from blasgraph.decompose.rect import Rect
from blasgraph.scheduler.runtime.devices.cuda.bridge import Allocation, BridgeError, CudaGpu
from blasgraph.scheduler.runtime.devices.cuda.copies import CudaRect, copy_rect
from blasgraph.scheduler.runtime.devices.cuda.shared_memory import SharedMemory
from blasgraph.scheduler.runtime.devices.device import Device
from blasgraph.scheduler.runtime.pauses import run_through
from blasgraph.scheduler.runtime.storage.copies import Rows, copy_any_rows
from blasgraph.scheduler.runtime.transport.carriers import Carrier, Chunk

_BYTES_IN_A_SIDE, _NUMBERS_IN_A_SIDE, _RUNS = 512, 64, 3
ROUTE_PATTERN_BYTES = _BYTES_IN_A_SIDE**2


def verify_route(carrier: Carrier, sender: Device, receiver: Device) -> None:
    """Two patterns take the same slot, in case a driver keeps a copy of a mailbox."""
    side = _BYTES_IN_A_SIDE
    chunk, whole = Chunk(sender, 0, side, side), Rect.whole(side, side)
    source, target = chunk.new_rows_on(sender), chunk.new_rows_on(receiver)
    for part in whole, Rect(1, side - 1, 8, side - 8):
        pattern, arrived = np.random.default_rng().integers(0, 256, whole.shape, np.uint8), np.empty(part.shape, "B")
        copy_any_rows(sender.untimed_queue, source, pattern, up=True)
        _carry(carrier, chunk, part, source, receiver, target.piece(part))
        copy_any_rows(receiver.untimed_queue, target.piece(part), arrived, up=False)
        if not np.array_equal(arrived, pattern[part.slices]):
            raise BridgeError(f"a test pattern from device {sender.index} reached device {receiver.index} damaged")


def route_rate(carrier: Carrier, sender: Device, receiver: Device) -> float:
    """Bytes per second, for a full chunk from tile to tile."""
    chunk = Chunk(sender, 0, 1, carrier.chunk_bytes)
    source, target, whole = chunk.new_rows_on(sender), chunk.new_rows_on(receiver), Rect.whole(1, chunk.width)
    return chunk.width / _seconds(lambda: _carry(carrier, chunk, whole, source, receiver, target))


def verify_mailbox(mailbox: SharedMemory, queue: cl.CommandQueue, gpu: CudaGpu) -> None:
    """A pattern goes each way by CUDA's own copy, as dense tiles do, and transposed by the kernel of all others."""
    shape, dtype = (_NUMBERS_IN_A_SIDE,) * 2, np.dtype(float)
    with closing(Allocation(gpu, _NUMBERS_IN_A_SIDE**2 * dtype.itemsize)) as memory:
        dense = CudaRect.dense(gpu, memory.address, shape, dtype)
        for array, axes in (dense, (0, 1)), (dense._replace(strides=dense.strides[::-1]), (1, 0)):
            sent, arrived = np.random.default_rng().random((2, *shape)), np.zeros((2, *shape))
            gpu.upload(array.address, sent[0])
            with mailbox.for_cuda() as address:
                copy_rect(gpu, dense._replace(address=address), array)
            with mailbox.for_opencl(queue) as buffer:
                cl.enqueue_copy(queue, arrived[0], buffer)
                cl.enqueue_copy(queue, buffer, sent[1])
            with mailbox.for_cuda() as address:
                copy_rect(gpu, array, dense._replace(address=address))
            gpu.download(arrived[1], array.address)
            if not all(np.array_equal(got, wanted.transpose(axes)) for got, wanted in zip(arrived, sent, strict=True)):
                raise BridgeError("a test pattern arrived damaged")


def mailbox_beats_host(mailbox: SharedMemory, gpu: CudaGpu) -> bool:
    """Whether `gpu` fills and empties the mailbox sooner than it passes as much through the host twice."""
    host = np.zeros(mailbox.buffer.size, np.uint8)
    with closing(Allocation(gpu, host.size)) as array, mailbox.for_cuda() as address:
        there = _seconds(lambda: gpu.copy(address, array.address, host.size))
        back = _seconds(lambda: gpu.copy(array.address, address, host.size))
        down = _seconds(lambda: gpu.download(host, array.address))
        up = _seconds(lambda: gpu.upload(array.address, host))
    return there + back < 2 * (down + up)


def _carry(carrier: Carrier, chunk: Chunk, part: Rect, source: Rows, receiver: Device, target: Rows) -> None:
    for event in carrier.post(chunk, chunk.sender.untimed_queue, source):
        event.wait()
    run_through(carrier.fetch(chunk, part, receiver))
    for event in carrier.collect(chunk, part, receiver, receiver.untimed_queue, target):
        event.wait()


def _seconds(copy: Callable[[], None]) -> float:
    """The best run counts, since the first allocates, and other programs can only slow one."""
    return min(timeit.repeat(copy, timer=perf_counter, number=1, repeat=_RUNS))
