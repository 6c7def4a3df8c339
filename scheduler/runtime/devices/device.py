"""An opened device: its context, queues and kernels."""

import threading
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import cast

import numpy as np
import pyopencl as cl

from blasgraph.decompose.program import ALIGNMENT
from blasgraph.decompose.view import DType
from blasgraph.kernels.arithmetic import ArithmeticKernels, MultiplierFootprint
from blasgraph.kernels.build.builders import dismiss_builders
from blasgraph.kernels.build.device_traits import HOST_CORES, compute_capability, has_float64, is_cpu
from blasgraph.kernels.build.errors import is_memory_shortage
from blasgraph.kernels.build.programs import KernelError
from blasgraph.kernels.launchers import Kernels
from blasgraph.kernels.tuning.loading import FAST_LOADERS, int8_tops_per_unit, load_kernels
from blasgraph.scheduler.errors import DeviceError
from blasgraph.scheduler.machines.machine import DeviceModel
from blasgraph.scheduler.memory.commands import QUEUES
from blasgraph.scheduler.planning.cost.targets import USABLE_MEMORY
from blasgraph.scheduler.runtime.devices.builds import BuildLog
from blasgraph.scheduler.runtime.devices.pinning import Pinning, pinning_of
from blasgraph.scheduler.runtime.devices.typical import typical_tflops_per_unit
from blasgraph.scheduler.runtime.hook import perform
from blasgraph.scheduler.units import GiB

DRIVER_ERRORS = (cl.Error, KernelError)

_STATUS = cl.event_info.COMMAND_EXECUTION_STATUS

_APPLE_TICK_NANOSECONDS = 125 / 3
"""On its own chips, Apple's driver reports the ticks of a 24 MHz clock where OpenCL asks for nanoseconds."""


class DeviceFaultError(DeviceError):
    """One device failed. The scheduler may yet finish the job without it."""

    def __init__(self, device: "Device", doing: str, cause: BaseException) -> None:
        super().__init__(f"device {device.index} ({device.name}) failed {doing}: {cause}")
        self.device = device
        self.out_of_memory = is_memory_shortage(cause)
        self.__cause__ = cause


