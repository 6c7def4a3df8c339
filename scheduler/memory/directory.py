"""Where the valid copies of one matrix are, and the copies that bring a rectangle to a device.

A matrix has a home outside the devices. A rectangle is up to date at home unless a tile holds it as dirty, and at
most one tile does. Data passes from one device to another through the home.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial

from blasgraph.decompose.hazards import AccessLog
from blasgraph.decompose.program import MatrixInfo
from blasgraph.decompose.rect import Overlaps, Rect, clip, subtract
from blasgraph.decompose.step import DType
from blasgraph.scheduler.memory.buffers import NEVER, Buffer, DeviceMemory, Ledger
from blasgraph.scheduler.memory.commands import Copy, Download, Holding, Slot, Transfer, Upload


@dataclass(slots=True, eq=False)
class Tile:
    device: int
    dtype: DType
    buffer: Buffer
    slot: Slot
    stale: list[Rect]
    dirty: list[Rect] = field(default_factory=list)
    duplicate: bool = False
    """It was pieced together from other tiles of its device, so it is not worth keeping after the job."""


class Directory:
    def __init__(self, info: MatrixInfo, memories: Sequence[DeviceMemory], ledger: Ledger) -> None:
        self.info, self._memories, self._commands = info, memories, ledger.commands
        self._overlaps = Overlaps()
        self._tiles: dict[Rect, list[Tile]] = {}
        self._home = AccessLog()
        self._transfers: list[int] = []
        self._fence: list[int] = []
        self._latest_upload: dict[tuple[Rect, DType], int] = {}

    def all_tiles(self) -> list[Tile]:
        return [tile for tiles in self._tiles.values() for tile in tiles]

    def tiles_touching(self, rect: Rect) -> list[Tile]:
        return [tile for extent in self._overlaps[rect] for tile in self._tiles.get(extent, ())]

    def restore(self, holding: Holding) -> None:
        buffer = self._memories[holding.device].adopt(holding.nbytes)
        tile = self._add_tile(holding.device, holding.extent, holding.dtype, buffer)
        tile.stale, tile.dirty = list(holding.stale), list(holding.dirty)

    def tile_for(self, device: int, rect: Rect, dtype: DType, *, load: bool) -> Tile:
        """A tile on the device that has room for `rect`, and with `load` also its current contents."""
        memory, nbytes = self._memories[device], rect.size * dtype.itemsize
        for tile in self.tiles_touching(rect):
            suitable = tile.device == device and tile.dtype == dtype and tile.slot.extent.contains(rect)
            if suitable and memory.claim(tile.buffer, nbytes):
                break
        else:
            tile = self._add_tile(device, rect, dtype, memory.take(nbytes, self._leader(device, rect, dtype) or NEVER))
        if load and tile.stale:
            self._load(tile, rect)
        return tile

    def record_write(self, tile: Tile, rect: Rect) -> None:
        """The tile now holds the only valid copy of `rect`."""
        if tile.dirty != [rect]:
            tile.stale, tile.dirty = subtract(tile.stale, [rect]), [*subtract(tile.dirty, [rect]), rect]
        tile.duplicate = False
        for other in self.tiles_touching(rect):
            if other is not tile:
                other.dirty = subtract(other.dirty, [rect])
                other.stale = [*subtract(other.stale, [rect]), rect.intersection(other.slot.extent)]
                if sum(part.size for part in other.stale) == other.slot.extent.size:
                    self.drop(other)

    def write_back(self, rect: Rect) -> None:
        """Bring the home up to date within `rect`."""
        for tile in self.tiles_touching(rect):
            self.save(tile, rect)

    def save(self, tile: Tile, within: Rect) -> None:
        for rect in clip(tile.dirty, within):
            index = len(self._commands)
            after = (*tile.buffer.read(index), *self._home.write(rect, index), *self._fence)
            self._emit(Download(tile.device, "download", after, self.info.name, rect, tile.dtype, tile.slot))
        tile.dirty = subtract(tile.dirty, [within])

    def evict(self, tile: Tile) -> None:
        self.save(tile, tile.slot.extent)
        self.drop(tile)

    def drop(self, tile: Tile) -> None:
        self._tiles[tile.slot.extent].remove(tile)
        self._memories[tile.device].make_idle(tile.buffer)

    def vacate(self) -> list[int]:
        """Send everything home. Returns the transfers since the last fence."""
        for tile in self.all_tiles():
            self.evict(tile)
        return self._transfers

    def resume_after(self, fence: int) -> None:
        self._transfers, self._fence = [], [fence]

    def _add_tile(self, device: int, extent: Rect, dtype: DType, buffer: Buffer) -> Tile:
        tile = Tile(device, dtype, buffer, Slot(buffer.number, extent), stale=[extent])
        buffer.evict = partial(self.evict, tile)
        self._tiles.setdefault(self._overlaps[extent][0], []).append(tile)
        return tile

    def _load(self, tile: Tile, rect: Rect) -> None:
        """Fill the stale parts of `rect` from the device's other tiles where they have them, else from home."""
        is_new = tile.stale == [tile.slot.extent]
        missing = clip(tile.stale, rect)
        for source in self.tiles_touching(rect):
            if source is not tile and source.device == tile.device and source.dtype == tile.dtype:
                found = subtract(clip(missing, source.slot.extent), source.stale)
                for part in found:
                    self._copy(source, tile, part)
                missing = subtract(missing, found)
        for part in missing:
            self.write_back(part)
            if self.info.blank and not self._home.writers(part):
                self._copy(None, tile, part)
            else:
                self._upload(tile, part)
        tile.stale = subtract(tile.stale, [rect])
        tile.duplicate = tile.duplicate or (is_new and not missing)

    def _copy(self, source: Tile | None, target: Tile, rect: Rect) -> None:
        index = len(self._commands)
        after = (*(source.buffer.read(index) if source else ()), *target.buffer.write(index))
        slot = source.slot if source else None
        self._commands.append(Copy(target.device, "pack", after, rect, target.dtype, slot, target.slot))

    def _upload(self, tile: Tile, rect: Rect) -> None:
        index = len(self._commands)
        after = (*tile.buffer.write(index), *self._home.read(rect, index), *self._fence)
        # Joining an earlier upload moves this one up to its place, where it must still wait only backwards.
        leader = self._leader(tile.device, rect, tile.dtype)
        if leader is None or max(after, default=-1) >= leader:
            leader, self._latest_upload[rect, tile.dtype] = None, index
        self._emit(Upload(tile.device, "upload", after, self.info.name, rect, tile.dtype, tile.slot, leader))

    def _leader(self, device: int, rect: Rect, dtype: DType) -> int | None:
        """An upload to another device whose staging copy this device could share."""
        latest = self._latest_upload.get((rect, dtype))
        if latest is None or self._commands[latest].device == device or self.info.location in ("pinned", "device"):
            return None
        return latest

    def _emit(self, transfer: Transfer) -> None:
        self._transfers.append(len(self._commands))
        self._commands.append(transfer)
