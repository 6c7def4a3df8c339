"""Memory that CUDA and OpenCL both see, and CUDA's copies between such memory, which may be on different GPUs.

OpenCL cannot copy from one context to another, and CUDA cannot reach an OpenCL buffer. But what CUDA allocates can
be exported as a file descriptor, and NVIDIA's OpenCL imports that as a buffer. This is the only module that calls
CUDA. It needs the `cuda` extra.
"""

import ctypes
import os
import threading
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import cache, partial
from importlib import import_module
from typing import Any

import pyopencl as cl
from numpy.typing import NDArray

from blasgraph.scheduler.errors import DeviceError
from blasgraph.scheduler.runtime.devices.device import Device
from blasgraph.scheduler.runtime.devices.forks import is_forked
from blasgraph.scheduler.runtime.devices.identity import loader_function, uuid_of
from blasgraph.scheduler.runtime.hook import perform

_IMPORT_EXTENSION = "cl_khr_external_memory_opaque_fd"
_HANDLE_OPAQUE_FD_KHR = 0x2060

_opening = threading.Lock()
_gpus_of_devices: "weakref.WeakKeyDictionary[Device, CudaGpu | None]" = weakref.WeakKeyDictionary()


class BridgeError(DeviceError):
    """CUDA cannot do what was asked. That says nothing against the device, which OpenCL may still reach."""


def is_installed() -> bool:
    try:
        import_module("cuda.bindings")
    except ImportError:
        return False
    return True


def can_import_memory(handle: cl.Device) -> bool:
    return handle.platform.vendor.startswith("NVIDIA") and _IMPORT_EXTENSION in handle.extensions.split()


class CudaGpu:
    """A GPU as CUDA sees it, in the primary context that PyTorch and others use too.

    Its copies and kernels run on one stream of its own, and each has ended when its method returns.
    """

    def __init__(self, ordinal: int) -> None:
        self.driver, self.ordinal = _driver(), ordinal
        self.call("cuInit", 0)
        self._device = self.call("cuDeviceGet", self.ordinal)
        with ExitStack() as undo:
            self._context = self.call("cuDevicePrimaryCtxRetain", self._device)
            undo.callback(self.call, "cuDevicePrimaryCtxRelease", self._device)
            self._stream = self.call_here("cuStreamCreate", self.driver.CUstream_flags.CU_STREAM_NON_BLOCKING)
            self.stream = int(self._stream)
            undo.callback(self.call_here, "cuStreamDestroy", self._stream)
            self.close = undo.pop_all().close

    def call(self, name: str, *arguments: object) -> Any:
        """Calls a function of the CUDA driver that needs no context."""
        return _call(self.driver, name, *arguments)

    def call_here(self, name: str, *arguments: object) -> Any:
        """Calls a function of the CUDA driver in this GPU's context."""
        with self._current():
            return self.call(name, *arguments)

    def can_reach(self, other: "CudaGpu") -> bool:
        return other.ordinal == self.ordinal or bool(self.call("cuDeviceCanAccessPeer", self._device, other._device))

    def copy(self, target: int, source: int, nbytes: int) -> None:
        """Copies between two addresses, which may be on any GPUs that this one can reach."""
        self._run("cuMemcpyDtoDAsync", target, source, nbytes, self._stream)

    def upload(self, target: int, array: NDArray[Any]) -> None:
        self._run("cuMemcpyHtoDAsync", target, array.ctypes.data, array.nbytes, self._stream)

    def download(self, array: NDArray[Any], source: int) -> None:
        self._run("cuMemcpyDtoHAsync", array.ctypes.data, source, array.nbytes, self._stream)

    def load_kernel(self, ptx: str, name: str) -> Any:
        text = ctypes.create_string_buffer(ptx.encode())
        module = self.call_here("cuModuleLoadData", ctypes.addressof(text))
        return self.call_here("cuModuleGetFunction", module, name.encode())

    def launch(self, kernel: Any, blocks: int, threads: int, arguments: Sequence[int]) -> None:
        """The kernel's parameters all have 64 bits."""
        values = [ctypes.c_int64(argument) for argument in arguments]
        pointers = (ctypes.c_void_p * len(values))(*map(ctypes.addressof, values))
        self._run("cuLaunchKernel", kernel, blocks, 1, 1, threads, 1, 1, 0, self._stream, ctypes.addressof(pointers), 0)

    def _run(self, name: str, *arguments: object) -> None:
        with self._current():
            self.call(name, *arguments)
            self.call("cuStreamSynchronize", self._stream)

    @contextmanager
    def _current(self) -> Iterator[None]:
        """Makes this GPU's context current, and then restores the one before: the thread may be the user's."""
        self.call("cuCtxPushCurrent", self._context)
        try:
            yield
        finally:
            self.call("cuCtxPopCurrent")


def ordinal_of(handle: cl.Device) -> int:
    """CUDA's number for an OpenCL device. The two drivers need not list the same GPUs, nor in the same order."""
    call, uuid = partial(_call, _driver()), uuid_of(handle)
    call("cuInit", 0)
    for ordinal in range(call("cuDeviceGetCount")):
        if call("cuDeviceGetUuid", call("cuDeviceGet", ordinal)).bytes == uuid:
            return ordinal
    raise BridgeError("CUDA does not list this GPU")


def gpu_at(ordinal: int) -> CudaGpu:
    """The process's shared `CudaGpu` with this number. It is never closed, as users' arrays outlive schedulers."""
    with _opening:
        return _gpu_at(_driver(), ordinal)


