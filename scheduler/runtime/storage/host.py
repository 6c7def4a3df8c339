"""A NumPy array as storage."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np
import pyopencl as cl

from blasgraph.decompose.program import ALIGNMENT, Layout
from blasgraph.decompose.rect import Rect
from blasgraph.decompose.view import DType
from blasgraph.scheduler.runtime.devices.device import Device
from blasgraph.scheduler.runtime.storage.copies import has_plain_rows
from blasgraph.scheduler.runtime.storage.extent import Extent, address_of, array_at
from blasgraph.scheduler.runtime.storage.interface import Array, Mask, StridedStorage
from blasgraph.scheduler.runtime.storage.mapped_files import extents_in_files, may_be_mapped
from blasgraph.scheduler.runtime.storage.pins import loans
from blasgraph.scheduler.runtime.storage.pins.pinned import is_pinned

_READ_ONLY = cl.mem_flags.USE_HOST_PTR | cl.mem_flags.READ_ONLY
_READ_WRITE = cl.mem_flags.USE_HOST_PTR | cl.mem_flags.READ_WRITE


class HostMemory(StridedStorage):
    """An array in the host's memory, which may be a map of a file."""

    __slots__ = "_in_files", "array", "extent", "layout", "may_lie_elsewhere", "writable"

    array: Array
    _in_files: Sequence[Extent]

    def other_extents(self) -> Sequence[Extent]:
        if not self.may_lie_elsewhere:
            return ()
        if not hasattr(self, "_in_files"):
            self._in_files = extents_in_files(self.extent, self.array)
        return self._in_files


class HostArray(HostMemory):
    __slots__ = ("_own_layout",)

    def __init__(self, array: Array) -> None:
        self.array, self.writable, self.may_lie_elsewhere = array, array.flags.writeable, may_be_mapped(array)
        self.extent = extent = Extent.of(None, address_of(array), array.shape, array.strides, array.itemsize)
        self._own_layout = host_layout(
            array.shape, extent.strides, array.dtype, extent.address % ALIGNMENT, is_pinned(extent)
        )

    @property
    def layout(self) -> Layout:  # type: ignore[override]
        """An op may be made on one side of a `pin` block's ends, and run on the other."""
        if loans.active and loans.is_mostly_lent(self.extent):
            return self._own_layout._replace(location="pinned")
        return self._own_layout

    def read(self, rect: Rect, into: Array) -> None:
        into[...] = self.array[rect.top : rect.bottom, rect.left : rect.right]

    def write(self, rect: Rect, values: Array, where: Mask | None) -> None:
        if where is None:
            self.array[rect.top : rect.bottom, rect.left : rect.right] = values
        else:
            np.copyto(self.array[rect.slices], values, where=where)

    def direct(self, rect: Rect, device: Device, writing: bool) -> Array | None:
        is_still_pinned = self._own_layout.location == "pinned" and is_pinned(self.extent)  # a fork may end that
        needs_no_staging = device.shares_host_memory or is_still_pinned
        if needs_no_staging or (loans.active and loans.is_lent_to(device, self.extent.part(rect))):
            part = self.array[rect.slices]
            return part if has_plain_rows(part) else None
        return None

    def in_host(self, rect: Rect, dtype: DType, writing: bool) -> Array | None:
        if self.may_lie_elsewhere or self.layout.location != "host" or self.array.dtype != dtype:
            return None
        part = self.array[rect.top : rect.bottom, rect.left : rect.right]
        return part if part.flags.c_contiguous else None

    def as_buffer(self, device: Device) -> cl.Buffer:
        """The buffer does not keep the array alive, so the caller must, for as long as commands use it."""
        memory, (_, address, _, _, _, _, end) = self.array, self.extent
        if address % ALIGNMENT or not memory.flags.c_contiguous:
            address -= address % ALIGNMENT
            memory = array_at(address, (end - address,), (1,), 1)
        return cl.Buffer(device.context, _READ_WRITE if self.writable else _READ_ONLY, 0, memory)


def dense_layout(shape: tuple[int, int], dtype: DType, *, pinned: bool = False) -> Layout:
    """The layout of a new C-ordered array."""
    return host_layout(shape, (shape[1] * dtype.itemsize, dtype.itemsize), dtype, 0, pinned)


@lru_cache(256)
def host_layout(
    shape: tuple[int, int], strides: tuple[int, ...], dtype: DType, misalignment: int, pinned: bool
) -> Layout:
    (rows, cols), size = shape, dtype.itemsize
    frame = None
    if Extent.of(None, 0, shape, strides, size).has_plain_rows() and not (misalignment % size or strides[0] % size):
        left, pitch = -(misalignment // size), strides[0] // size if rows > 1 else cols
        frame = Rect(0, rows, left, left + pitch)
    return Layout(shape, dtype, "pinned" if pinned else "host", frame=frame)
