"""Launchers of trsm and trmm, which split a step into leaves on the diagonal and products between them."""

from collections.abc import Iterator

import pyopencl as cl

from blasgraph.kernels.block import Block
from blasgraph.kernels.footprint import Footprint
from blasgraph.kernels.products import Panels, Products
from blasgraph.kernels.programs import Compiler, WaitFor
from blasgraph.kernels.recipe import ceil_div

_HELD_BY_ITEM = 16  # the elements of B that a work-item of leaves_group.cl holds


class Triangular:
    def __init__(self, compiler: Compiler, footprint: Footprint, products: Products) -> None:
        self._scalar, self._footprint, self._products = compiler.scalar, footprint, products
        items, self._leaf = footprint.recipe.items, footprint.recipe.leaf
        if items == 1:
            file, self._leaf_cols = "leaves_solo.cl", 256 // footprint.itemsize  # eight vectors hide the adds' latency
        else:
            file, self._leaf_cols = "leaves_group.cl", items * _HELD_BY_ITEM // self._leaf
        defines = {"ITEMS": items, "LEAF": self._leaf, "LEAF_COLS": self._leaf_cols, "STRIP": 16}
        self._trsm_leaves = compiler.kernel(file, "leaves", items, {**defines, "SOLVE": 1})
        self._trmm_leaves = compiler.kernel(file, "leaves", items, {**defines, "SOLVE": 0})

    def trsm(
        self, queue: cl.CommandQueue, alpha: complex, a: Block, b: Block, scratch: cl.Buffer | None, wait_for: WaitFor
    ) -> list[cl.Event]:
        """b = alpha inverse(a) b in place. Leaves are solved from the top, and each is packed once it is final."""
        a, b = _as_lower(a, b)
        products, events = self._products, []
        packed = self._packed_factors(b, scratch)
        if packed:
            events.append(products.pack_into(queue, "left", a, packed.left(0, 0), wait_for))
            wait_for = None
        for top in range(0, b.rows, self._leaf):
            rows = _rows(b, top, top + self._leaf)
            leaf = a.diagonal_window(top, rows.rows)
            events.append(self._leaves(queue, True, alpha if top == 0 else 1, leaf, rows, wait_for))
            wait_for = None
            middle = top + self._leaf
            if middle >= b.rows:
                break
            # b[middle:end] = beta b[middle:end] - a[middle:end, first:middle] b[first:middle]
            first, end = self._halves_round(middle)
            beta, target = alpha if first == 0 else 1, _rows(b, middle, end)
            if packed:
                products.pack_into(queue, "right", rows.transposed(), packed.right(top), None)
                grid = products.grid(target.rows, b.cols, middle - first, False, True, False)
                left, right = packed.left(middle, first), packed.right(first)
                products.multiply_panels(queue, grid, -1, left, right, middle - first, beta, target, None)
            else:
                below = a.window(middle, first, target.rows, middle - first)
                products.multiply(queue, -1, below, _rows(b, first, middle), beta, target, None, None)
        return events

    def trmm(
        self, queue: cl.CommandQueue, alpha: complex, a: Block, b: Block, scratch: cl.Buffer | None, wait_for: WaitFor
    ) -> list[cl.Event]:
        """b = alpha a b in place. Leaves stay out of the products: a packed zero times an infinity would be NaN."""
        a, b = _as_lower(a, b)
        packed = self._packed_factors(b, scratch)
        if not packed:
            return list(self._trmm_directly(queue, alpha, a, b, wait_for))
        # The packed b is a copy, so all leaves can go first, and then one product adds all that lies below them.
        products, leaf = self._products, self._leaf
        depth = (b.rows - 1) // leaf * leaf
        grid = products.grid(b.rows - leaf, b.cols, depth, False, True, False)
        left, right, target = packed.left(leaf, 0), packed.right(0), _rows(b, leaf, b.rows)
        return [
            products.pack_into(queue, "left", a, packed.left(0, 0), wait_for),
            products.pack_into(queue, "right", _rows(b, 0, depth).transposed(), right, None),
            self._leaves(queue, False, alpha, a, b, None),
            products.multiply_panels(queue, grid, alpha, left, right, depth, 1, target, None, stair=leaf),
        ]

    def _trmm_directly(
        self, queue: cl.CommandQueue, alpha: complex, a: Block, b: Block, wait_for: WaitFor
    ) -> Iterator[cl.Event]:
        """The steps of a solve in reverse, so that no row of b is overwritten before it is read."""
        for top in reversed(range(0, b.rows, self._leaf)):
            rows = _rows(b, top, top + self._leaf)
            yield self._leaves(queue, False, alpha, a.diagonal_window(top, rows.rows), rows, wait_for)
            wait_for = None
            if top:
                first, end = self._halves_round(top)
                target = _rows(b, top, end)
                below = a.window(top, first, target.rows, top - first)
                yield from self._products.multiply(queue, alpha, below, _rows(b, first, top), 1, target, None, None)

    def _halves_round(self, middle: int) -> tuple[int, int]:
        """Halving the rows again and again cuts at `middle` exactly once. This is the range that it then halves."""
        leaves = middle // self._leaf
        half = (leaves & -leaves) * self._leaf
        return middle - half, middle + half

    def _leaves(
        self, queue: cl.CommandQueue, solve: bool, alpha: complex, a: Block, b: Block, wait_for: WaitFor
    ) -> cl.Event:
        kernel = self._trsm_leaves if solve else self._trmm_leaves
        groups = (ceil_div(b.cols, self._leaf_cols), ceil_div(b.rows, self._leaf))
        return kernel(queue, groups, wait_for, a.buffer, a.argument(), b.buffer, b.argument(), self._scalar(alpha))

    def _packed_factors(self, b: Block, scratch: cl.Buffer | None) -> "_PackedFactors | None":
        if scratch is None or not self._footprint.packs_triangle(b.rows, b.cols):
            return None
        return _PackedFactors(self._footprint, scratch, b.rows)


class _PackedFactors:
    """Places in a scratch buffer that holds all of a packed, and then all of b."""

    def __init__(self, footprint: Footprint, scratch: cl.Buffer, size: int) -> None:
        self._footprint, self._scratch, self._pitch = footprint, scratch, footprint.pitch(size)
        self._right_start = footprint.packed_bytes("left", size, size) // footprint.packed_itemsize

    def left(self, row: int, k: int) -> Panels:
        offset = row * self._pitch + k * self._footprint.parts * self._footprint.panel("left")
        return Panels(self._scratch, offset, self._pitch)

    def right(self, k: int) -> Panels:
        offset = self._right_start + k * self._footprint.parts * self._footprint.panel("right")
        return Panels(self._scratch, offset, self._pitch)


def _as_lower(a: Block, b: Block) -> tuple[Block, Block]:
    """Numbering the rows and columns of an upper triangle backwards makes it a lower one."""
    if a.lower:
        return a, b
    return a.upside_down().transposed().upside_down().transposed()._replace(lower=True), b.upside_down()


def _rows(b: Block, first: int, end: int) -> Block:
    return b.window(first, 0, min(end, b.rows) - first, b.cols)
