"""LU with partial pivoting, and the swaps of rows that it needs.

The pivots stay on the devices, so a plan cannot know which rows will move. A swap therefore reads and writes all the
rows that it might, and C is cut only into stripes of whole columns. Pivots count from `rows_before` rows above C.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from blasgraph.decompose.cuts import Cuts, cut, intervals
from blasgraph.decompose.kinds.products import GEMM
from blasgraph.decompose.kinds.triangular import TRSM
from blasgraph.decompose.patterns.factorisations import Elimination
from blasgraph.decompose.patterns.stripes import Swaps
from blasgraph.decompose.step import Cost, Kind, Step, Tally, Work, each_block
from blasgraph.decompose.view import Interval, View

_NARROWEST_PRODUCT, _LEAF = 64, 32


def _eliminate(step: Step, cuts: Cuts) -> Iterator[Step]:
    # For each panel p, with q for the rows below it and s for each later stripe:
    # P A[p:,p] = L[p:,p] U[p,p];   A[p:,s] = P A[p:,s];   U[p,s] = L[p,p]⁻¹ A[p,s];   A[q,s] -= L[q,p] U[p,s]
    c, pivots, m, stripes = step.c, step.other_outputs[0], step.shape[0], _stripes(step, cuts)
    factoring = step._replace(kind=CHECKED_GETRF if step.kind.checks else GETRF, inputs=())
    for number, (p, own) in enumerate(zip(_pivot_rows(step, cuts), stripes, strict=False)):
        top, q, later = p[0], (p[1], m), stripes[number + 1 :]
        (source, panel), chosen = own.from_row(top), pivots.block(p, (0, 1))
        yield factoring._replace(c_in=source, c=panel, other_outputs=(chosen,), rows_before=top)
        triangle = c.block(p, p).structured("triangular", lower=True, unit=True)
        for stripe in later:
            upper, rest = _rows(stripe.target, p), _rows(stripe.target, q)
            yield Step(SWAP, (chosen,), *stripe.from_row(top), rows_before=top)
            yield Step(TRSM, (triangle,), upper, upper, precise=True)
            if rest.rect.size:
                yield Step(GEMM, (c.block(q, p), upper), rest, rest, -1, 1, _uses(len(later)), precise=True)


def _factor(step: Step, cuts: Cuts) -> Iterator[Step]:
    yield from _eliminate(step, cuts)
    # No update needs the later swaps in L. So they come last, and a finished panel can stay on other devices as it is.
    (pivots,), (m, _, k) = step.other_outputs, step.shape
    for cols in _pivot_rows(step, cuts)[:-1]:
        lower = step.c.block((cols[1], m), cols)
        yield Step(SWAP, (pivots.block((cols[1], k), (0, 1)),), lower, lower, rows_before=cols[1])


def _pivot_rows(step: Step, cuts: Cuts) -> list[Interval]:
    """Of each panel."""
    k = step.shape[2]
    return [(left, min(right, k)) for left, right in intervals(cuts.n) if left < k]


class _Stripe(NamedTuple):
    source: View
    target: View

    def from_row(self, top: int) -> tuple[View, View]:
        """Its old and its new place. The first panel's steps move all of it to the target."""
        rows = top, self.target.shape[0]
        return _rows(self.target if top else self.source, rows), _rows(self.target, rows)


def _stripes(step: Step, cuts: Cuts) -> list[_Stripe]:
    """Those of the matrix, and then those of any right-hand sides."""
    (*sides, a), rows = step.reads, (0, step.shape[0])
    matrices = [(a, step.c, cuts.n)]
    matrices += [(b, y, cut(b.shape[1], cuts.n[0])) for b, y in zip(sides, step.other_outputs[1:], strict=True)]
    return [
        _Stripe(source.block(rows, cols), target.block(rows, cols))
        for source, target, widths in matrices
        for cols in intervals(widths)
    ]


def _rows(view: View, rows: Interval) -> View:
    return view.block(rows, (0, view.shape[1]))


def _uses(stripes: int) -> int:
    """An update shares its L with all the others, and its U with none. But L is larger by about their number."""
    return max(1, stripes // 2)


def _census(step: Step, block: Work, m: float, n: float, k: float) -> list[Tally]:
    """Each kind has its mean height. The critical path has one of each for every panel."""
    (rows, width, depth), precision = block.shape, block.precision
    if n <= 1:
        return [Tally(block, 1, critical=1)]
    updates = max(n - k, 0) * k + k * (k - 1) / 2
    mean_panel = Work(block.kind, (rows - int(depth * (k - 1) / 2), width, depth), precision)
    total_flops = _flops(*step.shape) - k * _flops(*mean_panel.shape) - updates * width * depth**2
    mean_rows = max(1, int(total_flops / (2 * updates * width * depth)))
    return [
        Tally(mean_panel, k, critical=k),
        Tally(Work(SWAP, (mean_rows, width, depth), precision), updates + k - 1, critical=k - 1),
        Tally(Work(TRSM, (depth, width, depth), precision), updates, critical=k - 1),
        Tally(Work(GEMM, (mean_rows, width, depth), precision, _uses(int(n / 2))), updates, critical=k - 1),
    ]


def _split_swaps(step: Step, cuts: Cuts) -> Iterator[Step]:
    for _, _, c_in, c in step.output_blocks(cuts._replace(m=step.shape[:1])):
        yield step._replace(c_in=c_in, c=c)


def _between_halves(work: Work, level: int) -> list[Work]:
    """The kernels halve the columns, and keep each part at its full height."""
    m, _, k = work.shape
    half = k >> (level + 1)
    return [Work(GEMM, (m - k // 2, half, half), work.precision)] if half >= _NARROWEST_PRODUCT else []


def _flops(m: int, n: int, k: int) -> int:
    return 2 * m * n * k - (m + n) * k * k + 2 * k**3 // 3


def _copy_of_a_leaf(m: int, n: int, k: int) -> int:
    return m * min(n, _LEAF)


def _singular(step: Step, order: int) -> Exception:
    return np.linalg.LinAlgError(f"Singular matrix: pivot {order} of its LU factorisation is zero")


_COST = Cost(
    _flops,
    share_of_rate=(0.8, 0.8),  # many of its products are narrow
    seconds_per_column=3.5e-6,  # a leaf's own time, and its share of the swaps, solves and products between leaves
    scratch=_copy_of_a_leaf,
    products=_between_halves,
)

GETRF = Kind("getrf", "lu({c_in})", _factor, Elimination(), _census, _COST)
CHECKED_GETRF = replace(GETRF, checks=(_singular,))
"""It fails the job if a pivot is zero."""

ELIMINATE = replace(CHECKED_GETRF, equation="lu({c_in}) along with {0}", rule=_eliminate)
"""Gaussian elimination of A X = B, for a square A and a thin B. It leaves U in C, and L⁻¹ P B in a further output.

B rides along as one more stripe, so L is never read again. What is left below C's diagonal means nothing."""

SWAP = Kind("swap", "{c_in} with rows swapped by {0}", _split_swaps, Swaps(), each_block, Cost(passes=2))
SWAP_BACK = replace(SWAP, equation="{c_in} with rows swapped back by {0}")
