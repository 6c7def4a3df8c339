"""How the QR of a panel is cut into leaves, products and work-groups. Pure arithmetic."""

from collections.abc import Iterator
from math import isqrt
from typing import NamedTuple

from blasgraph.kernels.build.integers import ceil_div, round_up
from blasgraph.kernels.factor.meetings import COUNTER_WORDS
from blasgraph.kernels.factor.short_sums import LONGEST_SUM
from blasgraph.kernels.products.footprint import Footprint

_GROUPS_FOR_EACH_UNIT = 2
"""Every group reads the sums of all the others, so more would cost more than they hide."""

_LEAST_SHARE_OF_A_CORE = 2048  # rows; fewer take less time than a launch
_ALIGNMENT = 128  # bytes

_WORTH_A_LAUNCH = 1 << 30
"""Multiply-adds. A GPU cuts that many into slices of about `LONGEST_SUM` terms at most, to have work for all units."""

_NARROW, _SHORTEST_RUN = 64, 32
"""LAPACK factors two such halves column by column, in sums that vector instructions keep very short."""


def count_groups(rows: int, share: int) -> int:
    """Among several, R and T get a work-group of their own, so that they hold up no rows."""
    return 1 if rows <= share else ceil_div(rows, share) + 1


class HouseholderShapes(NamedTuple):
    footprint: Footprint

    @property
    def is_solo(self) -> bool:
        """Whether a work-group is one work-item, as on a CPU."""
        return self.footprint.recipe.items == 1

    @property
    def leaf(self) -> int:
        """In columns."""
        return 16 if self.is_solo else 32

    @property
    def lanes(self) -> int:
        """The work-items along a row."""
        return min(self.leaf, self.footprint.recipe.items)

    @property
    def teams(self) -> int:
        return self.footprint.recipe.items // self.lanes

    @property
    def run_rows(self) -> int:
        """The rows that a work-item holds at once, in a pass over memory."""
        return 8 if self.footprint.itemsize == 16 else 16

    @property
    def held_runs(self) -> tuple[int, ...]:
        """The same where the groups meet, from the shortest."""
        return self.run_rows // 2, self.run_rows, 2 * self.run_rows

    @property
    def notes_at_once(self) -> int:
        """Those of other groups that a team reads together."""
        return 1 if self.is_solo else self.run_rows // 2

    def held_run(self, rows: int) -> int | None:
        """The shortest for which one round of reading gets all notes. None if the device cannot hold the rows."""
        groups = {run: count_groups(rows, self.teams * run) for run in self.held_runs}
        fitting = [run for run in groups if groups[run] <= self.footprint.compute_units]
        quick = (run for run in fitting if groups[run] <= self.teams * self.notes_at_once)
        return next(quick, max(fitting, default=None))

    def mail_bytes(self, groups: int) -> int:
        """notes.cl lays it out: two notes for each group and for the pivot row, whose stamps double their size."""
        return 8 * COUNTER_WORDS + 4 * (groups + 1) * self.leaf * self.footprint.itemsize

    def share(self, rows: int) -> int:
        """The rows of a leaf that one work-group takes."""
        even = ceil_div(rows, _GROUPS_FOR_EACH_UNIT * self.footprint.compute_units)
        return round_up(max(even, _LEAST_SHARE_OF_A_CORE if self.is_solo else 1), self.teams * self.run_rows)

    def cut(self, cols: int) -> int:
        """The width of the left half, which is never the narrower one."""
        return round_up(ceil_div(cols, 2), self.leaf)

    def has_layers(self, m: int) -> bool:
        """Whether one launch gives a layer for each run of a sum over rows, and a second adds those up."""
        return self.is_solo and m <= _NARROW

    def run(self, m: int, n: int, rows: int) -> int:
        """The terms in each run of a sum over rows. Its error grows with the root of their number."""
        if self.has_layers(m):
            return min(rows, max(_SHORTEST_RUN, isqrt(rows)))
        return min(rows, LONGEST_SUM * (1 if self.is_solo else ceil_div(_WORTH_A_LAUNCH, m * n * LONGEST_SUM)))

    def small_bytes(self, cols: int) -> int:
        """Of each of the two small matrices through which a merge goes. They lie at the end of the scratch memory."""
        return round_up(self.cut(cols) ** 2 * self.footprint.itemsize, _ALIGNMENT) if cols > self.leaf else 0

    def working_bytes(self, rows: int, cols: int) -> int:
        """The start of the scratch memory, which the leaves and the products use in turn."""
        groups = min(_GROUPS_FOR_EACH_UNIT * self.footprint.compute_units, ceil_div(rows, self.share(1))) + 1
        for_leaves = self.leaf**2 * self.footprint.itemsize + self.mail_bytes(groups)
        return round_up(max([for_leaves, *self._product_bytes(rows, cols)]), _ALIGNMENT)

    def scratch_bytes(self, rows: int, cols: int) -> int:
        return self.working_bytes(rows, cols) + 2 * self.small_bytes(cols)

    def inner_product_bytes(self, m: int, n: int, terms: int) -> Iterator[int]:
        """Of each launch of a sum over rows."""
        run = self.run(m, n, terms)
        if self.has_layers(m):
            yield terms // run * m * n * self.footprint.itemsize
        yield from (self._bytes_of(m, n, length) for length in (run, terms % run) if length)

    def _product_bytes(self, rows: int, cols: int) -> Iterator[int]:
        """Of each product that gets scratch memory."""
        if cols <= self.leaf:
            return
        left, right = self.cut(cols), cols - self.cut(cols)
        for terms in rows, rows - left:
            yield from self.inner_product_bytes(left, right, terms)
        if self.is_solo:
            yield from (self._bytes_of(m, right, k) for m, k in ((rows, left), (left, left), (left, right)))
        yield from self._product_bytes(rows, left)
        yield from self._product_bytes(rows - left, right)

    def _bytes_of(self, m: int, n: int, k: int) -> int:
        footprint = self.footprint
        if self.is_solo:
            return max(footprint.update_scratch(m, n, k), footprint.update_scratch(n, m, k))
        if footprint.reduces(m, n):
            return footprint.reductions.product_scratch_bytes(m * n, k)
        return footprint.product_grid(m, n, k, False, False, True, False).scratch_bytes(m * n * footprint.itemsize)
