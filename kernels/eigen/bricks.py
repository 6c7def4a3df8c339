"""Applies the reflectors of a chase on any device: multiplied out into squares, as stacks of products."""

from collections.abc import Iterator
from functools import cache

from blasgraph.kernels.build.block import Block, Members
from blasgraph.kernels.build.integers import ceil_div, round_up
from blasgraph.kernels.build.launch import Launch, Memory
from blasgraph.kernels.build.programs import Compiler, Kernel
from blasgraph.kernels.elementwise.scaling import Elementwise
from blasgraph.kernels.products.footprint import Footprint
from blasgraph.kernels.products.multiply import Products

_ALIGNMENT = 128  # bytes


def bricks_scratch(footprint: Footprint, rows: int, cols: int, sweeps: int, width: int) -> int:
    """In bytes: room to pack factors, then the bricks, and then a second C."""
    bricks = ceil_div(rows - 1, width) * ceil_div(sweeps, width)
    return _packing_bytes(footprint, cols, width) + (bricks * (2 * width) ** 2 + rows * cols) * footprint.itemsize


def _packing_bytes(footprint: Footprint, cols: int, width: int) -> int:
    """A CPU multiplies packed factors much faster than a stack. A GPU needs the whole stack to keep busy."""
    return round_up(footprint.update_scratch(2 * width, cols, 2 * width), _ALIGNMENT) * (footprint.recipe.items == 1)


class Bricks:
    def __init__(self, compiler: Compiler, footprint: Footprint, products: Products, elementwise: Elementwise) -> None:
        self._compiler, self._footprint, self._items = compiler, footprint, footprint.recipe.items
        self._products, self._scale = products, elementwise.scale
        self._kernel = cache(self._kernel_for)

    def unchase(self, reflectors: Block, c: Block, width: int, scratch: Memory) -> list[Launch]:
        """Multiplies `c` by the product of the reflectors."""
        changed = c.window(1, 0, c.rows - 1, c.cols)
        grid = ceil_div(changed.rows, width), ceil_div(reflectors.rows, width)
        start, side = _packing_bytes(self._footprint, c.cols, width) // self._footprint.itemsize, 2 * width
        brick = Block(scratch, start, side, side, side, 1)
        spare = Block(scratch, start + side * side * grid[0] * grid[1], changed.rows, c.cols, c.cols, 1)
        arguments = reflectors.buffer, reflectors.argument(), scratch, brick.argument()
        return [Launch(self._kernel(width), grid, arguments), *self._lay_bricks(brick, grid, changed, spare)]

    def _lay_bricks(self, brick: Block, grid: tuple[int, int], c: Block, spare: Block) -> Iterator[Launch]:
        """Brick (g, j), of hop j in block g of the sweeps, mixes blocks g + j and g + j + 1 of the rows.

        It follows (g, j - 1) and (g + 1, j). So the bricks with equal j - g form a *course*: they lie end to end, and
        are one stack of products. A product cannot work in place, so the rows go to and fro between `c` and `spare`.
        """
        (hops, groups), width, size, copies = grid, brick.rows // 2, brick.rows * brick.cols, (c, spare)
        holders, is_packed = [0] * hops, brick.offset > 0

        def rows(copy: int, block: int, count: int) -> Block:
            return copies[copy].window(block * width, 0, min(count * width, c.rows - block * width), c.cols)

        def gather(blocks: range, copy: int) -> Iterator[Launch]:
            for block in blocks:
                if holders[block] != copy:
                    yield from self._scale(1, rows(1 - copy, block, 1), 0, rows(copy, block, 1))

        for lead in range(1 - groups, hops):
            course = [g for g in range(max(0, -lead), groups) if 2 * g + lead < hops]
            if not course:
                continue
            source, whole = lead % 2, [g for g in course if (2 * g + lead + 2) * width <= c.rows]
            blocks = range(2 * course[0] + lead, min(hops, 2 * course[-1] + lead + 2))
            yield from gather(blocks, source)
            for stack in filter(None, (whole, course[len(whole) :])):  # the last brick may be cut short
                g = stack[0]
                old, new = (rows(copy, 2 * g + lead, 2) for copy in (source, 1 - source))
                first = Members(brick, size).number(g * hops + g + lead).window(0, 0, old.rows, old.rows)
                source_rows, target_rows = (Members(part, 2 * width * part.row_stride) for part in (old, new))
                bricks = Members(first, (hops + 1) * size)
                yield from self._multiply(bricks, source_rows, target_rows, len(stack), is_packed)
            holders[blocks.start : blocks.stop] = [1 - source] * len(blocks)
        yield from gather(range(hops), 0)

    def _multiply(self, bricks: Members, b: Members, c: Members, count: int, is_packed: bool) -> Iterator[Launch]:
        if not is_packed:
            yield from self._products.multiply_members(bricks, b, c, count)
            return
        for i in range(count):
            yield from self._products.update(1, bricks.number(i), b.number(i), 0, c.number(i), bricks.first.buffer)

    def _kernel_for(self, width: int) -> Kernel:
        items = min(self._items, 2 * width)
        return self._compiler.kernel("bricks.cl", "form_bricks", items, {"ITEMS": items, "BAND": width})
