"""The launcher of LU's leaves: narrow panels at their full height, in which the pivots are chosen."""

from blasgraph.kernels.build.block import Block
from blasgraph.kernels.build.counters import Counters
from blasgraph.kernels.build.device_traits import AMPERE, compute_capability
from blasgraph.kernels.build.integers import bits_for, ceil_div
from blasgraph.kernels.build.launch import Launch, Memory, Report
from blasgraph.kernels.build.programs import Compiler, Kernel
from blasgraph.kernels.factor.meetings import COUNTER_WORDS, PATIENCE, groups_can_meet
from blasgraph.kernels.products.recipe import Recipe

WIDEST_LEAF = 32

_WIDTH_IN_PASSES = 16
_ROWS_FOR_LONE_ITEM = 4  # with more, a launch for each column is faster than one work-group
_MOST_GROUPS = 256
_CANDIDATE_BYTES = 16

_HELD_BYTES = 512  # half of a work-item's registers
_MAIL_FOR_EACH_GROUP = 2 * (COUNTER_WORDS + 2 * (2 + _HELD_BYTES // 4))  # in 32 bits; lu_meeting.cl lays it out


def leaf_scratch(rows: int, cols: int, itemsize: int) -> int:
    """What lu_passes.cl keeps: the groups' candidates, a copy of the leaf, and the place of each row."""
    held = min(WIDEST_LEAF, max(cols, _WIDTH_IN_PASSES))
    return 2 * _MOST_GROUPS * _CANDIDATE_BYTES + rows * (held * itemsize + 4)


class Leaves:
    patience = PATIENCE

    def __init__(self, compiler: Compiler, recipe: Recipe) -> None:
        self._compiler, self._items = compiler, recipe.items
        self._most_groups = min(compiler.device.max_compute_units, recipe.items, _MOST_GROUPS)
        capability = compute_capability(compiler.device)
        self._meets = groups_can_meet(compiler.device, recipe)
        self._reduces_in_warps = (capability or (0, 0)) >= AMPERE
        self._defines = {"ITEMS": recipe.items, "MOST_GROUPS": _MOST_GROUPS, "PORTABLE": int(capability is None)}
        self._passes = compiler.kernel("lu_passes.cl", "passes", recipe.items, self._with(WIDTH=_WIDTH_IN_PASSES))
        self._meetings: dict[int, Kernel] = {}
        self._mail = Counters(self._most_groups, _MAIL_FOR_EACH_GROUP)

    def width(self, rows: int) -> int:
        """The most columns of a leaf with so many rows."""
        return self._width_in_registers(rows) or _WIDTH_IN_PASSES

    def factor(self, a: Block, pivots: Block, rows_before: int, scratch: Memory, zeros: Report | None) -> list[Launch]:
        """Factors a leaf as if its rows were swapped as `pivots` then says, but leaves each row where it is."""
        report = zeros.next_arguments() if zeros else (None, 0, 0)
        leaf = a.buffer, a.argument(), pivots.buffer, pivots.argument(), rows_before, *report, scratch
        if self._width_in_registers(a.rows):
            groups = ceil_div(a.rows, self._rows_for_each_item(a.rows) * self._items)
            return [Launch(self._meeting(a.rows), (groups, 1), (*leaf, self._mail, self.patience))]
        groups = min(self._most_groups, ceil_div(a.rows, self._items))
        if groups == 1 or a.rows <= _ROWS_FOR_LONE_ITEM * self._items:
            return [Launch(self._passes, (1, 1), (*leaf, -1, a.cols))]
        return [Launch(self._passes, (groups, 1), (*leaf, k, k + 1)) for k in range(-1, a.cols)]

    def _rows_for_each_item(self, rows: int) -> int:
        """With one work-group for each compute unit. It is a power of two, so that few kernels are built."""
        return 1 << bits_for(ceil_div(rows, self._most_groups * self._items))

    def _width_in_registers(self, rows: int) -> int:
        """Zero where the work-groups cannot meet, or cannot hold even two columns."""
        width = _HELD_BYTES // (self._compiler.dtype.itemsize * self._rows_for_each_item(rows))
        return min(width, WIDEST_LEAF) if self._meets and width > 1 else 0

    def _meeting(self, rows: int) -> Kernel:
        held = self._rows_for_each_item(rows)
        if held not in self._meetings:
            defines = self._with(WIDTH=self.width(rows), ROWS=held, REDUCES_IN_WARPS=int(self._reduces_in_warps))
            self._meetings[held] = self._compiler.kernel("lu_meeting.cl", "meeting", self._items, defines)
        return self._meetings[held]

    def _with(self, **sizes: int) -> dict[str, int]:
        return self._defines | sizes