class Device:
    def __init__(
        self, index: int, handle: cl.Device, context: cl.Context | None, budget: int, *, in_place: bool = True
    ) -> None:
        """`budget` is the bytes that jobs may take on the device.

        With `in_place`, a CPU computes in the host's arrays if its driver can. Otherwise it gets copies, as a GPU does.
        """
        self.index, self.handle, self.budget = index, handle, budget
        self._given_budget = budget
        self.pinning_takes_memory = pinning_of(handle) is Pinning.FOR_ALL
        self.name = handle.name.strip()
        self.compute_units = handle.max_compute_units
        self.memory = handle.global_mem_size
        self.largest_buffer = handle.max_mem_alloc_size
        self.precisions = ("float32", "float64") if has_float64(handle) else ("float32",)
        self.model_name = f"{handle.platform.name} / {self.name} / {handle.driver_version}"
        self.guessed_tflops_per_unit = typical_tflops_per_unit(handle)
        self.tick_seconds = tick_seconds(handle)
        self.failure: str | None = None
        """Why the device is no longer used, or None while it works."""
        self.context = context or cl.Context([handle])
        self.context_id = self.context.int_ptr
        # A caller's queue might run out of order or lack timestamps, so even a caller's context gets new queues.
        self.queues = {name: timed_queue(self.context, handle) for name in QUEUES}
        self.untimed_queue = cl.CommandQueue(self.context, handle)
        """For small jobs that nobody traces. Timestamps cost NVIDIA's driver some 5 µs a command."""
        self.is_cpu = is_cpu(handle)
        self.shares_host_memory = (
            in_place and self.is_cpu and perform("share memory", self, _uses_host_memory, self.untimed_queue)
        )
        is_nvidias = compute_capability(handle) is not None
        self.stages_small_copies = is_nvidias
        """Its driver copies a small ordinary array faster by itself, since it overlaps staging and transfer."""
        self.takes_launches_in_bulk = is_nvidias and HOST_CORES > 1
        self.builds = BuildLog()
        self._kernels: dict[tuple[DType, str], ArithmeticKernels | None] = {}
        self._loading = threading.Lock()
        self._small_buffers: defaultdict[int, list[cl.Buffer]] = defaultdict(list)

    def kernels(self, dtype: DType) -> Kernels:
        return cast(Kernels, self.load(dtype, "native"))

    def load(self, dtype: DType, arithmetic: str) -> ArithmeticKernels | None:
        """The kernels of an arithmetic, or None if those of a fast one do not work here."""
        key = dtype, arithmetic
        if key not in self._kernels:
            load = load_kernels if arithmetic == "native" else FAST_LOADERS[arithmetic]
            with self._loading:
                if key not in self._kernels:  # another thread may have held the lock to load the same
                    with self.builds.timing():
                        self._kernels[key] = perform("build", self, load, self.context, self.handle, dtype)
        return self._kernels[key]

    def private_kernels(self, dtype: DType) -> Kernels:
        """Kernels that always pack, for a thread that does not have the device's turn. Their programs are cached."""
        return perform("build", self, load_kernels, self.context, self.handle, dtype, self.kernels(dtype).family)

    def footprint(self, dtype: DType, arithmetic: str = "native") -> MultiplierFootprint | None:
        try:
            kernels = self.load(dtype, arithmetic)
        except DRIVER_ERRORS as error:
            raise DeviceFaultError(self, f"to build its {dtype} kernels", error) from error
        return kernels.footprint if kernels else None

    def leave_room_for(self, pinned_bytes: int) -> bool:
        """Lowers the budget by the GPU memory that pinned arrays take, and returns whether the budget has changed.

        Only whole GiB count, because cached plans must be made again after each change.
        """
        taken = pinned_bytes // GiB * GiB if self.pinning_takes_memory else 0
        room = int(self.memory * USABLE_MEMORY) - taken if taken else self.memory
        before, self.budget = self.budget, min(self._given_budget, max(room, self.memory // 16))
        return self.budget != before

    def take_small_buffer(self, nbytes: int) -> cl.Buffer:
        """A buffer for a job's reports, such as a bad Cholesky pivot.

        The host may read them long after the job's tiles have gone back to the pool, so they are kept apart from it.
        """
        spare = self._small_buffers[nbytes]
        return spare.pop() if spare else cl.Buffer(self.context, cl.mem_flags.READ_WRITE, nbytes)

    def give_back_small_buffer(self, buffer: cl.Buffer) -> None:
        self._small_buffers[buffer.size].append(buffer)

    def guess_model(self) -> DeviceModel:
        """A model that needs no calibration. It is enough to choose tiles, since `Guesses` corrects its rates."""
        return self.model(self.guessed_tflops_per_unit, link_gb_s=10 if self.is_cpu else 40)

    def model(self, tflops_per_unit: dict[str, float], link_gb_s: float) -> DeviceModel:
        return DeviceModel(
            name=self.name,
            compute_units=self.compute_units,
            memory_gib=self.memory / GiB,
            link_gb_s=link_gb_s,
            tflops={name: tflops_per_unit[name] * self.compute_units for name in self.precisions},
            shares_host_memory=self.shares_host_memory,
            int8_tops=int8_tops_per_unit(self.handle) * self.compute_units,
        )

    def close(self) -> None:
        """Let go of the driver's objects, even if the caller keeps the scheduler."""
        dismiss_builders(self.handle)
        self.queues.clear()
        self._kernels.clear()
        self._small_buffers.clear()
        del self.context, self.untimed_queue


def allocator_among(devices: Sequence[Device]) -> Device:
    """The device that allocates the pinned memory that all of them use."""
    return min(devices, key=lambda device: (bool(device.failure), device.is_cpu, pinning_of(device.handle)))


def timed_queue(context: cl.Context, handle: cl.Device) -> cl.CommandQueue:
    return cl.CommandQueue(context, handle, cl.command_queue_properties.PROFILING_ENABLE)


def status_of(event: cl.Event) -> int:
    """Zero when complete, positive before, negative after a failure."""
    try:
        return cast(int, event.get_info(_STATUS))
    except cl.Error:
        return -1


def have_ended(events: Iterable[cl.Event]) -> bool:
    """Whether a wait for them would return at once. Only that wait shows their writes, and their errors."""
    return max(map(status_of, events), default=0) <= 0


def tick_seconds(handle: cl.Device) -> float:
    """The unit in which the device reports the times of events."""
    return 1e-9 * (_APPLE_TICK_NANOSECONDS if handle.platform.name == handle.vendor == "Apple" else 1)


def _uses_host_memory(queue: cl.CommandQueue) -> bool:
    """Whether the device's writes to a `USE_HOST_PTR` buffer appear in the host's array at once.

    OpenCL lets a driver work on a copy instead, and some do so when the array is not aligned to a page.
    """
    memory = np.zeros(256, np.uint8)
    start = (ALIGNMENT - memory.ctypes.data) % (2 * ALIGNMENT)  # no better aligned than it has to be
    window = memory[start : start + 64]
    buffer = cl.Buffer(queue.context, cl.mem_flags.READ_WRITE | cl.mem_flags.USE_HOST_PTR, hostbuf=window)
    cl.enqueue_fill_buffer(queue, buffer, np.ones(1, np.uint8), 0, window.size).wait()
    return bool(window.all())
