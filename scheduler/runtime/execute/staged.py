"""The two ways to stage transfers: one after the other for a small job, and as a stream of chunks for a large one."""

import threading
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np

from blasgraph.decompose.rect import Rect
from blasgraph.scheduler.memory.commands import Upload
from blasgraph.scheduler.planning.cost.hardware import chunk_bytes
from blasgraph.scheduler.runtime.execute.job_threads import JobThreads
from blasgraph.scheduler.runtime.execute.transfers import TransferContext, Transfers
from blasgraph.scheduler.runtime.hook import perform
from blasgraph.scheduler.runtime.memory.staging import Ring, StagingSlot
from blasgraph.scheduler.runtime.storage import copies
from blasgraph.scheduler.runtime.storage.interface import Array
from blasgraph.scheduler.runtime.storage.pins import loans

_PLACE_ALIGNMENT = 256


class SmallTransfers(Transfers):
    """Each transfer has its own place in its device's staging area, and is one copy for the driver.

    Some drivers stage a small plain array faster than that, and then get the array itself.
    """

    _used_bytes = 0

    def issue(self, index: int) -> None:
        # An ordinary array may share a page with one that is pinned in place, and a driver may refuse such a mixture.
        if loans.active or not (index in self._prepared.driver_staged and self._leave_to_driver(index)):
            super().issue(index)

    def _leave_to_driver(self, index: int) -> bool:
        """Do the whole transfer, if its storage is a plain array."""
        command, status = self._commands[index], self._status
        up = type(command) is Upload
        array = self._storages[command.matrix].in_host(command.rect, command.dtype, not up)
        if array is None:
            return False
        if not up:
            self._await_earlier(index)
            status.check()
        copy = copies.upload_ordinary if up else copies.download_ordinary
        device, rows = self._prepared.device_of[index], self._rows(command, command.rect)
        status.started[index] = time.perf_counter()
        event = perform("upload" if up else "download", device, copy, self._queues[index], rows, array, None)
        status.events[index] = [event]
        status.issued[index] = True
        return True

    def _await_earlier(self, index: int) -> None:
        """A command that failed has left garbage, which must not reach the storage."""
        for earlier in range(index):
            if self._status.events[earlier]:
                self._status.await_events(earlier)

    def _stage_upload(self, index: int) -> None:
        command, staged, wait_for = self._commands[index], self._place(index), self._status.wait_list(index)
        self._await_storage(index)
        self.staging_began[index] = time.perf_counter()
        self._copy_in_chunks(index, staged, partial(self._read, command))
        self._enqueue(index, command.rect, staged, wait_for)
        self._status.mark_issued(index)

    def _stage_download(self, index: int) -> None:
        rect, staged = self._commands[index].rect, self._place(index)
        self._enqueue(index, rect, staged, self._status.wait_list(index))
        self._await_earlier(index + 1)
        self._copy_in_chunks(index, staged, partial(self._write, index))
        self._status.mark_issued(index)

    def _copy_in_chunks(self, index: int, staged: Array, copy: Callable[[Rect, Array], None]) -> None:
        """Share the host's copy among threads. They call no driver, since that would make them wait for the GIL."""
        rect, nbytes = self._commands[index].rect, staged.nbytes
        if nbytes < 1.5 * chunk_bytes(nbytes):
            copy(rect, staged)
            return
        chunks = self._cut(index, max(chunk_bytes(nbytes), nbytes // self._staging.copier_count))
        own, *others = (partial(copy, chunk, staged[chunk.relative_to(rect).slices]) for chunk in chunks)
        threads = JobThreads(self._status)
        try:
            for chore in others:
                threads.start(self._staging.copiers, index, chore)
            own()
        finally:
            threads.join()
        self._status.check()

    def _place(self, index: int) -> Array:
        command = self._commands[index]
        self._status.events[index] = []
        nbytes = self._prepared.command_list.bytes_to_and_from_storage + len(self._commands) * _PLACE_ALIGNMENT
        area = self._staging.area(self._prepared.devices[command.device], nbytes)
        staged: Array = np.ndarray(command.rect.shape, command.dtype, area, self._used_bytes)
        self._used_bytes += staged.nbytes + -staged.nbytes % _PLACE_ALIGNMENT
        return staged


class RingTransfers(Transfers):
    """Chunks pass through the slots of a ring, and copier threads fill and empty those."""

    def __init__(self, context: TransferContext, threads: JobThreads) -> None:
        super().__init__(context)
        self._threads = threads
        self._chunk_bytes = chunk_bytes(self._prepared.command_list.bytes_moved)
        self._chunks_left: dict[int, int] = {}
        self._counting = threading.Lock()

    def _stage_upload(self, index: int) -> None:
        """One staging copy serves all the devices that upload the same data."""
        command, status = self._commands[index], self._status
        assert isinstance(command, Upload)
        if command.leader is not None and self._is_staged(command.leader):
            return
        indices = [index, *filter(self._is_staged, self._prepared.sharers.get(index, ()))]
        wait_lists = [status.wait_list(each) for each in indices]
        self._await_storage(index)
        for each in indices:
            status.events[each], self.staging_began[each] = [], time.perf_counter()

        def stage(chunk: Rect, slot: StagingSlot) -> None:
            try:
                status.check()
                staged = self._shaped(index, chunk, slot)
                self._read(command, chunk, staged)
                for each, wait_for in zip(indices, wait_lists, strict=True):
                    self._enqueue(each, chunk, staged, wait_for, slot.copies)
            finally:
                self._staging.up.release(slot)
            self._finish_chunk(indices)

        for chunk, slot in self._chunks(index, self._staging.up):
            self._threads.start(self._staging.copiers, index, partial(stage, chunk, slot))

    def _stage_download(self, index: int) -> None:
        wait_for = self._status.wait_list(index)
        self._await_turn(index)  # which also keeps slots and copiers free while the kernels run
        self._status.events[index] = []

        def deliver(chunk: Rect, staged: Array, slot: StagingSlot) -> None:
            try:
                slot.copies[0].wait()
                self._write(index, chunk, staged)
            finally:
                self._staging.down.release(slot)
            self._finish_chunk([index])

        for chunk, slot in self._chunks(index, self._staging.down):
            try:
                staged = self._shaped(index, chunk, slot)
                self._enqueue(index, chunk, staged, wait_for, slot.copies)
            except BaseException:
                self._staging.down.release(slot)
                raise
            self._threads.start(self._staging.copiers, index, partial(deliver, chunk, staged, slot))

    def _is_staged(self, index: int) -> bool:
        return self._direct_memory(index) is None

    def _chunks(self, index: int, ring: Ring) -> Iterator[tuple[Rect, StagingSlot]]:
        chunks = self._cut(index, self._chunk_bytes)
        self._chunks_left[index] = len(chunks)
        for chunk in chunks:
            self._status.check()
            yield chunk, ring.acquire()

    def _finish_chunk(self, indices: Sequence[int]) -> None:
        with self._counting:
            self._chunks_left[indices[0]] -= 1
            done = not self._chunks_left[indices[0]]
        for index in indices if done else ():
            self._status.mark_issued(index)

    def _shaped(self, index: int, chunk: Rect, slot: StagingSlot) -> Array:
        """An array for the chunk, in the slot. A file's block that is larger gets ordinary memory, to stay whole."""
        dtype = self._commands[index].dtype
        return np.ndarray(chunk.shape, dtype, slot.memory if chunk.size * dtype.itemsize <= slot.memory.size else None)
