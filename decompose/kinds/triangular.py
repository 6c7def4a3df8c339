"""Products and solves with a triangle."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import accumulate
from typing import NamedTuple

from blasgraph.decompose.cuts import Cuts, Lengths, between, cut, intervals, overlaid
from blasgraph.decompose.kinds.pointwise import SCALE
from blasgraph.decompose.kinds.products import GEMM, split_product
from blasgraph.decompose.patterns.stripes import Stripes
from blasgraph.decompose.step import Cost, Kind, NewMatrix, Step, Tally, Work
from blasgraph.decompose.view import View

_MOST_BLOCKS, _NARROWEST_BLOCK, _BLOCK_MULTIPLE = 4, 2048, 256
"""Four blocks of columns skip half the flops of a triangle's inverse. Narrower ones would leave a GPU partly idle."""


def _split_trsm(step: Step, cuts: Cuts) -> Iterator[Step]:
    # X[p] = alpha A[p,p]⁻¹ B[p];   X[q] = alpha B[q] - A[q,p] X[p];   X[q] = A[q,q]⁻¹ X[q]
    # The update takes alpha as its beta. Folding it in as -1/alpha would overflow.
    # Its terms are in the order in which X[p] is finished, so that another device can start on the first.
    if len(cuts.n) > 1:
        yield from _split_stripes(step, cuts)
    elif len(cuts.m) == len(cuts.k) == 1:
        yield step
    else:
        p, q, coupling, update_cuts = _halve(step, cuts)
        yield from p.step.split(p.cuts)
        update = Step(GEMM, (coupling, p.step.c), q.step.c_in, q.step.c, -1, step.alpha, step.factor_uses)
        yield from split_product(update._replace(precise=step.precise), update_cuts, backwards=not step.inputs[0].lower)
        yield from q.step._replace(alpha=1, c_in=q.step.c).split(q.cuts)


def _split_trmm(step: Step, cuts: Cuts) -> Iterator[Step]:
    # X[q] = alpha A[q,q] B[q];   X[q] += alpha A[q,p] B[p];   X[p] = alpha A[p,p] B[p]
    # In this order, X may be B: nothing is overwritten before it is read.
    if len(cuts.n) > 1:
        yield from _split_stripes(step, cuts)
    elif len(cuts.m) == len(cuts.k) == 1:
        yield step
    else:
        p, q, coupling, update_cuts = _halve(step, cuts)
        assert p.step.c_in is not None
        yield from q.step.split(q.cuts)
        update = Step(GEMM, (coupling, p.step.c_in), q.step.c, q.step.c, step.alpha, 1, step.factor_uses)
        yield from update.split(update_cuts)
        yield from p.step.split(p.cuts)


def _split_stripes(step: Step, cuts: Cuts) -> Iterator[Step]:
    # Columns of B do not affect each other.
    for _, _, c_in, c in step.output_blocks(cuts._replace(m=(sum(cuts.m),))):
        stripe = step._replace(c_in=c_in, c=c, factor_uses=max(step.factor_uses, len(cuts.n)))
        yield from stripe.split(cuts._replace(n=(c.shape[1],)))


class _Half(NamedTuple):
    step: Step
    cuts: Cuts


def _halve(step: Step, cuts: Cuts) -> tuple[_Half, _Half, View, Cuts]:
    """Cut a TRMM or TRSM in two: p, which stands alone; q, which also needs p; A[q,p]; and the cuts of that update."""
    a, b = step.reads
    diagonal = overlaid([cuts.m, cuts.k])
    middle = len(diagonal) // 2
    rows, cols = intervals((sum(diagonal[:middle]), sum(diagonal[middle:]))), (0, cuts.n[0])
    halves = [
        _Half(
            step._replace(inputs=(a.block(span, span),), c_in=b.block(span, cols), c=step.c.block(span, cols)),
            Cuts(between(accumulate(cuts.m), span), cuts.n, between(accumulate(cuts.k), span)),
        )
        for span in rows
    ]
    p, q = (0, 1) if a.lower else (1, 0)
    return halves[p], halves[q], a.block(rows[q], rows[p]), Cuts(halves[q].cuts.m, cuts.n, halves[p].cuts.k)


def _without_zeros(steps: Sequence[Step], depths: Lengths, new_matrix: NewMatrix) -> list[Sequence[Step]]:
    # For each block of columns p, with q for the rows from its diagonal down:   X[q,p] = A[q,q]⁻¹ B[q,p]
    (step,), parts = steps, list[Step]()
    (a, b), n = step.reads, step.shape[1]
    width = max(_NARROWEST_BLOCK, -(-n // _MOST_BLOCKS))
    width += -width % (depths[0] if len(depths) > 1 else _BLOCK_MULTIPLE)
    for p in intervals(cut(n, width)):
        q = p[0], n
        parts += [Step(SCALE, (), None, step.c.block((0, p[0]), p), 0)] if p[0] else []
        parts.append(step._replace(kind=TRSM, inputs=(a.block(q, q),), c_in=b.block(q, p), c=step.c.block(q, p)))
    return [parts]


def _census(step: Step, block: Work, m: float, n: float, k: float) -> list[Tally]:
    return [Tally(block, n * m), Tally(block.of(GEMM), n * m * (m - 1) / 2)]


def _between_halves(work: Work, level: int) -> list[Work]:
    m, n, _ = work.shape
    return [Work(GEMM, (half, n, half), work.precision)] if (half := m >> (level + 1)) else []


def _flops(m: int, n: int, k: int) -> int:
    return m * n * k


def packed_copy(m: int, n: int, k: int) -> int:
    """The scratch memory of a step that packs its own factors, as it does unless it is thin."""
    return m * n if min(m, n) >= 256 else 0


_TRMM_COST = Cost(_flops, diagonal_rows=(1024, 1024), scratch=packed_copy, products=_between_halves)
_TRSM_COST = _TRMM_COST._replace(diagonal_rows=(512, 512), seconds_per_row=0.2e-6)

TRMM = Kind("trmm", "triangle({0}) {c_in}", _split_trmm, Stripes(), _census, _TRMM_COST)
TRSM = Kind("trsm", "triangle({0})⁻¹ {c_in}", _split_trsm, Stripes(), _census, _TRSM_COST)
LOWER_TRSM = replace(TRSM, stages=_without_zeros)
"""A is a lower triangle, and B is a square with zeros above its diagonal, such as the identity."""
