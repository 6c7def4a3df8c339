"""The storage behind a `Matrix`: tiles on the devices, and a home for what is not there."""

from collections.abc import Iterable, Sequence
from typing import Any

import pyopencl as cl
from numpy.typing import NDArray

from blasgraph.decompose.program import Location
from blasgraph.decompose.rect import Rect, subtract
from blasgraph.scheduler.memory.commands import Holding
from blasgraph.scheduler.runtime.device import Device
from blasgraph.scheduler.runtime.homes import HostPart

HeldTile = tuple[Holding, cl.Buffer]


class Resident:
    """Only the job that holds a device may change this matrix's tiles on it."""

    def __init__(self, array: NDArray[Any], devices: Sequence[Device], *, blank: bool) -> None:
        self._pools = [device.pool for device in devices]
        self.tiles: list[list[HeldTile]] = [[] for _ in devices]
        self.array, self.dtype = array, array.dtype
        self.shape: tuple[int, int] = array.shape
        self.blank = blank
        """Its home is still all zeros."""
        self.location: Location = "stored"
        self.lost: list[Rect] = []
        """Parts that went down with a device or a job."""
        self.freed = False

    def part(self, rect: Rect, writing: bool) -> HostPart:
        self.blank = self.blank and not writing
        return HostPart(self.array[rect.slices], pinned=False)

    def devices_needed(self, writing: bool) -> list[int]:
        """A writer must invalidate every copy. A reader only needs those that are newer than the home."""
        return [i for i, tiles in enumerate(self.tiles) if any(writing or holding.dirty for holding, _ in tiles)]

    def bytes_held(self, device: int, rect: Rect) -> int:
        extents = (holding.extent for holding, _ in self.tiles[device] if holding.extent.overlaps(rect))
        return min(rect.size, sum(extent.intersection(rect).size for extent in extents)) * self.dtype.itemsize

    def salvage(self, device: int, outdated: Iterable[Rect]) -> None:
        """After a failed job, keep only the data that exists nowhere else. Other buffers may have been reused."""
        outdated = list(outdated)
        kept = []
        for holding, buffer in self.tiles[device]:
            if dirty := subtract(holding.dirty, outdated):
                kept.append(
                    (holding._replace(dirty=tuple(dirty), stale=tuple(subtract([holding.extent], dirty))), buffer)
                )
        self.tiles[device] = kept

    def lose_device(self, device: int) -> None:
        self.lost = [*self.lost, *(rect for holding, _ in self.tiles[device] for rect in holding.dirty)]
        self.tiles[device] = []

    def drop_tiles(self) -> None:
        for device, pool in enumerate(self._pools):
            tiles, self.tiles[device] = self.tiles[device], []
            for _, buffer in tiles:
                pool.give_back(buffer)

    def release(self) -> None:
        """Give its memory back for good."""
        pools = [pool for pool, tiles in zip(self._pools, self.tiles, strict=True) if tiles]
        self.drop_tiles()
        for pool in pools:
            pool.clear()
        self.freed, self.array = True, self.array[:0, :0].copy()

    def __del__(self) -> None:
        self.drop_tiles()
