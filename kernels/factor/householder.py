"""The launcher of a panel's QR, which splits a step into leaves and products."""

from collections.abc import Iterator

from blasgraph.kernels.build.block import Block, Members
from blasgraph.kernels.build.launch import Launch, Memory
from blasgraph.kernels.build.programs import Compiler
from blasgraph.kernels.elementwise.scaling import Elementwise
from blasgraph.kernels.factor.householder_leaves import HouseholderLeaves
from blasgraph.kernels.factor.householder_shapes import HouseholderShapes
from blasgraph.kernels.products.footprint import Footprint
from blasgraph.kernels.products.multiply import Products


class Householder:
    """Halves the columns again and again, as Elmroth and Gustavson do, so that most flops are in products."""

    def __init__(self, compiler: Compiler, footprint: Footprint, products: Products, elementwise: Elementwise) -> None:
        self._shapes = shapes = HouseholderShapes(footprint)
        self._products, self._elementwise, self._itemsize = products, elementwise, footprint.itemsize
        self._scale = elementwise.scale
        # A CPU packs the factors in the scratch memory. A GPU reads them where they lie, and cuts long sums in slices.
        self._multiply = products.update if shapes.is_solo else products.multiply
        self._leaves = HouseholderLeaves(compiler, shapes)

    def geqrt(self, v: Block, r: Block, t: Block, scratch: Memory) -> list[Launch]:
        """Factors the A in `v`, which is not wide, as (I - V T Vᴴ) R. It writes all of V, R and T, zeros included."""
        first = self._shapes.working_bytes(v.rows, v.cols) // self._itemsize
        places = first, first + self._shapes.small_bytes(v.cols) // self._itemsize
        zeros = [*self._scale(0, None, 0, r), *self._scale(0, None, 0, t)]
        return [*zeros, *self._factor(v, r, t, scratch, places)]

    def _factor(self, v: Block, r: Block, t: Block, scratch: Memory, places: tuple[int, int]) -> Iterator[Launch]:
        if v.cols <= self._shapes.leaf:
            yield from self._leaves.factor(v, r, t, scratch)
            return
        left = self._shapes.cut(v.cols)
        right = v.cols - left
        v1, a2 = v.window(0, 0, v.rows, left), v.window(0, left, v.rows, right)
        (v21, v12, v22), (r11, r12, r22), (t11, t12, t22) = _below_and_beside(v, left), _upper(r, left), _upper(t, left)
        w, x = (Block(scratch, place, left, right, right, 1) for place in places)
        multiply, for_short_sums = self._multiply, scratch if self._shapes.is_solo else None

        yield from self._factor(v1, r11, t11, scratch, places)
        # A2 -= V1 T11ᴴ V1ᴴ A2, whose top is R12
        yield from self.inner_products(v1, a2, w, scratch)
        yield from multiply(1, _adjoint(t11), w, 0, x, for_short_sums)
        yield from multiply(-1, v1, x, 1, a2, for_short_sums)
        yield from self._scale(1, v12, 0, r12) + self._scale(0, None, 0, v12)
        yield from self._factor(v22, r22, t22, scratch, places)
        # T12 = -T11 V1ᴴ V2 T22
        yield from self.inner_products(v21, v22, w, scratch)
        yield from multiply(1, t11, w, 0, x, for_short_sums)
        yield from multiply(-1, x, t22, 0, t12, for_short_sums)

    def inner_products(self, a: Block, b: Block, c: Block, scratch: Memory) -> Iterator[Launch]:
        """c = aᴴ b, in runs of rows."""
        run, done = self._shapes.run(c.rows, c.cols, a.rows), 0

        def factors(first: int) -> tuple[Block, Block]:
            rows = min(run, a.rows - first)
            return _adjoint(a.window(first, 0, rows, a.cols)), b.window(first, 0, rows, b.cols)

        if self._shapes.has_layers(c.rows):
            count, layer, (left, right) = a.rows // run, c._replace(offset=0), factors(0)
            stacks = Members(left, run * a.row_stride), Members(right, run * b.row_stride)
            yield from self._products.multiply_members(*stacks, Members(layer, c.rows * c.cols), count)
            yield self._elementwise.sum_layers(1, layer, count, 0, c)
            done = count * run
        for first in range(done, a.rows, run):
            yield from self._multiply(1, *factors(first), int(first > 0), c, scratch)


def _adjoint(a: Block) -> Block:
    return a.transposed()._replace(conjugated=True)


def _upper(a: Block, cut: int) -> tuple[Block, Block, Block]:
    """The upper left, upper right and lower right of a square."""
    rest = a.cols - cut
    return a.window(0, 0, cut, cut), a.window(0, cut, cut, rest), a.window(cut, cut, rest, rest)


def _below_and_beside(a: Block, cut: int) -> tuple[Block, Block, Block]:
    """The lower left, upper right and lower right of a block."""
    below, beside = a.rows - cut, a.cols - cut
    return a.window(cut, 0, below, cut), a.window(0, cut, cut, beside), a.window(cut, cut, below, beside)
