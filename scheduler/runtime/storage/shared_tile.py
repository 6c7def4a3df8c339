"""A tile in memory that CUDA and OpenCL both see. CUDA fills and empties it, with no mailbox in between."""

from blasgraph.decompose.rect import Rect
from blasgraph.decompose.view import DType
from blasgraph.scheduler.runtime.devices.cuda_bridge import CudaGpu, SharedMemory, closed_with
from blasgraph.scheduler.runtime.devices.cuda_copies import CudaRect, Element, copy_rect
from blasgraph.scheduler.runtime.devices.device import Device
from blasgraph.scheduler.runtime.storage.chunks import cut_into_chunks
from blasgraph.scheduler.runtime.storage.copies import Rows
from blasgraph.scheduler.units import MiB

FEWEST_SHARED_BYTES = 32 * MiB
"""Such memory takes milliseconds to allocate, and comes in multiples of 2 MiB. Smaller tiles use the mailbox."""

_MOST_ELEMENTS = 2**30


class SharedTile:
    """`buffer` is its OpenCL side. That may be a little longer than `nbytes`, and must not outlive this object."""

    def __init__(self, gpu: CudaGpu, device: Device, nbytes: int) -> None:
        self._memory = SharedMemory(gpu, device.context, nbytes)
        self.buffer, self.nbytes = self._memory.buffer, nbytes
        closed_with(self, self._memory.close)

    def copy(self, array: CudaRect, rows: Rows, dtype: DType, *, up: bool) -> None:
        """Copy between a rectangle of a CUDA array and rows of `buffer`. The copy has ended on return."""
        self._memory.open_to(array.gpu)
        address, strides = self._memory.address + rows.offset, (rows.pitch, dtype.itemsize)
        tile = CudaRect(array.gpu, address, array.shape, strides, Element(dtype.name))
        target, source = (tile, array) if up else (array, tile)
        for chunk in cut_into_chunks(Rect.whole(*array.shape), _MOST_ELEMENTS):
            copy_rect(array.gpu, target.part(chunk), source.part(chunk))
