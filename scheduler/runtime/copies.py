"""Single OpenCL copies of a rectangle. None blocks unless it says so."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pyopencl as cl
from numpy.lib.stride_tricks import as_strided
from numpy.typing import NDArray

from blasgraph.decompose.rect import Rect
from blasgraph.scheduler.memory.commands import Slot
from blasgraph.scheduler.runtime.extent import Extent
from blasgraph.scheduler.runtime.homes import DevicePart

Events = Sequence[cl.Event]

_LONGEST_PITCH = 2**31 - 1  # copy engines may keep it in 32 bits


class Rows(NamedTuple):
    """`height` runs of `width` bytes in a buffer, `pitch` bytes apart."""

    buffer: cl.Buffer
    offset: int
    pitch: int
    width: int
    height: int

    @classmethod
    def of_tile(cls, buffer: cl.Buffer, slot: Slot, rect: Rect, itemsize: int) -> "Rows":
        extent = slot.extent
        pitch = (extent.right - extent.left) * itemsize
        offset = (rect.top - extent.top) * pitch + (rect.left - extent.left) * itemsize
        return cls(buffer, offset, pitch, (rect.right - rect.left) * itemsize, rect.bottom - rect.top)

    @classmethod
    def of_part(cls, part: DevicePart) -> "Rows":
        rows, cols = part.extent.shape
        width = cols * part.extent.itemsize
        return cls(part.buffer, part.extent.address, part.extent.strides[0] or width, width, rows)

    @property
    def is_contiguous(self) -> bool:
        return self.pitch == self.width or self.height == 1

    @property
    def origin(self) -> tuple[int, int]:
        row, byte = divmod(self.offset, self.pitch)
        return byte, row

    @property
    def ends_in_a_short_row(self) -> bool:
        """Whether the buffer ends before the next multiple of the pitch."""
        end = self.offset + (self.height - 1) * self.pitch + self.width
        return end + -end % self.pitch > self.buffer.size

    def piece(self, rect: Rect) -> "Rows":
        """The columns of `rect` are bytes."""
        height, width = rect.shape
        return self._replace(offset=self.offset + rect.top * self.pitch + rect.left, width=width, height=height)


def has_plain_rows(array: NDArray[Any]) -> bool:
    return array.flags.c_contiguous or (Extent.of_array(array).has_plain_rows() and array.strides[0] <= _LONGEST_PITCH)


def copy_with_host(queue: cl.CommandQueue, rows: Rows, array: NDArray[Any], wait_for: Events, *, up: bool) -> cl.Event:
    return prepare_host_copy(queue, rows, array, up=up)(wait_for=wait_for)


def prepare_host_copy(queue: cl.CommandQueue, rows: Rows, array: NDArray[Any], *, up: bool) -> Callable[..., cl.Event]:
    """The call that copies between a buffer and an array of the same shape that has plain rows."""
    options: dict[str, Any]
    if rows.is_contiguous and array.flags.c_contiguous:
        options = {"dst_offset" if up else "src_offset": rows.offset}
    else:
        pitch = array.strides[0] if rows.height > 1 else rows.width
        # pyopencl takes only contiguous arrays, so it gets all the bytes from the first element to the last.
        array = as_strided(array[0].view(np.uint8), (pitch * (rows.height - 1) + rows.width,), (1,))
        options = {
            "buffer_origin": rows.origin,
            "host_origin": (0, 0),
            "region": (rows.width, rows.height),
            "buffer_pitches": (rows.pitch,),
            "host_pitches": (pitch,),
        }
    ends: tuple[Any, Any] = (rows.buffer, array) if up else (array, rows.buffer)
    return partial(cl.enqueue_copy, queue, *ends, is_blocking=False, **options)


def copy_on_device(queue: cl.CommandQueue, target: Rows, source: Rows, wait_for: Events) -> list[cl.Event]:
    return [_copy_piece(queue, target.piece(rect), source.piece(rect), wait_for) for rect in _pieces(target, source)]


def _pieces(*sides: Rows) -> list[Rect]:
    """Drivers see a buffer as whole rows from its first byte, and may refuse a rectangle that is not within those.

    So rows are cut where they pass a multiple of the pitch, and a last row that the buffer cuts short goes alone.
    """
    height, width = sides[0].height, sides[0].width
    if all(side.is_contiguous for side in sides):
        return [Rect.whole(height, width)]
    across = sorted({0, width, *(min(width, side.pitch - side.origin[0]) for side in sides)})
    down = sorted({0, height, *(height - side.ends_in_a_short_row for side in sides)})
    return [Rect(*rows, *cols) for rows in pairwise(down) for cols in pairwise(across)]


def _copy_piece(queue: cl.CommandQueue, target: Rows, source: Rows, wait_for: Events) -> cl.Event:
    options: dict[str, Any]
    if target.is_contiguous and source.is_contiguous:
        options = {"byte_count": source.width * source.height, "src_offset": source.offset, "dst_offset": target.offset}
    else:
        options = {
            "src_origin": source.origin,
            "dst_origin": target.origin,
            "region": (source.width, source.height),
            "src_pitches": (source.pitch,),
            "dst_pitches": (target.pitch,),
        }
    event: cl.Event = cl.enqueue_copy(queue, target.buffer, source.buffer, wait_for=wait_for, **options)
    return event


def read_part(queue: cl.CommandQueue, part: DevicePart, into: NDArray[Any]) -> None:
    """Block until `into` holds a part of a caller's device array, whatever its strides and type."""
    if part.dtype == into.dtype and part.extent.has_plain_rows():
        _copy_plain_part(queue, part, into, up=False)
    else:
        np.copyto(into, _read_span(queue, part)[1], casting="unsafe")


def write_part(queue: cl.CommandQueue, part: DevicePart, values: NDArray[Any]) -> None:
    """Block until a part of a caller's device array holds `values`. It may rewrite the bytes between them."""
    if part.dtype == values.dtype and part.extent.has_plain_rows():
        _copy_plain_part(queue, part, values, up=True)
    else:
        span, elements = _read_span(queue, part)
        np.copyto(elements, values)
        cl.enqueue_copy(queue, part.buffer, span, dst_offset=part.extent.low)


def _copy_plain_part(queue: cl.CommandQueue, part: DevicePart, array: NDArray[Any], *, up: bool) -> None:
    rows = Rows.of_part(part)
    for rect in _pieces(rows):
        copy_with_host(queue, rows.piece(rect), array.view(np.uint8)[rect.slices], (), up=up).wait()


def _read_span(queue: cl.CommandQueue, part: DevicePart) -> tuple[NDArray[np.uint8], NDArray[Any]]:
    extent = part.extent
    span = np.empty(extent.high - extent.low, np.uint8)
    cl.enqueue_copy(queue, span, part.buffer, src_offset=extent.low)
    return span, np.ndarray(extent.shape, part.dtype, span, extent.address - extent.low, extent.strides)
