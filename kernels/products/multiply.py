"""Launchers that pack factors and multiply them."""

import struct
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from blasgraph.kernels.build.block import Block, Members, Packed, Side
from blasgraph.kernels.build.integers import ceil_div
from blasgraph.kernels.build.launch import TEXEL_BYTES, Argument, ImageOf, Launch, Memory, Number, scalar_argument
from blasgraph.kernels.build.programs import Compiler, Defines, Kernel
from blasgraph.kernels.elementwise.reductions import Reductions
from blasgraph.kernels.elementwise.scaling import Elementwise
from blasgraph.kernels.products.footprint import Footprint
from blasgraph.kernels.products.grids import TINY_TILE, Grid
from blasgraph.kernels.products.recipe import Tiling
from blasgraph.kernels.products.specialise import layout_defines, tiling_defines
from blasgraph.kernels.products.unpacked import Unpacked

_SOURCES = {"tensor": "multiply_tensor.cl", "local-memory": "multiply_local.cl", "vector": "multiply_vector.cl"}
_MOST_LAYERS = 65535  # NVIDIA's limit on the work-groups along dimension 1
_FACTORS = struct.Struct("2q4i")
_PACKING = struct.Struct("q3i4x")

Update = Callable[[Number, Block, Block, Number, Block, Memory | None], list[Launch]]
"""A launcher like `Products.update`."""


class Panels(NamedTuple):
    """Part of a packed factor: the panels from `offset` on, which are `pitch` deep. Both count reals."""

    buffer: Memory
    offset: int
    pitch: int


