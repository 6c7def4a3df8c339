"""The launcher that takes a band matrix to tridiagonal form."""

from functools import cache

from blasgraph.kernels.build.block import Block
from blasgraph.kernels.build.device_traits import compute_capability
from blasgraph.kernels.build.integers import ceil_div
from blasgraph.kernels.build.launch import Launch, Memory
from blasgraph.kernels.build.programs import Compiler, Kernel
from blasgraph.kernels.elementwise.scaling import Elementwise
from blasgraph.kernels.factor.meetings import groups_can_meet
from blasgraph.kernels.products.footprint import Footprint

_WIDEST_SQUARE = 16  # of work-items

_HOPS_FOR_ONE_CORE = 8
"""A CPU makes so many hops in about the time that it takes to share out a launch among its cores."""

_COUNTER_BYTES = 128
"""Each of the counters of chase_sweeps.cl has a cache line to itself."""


def chase_scratch(sweeps: int) -> int:
    """In bytes."""
    return (sweeps + 1) * _COUNTER_BYTES


class Chase:
    def __init__(self, compiler: Compiler, footprint: Footprint, elementwise: Elementwise) -> None:
        self._compiler, self._footprint, self._items = compiler, footprint, footprint.recipe.items
        self._scale, self._kernel = elementwise.scale, cache(self._kernel_for)
        self._may_wait = groups_can_meet(compiler.device, footprint.recipe)

    def chase(self, band: Block, reflectors: Block, tridiagonal: Block, scratch: Memory) -> list[Launch]:
        """Makes a sweep for each row of `reflectors`. chase.cl explains the three matrices."""
        width, sweeps = band.cols // 3, reflectors.rows
        assert band.col_stride == 1
        kernel = self._kernel(width)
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

    def _kernel_for(self, width: int) -> Kernel:
        side = min(_WIDEST_SQUARE, width, 1 << (self._items.bit_length() - 1) // 2)
        name, defines = "chase_waves", {"ITEMS": side * side, "SIDE": side, "BAND": width}
        if self._may_wait:
            is_portable = compute_capability(self._compiler.device) is None
            name, defines = "chase_sweeps", defines | {"SPACING": _COUNTER_BYTES // 4, "PORTABLE": int(is_portable)}
        return self._compiler.kernel(f"{name}.cl", name, side * side, defines)
