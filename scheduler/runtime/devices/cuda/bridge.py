"""CUDA's GPUs, their contexts and their copies. All calls of CUDA pass through here. It needs the `cuda` extra."""

import ctypes
import threading
import time
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from importlib import import_module
from typing import Any

import pyopencl as cl
from numpy.typing import NDArray

from blasgraph.kernels.build.queries import uuid_of
from blasgraph.scheduler.errors import DeviceError
from blasgraph.scheduler.runtime.devices.device import Device
from blasgraph.scheduler.runtime.devices.forks import is_forked
from blasgraph.scheduler.runtime.pauses import Pauses

_IMPORT_EXTENSION = "cl_khr_external_memory_opaque_fd"
_TRIAL_SECONDS = 5.0

_opening = threading.Lock()
_ordinals: "weakref.WeakKeyDictionary[Device, int | None]" = weakref.WeakKeyDictionary()

# The keys of these two are a driver and an ordinal, so that nothing outlives the bindings that it came from.
_shared_gpus: "weakref.WeakValueDictionary[tuple[object, int], CudaGpu]" = weakref.WeakValueDictionary()
_hung_gpus: set[tuple[object, int]] = set()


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

    is_stuck = False
    """A copy has not ended. Whatever it uses must never be freed, since that would wait for it."""

    def __init__(self, ordinal: int) -> None:
        self.driver, self.ordinal = _driver(), ordinal
        self.call = partial(_call, self.driver)
        """Calls a function of the CUDA driver that needs no context."""
        self._kernels: dict[str, Any] = {}
        self.call("cuInit", 0)
        with ExitStack() as undo:
            self._context = self._open_context(self.call("cuDeviceGet", ordinal), undo)
            self.call_here = partial(_call_in, self.driver, self._context)
            """Calls a function of the CUDA driver in this GPU's context."""
            self._stream = self.call_here("cuStreamCreate", self.driver.CUstream_flags.CU_STREAM_NON_BLOCKING)
            self.stream = int(self._stream)
            undo.callback(self.call_here, "cuStreamDestroy", self._stream)
            self._undo = undo.pop_all()
        self.close = closed_with(self, self._undo.close)

    def copy(self, target: int, source: int, nbytes: int) -> None:
        """Copies between two addresses, which may be on any GPUs that this one can reach."""
        self._run("cuMemcpyDtoDAsync", target, source, nbytes, self._stream)

    def copying(self, target: int, source: int, nbytes: int) -> Pauses:
        """The same, with a pause while the copy runs."""
        self.call_here("cuMemcpyDtoDAsync", target, source, nbytes, self._stream)
        try:
            yield self._is_idle
        finally:
            with _current(self.driver, self._context):
                self._await_stream()

    def upload(self, target: int, array: NDArray[Any]) -> None:
        self._run("cuMemcpyHtoDAsync", target, array.ctypes.data, array.nbytes, self._stream)

    def download(self, array: NDArray[Any], source: int) -> None:
        self._run("cuMemcpyDtoHAsync", array.ctypes.data, source, array.nbytes, self._stream)

    def kernel(self, ptx: str, name: str) -> Any:
        if ptx not in self._kernels:
            text = ctypes.create_string_buffer(ptx.encode())
            module = self.call_here("cuModuleLoadData", ctypes.addressof(text))
            self._undo.callback(self.call_here, "cuModuleUnload", module)
            self._kernels[ptx] = self.call_here("cuModuleGetFunction", module, name.encode())
        return self._kernels[ptx]

    def launch(self, kernel: Any, blocks: int, threads: int, arguments: Sequence[int]) -> None:
        """The kernel's parameters all have 64 bits."""
        values = [ctypes.c_int64(argument) for argument in arguments]
        pointers = (ctypes.c_void_p * len(values))(*map(ctypes.addressof, values))
        self._run("cuLaunchKernel", kernel, blocks, 1, 1, threads, 1, 1, 0, self._stream, ctypes.addressof(pointers), 0)

    def _open_context(self, device: object, undo: ExitStack) -> Any:
        context = self.call("cuDevicePrimaryCtxRetain", device)
        undo.callback(self.call, "cuDevicePrimaryCtxRelease", device)
        return context

    def _run(self, name: str, *arguments: object) -> None:
        with _current(self.driver, self._context):
            self.call(name, *arguments)
            self._await_stream()

    def _is_idle(self) -> bool:
        return bool(self.driver.cuStreamQuery(self._stream)[0] != self.driver.CUresult.CUDA_ERROR_NOT_READY)

    def _await_stream(self) -> None:
        self.call("cuStreamSynchronize", self._stream)


