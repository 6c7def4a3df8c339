"""How a step is cut into work-groups, and the memory that this takes. Pure arithmetic."""

import struct
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from blasgraph.kernels.block import Block, Side
from blasgraph.kernels.integers import ceil_div, round_up
from blasgraph.kernels.recipe import Packing, Recipe, Tiling
from blasgraph.kernels.reductions import ReductionShapes
from blasgraph.kernels.unpacked_tilings import SOLVES, Rated, summing_cycles

_LAYERS = struct.Struct("3q2i")
TINY_TILE = 8
_DIRECT_RESIDENTS = 4
_SLICE_STEP = 32  # a multiple of every kernel's step along k
_SHORTEST_SLICE = 512  # terms; summing shorter slices would cost about as much as computing them
# Sides of a product that the family could also multiply unpacked: where it alone repays the packing, and below which
# the packed kernel is no faster.
_SMALLEST_WORTH_PACKING, _SMALLEST_FASTER_PACKED = 6144, 1536
_GROUPS_FOR_EACH_UNIT = 1, 2, 3, 4, 6, 8, 12
_NARROW = 64  # the rows of C up to which tiles that are taller than wide would mostly overhang


class Grid(NamedTuple):
    """The work-groups of one product: `tiles` of C, each computed in `slices` of k that are `slice_depth` long."""

    tiling: Tiling | None  # None for the direct kernel
    tiles: int
    slices: int
    slice_depth: int
    transposed: bool = False  # the tiles are those of the transposed product
    is_tiny: bool = False  # the direct kernel has tiles of TINY_TILE
    member_steps: tuple[int, int, int] | None = None  # of A, B and C, if the slices are the members of a stack instead

    def layers_argument(self, c: Block) -> bytes:
        """The `Layers` of tiles.cl."""
        if self.member_steps is None:
            return _LAYERS.pack(0, 0, c.rows * c.cols, self.slice_depth, self.slice_depth)
        a_step, b_step, c_step = self.member_steps
        return _LAYERS.pack(*((b_step, a_step) if self.transposed else (a_step, b_step)), c_step, 0, self.slice_depth)


