"""The one interface through which the runtime reads and writes a matrix, wherever it lives."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Hashable, Mapping, Sequence
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np
import pyopencl as cl
from numpy.typing import NDArray

from blasgraph.decompose.program import Layout
from blasgraph.decompose.rect import Rect
from blasgraph.decompose.view import DType
from blasgraph.scheduler.errors import Failure
from blasgraph.scheduler.runtime.devices.cuda.copies import CudaRect
from blasgraph.scheduler.runtime.devices.device import Device
from blasgraph.scheduler.runtime.storage.copies import Rows
from blasgraph.scheduler.runtime.storage.extent import Extent

Array = NDArray[Any]
Mask = NDArray[np.bool_]


class StorageError(OSError):
    """A matrix's file could not be read or written. No device is to blame."""

    problem = ""
    """In an error that a job raises: the message, without the part that says whether `out` was written."""

    def after(self, *, partly_written: bool) -> "StorageError":
        """The error for the job to raise, which also says whether `out` was written."""
        error = StorageError(f"{self}; out was {'partly' if partly_written else 'not'} written")
        error.problem, error.__cause__ = str(self), self.__cause__
        return error


class DeviceRows(NamedTuple):
    """Rows in a caller's buffer. Copies go through `queue` under `lock`, so that no two write the buffer at once."""

    rows: Rows
    queue: cl.CommandQueue
    lock: threading.Lock


class Storage(ABC):
    """A row-major matrix. A new kind needs `layout`, `extent_of`, `read` and `write`; the rest is optional.

    Several threads may read and write different rectangles at once. A caller's data must be a `StridedStorage`,
    since only those are checked for overlap within a job.
    """

    __slots__ = ()

    layout: Layout
    writable: bool = True
    exclusive_extent: Extent | None = None
    """Set if two jobs must not use it while one writes, not even in different parts. They then share this extent."""
    lost: Mapping[Rect, Failure] = MappingProxyType({})
    """The parts whose values were lost when a device or a job failed. Only a resident matrix keeps track of them."""
    may_lie_elsewhere = False
    """False if `other_extents` is certain to be empty. That can take a system call to find."""

    def other_extents(self) -> Sequence[Extent]:
        """The same data as other handles reach it, such as the bytes of the file behind a memory map."""
        return ()

    @abstractmethod
    def extent_of(self, rect: Rect) -> Extent:
        """The memory that a rectangle occupies. Jobs whose extents overlap run in order."""

    @abstractmethod
    def read(self, rect: Rect, into: Array) -> None:
        """Copy a rectangle into a contiguous array, whose dtype the front end has checked."""

    @abstractmethod
    def write(self, rect: Rect, values: Array, where: Mask | None) -> None:
        """Store a contiguous array, or its elements `where` a mask is true. Only a "host" matrix gets a mask."""

    def check_values(self, rect: Rect) -> None:  # noqa: B027  (optional)
        """Raise if a job must not use these values. It is asked after earlier jobs, and before it writes anything."""

    def direct(self, rect: Rect, device: Device, writing: bool) -> Array | DeviceRows | None:
        """The rectangle's own memory, if it has plain rows and the device can copy it with no staging."""
        return None

    def in_host(self, rect: Rect, dtype: DType, writing: bool) -> Array | None:
        """The rectangle's own memory, if that is ordinary, contiguous and of this dtype."""
        return None

    def in_cuda(self, rect: Rect, writing: bool) -> CudaRect | None:
        """The rectangle's own memory, if that is CUDA's."""
        return None

    def as_buffer(self, device: Device) -> cl.Buffer:
        """Its layout's frame, as a buffer over the same memory. Called only if the layout has a frame."""
        raise NotImplementedError

    def bytes_at_hand(self, rect: Rect, device: Device) -> int:
        """How much of a rectangle the device can have without the host's help."""
        return 0


class StridedStorage(Storage):
    """A caller's array, which may share memory with another."""

    __slots__ = ()

    extent: Extent

    @property
    def encoding(self) -> Hashable:
        """How its bytes stand for numbers. Two arrays with one extent are the same matrix only if this is equal."""
        return self.layout.dtype

    def extent_of(self, rect: Rect) -> Extent:
        return self.extent.part(rect)
