"""Whether a step packs its factors, and how much memory it needs beyond its operands. Pure arithmetic."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache

from blasgraph.kernels.build.block import Side
from blasgraph.kernels.build.integers import ceil_div, round_up
from blasgraph.kernels.elementwise.reductions import ReductionShapes
from blasgraph.kernels.products.grids import Grid, Grids
from blasgraph.kernels.products.recipe import Packing, Recipe
from blasgraph.kernels.products.unpacked_tilings import Rated

# Both are for a family that can also multiply unpacked factors, and apply to a product's shortest side.
_SMALLEST_WORTH_PACKING = 6144  # from here on, a single product repays the packing
_SMALLEST_FASTER_PACKED = 1536  # below this, the packed kernel is no faster even if the packing were free


@dataclass(frozen=True)
class Footprint:
    recipe: Recipe
    parts: int  # reals in an element
    itemsize: int
    compute_units: int
    always_packs: bool = False
    unpacked_tilings: tuple[Rated, ...] = ()  # without any, unpacked factors go to the direct kernel

    @cached_property
    def grids(self) -> Grids:
        return Grids(self.recipe, self.parts, self.itemsize, self.compute_units, self.unpacked_tilings)

    @cached_property
    def product_grid(self) -> Callable[..., Grid]:
        """`Grids.product`, remembered. Planning asks for a step's scratch memory, and then its launcher asks again."""
        return lru_cache(maxsize=256)(self.grids.product)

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
    def cholesky_items_across(self) -> int:
        return 16 if self.recipe.items >= 256 else 8 if self.recipe.items >= 64 else 1

    @property
    def cholesky_leaf(self) -> int:
        """The rows that one work-group factors. On a GPU, each work-item has registers for 8 of them."""
        return 48 if self.cholesky_items_across == 1 else 8 * self.cholesky_items_across

    @property
    def reductions(self) -> ReductionShapes:
        return ReductionShapes(self.recipe.items, self.compute_units, self.itemsize, self.recipe.family == "tensor")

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

    def reduces(self, m: int, n: int) -> bool:
        """Whether a product of general, unpacked factors is computed as a reduction, without matrix units."""
        return min(m, n) == 1 and self.reductions.joins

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

    def multiply_scratch(
        self, m: int, n: int, k: int, *, triangle: bool = False, mirrored: bool = False, uses: int = 1
    ) -> int:
        packed = self.packs(m, n, k, mirrored, uses)
        if self.reduces(m, n) and not packed and not mirrored:
            return self.reductions.product_scratch_bytes(m * n, k)
        if not self.grids.could_slice(k):
            return 0
        return self.product_grid(m, n, k, triangle, packed, True, mirrored).scratch_bytes(m * n * self.itemsize)

    def update_scratch(self, m: int, n: int, k: int) -> int:
        """For a product inside another step, which packs its factors into scratch memory."""
        return self.packed_bytes("left", m, k) + self.packed_bytes("right", n, k) if self.packs(m, n, k) else 0

    def trsm_scratch(self, m: int, n: int) -> int:
        return self.packed_bytes("left", m, m) + self.packed_bytes("right", n, m) if self.packs_triangle(m, n) else 0

    def trmm_scratch(self, m: int, n: int) -> int:
        return m * n * self.itemsize if self.unpacked_tilings and m > self.recipe.leaf else self.trsm_scratch(m, n)

    def potrf_scratch(self, rows: int) -> int:
        return max((self.update_scratch(*shape) for shape in self.cholesky_updates(rows)), default=0)

    def packs_triangle(self, m: int, n: int) -> bool:
        """Whether the products between the leaves of a trsm or trmm use packed factors."""
        return not self.unpacked_tilings and m > self.recipe.leaf and self.packs(m, n, m // 2)
