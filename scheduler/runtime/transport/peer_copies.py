"""The carrier between NVIDIA GPUs: tile ─OpenCL─▶ sender's mailbox ─CUDA─▶ receiver's mailbox ─OpenCL─▶ tile."""

import logging
import sys
from collections.abc import Callable, Collection
from contextlib import closing, suppress
from functools import cache
from itertools import permutations

import numpy as np
import pyopencl as cl

from blasgraph.decompose.rect import Rect
from blasgraph.scheduler.runtime.devices.cuda import bridge as cuda_bridge
from blasgraph.scheduler.runtime.devices.cuda.bridge import BridgeError, CudaGpu, TrialGpu, can_reach, find_ordinal
from blasgraph.scheduler.runtime.devices.cuda.shared_memory import SharedMemory
from blasgraph.scheduler.runtime.devices.device import Device
from blasgraph.scheduler.runtime.devices.forks import is_forked
from blasgraph.scheduler.runtime.pauses import Pauses
from blasgraph.scheduler.runtime.storage import copies
from blasgraph.scheduler.runtime.storage.copies import Rows
from blasgraph.scheduler.runtime.transport.carriers import Carrier, Chunk, Relay, Routes, copy_rows, slot_bytes
from blasgraph.scheduler.runtime.transport.cuda_trials import ROUTE_PATTERN_BYTES, route_rate, verify_route

_INBOX = -1
"""Beside its ring, each device has this one mailbox for what it receives."""

_log = logging.getLogger(__name__)


class _CudaCopies(Carrier):
    """A *mailbox* is a buffer that both OpenCL and CUDA can address. Each receiver must be able to reach its sender."""

    is_direct = True

    def __init__(self, open_gpu: Callable[[int], CudaGpu]) -> None:
        self._open_gpu = open_gpu
        self._gpus: dict[Device, CudaGpu] = {}
        self._mailboxes: dict[tuple[Device, int], SharedMemory] = {}

    def open(self, routes: Routes, nbytes: int) -> bool:
        for sender, receiver in routes:
            for slot in range(self.slots):
                self._mailbox(sender, slot, nbytes).open_to(self._gpu(receiver))
            self._mailbox(receiver, _INBOX, nbytes)
        return True

    def post(self, chunk: Chunk, queue: cl.CommandQueue, source: Rows) -> list[cl.Event]:
        with self._mailboxes[chunk.sender, chunk.slot].for_opencl(queue) as outbox:
            return copy_rows(chunk.sender, queue, chunk.rows_in(outbox), source)

    def fetch(self, chunk: Chunk, part: Rect, device: Device) -> Pauses:
        outbox, inbox = self._mailboxes[chunk.sender, chunk.slot], self._mailboxes[device, _INBOX]
        start, nbytes = part.top * chunk.width, part.shape[0] * chunk.width
        yield lambda: inbox.is_released() and outbox.is_released()
        with inbox.for_cuda() as there, outbox.for_cuda() as here:
            yield from self._gpus[device].copying(there + start, here + start, nbytes)

    def collect(self, chunk: Chunk, part: Rect, device: Device, queue: cl.CommandQueue, target: Rows) -> list[cl.Event]:
        with self._mailboxes[device, _INBOX].for_opencl(queue) as buffer:
            return copy_rows(device, queue, target, chunk.rows_in(buffer).piece(part))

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

    def _gpu(self, device: Device) -> CudaGpu:
        if device not in self._gpus:
            self._gpus[device] = self._open_gpu(find_ordinal(device))
        return self._gpus[device]

    def _mailbox(self, device: Device, slot: int, nbytes: int) -> SharedMemory:
        key = device, slot
        if key in self._mailboxes and self._mailboxes[key].buffer.size < nbytes:
            self._mailboxes.pop(key).close()
        if key not in self._mailboxes:
            self._mailboxes[key] = SharedMemory(self._gpu(device), device, slot_bytes(nbytes))
        return self._mailboxes[key]


