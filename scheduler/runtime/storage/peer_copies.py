"""The carrier between NVIDIA GPUs: tile ─OpenCL─▶ sender's mailbox ─CUDA─▶ receiver's mailbox ─OpenCL─▶ tile."""

import logging
import sys
from contextlib import suppress

import numpy as np
import pyopencl as cl

from blasgraph.decompose.rect import Rect
from blasgraph.scheduler.runtime.devices import cuda_bridge
from blasgraph.scheduler.runtime.devices.cuda_bridge import BridgeError, CudaGpu, SharedMemory
from blasgraph.scheduler.runtime.devices.device import Device
from blasgraph.scheduler.runtime.devices.forks import is_forked
from blasgraph.scheduler.runtime.storage import copies
from blasgraph.scheduler.runtime.storage.carriers import Carrier, Chunk, Routes, copy_rows, slot_bytes
from blasgraph.scheduler.runtime.storage.copies import Rows

_INBOX = -1
"""Beside its ring, each device has this one mailbox for what it receives."""

_PATTERN_SIDE = 512

_log = logging.getLogger(__name__)


class PeerCopies(Carrier):
    """A *mailbox* is a buffer that both OpenCL and CUDA can address. After any failure, later jobs use the relay."""

    is_direct = True

    def __init__(self) -> None:
        self._has_failed = False
        self._gpus: dict[Device, CudaGpu] = {}
        self._mailboxes: dict[tuple[Device, int], SharedMemory] = {}
        self._verified: set[tuple[Device, Device]] = set()

    def open(self, routes: Routes, nbytes: int) -> bool:
        if self._has_failed or not self._is_possible(routes):
            return False
        try:
            return all(self._open_route(*route, max(nbytes, _PATTERN_SIDE**2)) for route in routes)
        except (BridgeError, cl.Error) as error:
            self._give_up(error)
            return False

    def post(self, chunk: Chunk, queue: cl.CommandQueue, source: Rows) -> list[cl.Event]:
        return copy_rows(chunk.sender, queue, chunk.rows_in(self._mailboxes[chunk.sender, chunk.slot].buffer), source)

    def collect(self, chunk: Chunk, part: Rect, device: Device, queue: cl.CommandQueue, target: Rows) -> list[cl.Event]:
        if not self._has_failed:
            try:
                return self._collect_by_cuda(chunk, part, device, queue, target)
            except BridgeError as error:
                self._give_up(error)
        # The job that is running still gets its chunks, through the host.
        values, mailbox = np.empty(part.shape, np.uint8), self._mailboxes[chunk.sender, chunk.slot]
        copies.copy_any_rows(chunk.sender.untimed_queue, chunk.rows_in(mailbox.buffer).piece(part), values, up=False)
        return [copies.upload(queue, target, values, None)]

    def close(self) -> None:
        owners: list[SharedMemory | CudaGpu] = [*self._mailboxes.values(), *self._gpus.values()]
        self._mailboxes, self._gpus = {}, {}
        for owner in owners:
            with suppress(BridgeError, cl.Error):
                owner.close()

    def __del__(self) -> None:
        """OpenCL's objects free themselves when a scheduler is dropped without `close`. CUDA's do not."""
        if not is_forked() and not sys.is_finalizing():
            self.close()

    def _collect_by_cuda(
        self, chunk: Chunk, part: Rect, device: Device, queue: cl.CommandQueue, target: Rows
    ) -> list[cl.Event]:
        outbox, inbox = self._mailboxes[chunk.sender, chunk.slot], self._mailboxes[device, _INBOX]
        start, nbytes = part.top * chunk.width, part.shape[0] * chunk.width
        self._gpus[device].copy(inbox.address + start, outbox.address + start, nbytes)
        events = copy_rows(device, queue, target, chunk.rows_in(inbox.buffer).piece(part))
        for event in events:  # the next chunk needs the inbox
            event.wait()
        return events

    def _is_possible(self, routes: Routes) -> bool:
        strangers = {device for route in routes for device in route} - self._gpus.keys()
        return all(cuda_bridge.can_import_memory(device.handle) and cuda_bridge.is_installed() for device in strangers)

    def _open_route(self, sender: Device, receiver: Device, nbytes: int) -> bool:
        is_new = (sender, receiver) not in self._verified
        if is_new and not self._gpu(receiver).can_reach(self._gpu(sender)):
            return False
        for slot in range(self.slots):
            self._mailbox(sender, slot, nbytes).open_to(self._gpu(receiver))
        self._mailbox(receiver, _INBOX, nbytes)
        if is_new:
            self._verify(sender, receiver)
            self._verified.add((sender, receiver))
        return True

    def _gpu(self, device: Device) -> CudaGpu:
        if device not in self._gpus:
            self._gpus[device] = CudaGpu(cuda_bridge.ordinal_of(device.handle))
        return self._gpus[device]

    def _mailbox(self, device: Device, slot: int, nbytes: int) -> SharedMemory:
        key = device, slot
        if key in self._mailboxes and self._mailboxes[key].buffer.size < nbytes:
            self._mailboxes.pop(key).close()
        if key not in self._mailboxes:
            self._mailboxes[key] = SharedMemory(self._gpu(device), device.context, slot_bytes(nbytes))
        return self._mailboxes[key]

    def _verify(self, sender: Device, receiver: Device) -> None:
        """Some machines' peer copies report success and deliver nothing, so random bytes must make the trip first.

        Two patterns take the same slot, in case a driver keeps a copy of a mailbox.
        """
        chunk, whole = Chunk(sender, 0, _PATTERN_SIDE, _PATTERN_SIDE), Rect.whole(_PATTERN_SIDE, _PATTERN_SIDE)
        source, target = chunk.new_rows_on(sender), chunk.new_rows_on(receiver)
        for part in whole, Rect(1, _PATTERN_SIDE - 1, 8, _PATTERN_SIDE - 8):
            pattern = np.random.default_rng().integers(0, 256, whole.shape, np.uint8)
            arrived = np.empty(part.shape, np.uint8)
            copies.copy_any_rows(sender.untimed_queue, source, pattern, up=True)
            for event in self.post(chunk, sender.untimed_queue, source):
                event.wait()
            self._collect_by_cuda(chunk, part, receiver, receiver.untimed_queue, target.piece(part))
            copies.copy_any_rows(receiver.untimed_queue, target.piece(part), arrived, up=False)
            if not np.array_equal(arrived, pattern[part.slices]):
                raise BridgeError(f"a test pattern from device {sender.index} reached device {receiver.index} damaged")

    def _give_up(self, error: Exception) -> None:
        if not self._has_failed:
            self._has_failed = True
            _log.warning("tiles will pass between the GPUs through the host, since peer copies failed: %s", error)
