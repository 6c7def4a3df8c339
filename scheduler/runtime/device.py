"""An opened device: its context, queues, kernels and buffers."""

import threading
from collections import Counter
from collections.abc import Sequence

import pyopencl as cl

from blasgraph.decompose.step import DType
from blasgraph.kernels import Footprint, KernelError, Kernels, load_kernels, suitable_families
from blasgraph.scheduler.errors import DeviceError
from blasgraph.scheduler.machines.machine import DeviceModel
from blasgraph.scheduler.memory.commands import QUEUES
from blasgraph.scheduler.planning.targets import USABLE_MEMORY
from blasgraph.scheduler.runtime.discovery import is_cpu
from blasgraph.scheduler.runtime.pool import BufferPool
from blasgraph.scheduler.units import GiB

DRIVER_ERRORS = (cl.Error, KernelError)

UNTIMED_QUEUE = "untimed"
"""For work that nobody traces. Timestamps cost NVIDIA's driver some 5 µs a command."""


class DeviceFaultError(DeviceError):
    """One device failed. The scheduler may yet finish the job without it."""

    def __init__(self, device: "Device", doing: str, cause: BaseException, *, out_of_memory: bool = False) -> None:
        super().__init__(f"device {device.index} ({device.name}) failed {doing}: {cause}")
        self.device = device
        self.out_of_memory = out_of_memory or isinstance(cause, cl.MemoryError)
        self.__cause__ = cause


class Device:
    def __init__(self, index: int, handle: cl.Device, context: cl.Context | None, budget: int) -> None:
        self.index, self.handle, self.budget = index, handle, budget
        self.name = handle.name.strip()
        self.compute_units = handle.max_compute_units
        self.memory = handle.global_mem_size
        self.largest_buffer = handle.max_mem_alloc_size
        self.shares_host_memory = is_cpu(handle)
        self.precisions = ("float32", "float64") if "cl_khr_fp64" in handle.extensions.split() else ("float32",)
        self.model_name = f"{handle.platform.name} / {self.name} / {handle.driver_version}"
        self.failure: str | None = None
        """Why it was retired."""
        self.context = context or cl.Context([handle])
        # Ours even in a caller's context, so that they are in order and give timestamps.
        self.queues = {name: new_queue(self.context, handle) for name in QUEUES}
        self.queues[UNTIMED_QUEUE] = cl.CommandQueue(self.context, handle)
        self.pool = BufferPool(self.context)
        self._kernels: dict[DType, Kernels] = {}
        self._loading = threading.Lock()

    def kernels(self, dtype: DType) -> Kernels:
        if dtype not in self._kernels:
            with self._loading:
                if dtype not in self._kernels:
                    self._kernels[dtype] = load_kernels(self.context, self.handle, dtype)
        return self._kernels[dtype]

    def footprint(self, dtype: DType) -> Footprint:
        try:
            return self.kernels(dtype).footprint
        except DRIVER_ERRORS as error:
            raise DeviceFaultError(self, f"to build its {dtype} kernels", error) from error

    def guess_model(self) -> DeviceModel:
        """Rates typical of its kind, which are good enough to choose tiles for devices that are all alike."""
        if self.shares_host_memory:
            per_unit = {"float32": 0.06, "float64": 0.03}
        elif "tensor" in suitable_families(self.handle):
            per_unit = {"float32": 0.4, "float64": 0.4}
        else:
            per_unit = {"float32": 0.2, "float64": 0.03}
        return self.model(per_unit, link_gb_s=10 if self.shares_host_memory else 40)

    def model(self, tflops_per_unit: dict[str, float], link_gb_s: float) -> DeviceModel:
        return DeviceModel(
            name=self.name,
            compute_units=self.compute_units,
            memory_gib=self.memory / GiB,
            link_gb_s=link_gb_s,
            tflops={name: tflops_per_unit[name] * self.compute_units for name in self.precisions},
            shares_host_memory=self.shares_host_memory,
        )

    def close(self) -> None:
        """Let go of the driver's objects, even if the caller keeps the scheduler."""
        self.pool.clear()
        self.queues.clear()
        self._kernels.clear()
        del self.context, self.pool


def new_queue(context: cl.Context, handle: cl.Device) -> cl.CommandQueue:
    return cl.CommandQueue(context, handle, cl.command_queue_properties.PROFILING_ENABLE)


def open_devices(chosen: Sequence[cl.Device | cl.CommandQueue], memory_limit: int | None) -> list[Device]:
    handles = [item.device if isinstance(item, cl.CommandQueue) else item for item in chosen]
    memories = ["host" if is_cpu(handle) else handle.int_ptr for handle in handles]
    sharers = Counter(memories)
    devices = []
    for index, (item, handle, memory) in enumerate(zip(chosen, handles, memories, strict=True)):
        usable = 0.5 if is_cpu(handle) else USABLE_MEMORY  # a CPU's memory also holds the operands
        default = int(handle.global_mem_size * usable / sharers[memory])
        budget = default if memory_limit is None else min(memory_limit, handle.global_mem_size)
        try:
            devices.append(Device(index, handle, _context_of(item), budget))
        except cl.Error as error:
            raise DeviceError(f"device {index} ({handle.name.strip()}) cannot be opened: {error}") from error
    return devices


def _context_of(item: cl.Device | cl.CommandQueue) -> cl.Context | None:
    try:
        return item.context if isinstance(item, cl.CommandQueue) else None
    except cl.LogicError:  # Intel's runtime disowns a context once only its queues hold it, so nothing else is in it
        return None