class PeerCopies(_CudaCopies):
    """It serves only the routes that have passed a trial. After any failure, later jobs use the relay."""

    def __init__(self, *, within_a_gpu: bool) -> None:
        """Contexts on one GPU take turns, and each of a chunk's three copies waits for one. The relay's need none."""
        super().__init__(CudaGpu)
        self._within_a_gpu = within_a_gpu
        self._has_failed = False
        self._has_passed: dict[tuple[Device, Device], bool] = {}

    def open(self, routes: Routes, nbytes: int) -> bool:
        if self._has_failed or not all(self._has_passed.get(route, True) for route in routes):
            return False
        try:
            if not all(route in self._has_passed for route in routes):
                devices = dict.fromkeys(device for route in routes for device in route)
                if not (_can_share_memory(devices) and all(self._are_peers(*route) for route in routes)):
                    return False
                # A trial's contexts are slow to open, so it takes in the routes that later jobs may want.
                untried = (route for route in permutations(devices, 2) if route not in self._has_passed)
                self._has_passed |= _trial([route for route in untried if self._are_peers(*route)])
            return all(self._has_passed[route] for route in routes) and super().open(routes, nbytes)
        except (BridgeError, cl.Error) as error:
            self._give_up(error)
            return False

    def post(self, chunk: Chunk, queue: cl.CommandQueue, source: Rows) -> list[cl.Event]:
        try:
            return super().post(chunk, queue, source)
        except BridgeError as error:
            self._give_up(error)
            raise

    def fetch(self, chunk: Chunk, part: Rect, device: Device) -> Pauses:
        try:
            if not self._has_failed:
                yield from super().fetch(chunk, part, device)
        except BridgeError as error:
            self._give_up(error)
        outbox = self._mailboxes[chunk.sender, chunk.slot]
        while self._has_failed and not outbox.is_free_of_cuda():
            yield outbox.is_free_of_cuda

    def collect(self, chunk: Chunk, part: Rect, device: Device, queue: cl.CommandQueue, target: Rows) -> list[cl.Event]:
        if not self._has_failed:
            try:
                return super().collect(chunk, part, device, queue, target)
            except BridgeError as error:
                self._give_up(error)
        # The job that is running still gets its chunks, through the host.
        values, senders_queue = np.empty(part.shape, np.uint8), chunk.sender.untimed_queue
        with self._mailboxes[chunk.sender, chunk.slot].for_opencl(senders_queue) as outbox:
            copies.copy_any_rows(senders_queue, chunk.rows_in(outbox).piece(part), values, up=False)
        return [copies.upload(queue, target, values, None)]

    def _are_peers(self, sender: Device, receiver: Device) -> bool:
        here, there = find_ordinal(sender), find_ordinal(receiver)
        return self._within_a_gpu if here == there else can_reach(there, here)

    def _give_up(self, error: Exception) -> None:
        if not self._has_failed:
            self._has_failed = True
            _log.warning("tiles will pass between the GPUs through the host, since peer copies failed: %s", error)


def _can_share_memory(devices: Collection[Device]) -> bool:
    return all(cuda_bridge.can_import_memory(device.handle) for device in devices) and cuda_bridge.is_installed()


def _trial(routes: Routes) -> dict[tuple[Device, Device], bool]:
    """Whether each route beats the relay. One within a GPU that was opened twice has no link that could be slow."""
    has_passed = {}
    with closing(_CudaCopies(cache(TrialGpu))) as direct, closing(Relay()) as relay:
        for route in routes:
            sender, receiver = route
            is_link = find_ordinal(sender) != find_ordinal(receiver)
            direct.open([route], max(ROUTE_PATTERN_BYTES, direct.chunk_bytes * is_link))
            verify_route(direct, *route)
            has_passed[route] = not is_link or route_rate(direct, *route) > route_rate(relay, *route)
            if not has_passed[route]:
                _log.info("the relay beats peer copies from device %d to device %d", sender.index, receiver.index)
    return has_passed
