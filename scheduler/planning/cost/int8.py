"""The int8 matrix units, and the arithmetic that multiplies factors of 8 bits on them as they are."""

import math

from blasgraph.decompose.step import Work
from blasgraph.decompose.view import DType
from blasgraph.moduli import count_byte_slices
from blasgraph.scheduler.machines.machine import DeviceModel
from blasgraph.scheduler.planning.cost.arithmetic import Arithmetic, Footprint, Side
from blasgraph.scheduler.planning.cost.hardware import LAUNCH_SECONDS, memory_seconds, step_seconds

_BLOCK_SIDE, _BLOCKS_IN_SQUARE = 256, 2
"""The sums are made in blocks of half such a square, one block to a compute unit at a time."""

_BLOCK_SUMS = _BLOCK_SIDE**2 // _BLOCKS_IN_SQUARE

_TERMS_FOR_STORING = 256
"""Storing a block's sums takes as long as adding this many more terms to them."""


def count_sums(work: Work) -> int:
    """Those in all the blocks of a product's result. A triangle's diagonal is done whole."""
    down, across = (-(-length // _BLOCK_SIDE) for length in work.shape[:2])
    return _BLOCK_SIDE**2 * int(across * (1 + (down - 1) * work.kind.cost.passes))


def multiplying_seconds(device: DeviceModel, sums: int, terms: int) -> float:
    rounds = -(-sums // (_BLOCK_SUMS * device.compute_units))
    operations = 2 * _BLOCK_SUMS * (terms + _TERMS_FOR_STORING)
    return 2 * LAUNCH_SECONDS + rounds * operations * device.compute_units / (device.int8_tops * 1e12)


class ByteProducts(Arithmetic):
    name, takes_bytes, runs_alone = "int8", True, True

    def rate(self, device: DeviceModel, precision: DType) -> float:
        return device.int8_tops * 1e12 if precision.kind == "f" else 0

    def seconds(self, device: DeviceModel, work: Work, levels: int, sharers: float = math.inf) -> float:
        if not device.int8_tops:
            return step_seconds(device, work)
        (m, n, k), sums = work.shape, count_sums(work)
        slices = count_byte_slices(k)
        packing = sum(self.packing_seconds(device, "left", extent * k, work.precision) for extent in (m, n)) / sharers
        storing = memory_seconds(device, sums * (4 * slices + work.precision.itemsize))
        return packing + multiplying_seconds(device, slices * sums, k // slices) + storing

    def packing_seconds(self, device: DeviceModel, side: Side, elements: int, precision: DType) -> float:
        """One pass copies the bytes, and one more sums them."""
        return LAUNCH_SECONDS + memory_seconds(device, 3 * elements)

    def typical_footprint(self, precision: DType) -> Footprint:
        return _TypicalFootprint()

    def levels_that_gain(self, device: DeviceModel, work: Work, native: Footprint) -> int:
        return int(work.has_byte_factors and self.seconds(device, work, 1, work.uses) < step_seconds(device, work))

    def all_levels(self, work: Work) -> int:
        return int(work.has_byte_factors)


BYTE_PRODUCTS = ByteProducts()


class _TypicalFootprint:
    sides_alike = True

    def packs(self, work: Work) -> bool:
        return True

    def packed_bytes(self, side: Side, extent: int, depth: int) -> int:
        return (extent + -extent % _BLOCK_SIDE) * depth

    def scratch_bytes(self, work: Work) -> int:
        return 4 * count_byte_slices(work.shape[2]) * count_sums(work)
