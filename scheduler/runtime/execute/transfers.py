"""Uploads and downloads: straight between storage and tile where the device can reach both, else staged."""

import time
from collections import defaultdict, deque
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple, cast

import numpy as np
import pyopencl as cl

from blasgraph.decompose.rect import Rect
from blasgraph.scheduler.memory.commands import Download, Release, Transfer, Triangle, Upload
from blasgraph.scheduler.runtime.execute.parameters import Values
from blasgraph.scheduler.runtime.execute.prepared import PreparedCommands
from blasgraph.scheduler.runtime.execute.status import CommandStatus, StoppedError
from blasgraph.scheduler.runtime.hook import perform
from blasgraph.scheduler.runtime.memory.pool import BufferPool
from blasgraph.scheduler.runtime.memory.shared_tile import FEWEST_SHARED_BYTES
from blasgraph.scheduler.runtime.memory.staging import Staging
from blasgraph.scheduler.runtime.storage import copies
from blasgraph.scheduler.runtime.storage.copies import Events, Rows
from blasgraph.scheduler.runtime.storage.interface import Array, DeviceRows, Mask, Storage
from blasgraph.scheduler.runtime.transport.chunks import cut_into_chunks

_UPLOADS_AHEAD = 2
"""So many direct uploads are enqueued at a time. One runs while the next waits, so the link never idles."""


class TransferContext(NamedTuple):
    """What a job's transfers work with."""

    prepared: PreparedCommands
    storages: Mapping[str, Storage]
    queues: Sequence[cl.CommandQueue]
    values: Values
    status: CommandStatus
    staging: Staging
    pools: Sequence[BufferPool]


