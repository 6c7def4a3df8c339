"""Where a matrix lives outside the scheduler's tiles: a NumPy array, a caller's device array, or several of them."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

import pyopencl as cl
from numpy.typing import NDArray

from blasgraph.decompose.program import Location
from blasgraph.decompose.rect import Rect
from blasgraph.decompose.step import DType
from blasgraph.scheduler.runtime.extent import Extent
from blasgraph.scheduler.runtime.pinned import is_pinned


class HostPart(NamedTuple):
    array: NDArray[Any]
    pinned: bool


class DevicePart(NamedTuple):
    """Its extent's addresses are offsets into `buffer`."""

    buffer: cl.Buffer
    extent: Extent
    dtype: DType


class Home(Protocol):
    def part(self, rect: Rect, writing: bool) -> HostPart | DevicePart: ...


class HostArray:
    def __init__(self, array: NDArray[Any]) -> None:
        self.array, self.dtype = array, array.dtype
        self.extent = Extent.of_array(array)
        self.writable = array.flags.writeable
        self.location: Location = "pinned" if is_pinned(self.extent) else "host"

    def part(self, rect: Rect, writing: bool) -> HostPart:
        return HostPart(self.array[rect.slices], self.location == "pinned")


class DeviceArray:
    location: Location = "device"

    def __init__(self, buffer: cl.Buffer, offset: int, shape: tuple[int, ...], strides: tuple[int, ...], dtype: DType):
        info: Callable[[cl.mem_info], Any] = buffer.get_info
        parent = info(cl.mem_info.ASSOCIATED_MEMOBJECT)
        if parent is not None:  # sub-buffers of one buffer can overlap
            buffer, offset = parent, offset + info(cl.mem_info.OFFSET)
        self.buffer, self.dtype = buffer, dtype
        self.extent = Extent.of(buffer.int_ptr, offset, shape, strides, dtype.itemsize)
        self.writable = True

    def part(self, rect: Rect, writing: bool) -> DevicePart:
        space, address, _, strides, itemsize, _, _ = self.extent
        corner = address + rect.top * strides[0] + rect.left * strides[1]
        return DevicePart(self.buffer, Extent.of(space, corner, rect.shape, strides, itemsize), self.dtype)


class Patchwork(NamedTuple):
    """Overlapping slices of one array, as rectangles of one matrix. Each tile lies within one of them."""

    patches: Sequence[tuple[Rect, HostArray | DeviceArray]]

    def part(self, rect: Rect, writing: bool) -> HostPart | DevicePart:
        outer, home = next(
            (outer, home) for outer, home in self.patches if outer.contains(rect) and (home.writable or not writing)
        )
        return home.part(rect.relative_to(outer), writing)


class NewArray(NamedTuple):
    """A result, or the space that a temporary spills to."""

    array: NDArray[Any]

    def part(self, rect: Rect, writing: bool) -> HostPart:
        return HostPart(self.array[rect.slices], pinned=False)
