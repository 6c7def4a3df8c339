"""The storage behind a `Matrix`: tiles on the devices, and a host array for what is not there."""

import threading
from collections.abc import Iterable, Sequence

import numpy as np
import pyopencl as cl

from blasgraph.decompose.index import RectIndex
from blasgraph.decompose.program import Layout, Share
from blasgraph.decompose.rect import Rect, clip, subtract
from blasgraph.decompose.view import DType
from blasgraph.scheduler.errors import Failure
from blasgraph.scheduler.memory.commands import Holding
from blasgraph.scheduler.runtime.devices.device import Device
from blasgraph.scheduler.runtime.storage.copies import has_plain_rows
from blasgraph.scheduler.runtime.storage.extent import Extent
from blasgraph.scheduler.runtime.storage.interface import Array, Mask, Storage

Tiles = dict[Holding, cl.Buffer]

_FEW_TILES = 8
"""Up to this many tiles, `near` returns them all, which is quicker than a search."""

_making_array = threading.Lock()


class DeviceTiles:
    """One matrix's tiles on one device. Only the job whose turn it is there may change them."""

    __slots__ = "_index", "buffers", "dirty_tiles"

    def __init__(self) -> None:
        self.buffers: Tiles = {}
        self.dirty_tiles = 0
        self._index: RectIndex[Holding] | None = None

    def near(self, rects: Sequence[Rect]) -> Tiles:
        """The tiles that overlap any of `rects`, and perhaps others."""
        if len(self.buffers) <= _FEW_TILES:
            return self.buffers
        if self._index is None:
            self._index = RectIndex()
            for holding in self.buffers:
                self._index.add(holding.extent, holding)
        return {holding: self.buffers[holding] for rect in rects for holding in self._index.overlapping(rect)}

    def add(self, holding: Holding, buffer: cl.Buffer) -> None:
        self.buffers[holding] = buffer
        self.dirty_tiles += bool(holding.dirty)
        if self._index is not None:
            self._index.add(holding.extent, holding)

    def clear(self) -> None:
        self.buffers, self.dirty_tiles, self._index = {}, 0, None

    def remove(self, holding: Holding) -> cl.Buffer:
        self.dirty_tiles -= bool(holding.dirty)
        if self._index is not None:
            self._index.remove(holding.extent, holding)
        return self.buffers.pop(holding)


class Resident(Storage):
    """`read` and `write` reach the host array. It has no finalizer: `Residents` takes its tiles back."""

    blank = True
    """The host array is all zeros, and may not have been made yet."""
    tiles: Sequence[DeviceTiles] = ()
    nbytes: list[int]
    """The size of its buffers on each device."""
    _array: Array | None = None

    def __init__(self, layout: Layout) -> None:
        """Most results of operators never get further than this. `Residents.adopt` makes it usable."""
        self.layout = layout

    def open(self, array: Array | None, devices: int) -> None:
        """Without an array it is all zeros."""
        self._space, self._array, self.blank = object(), array, array is None
        self.nbytes = [0] * devices
        self.tiles = [DeviceTiles()] if devices == 1 else [DeviceTiles() for _ in range(devices)]

    @property
    def array(self) -> Array:
        if self._array is None:
            with _making_array:
                if self._array is None:
                    self._array = np.zeros(self.layout.shape, self.layout.dtype)
        return self._array

    def read(self, rect: Rect, into: Array) -> None:
        into[...] = self.array[rect.slices]

    def write(self, rect: Rect, values: Array, where: Mask | None) -> None:
        self.blank = False
        self.array[rect.slices] = values

    def direct(self, rect: Rect, device: Device, writing: bool) -> Array | None:
        if not device.shares_host_memory or not has_plain_rows(part := self.array[rect.slices]):
            return None
        self.blank = self.blank and not writing
        return part

    def in_host(self, rect: Rect, dtype: DType, writing: bool) -> Array | None:
        part = self.array[rect.top : rect.bottom, rect.left : rect.right]
        if part.dtype != dtype or not part.flags.c_contiguous:
            return None
        self.blank = self.blank and not writing
        return part

    def extent_of(self, rect: Rect) -> Extent:
        cols = self.layout.shape[1]
        return Extent.of(self._space, rect.top * cols + rect.left, rect.shape, (cols, 1), 1)

    def bytes_at_hand(self, rect: Rect, device: Device) -> int:
        extents = [holding.extent for holding in list(self.tiles[device.index].buffers)]
        return min(rect.size, sum(part.size for part in clip(extents, rect))) * self.layout.dtype.itemsize

    def holdings(self) -> list[Holding]:
        return [holding for tiles in self.tiles for holding in list(tiles.buffers)]

    def devices_needed(self, writing: bool) -> list[int]:
        """A job that writes needs all devices with a copy. One that reads needs those with data the host lacks."""
        return [device for device, tiles in enumerate(self.tiles) if tiles.dirty_tiles or (writing and tiles.buffers)]

    def add_tile(self, holding: Holding, buffer: cl.Buffer) -> None:
        device = holding.device
        tiles = self.tiles[device]
        if tiles.buffers and holding in tiles.buffers:  # it has moved to another buffer
            tiles.buffers[holding] = buffer
        else:
            tiles.add(holding, buffer)
            self.nbytes[device] += holding.nbytes

    def remove_tile(self, holding: Holding) -> cl.Buffer:
        self.nbytes[holding.device] -= holding.nbytes
        return self.tiles[holding.device].remove(holding)

    def note_computed(self, rect: Rect) -> None:
        """After a write to a part, it still lies as planning assumed."""
        if self.layout.location != "computed" and rect.shape == self.layout.shape:
            self.layout = Layout(self.layout.shape, self.layout.dtype, "computed")
        if self.lost:
            self.restore(rect)

    def note_shares(self, shares: tuple[Share, ...]) -> None:
        if shares != self.layout.shares:
            self.layout = self.layout._replace(shares=shares)

    def salvage(self, holding: Holding, outdated: Iterable[Rect]) -> bool:
        """After a failed job, keep only a tile's data that exists nowhere else. Returns whether there is any."""
        dirty = subtract(holding.dirty, outdated)
        rest = holding._replace(dirty=tuple(dirty), stale=tuple(subtract([holding.extent], dirty)))
        if dirty:
            self.add_tile(rest, self.tiles[holding.device].buffers[holding])
        if not dirty or rest != holding:
            self.remove_tile(holding)
        return bool(dirty)

    def lose(self, rects: Iterable[Rect], failure: Failure) -> None:
        for rect in rects:
            self.restore(rect)
            self.lost = {**self.lost, rect: failure}

    def restore(self, rect: Rect) -> None:
        self.lost = {part: failure for lost, failure in self.lost.items() for part in lost.without(rect)}

    def lose_tile(self, holding: Holding, failure: Failure) -> cl.Buffer:
        self.lose(subtract(holding.dirty, self.lost), failure)
        return self.remove_tile(holding)

    def close(self) -> None:
        self._array = None
        for tiles in self.tiles:
            tiles.clear()
