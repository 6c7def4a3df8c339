"""Which families suit a device, and the recipes that each offers it."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pyopencl as cl

from blasgraph.kernels.recipe import Packing, Recipe, Tiling

# The compute capabilities whose float64 matrix units are fast. GeForce cards have slow ones.
_AMPERE, _HOPPER = (8, 0), (9, 0)
_GROUP_ITEMS, _FEWEST_GROUP_ITEMS = 256, 32


def suitable_families(device: cl.Device) -> list[str]:
    """The families that the device can run, best first."""
    families = ["tensor"] if _compute_capability(device) in (_AMPERE, _HOPPER) else []
    if device.type & cl.device_type.CPU:
        families.append("vector")
    if device.max_work_group_size >= _FEWEST_GROUP_ITEMS:
        families.insert(0 if _is_simulator(device) else len(families), "local-memory")
    return [*families, "direct"]


def default_recipes(device: cl.Device, dtype: np.dtype[Any], family: str) -> Iterator[Recipe]:
    """The recipes to try on a device that was never tuned, best first."""
    if family == "tensor":
        if _compute_capability(device) == _HOPPER:
            yield Recipe("tensor", _GROUP_ITEMS, 128, _HOPPER_PACKING)
        yield Recipe("tensor", _GROUP_ITEMS, 128, _AMPERE_PACKING)
    elif family == "local-memory":
        for tiling in _local_tilings(device, dtype):
            yield local_recipe(device, dtype, tiling)
    elif family == "vector":
        yield vector_recipe(device, dtype)
    else:
        solo = "local-memory" not in suitable_families(device)[:2] or suitable_families(device)[0] == "vector"
        yield Recipe("direct", 1 if solo else _group_items(device), 64)


_HOPPER_PACKING = Packing(
    64, 64, 16, Tiling(128, 128, 16, 8, 8, stages=6), Tiling(64, 64, 16, 4, 8, stages=4, residents=2), True
)
_AMPERE_PACKING = Packing(
    64, 64, 16, Tiling(128, 128, 16, 8, 8, stages=4), Tiling(64, 64, 16, 4, 8, stages=4, residents=2)
)


def _local_tilings(device: cl.Device, dtype: np.dtype[Any]) -> Iterator[Tiling]:
    real_size = np.finfo(dtype).bits // 8
    width = 16 // real_size
    for side, patch in ((128, 8), (64, 4), (32, 4)):
        tiling = Tiling(side, side, 8, patch, patch, width, residents=2)
        if tiling.patches <= device.max_work_group_size and 4 * side * 8 * real_size <= device.local_mem_size:
            if side * 8 // width < tiling.patches:
                tiling = replace(tiling, depth=16)
            yield tiling


def local_recipe(device: cl.Device, dtype: np.dtype[Any], large: Tiling) -> Recipe:
    thin = Tiling(32, 32, 16, 4, 4, large.width, residents=8)
    return Recipe("local-memory", _group_items(device), 128, Packing(32, 32, 16, large, thin))


def vector_recipe(device: cl.Device, dtype: np.dtype[Any]) -> Recipe:
    vector_bytes = min(64, max(16, 4 * device.native_vector_width_float))
    width = vector_bytes // (np.finfo(dtype).bits // 8)
    rows, vectors = {16: (6, 4), 32: (6, 2), 64: (12, 2)}[vector_bytes]
    large = Tiling(192, 96, 256, rows, vectors * width, width, residents=2)
    return Recipe("vector", 1, 48, Packing(rows, vectors * width, 4, large, replace(large, rows=96)))


def _group_items(device: cl.Device) -> int:
    return min(_GROUP_ITEMS, 1 << (device.max_work_group_size.bit_length() - 1))


def _compute_capability(device: cl.Device) -> tuple[int, int] | None:
    if "cl_nv_device_attribute_query" not in device.extensions:
        return None
    return device.compute_capability_major_nv, device.compute_capability_minor_nv


def _is_simulator(device: cl.Device) -> bool:
    return bool(device.type & cl.device_type.CPU and device.type & cl.device_type.GPU)