class Products:
    def __init__(
        self, compiler: Compiler, footprint: Footprint, elementwise: Elementwise, options: Defines | None = None
    ) -> None:
        """`options` are further defines for the kernels that pack factors, and those that multiply them."""
        self._compiler, self._footprint, self._elementwise = compiler, footprint, elementwise
        self.grid = footprint.product_grid
        self.unpacked = Unpacked(compiler, footprint)
        self._reductions = Reductions(compiler, footprint.reductions)
        self._direct, self._tiny = (
            _direct_kernel(compiler, footprint, side) for side in (footprint.grids.direct_tile, TINY_TILE)
        )
        if packing := footprint.recipe.packing:
            items = footprint.recipe.items
            self._pack_depth = 64 if items == 1 else 32
            defines = {**layout_defines(footprint), "ITEMS": items, "PACK_DEPTH": self._pack_depth, **(options or {})}
            self._pack = {
                side: compiler.kernel("pack.cl", f"pack_{side}", items, defines) for side in ("left", "right")
            }
            self.large, self._thin, self._large_without_images = (
                _packed_kernel(compiler, footprint, tiling, options or {})
                for tiling in (packing.large, packing.thin, replace(packing.large, images=False))
            )

    def pack(
        self, side: Side, source: Block, target: Memory, precise: bool = False, dtype: np.dtype[Any] | None = None
    ) -> list[Launch]:
        """Packs a factor. `source` is extent x depth: A itself on the left, and the transpose of B on the right."""
        return [self.pack_into(side, source, Panels(target, 0, self._footprint.pitch(source.cols)))]

    def pack_into(self, side: Side, source: Block, target: Panels, terms: range | None = None) -> Launch:
        """If given, only these `terms` are packed."""
        terms = terms or range(source.cols)
        chunks = ceil_div(self._footprint.padded_depth(len(terms)), self._pack_depth)
        groups = (self._footprint.panels(side, source.rows) * chunks, 1)
        packing = _PACKING.pack(target.offset, target.pitch, terms.start, len(terms))
        return Launch(self._pack[side], groups, (source.buffer, source.argument(), target.buffer, packing))

    def multiply(
        self,
        alpha: Number,
        a: Block | Packed,
        b: Block | Packed,
        beta: Number,
        c: Block,
        scratch: Memory | None,
    ) -> list[Launch]:
        """c = alpha a b + beta c, from two packed factors or two blocks. A c with a structure gets one triangle."""
        depth = a.depth if isinstance(a, Packed) else a.cols
        triangle, packed = c.structure != "general", isinstance(a, Packed)
        mirrored = any(isinstance(factor, Block) and factor.structure != "general" for factor in (a, b))
        if isinstance(a, Block) and isinstance(b, Block) and not mirrored and self._footprint.reduces(c.rows, c.cols):
            return self._reductions.multiply(alpha, a, b, beta, c, scratch)
        grid = self.grid(c.rows, c.cols, depth, triangle, packed, scratch is not None, mirrored)
        needed = grid.scratch_bytes(c.rows * c.cols * self._footprint.itemsize)
        assert scratch is None or needed <= scratch.size, "scratch is for another step"
        if scratch is None or grid.slices == 1 or grid.joins:
            return [self._launch(grid, alpha, a, b, beta, c, scratch)]
        partial = c._replace(buffer=scratch, offset=0, row_stride=c.cols, col_stride=1)
        first = self._launch(grid, 1, a, b, 0, partial)
        partial = partial.window(0, 0, c.rows, c.cols)
        return [first, self._elementwise.sum_layers(alpha, partial, grid.slices, beta, c)]

    def multiply_members(self, a: Members, b: Members, c: Members, count: int) -> list[Launch]:
        """c[i] = a[i] b[i] for each of the `count` members of a stack. One launch takes many members at once."""
        grid = self._footprint.grids.stack(c.first.rows, c.first.cols, a.first.cols, count)
        launches = []
        for first in range(0, count, _MOST_LAYERS):
            part = grid._replace(slices=min(_MOST_LAYERS, count - first), member_steps=(a.step, b.step, c.step))
            launches.append(self._launch(part, 1, a.number(first), b.number(first), 0, c.number(first)))
        return launches

    def update(self, alpha: Number, a: Block, b: Block, beta: Number, c: Block, scratch: Memory | None) -> list[Launch]:
        """As `multiply`, for a product inside another step. Where packing pays, the factors are packed in `scratch`."""
        footprint = self._footprint
        if not c.row_major:  # the kernels store along rows
            a, b, c = b.transposed(), a.transposed(), c.transposed()
        if scratch is None or not footprint.packs(c.rows, c.cols, a.cols):
            return self.multiply(alpha, a, b, beta, c, None)
        left = Panels(scratch, 0, footprint.pitch(a.cols))
        right = left._replace(offset=footprint.packed_bytes("left", c.rows, a.cols) // footprint.packed_itemsize)
        grid = self.grid(c.rows, c.cols, a.cols, c.structure != "general", packed=True, may_slice=False)
        packing = [self.pack_into("left", a, left), self.pack_into("right", b.transposed(), right)]
        return [*packing, self.multiply_panels(grid, alpha, left, right, a.cols, beta, c)]

    def multiply_panels(
        self,
        grid: Grid,
        alpha: Number,
        a: Panels,
        b: Panels,
        depth: int,
        beta: Number,
        c: Block,
        stair: int = 0,
    ) -> Launch:
        """c = alpha a b + beta c, from parts of two packed factors. `Factors` in packed.cl explains `stair`."""
        footprint = self._footprint
        slice_depth = grid.slice_depth * footprint.parts
        factors = _FACTORS.pack(a.offset, b.offset, a.pitch, footprint.padded_depth(depth), slice_depth, stair)
        kernel = self.large if grid.tiling is footprint.packing.large else self._thin
        sources: list[Argument] = [a.buffer, b.buffer]
        if grid.tiling and grid.tiling.images:
            if max(a.buffer.size, b.buffer.size) <= TEXEL_BYTES * self._compiler.device.image_max_buffer_size:
                sources = [ImageOf(a.buffer), ImageOf(b.buffer)]
            else:
                kernel = self._large_without_images
        return Launch(kernel, (grid.tiles, grid.slices), (*sources, factors, *self._result(c, alpha, beta)))

    def _result(self, c: Block, alpha: Number, beta: Number) -> tuple[Argument, ...]:
        """The arguments that every multiply kernel ends with."""
        dtype = self._compiler.dtype
        return c.buffer, c.argument(), scalar_argument(alpha, dtype), scalar_argument(beta, dtype)

    def _launch(
        self,
        grid: Grid,
        alpha: Number,
        a: Block | Packed,
        b: Block | Packed,
        beta: Number,
        c: Block,
        scratch: Memory | None = None,
    ) -> Launch:
        if isinstance(a, Packed):
            pitch, skipped = self._footprint.pitch(a.packed_depth or a.depth), a.first * self._footprint.parts
            left = Panels(a.buffer, skipped * self._footprint.panel("left"), pitch)
            right = Panels(b.buffer, skipped * self._footprint.panel("right"), pitch)
            return self.multiply_panels(grid, alpha, left, right, a.depth, beta, c)
        assert isinstance(b, Block), "both factors are packed, or neither"
        if grid.tiling:
            return self.unpacked.multiply(grid, alpha, a, b, beta, c, scratch)
        factors = a.buffer, a.argument(), b.buffer, b.argument(), grid.layers_argument(c)
        kernel = self._tiny if grid.is_tiny else self._direct
        return Launch(kernel, (grid.tiles, grid.slices), (*factors, *self._result(c, alpha, beta)))


def _direct_kernel(compiler: Compiler, footprint: Footprint, tile: int) -> Kernel:
    items = footprint.recipe.items
    strip = min(tile, 16 if items == 1 else 4)
    items = min(items, tile * tile // strip)
    defines = {"ITEMS": items, "TILE_ROWS": tile, "TILE_COLS": tile, "STRIP": strip}
    return compiler.kernel("multiply_direct.cl", "multiply", items, defines)


def _packed_kernel(compiler: Compiler, footprint: Footprint, tiling: Tiling, options: Defines) -> Kernel:
    family, defines = footprint.recipe.family, {**tiling_defines(compiler.device, footprint, tiling), **options}
    return compiler.kernel(_SOURCES[family], "multiply", 1 if family == "vector" else tiling.patches, defines)
