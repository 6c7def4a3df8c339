"""What kind of device an OpenCL device is."""

import os

import pyopencl as cl

HOST_CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1

AMPERE, HOPPER = (8, 0), (9, 0)
"""The compute capabilities of the A100, and of the H100 and H200. Only these have fast float64 matrix units."""


def is_cpu(device: cl.Device) -> bool:
    return bool(device.type & cl.device_type.CPU)


def is_gpu(device: cl.Device) -> bool:
    """Other accelerators, such as an FPGA's emulator, are neither GPUs nor CPUs."""
    return bool(device.type & cl.device_type.GPU) and not is_cpu(device)


def has_float64(device: cl.Device) -> bool:
    return "cl_khr_fp64" in device.extensions.split()


def compute_capability(device: cl.Device) -> tuple[int, int] | None:
    """NVIDIA's number for a generation of GPUs. None for other vendors' devices."""
    if "cl_nv_device_attribute_query" not in device.extensions:
        return None
    return device.compute_capability_major_nv, device.compute_capability_minor_nv


def identity(device: cl.Device) -> str:
    """A name that is equal for devices that can share built kernels and tuned parameters."""
    return " / ".join((device.name, device.platform.name, device.platform.version, device.driver_version))
