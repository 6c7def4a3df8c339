"""What the queues get. Commands stand in one list, and each waits only for earlier ones, so none can deadlock."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar, Literal, NamedTuple

from blasgraph.decompose.rect import Rect
from blasgraph.decompose.view import DType, View
from blasgraph.scheduler.planning.cost.arithmetic import Arithmetic, Method, Side

COMPUTE_QUEUES = ("compute 0", "compute 1")
"""Two, so that one kernel's last work-groups share the device with the next one's first."""

QUEUES = ("upload", "pack", *COMPUTE_QUEUES, "download")

Triangle = Literal["lower", "upper"]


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
    """Moves a rectangle into or out of a device's tile."""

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
    triangle: Triangle | None = None
    """Only this triangle of the tile is valid, so the rest must not reach the storage."""


@dataclass(slots=True)
class Exchange(Transfer):
    """One device's part in passing a rectangle from tile to tile, without the matrix's storage.

    The commands are the same whether the machine carries it directly or relays it through the host.
    """


@dataclass(slots=True)
class Send(Exchange):
    """On the download queue. It serves all the devices that receive any part of its rectangle."""

    kind = "send"


@dataclass(slots=True)
class Receive(Exchange):
    """On the upload queue, where it takes its turn as if it stood right behind its `Send`."""

    kind = "receive"
    send: int
    """It is not in `after`, since the first chunks arrive while the last are still to be sent."""


@dataclass(slots=True)
class Copy(Command):
    """Copies a rectangle between two tiles of one device."""

    kind = "copy"
    rect: Rect
    dtype: DType
    source: Slot
    target: Slot


@dataclass(slots=True)
class Widen(Copy):
    """A copy that converts. Its source holds just the rectangle, as that was uploaded."""

    source_dtype: DType


@dataclass(slots=True)
class Fill(Command):
    """Writes zeros into a rectangle of a tile."""

    kind = "copy"
    rect: Rect
    dtype: DType
    target: Slot


@dataclass(slots=True)
class Pack(Command):
    kind = "pack"
    side: Side
    view: View
    source: Slot
    source_dtype: DType
    target: int
    arithmetic: Arithmetic
    precise: bool
    """It is for precise steps."""


@dataclass(slots=True)
class Compute(Command):
    """Runs a step."""

    kind = "compute"
    node: int
    packed: tuple[int, ...]
    """The buffers of its factors' packed copies, if it has those."""
    inputs: tuple[Slot, ...]
    """Empty if it reads only the packed copies."""
    c_in: Slot | None
    """None if the step does not read C, or reads it where it writes it."""
    outputs: tuple[Slot, ...]
    scratch: int | None
    method: Method


@dataclass(slots=True)
class Release(Command):
    """The host waits for `after`, then gives the buffer back to the driver."""

    kind = "release"
    buffer: int


@dataclass(slots=True)
class Wait(Command):
    """The host waits for `after`. Later commands follow this one in place of all those."""

    kind = "release"


LAUNCHES = Compute, Pack, Fill, Copy
"""The commands that need nothing of the host once they are in their queues."""


def lane_of(command: Command) -> tuple[int, str]:
    """Each device has a lane for what comes in, one for kernels and one for what goes out."""
    return command.device, command.queue if isinstance(command, Transfer) else "kernels"


def turn_of(commands: Sequence[Command], index: int) -> int:
    """Queues take their commands in the order of this number. Every wait still points backwards."""
    command = commands[index]
    return command.send if isinstance(command, Receive) else index


def bytes_of(commands: Sequence[Command], *kinds: type[Transfer]) -> int:
    return sum([command.nbytes for command in commands if isinstance(command, kinds)])


def sent_launches(commands: Sequence[Command], direct: Iterable[int]) -> set[int]:
    """Those whose results a direct `Send` waits for. It is a kernel too, and would wait behind the next launch."""
    awaited = (earlier for index in direct if isinstance(commands[index], Send) for earlier in commands[index].after)
    return {index for index in awaited if isinstance(commands[index], LAUNCHES)}


def receives_by_send(commands: Sequence[Command]) -> dict[int, list[int]]:
    """In the order of the sends, each of which is followed at once by its first `Receive`."""
    receives: dict[int, list[int]] = {}
    for index, command in enumerate(commands):
        if isinstance(command, Receive):
            receives.setdefault(command.send, []).append(index)
    return receives


class PlannedBuffer(NamedTuple):
    device: int
    nbytes: int
    release: int | None
    """The command that makes room for it, if it does not fit from the start."""


class Allocation(NamedTuple):
    """A device's memory in use becomes `total` bytes when this command starts."""

    command: int
    device: int
    total: int


@dataclass(frozen=True, eq=False)
class CommandList:
    commands: list[Command]
    buffers: list[PlannedBuffer]
    """The first ones are those of the holdings that the job starts from, in order."""
    borrowed: dict[int, str]
    """The buffers that are the caller's own memory, and the matrix that each is."""
    allocations: list[Allocation]
    peak_memory: list[int]
    kept: dict[str, list[tuple[Holding, int]]]
    """What stays of each resident matrix afterwards, and in which buffers."""

    @cached_property
    def bytes_moved(self) -> int:
        return bytes_of(self.commands, Transfer)

    @cached_property
    def bytes_to_and_from_storage(self) -> int:
        return bytes_of(self.commands, Upload, Download)