def gpu_of(device: Device) -> CudaGpu | None:
    """The shared `CudaGpu` of an opened device, or None if the device cannot share memory with CUDA."""
    if device not in _gpus_of_devices:
        gpu = None
        with suppress(BridgeError):
            gpu = gpu_at(ordinal_of(device.handle)) if can_import_memory(device.handle) else None
        _gpus_of_devices[device] = gpu
    return _gpus_of_devices[device]


def closed_with(owner: object, close: Callable[[], object]) -> Callable[[], object]:
    """Returns a function that calls `close` at most once. It also runs when `owner` is collected.

    CUDA's objects do not free themselves, as pyopencl's do.
    """

    def close_quietly() -> None:
        with suppress(BridgeError, cl.Error):
            if not is_forked():
                close()

    finalizer = weakref.finalize(owner, close_quietly)
    finalizer.atexit = False
    return finalizer


class Allocation:
    """Memory on a GPU that only CUDA sees. Closing it waits for the work that still uses it."""

    def __init__(self, gpu: CudaGpu, nbytes: int) -> None:
        self.address = int(gpu.call_here("cuMemAlloc", max(1, nbytes)))
        self.close = closed_with(self, partial(gpu.call_here, "cuMemFree", self.address))


class SharedMemory:
    """At least `nbytes` on a GPU, as an `address` for CUDA and as a `buffer` in an OpenCL context.

    Neither driver knows of the other's work, so the host must wait for one to finish before the other starts.
    """

    def __init__(self, gpu: CudaGpu, context: cl.Context, nbytes: int) -> None:
        self._gpu, self._users, driver, call = gpu, set[int](), gpu.driver, gpu.call_here
        as_descriptor = driver.CUmemAllocationHandleType.CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR
        properties = driver.CUmemAllocationProp()
        properties.type = driver.CUmemAllocationType.CU_MEM_ALLOCATION_TYPE_PINNED
        properties.requestedHandleTypes = as_descriptor
        _locate(properties, gpu)
        least = driver.CUmemAllocationGranularity_flags.CU_MEM_ALLOC_GRANULARITY_MINIMUM
        self._size = size = nbytes + -nbytes % call("cuMemGetAllocationGranularity", properties, least)
        with ExitStack() as undo:
            allocation = call("cuMemCreate", size, properties, 0)
            undo.callback(call, "cuMemRelease", allocation)
            self.address = int(call("cuMemAddressReserve", size, 0, 0, 0))
            undo.callback(call, "cuMemAddressFree", self.address, size)
            call("cuMemMap", self.address, size, 0, allocation, 0)
            undo.callback(call, "cuMemUnmap", self.address, size)
            self.open_to(gpu)
            descriptor = int(call("cuMemExportToShareableHandle", allocation, as_descriptor, 0))
            self.buffer = perform("import", None, _import_buffer, context, descriptor, size)
            undo.callback(self.buffer.release)
            self.close = undo.pop_all().close

    def open_to(self, gpu: CudaGpu) -> None:
        """Allows `gpu`, which must be able to reach the memory's own GPU, to read and write the memory."""
        if gpu.ordinal not in self._users:
            access = gpu.driver.CUmemAccessDesc()
            access.flags = gpu.driver.CUmemAccess_flags.CU_MEM_ACCESS_FLAGS_PROT_READWRITE
            _locate(access, gpu)
            self._gpu.call_here("cuMemSetAccess", self.address, self._size, [access], 1)
            self._users.add(gpu.ordinal)


@cache
def _gpu_at(driver: object, ordinal: int) -> CudaGpu:
    """`driver` is only part of the cache's key, so that a GPU never outlives the bindings that opened it."""
    return CudaGpu(ordinal)


def _driver() -> Any:
    try:
        return import_module("cuda.bindings.driver")
    except ImportError as error:
        raise BridgeError(f"CUDA's bindings are missing ({error}); pip install 'blasgraph[cuda]'") from error


def _call(driver: Any, name: str, *arguments: object) -> Any:
    """One of the driver's functions. Returns its result, if it has one besides its status."""
    try:
        status, *results = getattr(driver, name)(*arguments)
    except Exception as error:  # the bindings load the driver on first use, and have several ways to fail
        raise BridgeError(f"{name} could not be called: {error}") from error
    if status != driver.CUresult.CUDA_SUCCESS:
        raise BridgeError(f"{name} failed with {status!r}")
    return results[0] if results else None


def _locate(description: Any, gpu: CudaGpu) -> None:
    description.location.type = gpu.driver.CUmemLocationType.CU_MEM_LOCATION_TYPE_DEVICE
    description.location.id = gpu.ordinal


def _import_buffer(context: cl.Context, descriptor: int, nbytes: int) -> cl.Buffer:
    """If this succeeds, the descriptor belongs to the OpenCL driver."""
    memory, status = None, ctypes.c_int()
    if create := loader_function("clCreateBufferWithProperties"):
        create.restype = ctypes.c_void_p
        properties = (ctypes.c_uint64 * 3)(_HANDLE_OPAQUE_FD_KHR, descriptor, 0)
        flags, size = ctypes.c_uint64(cl.mem_flags.READ_WRITE), ctypes.c_size_t(nbytes)
        memory = create(ctypes.c_void_p(context.int_ptr), properties, flags, size, None, ctypes.byref(status))
    if not memory:
        os.close(descriptor)
        raise BridgeError(f"OpenCL cannot import CUDA's memory (status {status.value})")
    buffer: Any = cl.Buffer.from_int_ptr(memory, retain=False)
    return buffer  # type: ignore[no-any-return]
