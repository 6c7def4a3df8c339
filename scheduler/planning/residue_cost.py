"""The cost model of products by residues, and the choice between them and native arithmetic.

A step's `levels` say how much of it goes by residues. Zero is none. A product has one level. A trsm, trmm or potrf
is halved that many times, and the products between its halves go by residues.
"""

from typing import NamedTuple

from blasgraph.decompose.kinds import GEMM, SYRK
from blasgraph.decompose.step import Kind, Shape
from blasgraph.decompose.view import DType
from blasgraph.moduli import guard_stride, moduli_counts
from blasgraph.scheduler.machines.machine import DeviceModel
from blasgraph.scheduler.planning.cost import LAUNCH_SECONDS, memory_seconds, native_rate, step_seconds
from blasgraph.scheduler.planning.footprints import Side, TypicalResidueFootprint

_BLOCK_SIDE, _BLOCKS_IN_SQUARE = 256, 2
"""The sums are made in blocks of half such a square, one block to a compute unit at a time."""

_TERMS_FOR_STORING = 256
"""Storing a block's sums takes as long as adding this many more terms to them."""

_CLEAR_GAIN = 0.85
"""Residues must promise this share of the native time, since both estimates can be off, and moduli can be added."""

_MOST_WASTE = 0.165
"""Where the guard refuses everything, preparing the factors and the guard itself were wasted. This is the most that
they may add to the native time."""

_SUREST_SHARERS = 4
"""The choice counts on no more steps sharing a factor. Others may run on another device, or after it was evicted."""

_SMALLEST_FORCED_HALVING = 128


class ResidueSeconds(NamedTuple):
    guard: float
    """All that is spent before the verdict."""
    rest: float

    @property
    def total(self) -> float:
        return self.guard + self.rest


def residue_rate(device: DeviceModel, dtype: DType) -> float:
    """Flops per second of the int8 products alone, one for each modulus. No step can beat it."""
    return device.int8_tops * 1e12 / moduli_counts(dtype)[0]


def factor_seconds(device: DeviceModel, side: Side, elements: int, dtype: DType) -> float:
    """One pass packs the factor. Two more read that, to measure its rows and to write the residues."""
    footprint = TypicalResidueFootprint(dtype)
    read = elements * dtype.itemsize + 2 * 8 * footprint.packed_reals(side, elements)
    return 2 * LAUNCH_SECONDS + memory_seconds(device, read + footprint.packed_bytes(side, elements, 1))


def residue_seconds(
    device: DeviceModel, kind: Kind, shape: Shape, dtype: DType, levels: int, sharers: float
) -> ResidueSeconds:
    """`sharers` steps share the cost of preparing each factor of a product. Infinity leaves that out."""
    m, n, k = shape
    if kind.multiplies:
        factors = factor_seconds(device, "left", m * k, dtype) + factor_seconds(device, "right", k * n, dtype)
        guard, rest = _product_seconds(device, shape, dtype, triangle=kind == SYRK)
        return ResidueSeconds(guard + factors / sharers, rest)
    guard, rest = 0.0, step_seconds(device, kind, shape, dtype)
    for level in range(levels):
        for product, size in _products_between_halves(kind, shape, level):
            own = residue_seconds(device, product, size, dtype, 1, _sharers_within_a_step(product, dtype))
            guard += 2**level * own.guard
            rest += 2**level * (own.rest - product.flops(size, dtype) / native_rate(device, kind, dtype))
    return ResidueSeconds(guard, rest)


def levels_that_gain(device: DeviceModel, kind: Kind, shape: Shape, dtype: DType, sharers: float, packs: bool) -> int:
    """The most levels of which each is clearly faster by residues, and which together risk little.

    If the native product `packs` its factors too, that part of their preparation is never wasted.
    """
    if residue_rate(device, dtype) <= device.rate(dtype):
        return 0
    (m, n, k), levels, sharers = shape, 0, min(sharers, _SUREST_SHARERS)
    affordable = _MOST_WASTE * step_seconds(device, kind, shape, dtype)
    if packs:
        affordable += memory_seconds(device, 2 * (m + n) * k * dtype.itemsize) / sharers
    while levels < (1 if kind.multiplies else m.bit_length() - 1):
        native = by_residues = 0.0
        for product, size in [(kind, shape)] if kind.multiplies else _products_between_halves(kind, shape, levels):
            its_sharers = sharers if kind.multiplies else _sharers_within_a_step(product, dtype)
            by_residues += residue_seconds(device, product, size, dtype, 1, its_sharers).total
            native += step_seconds(device, product, size, dtype) * device.rate(dtype) / native_rate(device, kind, dtype)
        if by_residues > _CLEAR_GAIN * native:
            break
        if residue_seconds(device, kind, shape, dtype, levels + 1, sharers).guard > affordable:
            break
        levels += 1
    return levels


def all_levels(kind: Kind, shape: Shape) -> int:
    return 1 if kind.multiplies else ((shape[0] - 1) // _SMALLEST_FORCED_HALVING).bit_length()


def share_by_residues(kind: Kind, levels: int) -> float:
    """Of a step's flops, if the guard accepts them all."""
    if kind.multiplies:
        return float(levels)
    width = 0.5**levels  # of the parts that stay native, as a share of the whole
    return 1 - (1.5 * width - 0.5 * width**2 if kind.factorises else width)


def _products_between_halves(kind: Kind, shape: Shape, level: int) -> list[tuple[Kind, Shape]]:
    """Those of one halving. Level 0 has one halving, and each level after it twice as many."""
    m, n, _ = shape
    half = m >> (level + 1)
    if not kind.factorises:
        return [(GEMM, (half, n, half))]
    triangle, mean_rows_below = (SYRK, (half, half, half)), m // 2 - half
    return [triangle, (GEMM, (mean_rows_below, half, half))] if mean_rows_below else [triangle]


def _sharers_within_a_step(product: Kind, dtype: DType) -> int:
    """A real syrk's two factors are one."""
    return 2 if product == SYRK and dtype.kind != "c" else 1


def _product_seconds(device: DeviceModel, shape: Shape, dtype: DType, *, triangle: bool) -> ResidueSeconds:
    (m, n, k), units = shape, device.compute_units
    parts, moduli = TypicalResidueFootprint(dtype).parts, moduli_counts(dtype)[0]
    down, across = -(-m // _BLOCK_SIDE), -(-n * parts // _BLOCK_SIDE)
    blocks = _BLOCKS_IN_SQUARE * (across * (down + 1) // 2 if triangle else down * across)
    block_sums = _BLOCK_SIDE**2 // _BLOCKS_IN_SQUARE
    sums = blocks * block_sums

    def multiplying(planes: int, terms: int) -> float:
        rounds, operations = -(-planes * blocks // units), 2 * block_sums * (terms + _TERMS_FOR_STORING)
        return 2 * LAUNCH_SECONDS + rounds * operations * units / (device.int8_tops * 1e12)

    guard = multiplying(1, k * parts // guard_stride(dtype, k * parts)) + memory_seconds(device, 2 * sums)
    rebuilding = memory_seconds(device, sums * (moduli + dtype.itemsize / parts))
    return ResidueSeconds(guard, multiplying(moduli, k * parts) + rebuilding)
