"""The arithmetic of exact int8 residues, as planning sees it. docs/kernels.md explains the method."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from blasgraph.decompose.step import Work
from blasgraph.decompose.view import DType
from blasgraph.moduli import count_residue_slices, fewest_products, guard_stride, moduli_counts
from blasgraph.scheduler.machines.machine import DeviceModel
from blasgraph.scheduler.planning.cost.arithmetic import NATIVE, Arithmetic, Footprint, Side, packed_factors
from blasgraph.scheduler.planning.cost.hardware import LAUNCH_SECONDS, memory_seconds, native_rate, step_seconds
from blasgraph.scheduler.planning.cost.int8 import count_sums, multiplying_seconds

_CLEAR_GAIN = 0.85
"""Residues must promise this share of the native time, since both estimates can be off, and moduli can be added."""

_MOST_WASTE_IN_PRODUCT, _MOST_WASTE_IN_HALVINGS = 0.4, 0.165
"""Where the guard refuses everything, preparing the factors and the guard itself were wasted. This is the most that
they may add to the native time. Only short products come near it, but a step of any size has short halvings."""

_BRIEF_LAUNCHES = 7
"""Those of a product that have next to nothing to do if the guard accepts all of it at once."""

_REFUSAL_SECONDS = 90e-6
"""A refusal leaves the device idle for about this long, as its short kernels start and end."""

_SUREST_SHARERS = 4
"""The choice counts on no more steps sharing a factor. Others may run on another device, or after it was evicted."""

_SMALLEST_FORCED_HALVING = 128


class _Seconds(NamedTuple):
    total: float
    at_risk: float
    """What a refusal would add to the native product."""


class Residues(Arithmetic):
    name, is_guarded, runs_alone = "residue", True, True
    reads_tiles = True  # for the blocks that the guard refuses
    room_for_factors = 0.6  # they are large, and as fast when they stream

    def rate(self, device: DeviceModel, precision: DType) -> float:
        """That of the int8 products alone. A complex multiply-add counts as four real ones."""
        return device.int8_tops * 1e12 * _TypicalFootprint(precision).parts ** 2 / fewest_products(precision)

    def seconds(self, device: DeviceModel, work: Work, levels: int, sharers: float = math.inf) -> float:
        return self._seconds(device, work, levels, sharers).total if device.int8_tops else step_seconds(device, work)

    def packing_seconds(self, device: DeviceModel, side: Side, elements: int, precision: DType) -> float:
        """One pass measures the factor's rows, and one more writes its residues."""
        written = _TypicalFootprint(precision).packed_bytes(side, elements, 1)
        return LAUNCH_SECONDS + memory_seconds(device, 2 * elements * precision.itemsize + written)

    def typical_footprint(self, precision: DType) -> Footprint:
        return _TypicalFootprint(precision)

    def levels_that_gain(self, device: DeviceModel, work: Work, native: Footprint) -> int:
        """The most levels of which each is clearly faster by residues, and which together risk little."""
        precision, levels = work.precision, 0
        most_waste = _MOST_WASTE_IN_PRODUCT if work.kind.multiplies else _MOST_WASTE_IN_HALVINGS
        affordable = most_waste * step_seconds(device, work)
        if packed_factors(native, work):  # the native product would have spent that too
            affordable += _native_packing_seconds(device, work) / min(work.uses, _SUREST_SHARERS)
        slowness = device.rate(precision) / native_rate(device, work)
        while products := work.kind.cost.products(work, levels):
            by_residues = sum(self._product_seconds(device, one, _sure_sharers(one)).total for one in products)
            if by_residues > _CLEAR_GAIN * slowness * sum(step_seconds(device, one) for one in products):
                break
            if self._seconds(device, work, levels + 1, _sure_sharers(work)).at_risk > affordable:
                break
            levels += 1
        return levels

    def all_levels(self, work: Work) -> int:
        if work.kind.multiplies:
            return 1
        halvings = ((work.shape[0] - 1) // _SMALLEST_FORCED_HALVING).bit_length()
        return sum(bool(work.kind.cost.products(work, level)) for level in range(halvings))

    def _seconds(self, device: DeviceModel, work: Work, levels: int, sharers: float) -> _Seconds:
        if work.kind.multiplies:
            return self._product_seconds(device, work, sharers)
        total, at_risk = step_seconds(device, work), 0.0
        for level in range(levels):
            for product in work.kind.cost.products(work, level):
                own = self._product_seconds(device, product, _sure_sharers(product))
                total += 2**level * (own.total - product.flops / native_rate(device, work))
                at_risk += 2**level * own.at_risk
        return _Seconds(total, at_risk)

    def _product_seconds(self, device: DeviceModel, work: Work, sharers: float) -> _Seconds:
        (m, n, k), precision, sums = work.shape, work.precision, count_sums(work)
        parts, planes = _TypicalFootprint(precision).parts, fewest_products(precision)
        left = self.packing_seconds(device, "left", m * k, precision)
        preparing = (left + self.packing_seconds(device, "right", k * n, precision)) / sharers
        slices = count_residue_slices(k)
        preparing += slices * _BRIEF_LAUNCHES * LAUNCH_SECONDS
        rebuilding = memory_seconds(device, sums * (slices * (planes + 2 * precision.itemsize) - precision.itemsize))
        guarded_terms = k * parts // guard_stride(precision, k)
        guard = multiplying_seconds(device, parts * sums, guarded_terms) + memory_seconds(device, 2 * parts * sums)
        total = preparing + slices * multiplying_seconds(device, planes * sums, k // slices) + rebuilding
        return _Seconds(total, preparing + guard + _REFUSAL_SECONDS + _native_packing_seconds(device, work))


RESIDUES = Residues()


def _native_packing_seconds(device: DeviceModel, work: Work) -> float:
    m, n, k = work.shape
    return NATIVE.packing_seconds(device, "left", (m if work.one_factor else m + n) * k, work.precision)


def _sure_sharers(work: Work) -> int:
    return min(work.uses * (1 + work.one_factor), _SUREST_SHARERS)


@dataclass(frozen=True)
class _TypicalFootprint:
    precision: DType

    @property
    def sides_alike(self) -> bool:
        return self.parts == 1

    @property
    def parts(self) -> int:
        return 2 if self.precision.kind == "c" else 1

    def packs(self, work: Work) -> bool:
        return True

    def packed_bytes(self, side: Side, extent: int, depth: int) -> int:
        """Each real has a byte for each modulus, and one for the guard. In a complex right factor it has two."""
        magnitudes = 1 if side == "left" else self.parts
        return extent * depth * self.parts * (moduli_counts(self.precision)[-1] + magnitudes)

    def scratch_bytes(self, work: Work) -> int:
        """The sums of its largest product, or else the float64 panels for refused blocks, which take their place.

        That product's factors come on top, unless they are packed before the step.
        """
        product, *_ = work.kind.cost.products(work, 0)
        m, n, k = product.shape
        reals, slices = int(m * n * work.kind.cost.passes) * self.parts, count_residue_slices(k)
        sums, totals = reals * moduli_counts(self.precision)[-1], 8 * reals if slices > 2 else 0
        panels = 8 * self.parts * (m + self.parts * n) * -(-k // slices)
        return totals + max(sums, panels) + sum(packed_factors(self, product)) - sum(packed_factors(self, work))