class TrialGpu(CudaGpu):
    """A GPU in a context of its own, whose copies have a time limit. It is for trying a link to another GPU.

    Behind an IOMMU such a copy can hang, and CUDA cannot cancel it. In the primary context it would hold up every
    later call that waits for the whole GPU, the user's too.
    """

    def _open_context(self, device: object, undo: ExitStack) -> Any:
        no_parameters = [None] * (self.driver.CUDA_VERSION >= 13000)
        context = self.call("cuCtxCreate", *no_parameters, 0, device)
        undo.callback(self.call, "cuCtxDestroy", context)
        self.call("cuCtxPopCurrent")
        return context

    def _await_stream(self) -> None:
        began = time.monotonic()
        while not self._is_idle():
            if (waited := time.monotonic() - began) > _TRIAL_SECONDS:
                self.is_stuck = True
                self.close.detach()
                _hung_gpus.add((self.driver, self.ordinal))
                raise BridgeError(f"a copy on CUDA's GPU {self.ordinal} has not ended after {_TRIAL_SECONDS:g} s")
            time.sleep(waited / 16)
        super()._await_stream()  # which reports a copy that failed


def ordinal_of(device: Device) -> int | None:
    """CUDA's number for a device, or None if the device cannot share memory with CUDA. It opens no context."""
    if device not in _ordinals:
        ordinal = None
        with suppress(BridgeError):
            ordinal = find_ordinal(device) if can_import_memory(device.handle) else None
        _ordinals[device] = ordinal
    return _ordinals[device]


def find_ordinal(device: Device) -> int:
    """The two drivers need not list the same GPUs, nor in the same order."""
    if (known := _ordinals.get(device)) is not None:
        return known
    call, uuid = partial(_call, _driver()), uuid_of(device.handle)
    call("cuInit", 0)
    for ordinal in range(call("cuDeviceGetCount")):
        if call("cuDeviceGetUuid", call("cuDeviceGet", ordinal)).bytes == uuid:
            _ordinals[device] = ordinal
            return ordinal
    raise BridgeError("CUDA does not list this GPU")


def can_reach(ordinal: int, other: int) -> bool:
    """Whether a GPU can use another's memory. It opens no context. A GPU whose trial has hung gets no second one."""
    if ordinal == other:
        return True
    driver = _driver()
    devices = (_call(driver, "cuDeviceGet", each) for each in (ordinal, other))
    return (driver, ordinal) not in _hung_gpus and bool(_call(driver, "cuDeviceCanAccessPeer", *devices))


def gpu_at(ordinal: int) -> CudaGpu:
    """The process's shared `CudaGpu` with this number. It closes when the last op, array or scheduler drops it."""
    key = _driver(), ordinal
    with _opening:
        gpu = _shared_gpus[key] = _shared_gpus.get(key) or CudaGpu(ordinal)
    return gpu


def closed_with(owner: object, close: Callable[[], object]) -> "weakref.finalize[[], Any]":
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
        self.address = address = int(gpu.call_here("cuMemAlloc", max(1, nbytes)))
        self.close = closed_with(self, lambda: gpu.is_stuck or gpu.call_here("cuMemFree", address))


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


def _call_in(driver: Any, context: object, name: str, *arguments: object) -> Any:
    with _current(driver, context):
        return _call(driver, name, *arguments)


@contextmanager
def _current(driver: Any, context: object) -> Iterator[None]:
    """Makes a context current, and then restores the one before: the thread may be the user's."""
    _call(driver, "cuCtxPushCurrent", context)
    try:
        yield
    finally:
        _call(driver, "cuCtxPopCurrent")
