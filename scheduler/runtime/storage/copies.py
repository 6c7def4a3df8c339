"""Single OpenCL copies of a rectangle. None blocks unless it says so."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pyopencl as cl
from numpy.lib.stride_tricks import as_strided
from numpy.typing import NDArray

from blasgraph.decompose.rect import Rect
from blasgraph.scheduler.memory.commands import Slot
from blasgraph.scheduler.runtime.storage.extent import Extent
from blasgraph.scheduler.runtime.storage.pins.pinned import pin_for

Events = Sequence[cl.Event] | None

_LONGEST_PITCH = 2**31 - 1  # copy engines may keep it in 32 bits

_LARGEST_FILL = 2**30  # with 2 GiB or more, NVIDIA's driver hangs on Pascal and fails on Volta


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
    def of_extent(cls, buffer: cl.Buffer, extent: Extent) -> "Rows":
        rows, cols = extent.shape
        width = cols * extent.itemsize
        return cls(buffer, extent.address, extent.strides[0] or width, width, rows)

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
    if array.flags.c_contiguous:
        return True
    extent = Extent.of(None, 0, array.shape, array.strides, array.itemsize)
    return extent.has_plain_rows() and array.strides[0] <= _LONGEST_PITCH


def upload(queue: cl.CommandQueue, rows: Rows, array: NDArray[Any], wait_for: Events) -> cl.Event:
    """`array` has the shape of `rows`, and plain rows itself."""
    pin_for(queue, array)
    if rows.is_contiguous and array.flags.c_contiguous:
        return cl.enqueue_copy(queue, rows.buffer, array, dst_offset=rows.offset, wait_for=wait_for, is_blocking=False)
    span, options = _rectangle(rows, array)
    return cl.enqueue_copy(queue, rows.buffer, span, wait_for=wait_for, is_blocking=False, **options)


def download(queue: cl.CommandQueue, rows: Rows, array: NDArray[Any], wait_for: Events) -> cl.Event:
    pin_for(queue, array)
    if rows.is_contiguous and array.flags.c_contiguous:
        return cl.enqueue_copy(queue, array, rows.buffer, src_offset=rows.offset, wait_for=wait_for, is_blocking=False)
    span, options = _rectangle(rows, array)
    return cl.enqueue_copy(queue, span, rows.buffer, wait_for=wait_for, is_blocking=False, **options)


def upload_ordinary(queue: cl.CommandQueue, rows: Rows, array: NDArray[Any], wait_for: Events) -> cl.Event:
    """Both sides are contiguous. It blocks, since the driver then stages the array faster."""
    return cl.enqueue_copy(queue, rows.buffer, array, dst_offset=rows.offset, wait_for=wait_for)


def download_ordinary(queue: cl.CommandQueue, rows: Rows, array: NDArray[Any], wait_for: Events) -> cl.Event:
    """The same, to the host."""
    return cl.enqueue_copy(queue, array, rows.buffer, src_offset=rows.offset, wait_for=wait_for)


def copy_any_rows(queue: cl.CommandQueue, rows: Rows, array: NDArray[Any], *, up: bool) -> None:
    """Block until a contiguous array has been copied to or from rows that may start anywhere in their buffer."""
    for rect in _pieces(rows):
        (upload if up else download)(queue, rows.piece(rect), array.view(np.uint8)[rect.slices], None).wait()


def fill(queue: cl.CommandQueue, buffer: cl.Buffer, word: int, nbytes: int) -> cl.Event:
    """Only the start is filled. The rest is copied from there, so that no fill has a large offset either."""
    filled = min(nbytes, _LARGEST_FILL)
    event = cl.enqueue_fill_buffer(queue, buffer, np.full(1, word, np.uint32), 0, filled)
    for offset in range(filled, nbytes, _LARGEST_FILL):
        event = cl.enqueue_copy(queue, buffer, buffer, byte_count=min(filled, nbytes - offset), dst_offset=offset)
    return event


def _rectangle(rows: Rows, array: NDArray[Any]) -> tuple[NDArray[Any], dict[str, Any]]:
    """pyopencl takes only contiguous arrays, so it gets all the bytes from the first element to the last."""
    pitch = array.strides[0] if rows.height > 1 else rows.width
    span = as_strided(array[0].view(np.uint8), (pitch * (rows.height - 1) + rows.width,), (1,))
    return span, {
        "buffer_origin": rows.origin,
        "host_origin": (0, 0),
        "region": (rows.width, rows.height),
        "buffer_pitches": (rows.pitch,),
        "host_pitches": (pitch,),
    }


def copy_on_device(queue: cl.CommandQueue, target: Rows, source: Rows, wait_for: Events) -> list[cl.Event]:
    if target.is_contiguous and source.is_contiguous:
        return [_copy_piece(queue, target, source, wait_for)]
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
