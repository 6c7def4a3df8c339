"""How a product, a trmm or a trsm is cut into work-groups. Pure arithmetic."""

import struct
from dataclasses import dataclass
from math import inf
from typing import NamedTuple

from blasgraph.kernels.build.block import Block
from blasgraph.kernels.build.integers import ceil_div, round_up
from blasgraph.kernels.products.recipe import Recipe, Tiling
from blasgraph.kernels.products.unpacked_tilings import SOLVES, Rated

_LAYERS = struct.Struct("3q2i")
TINY_TILE = 8
_DIRECT_RESIDENTS = 4
_SLICE_STEP = 32  # a multiple of every kernel's step along k
_SHORTEST_SLICE = 512  # terms; summing shorter slices would cost about as much as computing them
_SHORTEST_JOINED_SLICE = 64  # the same, where that takes no second launch
_SHORTEST_EVENING_SLICE = 2048  # and where slices only even out the load of units that all have tiles already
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
    joins: bool = False  # the launch adds up its slices itself

    def scratch_bytes(self, result_bytes: int) -> int:
        """A launch that joins its slices keeps each group's tile in float64. Any other writes a C for each slice."""
        if self.joins and self.tiling:
            return self.slices * self.tiles * self.tiling.sums_bytes
        return self.slices * result_bytes if self.slices > 1 else 0

    def layers_argument(self, c: Block) -> bytes:
        """The `Layers` of tiles.cl."""
        if self.member_steps is None:
            return _LAYERS.pack(0, 0, 0 if self.joins else c.rows * c.cols, self.slice_depth, self.slice_depth)
        a_step, b_step, c_step = self.member_steps
        return _LAYERS.pack(*((b_step, a_step) if self.transposed else (a_step, b_step)), c_step, 0, self.slice_depth)


@dataclass(frozen=True)
class Grids:
    """Chooses the grids for one device and precision. `Footprint` explains the fields."""

    recipe: Recipe
    parts: int
    itemsize: int
    compute_units: int
    unpacked_tilings: tuple[Rated, ...]

    @property
    def direct_tile(self) -> int:
        """Two tiles of complex128 at 32 a side would exceed the 32 KiB of local memory that every device has."""
        return 16 if self.itemsize == 16 else 32

    def could_slice(self, k: int) -> bool:
        return k >= 2 * _SHORTEST_JOINED_SLICE

    def tiles_across(self, tiling: Tiling, n: int) -> int:
        return ceil_div(n * self.parts, tiling.cols)

    def trmm(self, m: int, n: int) -> tuple[Tiling, int]:
        """The fastest tiling for the unpacked trmm kernel, and the number of its tiles."""

        def tiles(tiling: Tiling) -> int:
            return ceil_div(m, tiling.rows) * self.tiles_across(tiling, n)

        def cycles(rated: Rated) -> float:
            return rated.staircase_cycles(tiles(rated.tiling), m * self.parts, self.compute_units)

        fastest = min(self.unpacked_tilings, key=cycles).tiling
        return fastest, tiles(fastest)

    def trsm_tiling(self, n: int) -> Tiling:
        """For the unpacked trsm kernel: the narrowest strips of columns that can all run at once."""
        at_once = (one for one in SOLVES if self.tiles_across(one, n) <= self.compute_units * one.residents)
        return next(at_once, SOLVES[-1])

    def product(
        self, m: int, n: int, k: int, triangle: bool, packed: bool, may_slice: bool = True, mirrored: bool = False
    ) -> Grid:
        """For a product. If C has too few tiles to fill the device, k is cut into slices too."""
        if not packed and not mirrored and self.unpacked_tilings:
            return self._fastest_unpacked(m, n, k, triangle, may_slice)
        most_slices = max(1, k // _SHORTEST_SLICE) if may_slice else 1

        def cut(tiling: Tiling | None, rows: int, cols: int, residents: int) -> Grid:
            tiles = _count_tiles(m, n, rows, cols, triangle)
            return _sliced(tiling, tiles, k, max(1, min(most_slices, self.compute_units * residents // tiles)))

        if not packed:
            return cut(None, self.direct_tile, self.direct_tile, 1 if self.recipe.items == 1 else _DIRECT_RESIDENTS)
        assert self.recipe.packing
        large, thin = self.recipe.packing.large, self.recipe.packing.thin
        grid = cut(large, large.rows, large.cols // self.parts, large.residents)
        busy = grid.tiles * grid.slices >= 0.8 * self.compute_units * large.residents
        if busy and m > thin.rows and n * self.parts > thin.cols:
            return grid
        return cut(thin, thin.rows, thin.cols // self.parts, thin.residents)

    def stack(self, m: int, n: int, k: int, members: int) -> Grid:
        """For one member of a stack. Tiny members get tiny tiles, since they would leave others mostly empty."""
        is_tiny = max(m, n) <= 2 * TINY_TILE
        if self.unpacked_tilings and not is_tiny:
            return self._fastest_unpacked(m, n, k, triangle=False, may_slice=False, members=members)
        side = TINY_TILE if is_tiny else self.direct_tile
        return _sliced(None, _count_tiles(m, n, side, side, triangle=False), k, 1)._replace(is_tiny=is_tiny)

    def _fastest_unpacked(self, m: int, n: int, k: int, triangle: bool, may_slice: bool, members: int = 1) -> Grid:
        """Tries each tiling whole, and with as many slices as give every compute unit some number of groups."""
        transposed = m < n and m <= _NARROW
        m, n = (n, m) if transposed else (m, n)
        units, nbytes = self.compute_units, members * (m * k + k * n + m * n) * self.itemsize
        is_thin = n <= _NARROW
        least, fastest = inf, None
        for rated in self.unpacked_tilings:
            if fastest and k * self.parts > rated.most_terms:
                continue
            tiling = rated.tiling
            tiles = _count_tiles(m, n, tiling.rows, tiling.cols // self.parts, triangle)
            most_groups = units * tiling.residents if fastest and tiling.teams > 1 and not is_thin else inf
            if rated.ends + members * tiles * k * self.parts * rated.sharing / units > least:
                continue  # no cut could make it the fastest, and trying them takes longer than a small product
            shortest = _SHORTEST_JOINED_SLICE if is_thin or tiles < units else _SHORTEST_EVENING_SLICE
            most_slices = k // shortest if may_slice else 1
            counts = {1}
            for each in _GROUPS_FOR_EACH_UNIT if most_slices > 1 else ():
                counts.add(max(1, min(most_slices, each * units // tiles)))
            for count in counts:
                depth = round_up(ceil_div(k, count), tiling.depth // self.parts)
                slices = ceil_div(k, depth)
                cycles = rated.cycles(members * tiles, slices, depth * self.parts, nbytes, units)
                if cycles < least and members * tiles * slices <= most_groups:
                    least, fastest = cycles, (tiling, tiles, slices, depth)
        assert fastest
        return Grid(*fastest, transposed, joins=fastest[2] > 1)


def _count_tiles(m: int, n: int, rows: int, cols: int, triangle: bool) -> int:
    down = ceil_div(m, rows)
    return down * (down + 1) // 2 * (rows // cols) if triangle else down * ceil_div(n, cols)


def _sliced(tiling: Tiling | None, tiles: int, k: int, slices: int) -> Grid:
    slice_depth = round_up(ceil_div(k, slices), _SLICE_STEP)
    return Grid(tiling, tiles, ceil_div(k, slice_depth), slice_depth)
