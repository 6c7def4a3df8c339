"""Launchers of the kernels that visit each element once."""

from blasgraph.kernels.block import Block
from blasgraph.kernels.launch import Launch, Number, scalar_argument
from blasgraph.kernels.programs import Compiler
from blasgraph.kernels.recipe import ceil_div

_TILE = 32
_COALESCED_ROWS = 32  # of a column-major matrix, that neighbouring work-items read together if there are many


class Elementwise:
    def __init__(self, compiler: Compiler, items: int) -> None:
        self._dtype, self._items = compiler.dtype, items
        self._units = compiler.device.max_compute_units
        self._scale = compiler.kernel("scale.cl", "scale", items, {"ITEMS": items, "TILE": _TILE})
        self._row_norms = compiler.kernel("norms.cl", "row_norms", items, {"ITEMS": items})

    def scale(self, alpha: Number, x: Block | None, beta: Number, y: Block) -> list[Launch]:
        """y = alpha x + beta y, or y = beta y without an x. Only y's stored elements, and their x, are touched."""
        if x is None or alpha == 0:
            return [self.sum_layers(0, y, 0, beta, y)]
        return [self.sum_layers(alpha, x, 1, beta, y)]

    def sum_layers(self, alpha: Number, x: Block, layers: int, beta: Number, y: Block) -> Launch:
        """y = alpha (x and the dense matrices that follow it, `layers` in all, summed in order) + beta y."""
        if not y.row_major:
            x, y = x.transposed(), y.transposed()
        groups = (ceil_div(y.rows, _TILE) * ceil_div(y.cols, _TILE), 1)
        scalars = scalar_argument(alpha, self._dtype), scalar_argument(beta, self._dtype)
        return Launch(self._scale, groups, (x.buffer, x.argument(), layers, y.buffer, y.argument(), *scalars))

    def row_norms(self, x: Block, accumulate: bool, y: Block) -> list[Launch]:
        """The column y = the 2-norm of each row of x, taken together with the old y if `accumulate`."""
        rows = 1 if x.row_major else min(_COALESCED_ROWS, _power_of_two_above(ceil_div(x.rows, self._units)))
        sharers = max(1, min(self._items // rows, _power_of_two_above(ceil_div(x.cols, 8))))
        groups = (ceil_div(x.rows, self._items // sharers), 1)
        arguments = x.buffer, x.argument(), sharers, int(accumulate), y.buffer, y.argument()
        return [Launch(self._row_norms, groups, arguments)]


def _power_of_two_above(count: int) -> int:
    return 1 << (count - 1).bit_length()
