"""The one door to the runtime. The front end uses the names in `__all__`, the storages, and nothing else."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from functools import partial
from typing import Any

import numpy as np
import pyopencl as cl
from numpy.typing import NDArray

from blasgraph.decompose.rect import Rect
from blasgraph.decompose.view import DType
from blasgraph.scheduler.plan_and_trace import Plan
from blasgraph.scheduler.planning.place.policies import Policy
from blasgraph.scheduler.runtime.devices.cuda.bridge import ordinal_of
from blasgraph.scheduler.runtime.devices.device import Device, allocator_among
from blasgraph.scheduler.runtime.devices.device_set import DeviceSet
from blasgraph.scheduler.runtime.devices.discovery import DeviceChoice, find_devices, select_devices
from blasgraph.scheduler.runtime.devices.embedded import expose_embedded_runtime
from blasgraph.scheduler.runtime.devices.forks import begin_using_opencl, is_forked
from blasgraph.scheduler.runtime.devices.opening import open_devices
from blasgraph.scheduler.runtime.devices.speed.rates import Rates
from blasgraph.scheduler.runtime.execute.executor import Resources
from blasgraph.scheduler.runtime.jobs.dispatcher import Dispatcher
from blasgraph.scheduler.runtime.jobs.failures import Failures
from blasgraph.scheduler.runtime.jobs.intake import Intake
from blasgraph.scheduler.runtime.jobs.job import Job, plan_of
from blasgraph.scheduler.runtime.jobs.leaving import attend_at_exit
from blasgraph.scheduler.runtime.jobs.pinned_block import pinned_block
from blasgraph.scheduler.runtime.jobs.runner import Progress, Runner
from blasgraph.scheduler.runtime.jobs.segments import Operator
from blasgraph.scheduler.runtime.jobs.tape import Tape
from blasgraph.scheduler.runtime.jobs.waiting.order import MemoryUse
from blasgraph.scheduler.runtime.memory.pool import BufferPool
from blasgraph.scheduler.runtime.memory.resident import Resident
from blasgraph.scheduler.runtime.memory.residents import Residents
from blasgraph.scheduler.runtime.memory.snapshots import snapshot
from blasgraph.scheduler.runtime.memory.staging import Staging
from blasgraph.scheduler.runtime.plans.binding import Binding, Storages
from blasgraph.scheduler.runtime.plans.cache import Plans
from blasgraph.scheduler.runtime.recording.recorder import Recording
from blasgraph.scheduler.runtime.storage.interface import StridedStorage
from blasgraph.scheduler.runtime.storage.pins.pinned import allocate_in_place, allocate_pinned, bytes_allocated_by
from blasgraph.scheduler.runtime.storage.pins.pinner import Pinner
from blasgraph.scheduler.runtime.threads import DeferredInterrupts, WorkerPool
from blasgraph.scheduler.runtime.transport.link_rates import link_rates

__all__ = [
    "TRIAL_TILE",
    "Binding",
    "DeferredInterrupts",
    "DeviceChoice",
    "Engine",
    "Job",
    "Operator",
    "Recording",
    "Resident",
    "Storages",
    "begin_using_opencl",
    "expose_embedded_runtime",
    "find_devices",
    "open_device_set",
    "select_devices",
]

TRIAL_TILE = 4096

Calibrate = Callable[["Engine"], Rates]
"""Measures the rates of an engine's one device by running jobs on it."""


