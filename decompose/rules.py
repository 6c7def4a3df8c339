"""The splitting rules: each turns a step into smaller ones that, run in order, have the same effect."""

from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate, pairwise
from typing import NamedTuple

from blasgraph.decompose.step import Kind, Step
from blasgraph.decompose.view import Interval, View

Lengths = tuple[int, ...]


class Cuts(NamedTuple):
    """The lengths into which a step's three axes are cut. The two axes of a structured view must be cut alike."""

    m: Lengths
    n: Lengths
    k: Lengths


def cut(length: int, tile: int) -> Lengths:
    """Whole tiles, then the remainder."""
    whole, rest = divmod(length, tile)
    return (tile,) * whole + ((rest,) if rest else ())


def intervals(lengths: Lengths) -> list[Interval]:
    return list(pairwise(accumulate(lengths, initial=0)))


def split(step: Step, cuts: Cuts) -> Iterator[Step]:
    """The steps, one block of `cuts` each, that do the work of `step`."""
    return _RULES[step.kind](step, cuts)


def _split_product(step: Step, cuts: Cuts) -> Iterator[Step]:
    # C[i,j] = alpha A[i,0] B[0,j] + beta C[i,j], then C[i,j] += alpha A[i,p] B[p,j] for each later p.
    # A mirrored factor (SYMM) hands out mirrored blocks. A triangular C (SYRK) is GEMMs off its diagonal.
    assert step.a is not None
    assert step.b is not None
    depths = intervals(cuts.k)
    a_panels = {rows: [step.a.block(rows, depth) for depth in depths] for rows in intervals(cuts.m)}
    b_panels = {cols: [step.b.block(depth, cols) for depth in depths] for cols in intervals(cuts.n)}
    for rows, cols, c_in, c in _output_blocks(step, cuts):
        kind: Kind = "gemm" if c.structure == "general" else "syrk"
        beta = step.beta
        for a, b in zip(a_panels[rows], b_panels[cols], strict=True):
            yield Step(kind, step.dtype, step.alpha, a, b, beta, c_in, c)
            beta, c_in = 1, c


def _split_trsm(step: Step, cuts: Cuts) -> Iterator[Step]:
    # X[p] = alpha A[p,p]⁻¹ B[p];   X[q] = alpha B[q] - A[q,p] X[p];   X[q] = A[q,q]⁻¹ X[q]
    # The update takes alpha as its beta. Folding it in as -1/alpha would overflow.
    if len(cuts.n) > 1:
        yield from _split_stripes(step, cuts)
    elif len(cuts.m) == 1:
        yield step
    else:
        p, q, coupling, update_cuts = _halve(step, cuts)
        yield from split(p.step, p.cuts)
        yield from split(
            Step("gemm", step.dtype, -1, coupling, p.step.c, step.alpha, q.step.c_in, q.step.c), update_cuts
        )
        yield from split(q.step._replace(alpha=1, c_in=q.step.c), q.cuts)


def _split_trmm(step: Step, cuts: Cuts) -> Iterator[Step]:
    # X[q] = alpha A[q,q] B[q];   X[q] += alpha A[q,p] B[p];   X[p] = alpha A[p,p] B[p]
    # In this order, X may be B: nothing is overwritten before it is read.
    if len(cuts.n) > 1:
        yield from _split_stripes(step, cuts)
    elif len(cuts.m) == 1:
        yield step
    else:
        p, q, coupling, update_cuts = _halve(step, cuts)
        yield from split(q.step, q.cuts)
        yield from split(
            Step("gemm", step.dtype, step.alpha, coupling, p.step.c_in, 1, q.step.c, q.step.c), update_cuts
        )
        yield from split(p.step, p.cuts)


def _split_stripes(step: Step, cuts: Cuts) -> Iterator[Step]:
    # Columns of B do not affect each other.
    for _, _, c_in, c in _output_blocks(step, cuts._replace(m=(sum(cuts.m),))):
        yield from split(step._replace(c_in=c_in, c=c), cuts._replace(n=(c.shape[1],)))


def _split_scale(step: Step, cuts: Cuts) -> Iterator[Step]:
    for rows, cols, c_in, c in _output_blocks(step, cuts):
        yield step._replace(a=step.a and step.a.block(rows, cols), c_in=c_in, c=c)


def _split_norm(step: Step, cuts: Cuts) -> Iterator[Step]:
    assert step.a is not None
    for rows, _, c_in, c in _output_blocks(step, cuts):
        for depth in intervals(cuts.k):
            yield step._replace(a=step.a.block(rows, depth), beta=0 if c_in is None else 1, c_in=c_in, c=c)
            c_in = c


def _split_diagonal(step: Step, cuts: Cuts) -> Iterator[Step]:
    assert step.a is not None
    for rows, _, _, c in _output_blocks(step, cuts):
        yield step._replace(a=step.a.block(rows, rows), c=c)


def spread_depth(step: Step, depths: Sequence[int], partials: Sequence[View]) -> tuple[list[Step], list[Step]]:
    """A product as independent products over parts of K, and the sums that join them in a fixed order.

    The first goes into C and carries beta. Each of the others goes into one of `partials`, shaped like C.
    """
    assert step.a is not None
    assert step.b is not None
    m, n, _ = step.shape
    products, sums = [], []
    for depth, target in zip(intervals(tuple(depths)), (step.c, *partials), strict=True):
        part = step._replace(a=step.a.block((0, m), depth), b=step.b.block(depth, (0, n)))
        if target is step.c:
            products.append(part)
        else:
            products.append(part._replace(beta=0, c_in=None, c=target))
            sums.append(Step("scale", step.dtype, 1, target.general(), None, 1, step.c, step.c))
    return products, sums


def _output_blocks(step: Step, cuts: Cuts) -> Iterator[tuple[Interval, Interval, View | None, View]]:
    columns = intervals(cuts.n)
    for rows in intervals(cuts.m):
        for cols in columns:
            if step.c.stores(rows, cols):
                yield rows, cols, step.c_in and step.c_in.block(rows, cols), step.c.block(rows, cols)


class _Half(NamedTuple):
    step: Step
    cuts: Cuts


def _halve(step: Step, cuts: Cuts) -> tuple[_Half, _Half, View, Cuts]:
    """Cut a TRMM or TRSM in two: p, which stands alone; q, which also needs p; A[q,p]; and the cuts of that update."""
    assert step.a is not None
    assert step.c_in is not None
    middle = len(cuts.m) // 2
    top, bottom = cuts.m[:middle], cuts.m[middle:]
    rows = intervals((sum(top), sum(bottom)))
    cols = (0, cuts.n[0])
    halves = [
        _Half(
            step._replace(a=step.a.block(span, span), c_in=step.c_in.block(span, cols), c=step.c.block(span, cols)),
            Cuts(lengths, cuts.n, lengths),
        )
        for span, lengths in zip(rows, (top, bottom), strict=True)
    ]
    p, q = (0, 1) if step.a.lower else (1, 0)
    return halves[p], halves[q], step.a.block(rows[q], rows[p]), Cuts(halves[q].cuts.m, cuts.n, halves[p].cuts.m)


_RULES: dict[Kind, Callable[[Step, Cuts], Iterator[Step]]] = {
    "gemm": _split_product,
    "syrk": _split_product,
    "trmm": _split_trmm,
    "trsm": _split_trsm,
    "scale": _split_scale,
    "norm": _split_norm,
    "diagonal": _split_diagonal,
}
