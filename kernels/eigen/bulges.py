"""The launchers that take a band matrix to tridiagonal form, and its eigenvectors back."""

from collections.abc import Iterator
from functools import cache

from blasgraph.kernels.build.block import Block, Members
from blasgraph.kernels.build.device_traits import compute_capability, orders_memory
from blasgraph.kernels.build.integers import ceil_div, round_up
from blasgraph.kernels.build.launch import Launch, Memory
from blasgraph.kernels.build.programs import Compiler, Kernel
from blasgraph.kernels.elementwise.scaling import Elementwise
from blasgraph.kernels.products.footprint import Footprint
from blasgraph.kernels.products.multiply import Products

_WIDEST_SQUARE = 16  # of work-items

_HOPS_FOR_ONE_CORE = 8
"""A CPU makes so many hops in about the time that it takes to share out a launch among its cores."""


_ALIGNMENT = 128  # bytes


def chase_scratch(sweeps: int) -> int:
    """In bytes: the counters of chase_sweeps.cl, each in a cache line of its own."""
    return (sweeps + 1) * _ALIGNMENT


def unchase_scratch(footprint: Footprint, rows: int, cols: int, sweeps: int, width: int) -> int:
    """In bytes: room to pack factors, then the bricks, and then a second C."""
    bricks = ceil_div(rows - 1, width) * ceil_div(sweeps, width)
    return _packing_bytes(footprint, cols, width) + (bricks * (2 * width) ** 2 + rows * cols) * footprint.itemsize


def _packing_bytes(footprint: Footprint, cols: int, width: int) -> int:
    """A CPU multiplies packed factors much faster than a stack. A GPU needs the whole stack to keep busy."""
    return round_up(footprint.update_scratch(2 * width, cols, 2 * width), _ALIGNMENT) * (footprint.recipe.items == 1)


class Bulges:
    def __init__(self, compiler: Compiler, footprint: Footprint, products: Products, elementwise: Elementwise) -> None:
        self._compiler, self._footprint, self._items = compiler, footprint, footprint.recipe.items
        self._products, self._scale = products, elementwise.scale
        self._kernels = cache(self._kernels_for)
        self._may_wait = orders_memory(compiler.device, footprint.recipe.family)

    def chase(self, band: Block, reflectors: Block, tridiagonal: Block, scratch: Memory) -> list[Launch]:
        """Makes a sweep for each row of `reflectors`. chase.cl explains the three matrices."""
        width, sweeps = band.cols // 3, reflectors.rows
        assert band.col_stride == 1
        kernel, _ = self._kernels(width)
        operands = [each for block in (band, reflectors, tridiagonal) for each in (block.buffer, block.argument())]
        most_hops = ceil_div(band.rows, 2 * width - 1)
        if self._may_wait:
            size = chase_scratch(sweeps) // self._footprint.itemsize
            clearing = self._scale(0, None, 0, Block(scratch, 0, 1, size, size, 1))
            return [*clearing, Launch(kernel, (most_hops, 1), (*operands, scratch))]
        waves = 2 * (sweeps - 1) + max(1, ceil_div(band.rows - sweeps, width))
        if most_hops <= (_HOPS_FOR_ONE_CORE if self._items == 1 else 1):
            return [Launch(kernel, (1, 1), (*operands, 0, waves))]
        return [Launch(kernel, (most_hops, 1), (*operands, wave, wave + 1)) for wave in range(waves)]

    def unchase(self, reflectors: Block, c: Block, width: int, scratch: Memory) -> list[Launch]:
        """Multiplies `c` by the product of the reflectors."""
        if c.rows == 1:
            return []
        changed = c.window(1, 0, c.rows - 1, c.cols)
        grid = ceil_div(changed.rows, width), ceil_div(reflectors.rows, width)
        start, side = _packing_bytes(self._footprint, c.cols, width) // self._footprint.itemsize, 2 * width
        brick = Block(scratch, start, side, side, side, 1)
        spare = Block(scratch, start + side * side * grid[0] * grid[1], changed.rows, c.cols, c.cols, 1)
        arguments = reflectors.buffer, reflectors.argument(), scratch, brick.argument()
        return [Launch(self._kernels(width)[1], grid, arguments), *self._lay_bricks(brick, grid, changed, spare)]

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

    def _kernels_for(self, width: int) -> tuple[Kernel, Kernel]:
        side = min(_WIDEST_SQUARE, width, 1 << (self._items.bit_length() - 1) // 2)
        chasers, formers = side * side, min(self._items, 2 * width)
        name, defines = "chase_waves", {"ITEMS": chasers, "SIDE": side, "BAND": width}
        if self._may_wait:
            is_portable = compute_capability(self._compiler.device) is None
            name, defines = "chase_sweeps", defines | {"SPACING": _ALIGNMENT // 4, "PORTABLE": int(is_portable)}
        return (
            self._compiler.kernel(f"{name}.cl", name, chasers, defines),
            self._compiler.kernel("bricks.cl", "form_bricks", formers, {"ITEMS": formers, "BAND": width}),
        )