class Engine:
    """Owns a scheduler's devices, plans and jobs. None of them refers back to it, so dropping it frees them at once."""

    def __init__(self, devices: DeviceSet, policy: Policy, tile: int | None, progress: Progress | None = None) -> None:
        members, workers = devices.members, WorkerPool("worker")
        pools = [BufferPool(device) for device in members]
        self.devices, self.residents = devices, Residents(pools)
        self.resources = Resources(members, pools, self.residents, Staging(members), workers)
        self._plans = Plans(devices, policy, tile)
        self._failures, self._pinner = Failures(), Pinner(members)
        runner = Runner(devices, self._plans, self.resources, self._failures, progress)
        self._dispatcher = Dispatcher(len(members), runner, self._failures, workers)
        self._intake = Intake(devices, self._plans, self._dispatcher, self.residents)
        self.tape = Tape(self._intake, self.residents, len(members))
        self.check_usable = self._intake.check_usable
        attend_at_exit(self._dispatcher)

    def plan(self, binding: Binding) -> Plan:
        self.tape.flush()
        return plan_of(self._intake.planned(binding, is_blocking=True), self.devices)

    def submit(self, binding: Binding, gates: Sequence[cl.Event] = ()) -> Job:
        self.tape.flush()
        submission = self._intake.planned(binding, gates, is_blocking=False)
        job = Job(submission, self._dispatcher, self.tape, self.devices)
        with DeferredInterrupts(submission.abort):
            self._intake.enter(submission)
        return job

    def run(self, binding: Binding, gates: Sequence[cl.Event] = ()) -> object:
        if ride := self.tape.flush_to_wait(None if gates else binding):
            return ride.result
        submission = self._intake.planned(binding, gates, is_blocking=True)
        with DeferredInterrupts(submission.abort):
            self._dispatcher.run(submission)
        if submission.error is None:
            return submission.result
        self._dispatcher.note_seen(submission)
        try:
            raise submission.error
        finally:
            submission.error = None  # its traceback refers to the submission, and would keep the operands alive

    def wait(self) -> None:
        begin_using_opencl()
        self.tape.flush_to_wait()
        self._dispatcher.wait(self._dispatcher.unfinished())
        if error := self._failures.first_unseen():
            raise error

    def record(self) -> AbstractContextManager[Recording]:
        self.check_usable()
        return self._intake.recorder.record(self.tape.flush)

    def pin(self, arrays: Sequence[NDArray[Any]]) -> AbstractContextManager[None]:
        self.check_usable()
        return pinned_block(arrays, self._pinner)

    def allocate_pinned(self, nbytes: int) -> NDArray[np.uint8]:
        if (array := allocate_in_place(self._pinner, nbytes)) is not None:
            return array
        device = allocator_among(self.devices.members)
        self._leave_room(device, nbytes)
        try:
            return allocate_pinned(device.queues["upload"], nbytes)
        except MemoryError:
            self._leave_room(device, 0)
            raise

    def pin_staging(self) -> None:
        """Allocate all staging slots now. Otherwise the first large jobs do that, and run slower."""
        self.resources.staging.up.make()
        self.resources.staging.down.make()

    def snapshot(self, array: NDArray[Any], dtype: DType) -> NDArray[Any]:
        """A copy that is soon to be uploaded."""
        self.check_usable()
        staging = self.resources.staging
        with staging.expecting_upload(array.size * dtype.itemsize):
            return snapshot(array, dtype, staging.copiers, staging.copier_count)

    def is_settled(self, array: StridedStorage) -> bool:
        """Whether the host may read this memory: no job is still to write it, or has failed to."""
        uses = [MemoryUse(extent, reads=True, writes=False) for extent in (array.extent, *array.other_extents())]
        return not self._dispatcher.predecessors(uses) and self._failures.are_intact(uses)

    def cuda_gpu_holding(self, resident: Resident, rect: Rect) -> int | None:
        """CUDA's number for the GPU that has most of the rectangle. None if CUDA knows none of the devices."""
        self.tape.flush()
        gpus = [device for device in self.devices.members if not device.failure and ordinal_of(device) is not None]
        return ordinal_of(max(gpus, key=partial(resident.bytes_at_hand, rect))) if gpus else None

    def cancel_jobs_behind_user_events(self) -> None:
        if not is_forked():
            self._dispatcher.cancel_jobs_behind_user_events()

    def close(self, *, abort: bool = False) -> None:
        """Wait for the jobs, or with `abort` stop them, then release the threads and the devices."""
        if self._intake.is_closed or is_forked():
            return
        try:
            if not abort:
                self.tape.flush()
            self._dispatcher.close(abort=abort)
        except BaseException:
            self._dispatcher.close(abort=True)
            raise
        finally:
            self._release_devices()

    def _leave_room(self, allocator: Device, more_bytes: int) -> None:
        if allocator.leave_room_for(bytes_allocated_by(allocator) + more_bytes):
            self.devices.revision += 1
            self.resources.pools[allocator.index].clear()

    def _release_devices(self) -> None:
        if not self._intake.is_closed:
            self._intake.is_closed = True
            self.tape.close()
            self.resources.staging.close()
            self._pinner.close()
            self._plans.clear()
            self.residents.close()
            for pool, device in zip(self.resources.pools, self.devices.members, strict=True):
                pool.clear()
                device.close()


def open_device_set(choice: DeviceChoice, memory_limit: int | None, arithmetic: str, calibrate: Calibrate) -> DeviceSet:
    members = open_devices(select_devices(choice), memory_limit)
    return DeviceSet(members, partial(_measure, calibrate), arithmetic, link_rates)


def _measure(calibrate: Calibrate, device: Device) -> Rates:
    handle = device.handle
    while handle.parent_device:  # a few cores alone run faster than beside the rest, and would be overrated
        handle = handle.parent_device
    twin = Device(0, handle, None, device.memory // 4, in_place=False)  # in place, a CPU would have no copies to time
    engine = Engine(DeviceSet([twin], partial(_measure, calibrate), "native", link_rates), "compute-units", TRIAL_TILE)
    try:
        return calibrate(engine)
    finally:
        engine.close()
