"""Householder's QR of a panel, which has at least as many rows as columns: A = (I - V T Vᴴ) R.

V has A's shape, ones on its diagonal and zeros above that. R and T are upper triangles. All three are written in full,
so plain products can read them. V is the step's C, and R and T are its other outputs.
"""

import math
from collections.abc import Iterator

from blasgraph.decompose.cuts import Cuts, Shape, intervals
from blasgraph.decompose.kinds.pointwise import SCALE
from blasgraph.decompose.kinds.products import GEMM, with_short_sums
from blasgraph.decompose.patterns.factorisations import Panel
from blasgraph.decompose.step import Cost, Kind, Step, Tally, Work
from blasgraph.decompose.view import View


def _split(step: Step, cuts: Cuts) -> Iterator[Step]:
    # V1, R11, T11 = geqrt(A1);   A2 -= V1 T11ᴴ V1ᴴ A2;   R12 = top of A2;   V2, R22, T22 = geqrt(rest of A2)
    # T12 = -T11 V1ᴴ V2 T22.   The blocks beside T's diagonal hold what lies between two products.
    if len(cuts.n) == 1:
        yield step
        return
    (a,), v, (r, t), middle = step.reads, step.c, step.other_outputs, len(cuts.n) // 2
    left, right = cuts.n[:middle], cuts.n[middle:]
    p, q = intervals((sum(left), sum(right)))
    rows, below, width = (0, v.shape[0]), (q[0], v.shape[0]), cuts.n[0]
    v1, a2, v21, v2 = v.block(rows, p), a.block(rows, q), v.block(below, p), v.block(below, q)
    t11, t12, t22, spare = t.block(p, p), t.block(p, q), t.block(q, q), t.block(q, p).T
    small, stripe, over_rows = (width,) * 3, (v.shape[0], width, width), (width, width, v.shape[0])

    first = Step(GEQRT, (), a.block(rows, p), v1, other_outputs=(r.block(p, p), t11))
    yield from first.split(Cuts(cuts.m, left, left))
    yield from map(with_short_sums, _pieces(Step(GEMM, (_adjoint(v1), a2), None, spare), over_rows))
    yield from _pieces(Step(GEMM, (_adjoint(t11), spare), None, t12), small)
    yield from _pieces(Step(GEMM, (v1, t12), a2, v.block(rows, q), -1, 1), stripe)
    yield from _pieces(Step(SCALE, (v.block(p, q),), None, r.block(p, q)), small)
    yield from Step(GEQRT, (), v2, v2, other_outputs=(r.block(q, q), t22)).split(Cuts(cuts.m, right, right))
    yield from map(with_short_sums, _pieces(Step(GEMM, (_adjoint(v21), v2), None, t12), over_rows))
    yield from _pieces(Step(GEMM, (t11, t12), None, spare), small)
    yield from _pieces(Step(GEMM, (spare, t22), None, t12, -1), small)
    for zeros in v.block(p, q), r.block(q, p), t.block(q, p):
        yield from _pieces(Step(SCALE, (), None, zeros, 0), small)


def _pieces(step: Step, tile: Shape) -> Iterator[Step]:
    return map(Step.along_rows, step.split(step.cuts(tile)))


def _adjoint(view: View) -> View:
    return view.H if view.dtype.kind == "c" else view.T


def _census(step: Step, block: Work, m: float, n: float, k: float) -> list[Tally]:
    """Each pair of blocks of columns meets in three long products. The small ones count as part of a block."""
    return [Tally(block, n + (math.ceil(n) - 1) / 5), Tally(block.of(GEMM), 3 * n * max(0, n - 1) / 2)]


def _flops(m: int, n: int, k: int) -> int:
    """Those of LAPACK's geqrf, and those for T."""
    return 3 * m * n * n - n**3


def _scratch(m: int, n: int, k: int) -> int:
    return n * n


# A tall leaf of 32 columns takes a pass for each, which reads all of it and writes half.
_COST = Cost(_flops, passes=48, seconds_per_column=3.5e-6, scratch=_scratch)

GEQRT = Kind("geqrt", "reflectors({c_in})", _split, Panel(), _census, _COST)
