"""Applies the reflectors of a chase on NVIDIA's matrix units, in one pass over C for many sweeps."""

from functools import cache

from blasgraph.kernels.build.block import Block
from blasgraph.kernels.build.device_traits import compute_capability
from blasgraph.kernels.build.integers import ceil_div
from blasgraph.kernels.build.launch import Launch, Memory
from blasgraph.kernels.build.programs import Compiler, Kernel
from blasgraph.kernels.products.footprint import Footprint

_SWEEPS_IN_A_BUNDLE = 8
_REALS_IN_A_STRIP = 16
_FORMERS = 96

_WARPS = 4
"""In a work-group: one for each matrix unit of a compute unit."""

_REAL_STAGES = 4
"""They fit in 48 KiB of local memory, as half as many complex ones do."""


def bundles_scratch(footprint: Footprint, rows: int, sweeps: int, width: int) -> int:
    """In bytes. bundles.cl lays it out."""
    bricks = ceil_div(rows - 1, width) * ceil_div(sweeps, width)
    return bricks * 2 * width * (width + _SWEEPS_IN_A_BUNDLE) * footprint.parts * footprint.packed_itemsize


class Bundles:
    def __init__(self, compiler: Compiler, footprint: Footprint) -> None:
        self._compiler, self._footprint = compiler, footprint
        self._kernels = cache(self._kernels_for)

    def unchase(self, reflectors: Block, c: Block, width: int, scratch: Memory) -> list[Launch]:
        """Multiplies `c` by the product of the reflectors."""
        assert c.col_stride == 1
        (forming, applying), changed = self._kernels(width), c.window(1, 0, c.rows - 1, c.cols)
        grid = ceil_div(changed.rows, width), ceil_div(reflectors.rows, width) * width // _SWEEPS_IN_A_BUNDLE
        groups = ceil_div(c.cols * self._footprint.parts, _WARPS * _REALS_IN_A_STRIP)
        return [
            Launch(forming, grid, (reflectors.buffer, reflectors.argument(), scratch)),
            Launch(applying, (groups, 1), (reflectors.argument(), scratch, c.buffer, changed.argument())),
        ]

    def _kernels_for(self, width: int) -> tuple[Kernel, Kernel]:
        compiler, footprint, items = self._compiler, self._footprint, 32 * _WARPS
        common = {"BAND": width, "USES_DOUBLE": 1, "PORTABLE": int(compute_capability(compiler.device) is None)}
        own = {"ITEMS": items, "STAGES": _REAL_STAGES // footprint.parts, "HOPPER": int(footprint.packing.hopper)}
        return (
            compiler.kernel("form_bundles.cl", "form_bundles", _FORMERS, common | {"ITEMS": _FORMERS}),
            compiler.kernel("apply_bundles.cl", "apply_bundles", items, common | own),
        )