@dataclass(frozen=True)
class Footprint:
    recipe: Recipe
    parts: int  # reals in an element
    itemsize: int
    compute_units: int
    always_packs: bool = False
    unpacked_tilings: tuple[Rated, ...] = ()  # without any, unpacked factors go to the direct kernel

    @property
    def packing(self) -> Packing:
        assert self.recipe.packing, "the direct family packs nothing"
        return self.recipe.packing

    @property
    def sides_alike(self) -> bool:
        """Whether packing a matrix as the left and as the right factor writes the same bytes."""
        packing = self.recipe.packing
        return packing is not None and self.parts == 1 and packing.left_panel == packing.right_panel

    @property
    def packed_itemsize(self) -> int:
        return 8 if self.recipe.family == "tensor" else self.itemsize // self.parts

    @property
    def direct_tile(self) -> int:
        """Two tiles of complex128 at 32 a side would exceed the 32 KiB of local memory that every device has."""
        return 16 if self.itemsize == 16 else 32

    @property
    def cholesky_items_across(self) -> int:
        return 16 if self.recipe.items >= 256 else 8 if self.recipe.items >= 64 else 1

    @property
    def cholesky_leaf(self) -> int:
        """The rows that one work-group factors. On a GPU, each work-item has registers for 8 of them."""
        return 48 if self.cholesky_items_across == 1 else 8 * self.cholesky_items_across

    @property
    def reductions(self) -> ReductionShapes:
        return ReductionShapes(self.recipe.items, self.compute_units, self.itemsize)

    def cholesky_cut(self, cols: int) -> int:
        """The width of the left half, which is never the narrower one."""
        return round_up(ceil_div(cols, 2), self.cholesky_leaf)

    def cholesky_updates(self, rows: int) -> Iterator[tuple[int, int, int]]:
        """For each level of halving, a shape (m, n, k) that none of its products exceeds; and that shape transposed."""
        width = rows
        while width > self.cholesky_leaf:
            half = self.cholesky_cut(width)
            tallest = max(half, rows - width)
            yield from ((tallest, half, half), (half, tallest, half))
            width = half

    def packs(self, m: int, n: int, k: int, mirrored: bool = False, uses: int = 1) -> bool:
        """Whether a product repays two more launches and a copy of each factor.

        A `mirrored` factor is symmetric or Hermitian. Unpacked, only the direct kernel can read it.
        `uses` is the number of products that would read each packed factor, and so share its cost.
        """
        if self.recipe.packing is None:
            return False
        if self.unpacked_tilings and not mirrored:
            return min(m, n, k) >= max(_SMALLEST_FASTER_PACKED, _SMALLEST_WORTH_PACKING / uses)
        thinnest, smallest = (4, 80**3) if self.recipe.items == 1 else (24, 320**3)
        return self.always_packs or (min(m, n) >= thinnest and m * n * k >= smallest)

    def panel(self, side: Side) -> int:
        return self.packing.left_panel if side == "left" else self.packing.right_panel

    def panels(self, side: Side, extent: int) -> int:
        return ceil_div(extent * (1 if side == "left" else self.parts), self.panel(side))

    def padded_depth(self, depth: int) -> int:
        return round_up(depth * self.parts, self.packing.depth_step)

    def pitch(self, depth: int) -> int:
        """The room along k that a panel has: an odd number of steps, which spreads panels over the cache sets."""
        step = self.packing.depth_step
        return (self.padded_depth(depth) // step | 1) * step

    def packed_bytes(self, side: Side, extent: int, depth: int) -> int:
        reals = self.panels(side, extent) * self.panel(side) * self.pitch(depth)
        return round_up(reals * self.packed_itemsize, 128)

    def scratch_bytes(self, kind: str, m: int, n: int, k: int, mirrored: bool = False, uses: int = 1) -> int:
        if kind == "batch":
            return 0
        if kind == "potrf":
            return max((self._update_scratch_bytes(*shape) for shape in self.cholesky_updates(m)), default=0)
        if kind == "reduce":
            return self.reductions.scratch_bytes(m, k)
        if self.unpacked_tilings and kind in ("trsm", "trmm"):
            return m * n * self.itemsize if kind == "trmm" and m > self.recipe.leaf else 0
        if kind in ("trsm", "trmm"):
            if not self.packs_triangle(m, n):
                return 0
            return self.packed_bytes("left", m, m) + self.packed_bytes("right", n, m)
        slices = self.grid(m, n, k, kind == "syrk", self.packs(m, n, k, mirrored, uses), mirrored=mirrored).slices
        return slices * m * n * self.itemsize if slices > 1 else 0

    def packs_triangle(self, m: int, n: int) -> bool:
        """Whether the products between the leaves of a trsm or trmm use packed factors."""
        return not self.unpacked_tilings and m > self.recipe.leaf and self.packs(m, n, m // 2)

    def tiles_across(self, tiling: Tiling, n: int) -> int:
        return ceil_div(n * self.parts, tiling.cols)

    def trmm_grid(self, m: int, n: int) -> tuple[Tiling, int]:
        """The fastest tiling for the unpacked kernel, and the number of its tiles."""

        def tiles(tiling: Tiling) -> int:
            return ceil_div(m, tiling.rows) * self.tiles_across(tiling, n)

        def cycles(rated: Rated) -> float:
            return rated.staircase_cycles(tiles(rated.tiling), m * self.parts, self.compute_units)

        fastest = min(self.unpacked_tilings, key=cycles).tiling
        return fastest, tiles(fastest)

    def trsm_tiling(self, n: int) -> Tiling:
        """For the unpacked kernel: the narrowest strips of columns that can all run at once."""
        at_once = (one for one in SOLVES if self.tiles_across(one, n) <= self.compute_units * one.residents)
        return next(at_once, SOLVES[-1])

    def grid(
        self, m: int, n: int, k: int, triangle: bool, packed: bool, may_slice: bool = True, mirrored: bool = False
    ) -> Grid:
        most_slices = max(1, k // _SHORTEST_SLICE) if may_slice else 1
        if not packed and not mirrored and self.unpacked_tilings:
            if m < n and m <= _NARROW:
                return self._fastest_unpacked(n, m, k, triangle, most_slices)._replace(transposed=True)
            return self._fastest_unpacked(m, n, k, triangle, most_slices)

        def cut(tiling: Tiling | None, rows: int, cols: int, residents: int) -> Grid:
            tiles = _count_tiles(m, n, rows, cols, triangle)
            return _sliced(tiling, tiles, k, max(1, min(most_slices, self.compute_units * residents // tiles)))

        if not packed:
            return cut(None, self.direct_tile, self.direct_tile, 1 if self.recipe.items == 1 else _DIRECT_RESIDENTS)
        large, thin = self.packing.large, self.packing.thin
        grid = cut(large, large.rows, large.cols // self.parts, large.residents)
        busy = grid.tiles * grid.slices >= 0.8 * self.compute_units * large.residents
        if busy and m > thin.rows and n * self.parts > thin.cols:
            return grid
        return cut(thin, thin.rows, thin.cols // self.parts, thin.residents)

    def stack_grid(self, m: int, n: int, k: int, members: int) -> Grid:
        """For one member. Tiny ones would leave most of any other kernel's tile empty."""
        is_tiny = max(m, n) <= 2 * TINY_TILE
        if self.unpacked_tilings and not is_tiny:
            transposed = m < n and m <= _NARROW
            grid = self._fastest_unpacked(*((n, m) if transposed else (m, n)), k, False, 1, members)
            return grid._replace(transposed=transposed)
        side = TINY_TILE if is_tiny else self.direct_tile
        return _sliced(None, _count_tiles(m, n, side, side, triangle=False), k, 1)._replace(is_tiny=is_tiny)

    def _update_scratch_bytes(self, m: int, n: int, k: int) -> int:
        """For a product inside another step, which packs its factors into scratch memory."""
        return self.packed_bytes("left", m, k) + self.packed_bytes("right", n, k) if self.packs(m, n, k) else 0

    def _fastest_unpacked(self, m: int, n: int, k: int, triangle: bool, most_slices: int, members: int = 1) -> Grid:
        """Tries each tiling whole, and with as many slices as give every compute unit some number of groups."""
        cycles: dict[Grid, float] = {}
        for rated in self.unpacked_tilings:
            tiles = _count_tiles(m, n, rated.tiling.rows, rated.tiling.cols // self.parts, triangle)
            filling = (groups * self.compute_units // tiles for groups in _GROUPS_FOR_EACH_UNIT)
            for slices in {1, *(max(1, min(most_slices, count)) for count in filling)}:
                grid = _sliced(rated.tiling, tiles, k, slices)
                multiplying = rated.cycles(
                    members * tiles * grid.slices, grid.slice_depth * self.parts, self.compute_units
                )
                cycles[grid] = multiplying + summing_cycles(grid.slices, m * n * self.itemsize)
        return min(cycles, key=cycles.__getitem__)


def _count_tiles(m: int, n: int, rows: int, cols: int, triangle: bool) -> int:
    down = ceil_div(m, rows)
    return down * (down + 1) // 2 * (rows // cols) if triangle else down * ceil_div(n, cols)


def _sliced(tiling: Tiling | None, tiles: int, k: int, slices: int) -> Grid:
    slice_depth = round_up(ceil_div(k, slices), _SLICE_STEP)
    return Grid(tiling, tiles, ceil_div(k, slice_depth), slice_depth)
