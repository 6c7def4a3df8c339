"""What the queues get. Commands stand in one list, and each waits only for earlier ones, so none can deadlock."""

from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar, NamedTuple

from blasgraph.decompose.rect import Rect
from blasgraph.decompose.step import DType
from blasgraph.decompose.view import View
from blasgraph.scheduler.planning.targets import Side

COMPUTE_QUEUES = ("compute 0", "compute 1")
"""Two, so that one kernel's last work-groups share the device with the next one's first."""

QUEUES = ("upload", "pack", *COMPUTE_QUEUES, "download")


class Slot(NamedTuple):
    """A buffer that holds the rectangle `extent` of a matrix, row by row with no gaps."""

    buffer: int
    extent: Rect


class Holding(NamedTuple):
    """A tile of a resident matrix, as it stays on a device between jobs."""

    device: int
    extent: Rect
    dtype: DType
    nbytes: int
    stale: tuple[Rect, ...]
    """Parts that were since written elsewhere."""
    dirty: tuple[Rect, ...]
    """Parts that are newer than the host's copy."""


@dataclass(slots=True)
class Command:
    kind: ClassVar[str]
    device: int
    queue: str
    after: tuple[int, ...]


@dataclass(slots=True)
class Transfer(Command):
    """Moves a rectangle between a matrix's home and a tile."""

    matrix: str
    rect: Rect
    dtype: DType
    tile: Slot

    @property
    def nbytes(self) -> int:
        return self.rect.size * self.dtype.itemsize


@dataclass(slots=True)
class Upload(Transfer):
    kind = "upload"
    leader: int | None = None
    """An earlier upload of the same data to another device, whose staging copy this one shares."""


@dataclass(slots=True)
class Download(Transfer):
    kind = "download"


@dataclass(slots=True)
class Copy(Command):
    """Copies a rectangle between two tiles of one device. Without a source, it writes zeros."""

    kind = "copy"
    rect: Rect
    dtype: DType
    source: Slot | None
    target: Slot


@dataclass(slots=True)
class Pack(Command):
    kind = "pack"
    side: Side
    view: View
    dtype: DType
    source: Slot
    target: int


@dataclass(slots=True)
class Compute(Command):
    """Runs a step. A factor is a tile, or the buffer of its packed copy."""

    kind = "compute"
    node: int
    a: Slot | int | None
    b: Slot | int | None
    c_in: Slot | None
    c: Slot
    scratch: int | None


@dataclass(slots=True)
class Release(Command):
    """The host waits for `after`, then gives the buffer, if any, back to the driver."""

    kind = "release"
    buffer: int | None


class Allocation(NamedTuple):
    """A device's memory in use becomes `total` bytes when this command starts."""

    command: int
    device: int
    total: int


@dataclass(frozen=True, eq=False)
class CommandList:
    commands: list[Command]
    buffers: list[tuple[int, int]]
    """Each buffer's device and size. The first ones are those of the holdings that the job starts from, in order."""
    allocations: list[Allocation]
    peak_memory: list[int]
    kept: dict[str, list[tuple[Holding, int]]]
    """What stays of each resident matrix afterwards, and in which buffers."""

    @cached_property
    def bytes_moved(self) -> int:
        return sum(command.nbytes for command in self.commands if isinstance(command, Transfer))
