"""Where everything lies in a factor's buffer and in a product's scratch memory. Pure arithmetic."""

import struct
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from blasgraph.kernels.build.block import Side
from blasgraph.kernels.build.integers import ceil_div, round_up
from blasgraph.kernels.int8.forms import BLOCK_COLS, BLOCK_ROWS, SQUARE, count_blocks
from blasgraph.kernels.products.footprint import Footprint
from blasgraph.moduli import count_residue_slices, guard_stride, moduli_counts

_ROW_BYTES = 32  # the `Row` of residue_factor.cl
_SUMMARY_BYTES = 16  # the `Summary` of verdicts.cl
_ALIGNMENT = 256
_FACTOR = struct.Struct("3q5i4x")


class FactorSlice(NamedTuple):
    """The `Factor` of residue_factor.cl."""

    rows_at: int
    planes_at: int
    plane_bytes: int
    extent: int
    first: int
    depth: int
    guard_stride: int
    magnitude_planes: int

    def argument(self) -> bytes:
        return _FACTOR.pack(*self)


class FactorLayout(NamedTuple):
    slices: list[FactorSlice]
    end: int


class ScratchLayout(NamedTuple):
    """A product's scratch memory: the guard's verdicts, the list of accepted blocks, totals of slices, and sums.

    Once those are rebuilt, the native panels for the refused blocks take the place of the sums.
    """

    blocks: int
    accepted_at: int
    totals_at: int
    sums_at: int
    end: int


@dataclass(frozen=True)
class ResidueFootprint:
    native: Footprint
    dtype: np.dtype[Any]

    @property
    def residue_planes(self) -> int:
        return moduli_counts(self.dtype)[-1] * self.native.parts

    @property
    def sides_alike(self) -> bool:
        return self.native.parts == 1

    def packs(self, m: int, n: int, k: int, mirrored: bool = False, uses: int = 1) -> bool:
        return True

    def packed_bytes(self, side: Side, extent: int, depth: int) -> int:
        return self.factor(side, extent, depth).end

    def multiply_scratch(
        self, m: int, n: int, k: int, *, triangle: bool = False, mirrored: bool = False, uses: int = 1
    ) -> int:
        return self.scratch(m, n, k, triangle=triangle).end

    def update_scratch(self, m: int, n: int, k: int, *, triangle: bool = False) -> int:
        """The product is transposed if its result is column-major."""
        return max(self.update(rows, cols, k, triangle=triangle)[1].end for rows, cols in ((m, n), (n, m)))

    def trsm_scratch(self, m: int, n: int) -> int:
        half = max(halving_cut(m), m - halving_cut(m))
        return max(self.native.trsm_scratch(half, n), self.update_scratch(half, n, half))

    def trmm_scratch(self, m: int, n: int) -> int:
        return max(self.native.trmm_scratch(max(halving_cut(m), m - halving_cut(m)), n), self.trsm_scratch(m, n))

    def potrf_scratch(self, rows: int) -> int:
        shapes = list(self.native.cholesky_updates(rows))
        triangles = (self.update_scratch(side, side, side, triangle=True) for _, _, side in shapes)
        return max([self.native.potrf_scratch(rows), *triangles, *(self.update_scratch(*shape) for shape in shapes)])

    def factor(self, side: Side, extent: int, depth: int, start: int = 0) -> FactorLayout:
        parts, longest = self.native.parts, _slice_depth(depth)
        magnitude_planes = 1 if side == "left" else parts
        padded_rows = round_up(extent, BLOCK_COLS)  # on the left too, so that one copy can serve both sides
        slices, end = [], start
        for first in range(0, depth, longest):
            length = min(longest, depth - first)
            planes_at, plane_bytes = end + padded_rows * _ROW_BYTES, padded_rows * round_up(length, SQUARE)
            sizes = extent, first, length, guard_stride(self.dtype, length), magnitude_planes
            slices.append(FactorSlice(end, planes_at, plane_bytes, *sizes))
            end = planes_at + (self.residue_planes + magnitude_planes * parts) * plane_bytes
        return FactorLayout(slices, end)

    def scratch(self, m: int, n: int, k: int, *, triangle: bool) -> ScratchLayout:
        blocks, depth = count_blocks(m, n, triangle=triangle), min(k, _slice_depth(k))
        accepted_at = round_up(_SUMMARY_BYTES + count_blocks(m, n, triangle=False), _ALIGNMENT)
        totals_at, elements = accepted_at + round_up(4 * blocks, _ALIGNMENT), blocks * BLOCK_ROWS * BLOCK_COLS
        sums_at = totals_at + (8 * self.native.parts * elements if count_residue_slices(k) > 2 else 0)
        sums = self.residue_planes * elements
        panels = self.native.packed_bytes("left", m, depth) + self.native.packed_bytes("right", n, depth)
        end = sums_at + round_up(max(sums, panels), _ALIGNMENT)
        return ScratchLayout(blocks, accepted_at, totals_at, sums_at, end)

    def update(self, m: int, n: int, k: int, *, triangle: bool = False) -> tuple[FactorLayout, FactorLayout]:
        """The factors of a product inside another step. They follow the product's own scratch memory."""
        left = self.factor("left", m, k, self.scratch(m, n, k, triangle=triangle).end)
        return left, self.factor("right", n, k, left.end)


def _slice_depth(depth: int) -> int:
    return round_up(ceil_div(depth, count_residue_slices(depth)), SQUARE)


def halving_cut(rows: int) -> int:
    """Where a triangle is cut in two."""
    return round_up(rows // 2, BLOCK_ROWS) if rows > BLOCK_ROWS else rows // 2
