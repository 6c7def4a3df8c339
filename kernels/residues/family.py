"""Launchers that turn factors into residues, and multiply those."""

import struct
from typing import Any, NamedTuple

import numpy as np

from blasgraph.kernels.build.block import Block, Side
from blasgraph.kernels.build.integers import ceil_div
from blasgraph.kernels.build.launch import Launch, Memory, Number, Report, scalar_argument
from blasgraph.kernels.build.programs import Compiler, Kernel
from blasgraph.kernels.elementwise.scaling import Elementwise
from blasgraph.kernels.int8.forms import BLOCK_COLS, BLOCK_ROWS, SQUARE, Form, Multiply
from blasgraph.kernels.launchers import Kernels
from blasgraph.kernels.products.multiply import Panels, Products
from blasgraph.kernels.products.recipe import Recipe
from blasgraph.kernels.residues.layout import FactorLayout, ResidueFootprint
from blasgraph.kernels.residues.tables import table_defines
from blasgraph.moduli import fewest_moduli

_PRODUCT_TAIL = struct.Struct("3qi4x")  # of the `Product` of residue_blocks.cl
_ROWS_MEASURED_TOGETHER = 16
_REBUILDING_GROUPS_IN_BLOCK = 8


class Factor(NamedTuple):
    source: Block
    """Its rows are the factor's: it is A, or the transpose of B."""
    buffer: Memory
    layout: FactorLayout


class ResidueFamily:
    """The residue kernels of one device and precision.

    `recipe` is for the native kernels, which compute the blocks that the guard refuses.
    """

    def __init__(self, compiler: Compiler, recipe: Recipe, form: Form) -> None:
        self.native, self.form = Kernels(compiler, recipe), form
        self.footprint = ResidueFootprint(self.native.footprint, compiler.dtype)
        self._dtype, self._items = compiler.dtype, recipe.items

        blocks = {"BLOCK_ROWS": BLOCK_ROWS, "BLOCK_COLS": BLOCK_COLS}
        elementwise = Elementwise(compiler, recipe.items)
        self._fallback = Products(compiler, self.native.footprint, elementwise, {"BEHIND_RESIDUES": 1, **blocks})
        self.large_fallback = self._fallback.large
        """The one kernel that a large product needs, and the small one of the check does not."""
        defines = {
            **table_defines(compiler.dtype),
            **form.defines(compiler.device),
            "GROUPS_IN_BLOCK": _REBUILDING_GROUPS_IN_BLOCK,
            "USES_DOUBLE": 1,
            "PACKED": "double",  # the type of the sums that store.cl takes
        }

        def kernel(file: str, name: str) -> Kernel:
            return compiler.kernel(file, name, recipe.items, {**defines, "ITEMS": recipe.items})

        self._measure_rows = kernel("residue_rows.cl", "measure_rows")
        self._write_planes = kernel("residue_planes.cl", "write_planes")
        self._multiply = Multiply(compiler, form, defines)
        self._judge_all = kernel("residue_guard.cl", "judge_all")
        self._judge_each = kernel("residue_guard.cl", "judge_each")
        self._list_accepted = kernel("residue_list.cl", "list_accepted")
        self._rebuild = kernel("residue_rebuild.cl", "rebuild")

    def pack(
        self, side: Side, source: Block, target: Memory, precise: bool = False, dtype: np.dtype[Any] | None = None
    ) -> list[Launch]:
        """Writes a factor's residues. `source` is as for `Kernels.pack`."""
        return self.prepare(Factor(source, target, self.footprint.factor(side, source.rows, source.cols)), precise)

    def prepare(self, factor: Factor, precise: bool) -> list[Launch]:
        launches, fewest = [], fewest_moduli(self._dtype, precise)
        for part in factor.layout.slices:
            arguments = factor.source.buffer, factor.source.argument(), factor.buffer, part.argument()
            chunks = ceil_div(part.extent, SQUARE) * ceil_div(part.depth, SQUARE) * SQUARE * SQUARE // 16
            launches += [
                Launch(self._measure_rows, (ceil_div(part.extent, _ROWS_MEASURED_TOGETHER), 1), (*arguments, fewest)),
                Launch(self._write_planes, (chunks // self._items, 1), arguments),
            ]
        return launches

    def multiply_factors(
        self, alpha: Number, a: Factor, b: Factor, beta: Number, c: Block, scratch: Memory, report: Report
    ) -> list[Launch]:
        """c = alpha a b + beta c. Each slice of k is a product of its own, which adds to those before it.

        `report` gets the number of multiply-adds that the guard accepts.
        """
        layout = self.footprint.scratch(c.rows, c.cols, a.source.cols, triangle=c.structure != "general")
        blocks, *places, end = layout
        launches: list[Launch] = []
        assert end <= scratch.size, "scratch is for another step"
        has_totals, last = layout.totals_at < layout.sums_at, len(a.layout.slices) - 1
        if has_totals:  # any slice may be the first to reach a block of C, by being refused
            launches, beta = self.native.scale(0, None, beta, c), 1
        for number, (left, right) in enumerate(zip(a.layout.slices, b.layout.slices, strict=True)):
            carries = int(has_totals and number > 0), int(has_totals and number < last)
            sizes = left.argument() + right.argument() + c.argument() + _PRODUCT_TAIL.pack(*places, blocks)
            product = a.buffer, b.buffer, scratch, sizes
            result = c.buffer, scalar_argument(alpha, self._dtype), scalar_argument(beta, self._dtype)
            terms = range(left.first, left.first + left.depth)
            launches += [
                Launch(self._judge_all, (1, 1), product),
                self._multiply.launch(*product, 0),
                Launch(self._judge_each, (blocks, 1), product),
                Launch(self._list_accepted, (1, 1), (*product, *report.next_arguments())),
                self._multiply.launch(*product, 1),
                Launch(self._rebuild, (blocks * _REBUILDING_GROUPS_IN_BLOCK, 1), (*product, *result, *carries)),
                *self._refused_blocks(alpha, a.source, b.source, terms, beta, c, scratch, layout.sums_at),
            ]
            beta = 1
        return launches

    def _refused_blocks(
        self, alpha: Number, a: Block, b: Block, terms: range, beta: Number, c: Block, scratch: Memory, start: int
    ) -> list[Launch]:
        """The native launches for these terms, with their panels from `start` on. They read the guard's verdicts."""
        fallback, footprint, depth = self._fallback, self.native.footprint, len(terms)
        left, right = (
            Panels(scratch, offset // footprint.packed_itemsize, footprint.pitch(depth))
            for offset in (start, start + footprint.packed_bytes("left", c.rows, depth))
        )
        launches = [fallback.pack_into("left", a, left, terms)]
        if footprint.sides_alike and a == b:
            right = left
        else:
            launches.append(fallback.pack_into("right", b, right, terms))
        grid = fallback.grid(c.rows, c.cols, depth, c.structure != "general", packed=True, may_slice=False)
        launches.append(fallback.multiply_panels(grid, alpha, left, right, depth, beta, c))
        return [launch._replace(arguments=(*launch.arguments, scratch)) for launch in launches]
