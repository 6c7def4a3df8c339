"""The launcher that takes some columns of a Hermitian matrix to a band, by QR panels and products."""

from collections.abc import Iterator
from itertools import chain

from blasgraph.kernels.build.block import Block
from blasgraph.kernels.build.integers import round_up
from blasgraph.kernels.build.launch import Launch, Memory
from blasgraph.kernels.elementwise.scaling import Elementwise
from blasgraph.kernels.factor.householder import Householder
from blasgraph.kernels.factor.householder_shapes import HouseholderShapes
from blasgraph.kernels.products.footprint import Footprint
from blasgraph.kernels.products.multiply import Products

_ALIGNMENT = 128  # bytes


def banding_scratch(footprint: Footprint, side: int, columns: int, width: int) -> int:
    """In bytes: what the launchers of QR and products use in turn, and then five thin matrices."""
    shapes, needs = HouseholderShapes(footprint), []
    for rows in range(side - columns, side, width):
        needs += [shapes.scratch_bytes(rows, width), *shapes.inner_product_bytes(width, width, rows)]
        for shape in (rows, width, width), (rows, width, rows), (rows, rows, 2 * width):
            needs.append((footprint.update_scratch if footprint.packs(*shape) else footprint.multiply_scratch)(*shape))
    return round_up(max(needs), _ALIGNMENT) + _thin_elements(side - width, width) * footprint.itemsize


def _thin_elements(rows: int, width: int) -> int:
    return (4 * rows + width) * width


class Banding:
    def __init__(
        self, footprint: Footprint, products: Products, householder: Householder, elementwise: Elementwise
    ) -> None:
        self._footprint, self._products, self._householder = footprint, products, householder
        self._scale = elementwise.scale

    def reduce(self, a: Block, band: Block, scratch: Memory) -> list[Launch]:
        """Clears a column of `a` for each row of `band`. The `BANDING` kind explains the two matrices."""
        width = band.cols // 3
        end = banding_scratch(self._footprint, a.rows, band.rows, width) // self._footprint.itemsize
        thin = Block(scratch, end - _thin_elements(a.rows - width, width), 0, 0, width, 1)
        panels = (
            self._panel(a.diagonal_window(first, a.rows - first), band.window(first, 0, width, band.cols), thin)
            for first in range(0, band.rows, width)
        )
        return [*self._scale(0, None, 0, band), *chain.from_iterable(panels)]

    def _panel(self, a: Block, band: Block, thin: Block) -> Iterator[Launch]:
        """With X = A V T and W = X - V (V T)ᴴ X / 2, the rest A becomes A - [V W] [W V]ᴴ."""
        width, rows, scratch = band.rows, a.rows - band.rows, thin.buffer
        t, v, rest = a.quarters(width)
        small, vt = thin.window(0, 0, width, width), thin.window(width, 0, rows, width)
        vwv = thin.window(width + rows, 0, rows, 3 * width)._replace(row_stride=3 * width)
        first_v, w, second_v = (vwv.window(0, left, rows, width) for left in (0, width, 2 * width))
        vw, wv = (vwv.window(0, left, rows, 2 * width) for left in (0, width))

        yield from self._householder.geqrt(v, band.window(0, width, width, width), t, scratch)
        yield from self._multiply(1, v, t, 0, vt, scratch)
        yield from self._multiply(1, rest, vt, 0, w, scratch)
        yield from self._householder.inner_products(vt, w, small, scratch)
        yield from self._multiply(-0.5, v, small, 1, w, scratch)
        yield from self._scale(1, v, 0, first_v) + self._scale(1, v, 0, second_v)
        yield from self._multiply(-1, vw, wv.transposed()._replace(conjugated=True), 1, rest, scratch)
        yield from self._scale(1, rest.window(0, 0, width, width), 0, band.window(0, 2 * width, width, width))

    def _multiply(self, alpha: float, a: Block, b: Block, beta: float, c: Block, scratch: Memory) -> list[Launch]:
        """`scratch` holds the packed factors, or else the slices of a long sum."""
        packs = self._footprint.packs(c.rows, c.cols, a.cols)
        return (self._products.update if packs else self._products.multiply)(alpha, a, b, beta, c, scratch)