class Transfers:
    """Issues a job's uploads and downloads. A subclass says where staged data goes, and which threads copy it."""

    def __init__(self, context: TransferContext) -> None:
        self._prepared, self._storages, self._queues, self._values, self._status, self._staging, self._pools = context
        self._commands = cast(Sequence[Transfer], self._prepared.commands)  # as far as this class looks at them
        self._latest_uploads: defaultdict[int, deque[int]] = defaultdict(deque)
        self._direct: dict[int, Array | DeviceRows | None] = {}
        self.staging_began: dict[int, float] = {}
        self.staging_ended: dict[int, float] = {}
        """The host's clock before it copied a staged upload, and after it copied a staged download."""
        self.on_device: dict[int, cl.CommandQueue] = {}
        """The transfers that never left a device, and the queues that they went through."""

    def choose_shared_tiles(self) -> set[int]:
        """The buffers to make `SharedTile`s: large tiles of CUDA arrays, unless the job keeps or releases them."""
        command_list = self._prepared.command_list
        chosen: set[int] = set()
        if self._prepared.is_on_one_queue:  # it has no caller's array on a device
            return chosen
        for index, command in enumerate(command_list.commands):
            if isinstance(command, Upload | Download) and command.nbytes >= FEWEST_SHARED_BYTES:
                array = self._storages[command.matrix].in_cuda(command.rect, isinstance(command, Download))
                is_served = array is not None and self._staging.cuda_mailboxes[command.device].serves(array.gpu)
                if is_served and index in self._prepared.sole_users:
                    chosen.add(command.tile.buffer)
        if chosen:
            chosen -= {number for tiles in command_list.kept.values() for _, number in tiles}
            chosen -= {command.buffer for command in command_list.commands if isinstance(command, Release)}
        return chosen

    def issue(self, index: int) -> None:
        command = self._commands[index]
        memory = self._direct_memory(index)
        if memory is None:
            if not self._carry_by_cuda(index):
                (self._stage_upload if isinstance(command, Upload) else self._stage_download)(index)
            return
        wait_for = self._status.wait_list(index)
        if isinstance(memory, DeviceRows):
            self._copy_on_device(index, memory, wait_for)
        else:
            self._await_turn(index)
            self._status.events[index] = []
            self._enqueue(index, command.rect, memory, wait_for)
        self._status.mark_issued(index)

    def _stage_upload(self, index: int) -> None:
        raise NotImplementedError

    def _stage_download(self, index: int) -> None:
        raise NotImplementedError

    def _direct_memory(self, index: int) -> Array | DeviceRows | None:
        """The first answer stands: uploads that share their staging must agree, even if a `pin` block ends between."""
        if index not in self._direct:
            self._direct.setdefault(index, self._find_direct_memory(self._commands[index]))
        return self._direct[index]

    def _find_direct_memory(self, command: Transfer) -> Array | DeviceRows | None:
        storage, down = self._storages[command.matrix], isinstance(command, Download)
        if storage.layout.dtype != command.dtype or (isinstance(command, Download) and command.triangle):
            return None
        return storage.direct(command.rect, self._prepared.devices[command.device], down)

    def _await_turn(self, index: int) -> None:
        """Hold a copy back until it is about to run. NVIDIA's driver can make a kernel that waits for another
        queue's kernel wait also for every copy that was enqueued before it.
        """
        if self._prepared.is_small or self._prepared.is_one_step or self._prepared.is_polled:
            return
        command = self._commands[index]
        if isinstance(command, Upload):
            uploads = self._latest_uploads[command.device]
            uploads.append(index)
            if len(uploads) > _UPLOADS_AHEAD:
                self._status.await_finished([uploads.popleft()])
        else:
            self._status.await_finished(command.after)

    def _await_storage(self, index: int) -> None:
        """The host is about to read the storage, so whatever writes it first must have finished."""
        for earlier in self._commands[index].after:
            if self._prepared.writes_storage(self._commands[earlier]):
                self._status.await_finished([earlier])

    def _copy_on_device(self, index: int, array: DeviceRows, wait_for: Events) -> None:
        command = self._commands[index]
        tile = self._rows(command, command.rect)
        target, source = (tile, array.rows) if isinstance(command, Upload) else (array.rows, tile)
        self.on_device[index] = array.queue
        self._status.started[index] = time.perf_counter()
        with array.lock:
            self._status.events[index] = copies.copy_on_device(array.queue, target, source, wait_for)
        array.queue.flush()

    def _carry_by_cuda(self, index: int) -> bool:
        """Do the whole transfer, if its storage is a CUDA array that the device's mailbox serves."""
        command, queue, status = self._commands[index], self._queues[index], self._status
        up, mailbox = isinstance(command, Upload), self._staging.cuda_mailboxes[command.device]
        array = self._storages[command.matrix].in_cuda(command.rect, not up)
        if array is None or not mailbox.serves(array.gpu):
            return False
        status.await_finished(command.after)  # CUDA cannot wait for OpenCL's events
        status.check()
        status.started[index] = time.perf_counter()
        rows = self._rows(command, command.rect)
        tile = self._pools[command.device].shared_tile(rows.buffer)
        # CUDA can have a tile only while OpenCL does not, so one that steps may be reading goes by the mailbox.
        is_free = index in self._prepared.sole_users
        if not (tile and is_free and tile.copy(array, rows, command.dtype, queue, up=up)):
            if (events := mailbox.carry(array, rows, command.dtype, queue, up=up)) is None:
                return False
            status.events[index] = events
        self.on_device[index] = queue
        self.staging_began[index], self.staging_ended[index] = status.started[index], time.perf_counter()
        status.mark_issued(index)
        return True

    def _enqueue(
        self, index: int, rect: Rect, array: Array, wait_for: Events, users: list[cl.Event] | None = None
    ) -> None:
        """Enqueue one copy between host memory and a part of the tile. Its event is also appended to `users`."""
        command, queue, status = self._commands[index], self._queues[index], self._status
        device, rows = self._prepared.devices[command.device], self._rows(command, rect)
        up = isinstance(command, Upload)
        copy: Callable[[cl.CommandQueue, Rows, Array, Events], cl.Event] = copies.upload if up else copies.download
        status.started[index] = status.started[index] or time.perf_counter()
        try:
            event = perform("upload" if up else "download", device, copy, queue, rows, array, wait_for)
            status.events[index].append(event)
            if users is not None:
                users.append(event)
            if not self._prepared.is_on_one_queue:
                queue.flush()
        except cl.Error as error:  # an upload that shares another's staging fails in that one's thread
            status.fail(index, error)
            raise StoppedError from None

    def _cut(self, index: int, nbytes: int) -> list[Rect]:
        command = self._commands[index]
        grain = self._storages[command.matrix].layout.grain
        return cut_into_chunks(command.rect, nbytes // command.dtype.itemsize, grain or (1, 1))

    def _read(self, command: Transfer, rect: Rect, staged: Array) -> None:
        perform("read", self._prepared.devices[command.device], self._storages[command.matrix].read, rect, staged)

    def _write(self, index: int, rect: Rect, staged: Array) -> None:
        command = self._commands[index]
        triangle = command.triangle if isinstance(command, Download) else None
        mask = _triangle_mask(triangle, rect.relative_to(command.rect)) if triangle else None
        self._status.check()
        perform(
            "write", self._prepared.devices[command.device], self._storages[command.matrix].write, rect, staged, mask
        )
        self.staging_ended[index] = time.perf_counter()

    def _rows(self, command: Transfer, rect: Rect) -> Rows:
        return Rows.of_tile(self._values[command.tile.buffer], command.tile, rect, command.dtype.itemsize)


@lru_cache(64)
def _triangle_mask(triangle: Triangle, rect: Rect) -> Mask:
    """Which elements of a part of a square lie in the triangle. Each row is a window on one run of booleans."""
    rows, cols = rect.shape
    col_less_row = np.arange(rect.left - rect.bottom + 1, rect.right - rect.top)
    inside = col_less_row <= 0 if triangle == "lower" else col_less_row >= 0
    return np.ndarray((rows, cols), bool, inside, rows - 1, (-1, 1))
