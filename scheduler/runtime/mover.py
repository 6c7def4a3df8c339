"""Enqueues uploads and downloads: directly where the device can reach the data, else in chunks through a ring."""

import threading
import time
from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from itertools import product
from typing import Any

import numpy as np
import pyopencl as cl
from numpy.typing import NDArray

from blasgraph.decompose.rect import Rect
from blasgraph.scheduler.errors import DeviceError
from blasgraph.scheduler.memory.commands import CommandList, Download, Transfer, Upload
from blasgraph.scheduler.planning.cost import chunk_bytes
from blasgraph.scheduler.runtime import copies
from blasgraph.scheduler.runtime.board import Board, CommandError
from blasgraph.scheduler.runtime.copies import Events, Rows
from blasgraph.scheduler.runtime.device import Device, new_queue
from blasgraph.scheduler.runtime.homes import DevicePart, Home, HostPart
from blasgraph.scheduler.runtime.staging import Ring, Staging, StagingSlot
from blasgraph.scheduler.runtime.workspace import Workspace

Delegate = Callable[[int, Callable[[], None]], None]
"""Runs a chore for a command, on a copier thread or at once."""

_UPLOADS_AHEAD = 2
"""One runs while the next waits, so the link never idles."""


class Mover:
    def __init__(
        self,
        command_list: CommandList,
        homes: Mapping[str, Home],
        devices: Sequence[Device],
        workspace: Workspace,
        board: Board,
        staging: Staging,
    ) -> None:
        self._commands, self._homes, self._devices = command_list.commands, homes, devices
        self._workspace, self._board, self._staging = workspace, board, staging
        self._chunk_bytes = chunk_bytes(command_list.bytes_moved)
        self._lock = threading.Lock()
        self._foreign_lock = threading.Lock()
        self._chunks_left: dict[int, int] = {}
        self._latest_uploads: defaultdict[int, deque[int]] = defaultdict(deque)
        self._followers: defaultdict[int, list[int]] = defaultdict(list)
        for index, command in enumerate(self._commands):
            if isinstance(command, Upload) and command.leader is not None and self._shares_staging(command):
                self._followers[command.leader].append(index)
        self.array_queues: dict[cl.Context, cl.CommandQueue] = {}
        """All access to callers' device arrays goes through one queue, so no two devices write a buffer at once."""
        self.on_device: set[int] = set()

    def move(self, index: int, command: Transfer, delegate: Delegate) -> None:
        up = isinstance(command, Upload)
        part = self._homes[command.matrix].part(command.rect, not up)
        if self._is_direct(command, part):
            self._move_directly(index, command, part, up)
        elif not isinstance(command, Upload):
            self._stage_download(index, command, delegate)
        elif command.leader is None or not self._shares_staging(command):
            self._stage_uploads([index, *self._followers.get(index, ())], delegate)

    def _is_direct(self, command: Transfer, part: HostPart | DevicePart) -> bool:
        device = self._devices[command.device]
        if isinstance(part, DevicePart):
            reachable = part.buffer.context == device.context
            return reachable and part.dtype == command.dtype and part.extent.has_plain_rows()
        reachable = self._workspace.small or part.pinned or device.shares_host_memory
        return reachable and part.array.dtype == command.dtype and copies.has_plain_rows(part.array)

    def _shares_staging(self, upload: Upload) -> bool:
        assert upload.leader is not None
        part = self._homes[upload.matrix].part(upload.rect, False)
        return not self._is_direct(upload, part) and not self._is_direct(self._transfer(upload.leader), part)

    def _move_directly(self, index: int, command: Transfer, part: HostPart | DevicePart, up: bool) -> None:
        wait_for = self._board.wait_list(command)
        if isinstance(part, HostPart):
            if not self._workspace.small:
                self._await_turn(index, command)
            self._enqueue(index, command.rect, part.array, wait_for)
        else:
            queue = self._array_queue(part.buffer.context, self._devices[command.device].handle)
            tile, array = self._rows(index, command.rect), Rows.of_part(part)
            self.on_device.add(index)
            self._board.started[index] = time.perf_counter()
            with self._foreign_lock:
                events = copies.copy_on_device(queue, *((tile, array) if up else (array, tile)), wait_for)
            self._board.events[index] += events
            queue.flush()
        self._board.mark_issued(index)

    def _await_turn(self, index: int, command: Transfer) -> None:
        """Hold a copy back until it is about to run. NVIDIA's driver can make a kernel that waits for another
        queue's kernel wait also for every copy that was enqueued before it.
        """
        if isinstance(command, Upload):
            uploads = self._latest_uploads[command.device]
            uploads.append(index)
            if len(uploads) > _UPLOADS_AHEAD:
                self._board.await_finished(uploads.popleft())
        else:
            self._board.await_finished(*command.after)

    def _stage_uploads(self, indices: list[int], delegate: Delegate) -> None:
        """One staging copy serves all these uploads of the same data."""
        command = self._transfer(indices[0])
        wait_lists = [self._board.wait_list(self._commands[index]) for index in indices]
        for earlier in command.after:
            if isinstance(self._commands[earlier], Download):  # the host is about to read what that wrote
                self._board.await_finished(earlier)
        self._board.staging_began |= dict.fromkeys(indices, time.perf_counter())

        def stage(chunk: Rect, slot: StagingSlot) -> None:
            try:
                self._board.check()
                staged = _shaped(slot, chunk, command)
                self._read_home(command, chunk, staged)
                for index, wait_for in zip(indices, wait_lists, strict=True):
                    self._enqueue(index, chunk, staged, wait_for, slot.readers)
            finally:
                self._staging.up.release(slot)
            self._finish_chunk(indices)

        for chunk, slot in self._chunks(indices[0], self._staging.up):
            delegate(indices[0], partial(stage, chunk, slot))

    def _stage_download(self, index: int, command: Transfer, delegate: Delegate) -> None:
        wait_for = self._board.wait_list(command)
        self._await_turn(index, command)  # which also keeps slots and copiers free while the kernels run

        def deliver(chunk: Rect, slot: StagingSlot) -> None:
            try:
                slot.readers[0].wait()
                self._board.check()
                self._write_home(command, chunk, _shaped(slot, chunk, command))
                self._board.staging_ended[index] = time.perf_counter()
            finally:
                self._staging.down.release(slot)
            self._finish_chunk([index])

        for chunk, slot in self._chunks(index, self._staging.down):
            try:
                self._enqueue(index, chunk, _shaped(slot, chunk, command), wait_for, slot.readers)
            except BaseException:
                self._staging.down.release(slot)
                raise
            delegate(index, partial(deliver, chunk, slot))

    def _chunks(self, index: int, ring: Ring) -> Iterator[tuple[Rect, StagingSlot]]:
        command = self._transfer(index)
        top, bottom, left, right = command.rect
        elements = self._chunk_bytes // command.dtype.itemsize
        cols = min(right - left, elements)
        rows = -(-(bottom - top) // -(-(bottom - top) // (elements // cols)))  # equal chunks, with no sliver at the end
        corners = list(product(range(top, bottom, rows), range(left, right, cols)))
        self._chunks_left[index] = len(corners)
        for row, col in corners:
            self._board.check()
            yield Rect(row, min(row + rows, bottom), col, min(col + cols, right)), ring.acquire()

    def _finish_chunk(self, indices: Sequence[int]) -> None:
        with self._lock:
            self._chunks_left[indices[0]] -= 1
            done = not self._chunks_left[indices[0]]
        for index in indices if done else ():
            self._board.mark_issued(index)

    def _enqueue(
        self, index: int, rect: Rect, array: NDArray[Any], wait_for: Events, users: list[cl.Event] | None = None
    ) -> None:
        command = self._commands[index]
        queue, rows = self._workspace.queue(command), self._rows(index, rect)
        self._board.started[index] = self._board.started[index] or time.perf_counter()
        try:
            event = copies.copy_with_host(queue, rows, array, wait_for, up=isinstance(command, Upload))
            self._board.events[index].append(event)
            if users is not None:
                users.append(event)
            queue.flush()
        except cl.Error as error:
            raise CommandError(index) from error

    def _read_home(self, command: Transfer, rect: Rect, staged: NDArray[Any]) -> None:
        part = self._homes[command.matrix].part(rect, False)
        if isinstance(part, HostPart):
            np.copyto(staged, part.array, casting="unsafe")  # the front end checked the cast
        else:
            self._through_array_queue(copies.read_part, part, staged)

    def _write_home(self, command: Transfer, rect: Rect, staged: NDArray[Any]) -> None:
        part = self._homes[command.matrix].part(rect, True)
        if isinstance(part, HostPart):
            np.copyto(part.array, staged)
        else:
            self._through_array_queue(copies.write_part, part, staged)

    def _through_array_queue(
        self, copy: Callable[[cl.CommandQueue, DevicePart, NDArray[Any]], None], part: DevicePart, staged: NDArray[Any]
    ) -> None:
        context = part.buffer.context
        try:
            queue = self._array_queue(context, context.devices[0])
            with self._foreign_lock:
                copy(queue, part, staged)
        except cl.Error as error:  # none of the scheduler's devices is to blame
            raise DeviceError(f"a pyopencl array could not be copied: {error}") from error

    def _array_queue(self, context: cl.Context, handle: cl.Device) -> cl.CommandQueue:
        with self._lock:
            if context not in self.array_queues:
                self.array_queues[context] = new_queue(context, handle)
            return self.array_queues[context]

    def _rows(self, index: int, rect: Rect) -> Rows:
        command = self._transfer(index)
        return Rows.of_tile(
            self._workspace.buffer(command.tile.buffer, index), command.tile, rect, command.dtype.itemsize
        )

    def _transfer(self, index: int) -> Transfer:
        command = self._commands[index]
        assert isinstance(command, Transfer)
        return command


def _shaped(slot: StagingSlot, chunk: Rect, command: Transfer) -> NDArray[Any]:
    return np.ndarray(chunk.shape, command.dtype, slot.memory)
