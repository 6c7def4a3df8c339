"""Which bytes an array occupies, and whether two arrays share any."""

from collections.abc import Hashable
from ctypes import addressof, c_char
from functools import lru_cache
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from blasgraph.decompose.rect import Rect

_OVERLAP_EFFORT = 10_000
_SPACE_BYTES = 2**56


class Extent(NamedTuple):
    space: Hashable
    """None for host memory, else what identifies the buffer, the file or the resident matrix."""
    address: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    """Zero along an axis of length one, so that equal extents compare equal."""
    itemsize: int
    low: int
    high: int

    @classmethod
    def of(
        cls, space: Hashable, address: int, shape: tuple[int, ...], strides: tuple[int, ...], itemsize: int
    ) -> "Extent":
        strides, before, after = _reach(shape, strides, itemsize)
        fields = space, address, shape, strides, itemsize, address + before, address + after
        return tuple.__new__(cls, fields)  # twice as fast as calling the class, and every operand pays

    @classmethod
    def of_bytes(cls, space: Hashable, low: int, nbytes: int) -> "Extent":
        return cls.of(space, low, (1, nbytes), (0, 1), 1)

    @classmethod
    def one_of(cls, space: Hashable, member: Hashable) -> "Extent":
        """A byte that stands for one member of a set. It overlaps `all_of` that set, and no other member."""
        return cls.of_bytes(space, hash((member,)) % _SPACE_BYTES, 1)

    @classmethod
    def all_of(cls, space: Hashable) -> "Extent":
        return cls.of_bytes(space, 0, _SPACE_BYTES)

    def part(self, rect: Rect) -> "Extent":
        space, address, shape, strides, itemsize, _, _ = self
        if rect.shape == shape:
            return self
        return Extent.of(space, address + rect.top * strides[0] + rect.left * strides[1], rect.shape, strides, itemsize)

    def overlaps(self, other: "Extent") -> bool:
        """Whether the two share a byte. A pair that is too intricate to decide counts as overlapping."""
        if max(self.low, other.low) >= min(self.high, other.high) or self.space != other.space:
            return False
        try:
            return self == other or np.shares_memory(self._shadow(), other._shadow(), max_work=_OVERLAP_EFFORT)  # type: ignore[arg-type]
        except np.exceptions.TooHardError:
            return True

    def overlaps_itself(self) -> bool:
        """Whether two of its elements may be the same bytes, as in a broadcast array."""
        return not self.has_plain_rows() and elements_may_coincide(self.shape, self.strides, self.itemsize)

    def has_plain_rows(self) -> bool:
        """Whether it is contiguous rows at a forward pitch, which OpenCL can copy in one command."""
        (rows, cols), (down, across) = self.shape, self.strides
        return (cols == 1 or across == self.itemsize) and (rows == 1 or down >= cols * self.itemsize)

    def _shadow(self) -> NDArray[Any]:
        """An array with this geometry, for NumPy's overlap solver. Its memory must never be touched."""
        # A buffer's offsets start at zero, which NumPy takes for no data.
        return array_at(self.address + 4096, self.shape, self.strides, self.itemsize)


def enclosing(space: Hashable, address: int, shape: tuple[int, ...], strides: tuple[int, ...], itemsize: int) -> Extent:
    """The extent of an array with any number of axes. With more than two, it includes the gaps."""
    if len(shape) <= 2:
        return Extent.of(space, address, (*shape, 1, 1)[:2], (*strides, 0, 0)[:2], itemsize)
    reaches = [(length - 1) * stride for length, stride in zip(shape, strides, strict=True)]
    nbytes = sum(map(abs, reaches)) + itemsize if all(shape) else 0
    return Extent.of_bytes(space, address + sum(min(0, reach) for reach in reaches), nbytes)


def elements_may_coincide(shape: tuple[int, ...], strides: tuple[int, ...], itemsize: int) -> bool:
    reach = itemsize
    for stride, length in sorted(zip(map(abs, strides), shape, strict=True)):
        if length > 1 and stride < reach:
            return all(shape)
        reach += stride * (length - 1)
    return False


def address_of(array: NDArray[Any]) -> int:
    """`array.ctypes.data`, which is slow enough to show in a small call."""
    try:
        return addressof(c_char.from_buffer(array.data)) if array.flags.c_contiguous else array.ctypes.data
    except (TypeError, ValueError):  # NumPy lends it only for reading, or it is empty, or its dtype has no format
        return array.ctypes.data


def array_at(address: int, shape: tuple[int, ...], strides: tuple[int, ...], itemsize: int) -> NDArray[Any]:
    """Raw elements in memory that the array does not keep alive."""
    interface = {"data": (address, False), "shape": shape, "strides": strides, "typestr": f"|V{itemsize}", "version": 3}
    return np.asarray(SimpleNamespace(__array_interface__=interface))


@lru_cache(256)
def _reach(shape: tuple[int, ...], strides: tuple[int, ...], itemsize: int) -> tuple[tuple[int, int], int, int]:
    """The strides that matter, and where the bytes begin and end relative to the first element."""
    rows, cols = shape
    down, across = strides[0] if rows > 1 else 0, strides[1] if cols > 1 else 0
    height, width = down * (rows - 1), across * (cols - 1)
    before = min(height, 0) + min(width, 0)
    return (down, across), before, max(height, 0) + max(width, 0) + itemsize if rows and cols else before
