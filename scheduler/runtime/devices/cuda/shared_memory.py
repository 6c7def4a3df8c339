"""Memory that CUDA and OpenCL both see, and its passing from one to the other.

OpenCL cannot copy from one context to another, and CUDA cannot reach an OpenCL buffer. But what CUDA allocates can
be exported as a file descriptor, and NVIDIA's OpenCL imports that as a buffer, by cl_khr_external_memory.
"""

import ctypes
import os
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from ctypes import c_int, c_uint, c_void_p
from typing import Any

import pyopencl as cl

from blasgraph.kernels.build.queries import extension_function, loader_function
from blasgraph.scheduler.runtime.devices.cuda.bridge import BridgeError, CudaGpu
from blasgraph.scheduler.runtime.devices.device import Device, have_ended

_HANDLE_OPAQUE_FD_KHR, _DEVICE_HANDLE_LIST_KHR, _END_OF_LIST = 0x2060, 0x2051, 0

_HandOver = ctypes.CFUNCTYPE(c_int, c_void_p, c_uint, c_void_p, c_uint, c_void_p, c_void_p)


class SharedMemory:
    """At least `nbytes` on a GPU, as an `address` for CUDA and as a `buffer` for one OpenCL device.

    OpenCL may use it only after it has *acquired* it, and CUDA only once OpenCL has *released* it. It starts released.
    """

    def __init__(self, gpu: CudaGpu, device: Device, nbytes: int) -> None:
        self._gpu, self._users, driver, call = gpu, set[CudaGpu](), gpu.driver, gpu.call_here
        self._acquire, self._release = (_hand_over_function(device, verb) for verb in ("Acquire", "Release"))
        self._acquired_on: cl.CommandQueue | None = None
        self._hand_over: cl.Event | None = None
        """The latest acquire or release, unless the host has seen it end."""
        self._turns, self._cuda_copies = threading.Condition(), 0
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
            self.buffer = _import_buffer(device, descriptor, size)
            undo.callback(self.buffer.release)
            self._undo = undo.pop_all()

    def open_to(self, gpu: CudaGpu) -> None:
        """Allows `gpu`, which must be able to reach the memory's own GPU, to read and write the memory."""
        if gpu not in self._users:
            access = gpu.driver.CUmemAccessDesc()
            access.flags = gpu.driver.CUmemAccess_flags.CU_MEM_ACCESS_FLAGS_PROT_READWRITE
            _locate(access, gpu)
            self._gpu.call_here("cuMemSetAccess", self.address, self._size, [access], 1)
            self._users.add(gpu)

    def acquire(self, queue: cl.CommandQueue) -> None:
        """On return, all of the device's queues may use `buffer`, until the next `for_cuda`."""
        self._enqueue_acquire(queue)
        self._await_hand_over()

    @contextmanager
    def for_opencl(self, queue: cl.CommandQueue) -> Iterator[cl.Buffer]:
        """The commands that the block puts on `queue` may use the buffer. They need not have ended when it does."""
        with self._turns:
            self._turns.wait_for(self.is_free_of_cuda)
            self._enqueue_acquire(queue)
            try:
                yield self.buffer
            finally:
                self._enqueue_release(queue)

    @contextmanager
    def for_cuda(self, queue: cl.CommandQueue | None = None) -> Iterator[int]:
        """Within the block CUDA may use the address, in several threads at once.

        After `acquire`, the caller must first see to it that no command uses the buffer. The release then goes on
        `queue`, since the acquire's own may be busy.
        """
        with self._turns:
            self._enqueue_release(queue)
            self._await_hand_over()
            self._cuda_copies += 1
        try:
            yield self.address
        finally:
            with self._turns:
                self._cuda_copies -= 1
                self._turns.notify_all()

    def is_released(self) -> bool:
        """Whether `for_cuda` would not block, after a `for_opencl`."""
        return (event := self._hand_over) is None or have_ended([event])

    def is_free_of_cuda(self) -> bool:
        return not self._cuda_copies

    def close(self) -> None:
        if not any(user.is_stuck for user in self._users):
            with self._undo:
                self._enqueue_release()
                self._await_hand_over()
            self._users.clear()

    def _enqueue_acquire(self, queue: cl.CommandQueue) -> None:
        if self._acquired_on is None:
            self._await_hand_over()  # the release may be on another queue
            self._hand_over, self._acquired_on = _enqueue(self._acquire, queue, self.buffer), queue

    def _enqueue_release(self, queue: cl.CommandQueue | None = None) -> None:
        if self._acquired_on is not None:
            self._hand_over, self._acquired_on = _enqueue(self._release, queue or self._acquired_on, self.buffer), None

    def _await_hand_over(self) -> None:
        event, self._hand_over = self._hand_over, None
        if event is not None:
            event.wait()


def _locate(description: Any, gpu: CudaGpu) -> None:
    description.location.type = gpu.driver.CUmemLocationType.CU_MEM_LOCATION_TYPE_DEVICE
    description.location.id = gpu.ordinal


def _import_buffer(device: Device, descriptor: int, nbytes: int) -> cl.Buffer:
    """If this succeeds, the descriptor belongs to the OpenCL driver."""
    memory, status = None, c_int()
    if create := loader_function("clCreateBufferWithProperties"):
        create.restype = c_void_p
        devices = _DEVICE_HANDLE_LIST_KHR, device.handle.int_ptr, _END_OF_LIST  # else it is for the context's every GPU
        properties = (ctypes.c_uint64 * 6)(_HANDLE_OPAQUE_FD_KHR, descriptor, *devices, _END_OF_LIST)
        flags, size = ctypes.c_uint64(cl.mem_flags.READ_WRITE), ctypes.c_size_t(nbytes)
        memory = create(c_void_p(device.context.int_ptr), properties, flags, size, None, ctypes.byref(status))
    if not memory:
        os.close(descriptor)
        raise BridgeError(f"OpenCL cannot import CUDA's memory (status {status.value})")
    buffer: Any = cl.Buffer.from_int_ptr(memory, retain=False)
    return buffer  # type: ignore[no-any-return]


def _hand_over_function(device: Device, verb: str) -> Any:
    name = f"clEnqueue{verb}ExternalMemObjectsKHR"
    if not (address := extension_function(device.handle.platform, name)):
        raise BridgeError(f"the OpenCL driver has no {name}")
    return _HandOver(address)


def _enqueue(hand_over: Any, queue: cl.CommandQueue, buffer: cl.Buffer) -> cl.Event:
    memory, event = c_void_p(buffer.int_ptr), c_void_p()
    status = hand_over(queue.int_ptr, 1, ctypes.byref(memory), 0, None, ctypes.byref(event))
    if status or not event.value:
        raise BridgeError(f"OpenCL cannot acquire or release CUDA's memory (status {status})")
    return cl.Event.from_int_ptr(event.value, retain=False)
