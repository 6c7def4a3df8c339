"""The kinds of step: their splitting rules, and at the end the table that describes each."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from blasgraph.decompose.cuts import Cuts, cut, intervals
from blasgraph.decompose.step import Kind, Step
from blasgraph.decompose.view import Interval, View


def product_kind(c: View) -> Kind:
    return GEMM if c.structure == "general" else SYRK


def factor_uses(rows: int, cols: int) -> int:
    """Of a product whose C has this many blocks. One factor's tiles are read `rows` times and the other's `cols`
    times, so it is their harmonic mean.
    """
    return 2 * rows * cols // (rows + cols)


def _split_product(step: Step, cuts: Cuts) -> Iterator[Step]:
    # C[i,j] = alpha A[i,0] B[0,j] + beta C[i,j], then C[i,j] += alpha A[i,p] B[p,j] for each later p.
    # A mirrored factor (SYMM) hands out mirrored blocks. A triangular C (SYRK) is GEMMs off its diagonal.
    a, b = step.inputs
    depths = intervals(cuts.k)
    a_panels = {rows: [a.block(rows, depth) for depth in depths] for rows in intervals(cuts.m)}
    b_panels = {cols: [b.block(depth, cols) for depth in depths] for cols in intervals(cuts.n)}
    uses = max(step.factor_uses, factor_uses(len(cuts.m), len(cuts.n)))
    for rows, cols, c_in, c in _output_blocks(step, cuts):
        kind, beta = product_kind(c), step.beta
        for factors in zip(a_panels[rows], b_panels[cols], strict=True):
            yield Step(kind, factors, c_in, c, step.alpha, beta, uses, precise=step.precise)
            beta, c_in = 1, c


def _split_batch(step: Step, cuts: Cuts) -> Iterator[Step]:
    # C[s] = A[s] B[s] for each member s. Those that fit in a tile go together. A larger one is an ordinary product.
    assert step.stack
    rows = step.c.shape[0] // step.stack.members
    members = -(-sum(cuts.m) // rows)
    together = max(1, cuts.m[0] // rows) if len(cuts.n) == len(cuts.k) == 1 else 1
    for first in range(0, members, together):
        part = _members_of(step, first, min(together, members - first))
        yield from [part] if part.stack else part.split(cuts._replace(m=cut(rows, cuts.m[0])))


def first_member(step: Step) -> Step:
    return _members_of(step, 0, 1)


def _members_of(step: Step, first: int, count: int) -> Step:
    assert step.stack
    inputs, c = step.stack.factors(step.inputs, first, count), step.stack.part(step.c, first, count)
    if count == 1:
        return Step(GEMM, inputs, None, c)
    return Step(BATCH, inputs, None, c, stack=step.stack._replace(members=count))


def _split_trsm(step: Step, cuts: Cuts) -> Iterator[Step]:
    # X[p] = alpha A[p,p]⁻¹ B[p];   X[q] = alpha B[q] - A[q,p] X[p];   X[q] = A[q,q]⁻¹ X[q]
    # The update takes alpha as its beta. Folding it in as -1/alpha would overflow.
    if len(cuts.n) > 1:
        yield from _split_stripes(step, cuts)
    elif len(cuts.m) == 1:
        yield step
    else:
        p, q, coupling, update_cuts = _halve(step, cuts)
        yield from p.step.split(p.cuts)
        update = Step(GEMM, (coupling, p.step.c), q.step.c_in, q.step.c, -1, step.alpha, step.factor_uses)
        yield from update._replace(precise=step.precise).split(update_cuts)
        yield from q.step._replace(alpha=1, c_in=q.step.c).split(q.cuts)


def _split_trmm(step: Step, cuts: Cuts) -> Iterator[Step]:
    # X[q] = alpha A[q,q] B[q];   X[q] += alpha A[q,p] B[p];   X[p] = alpha A[p,p] B[p]
    # In this order, X may be B: nothing is overwritten before it is read.
    if len(cuts.n) > 1:
        yield from _split_stripes(step, cuts)
    elif len(cuts.m) == 1:
        yield step
    else:
        p, q, coupling, update_cuts = _halve(step, cuts)
        assert p.step.c_in is not None
        yield from q.step.split(q.cuts)
        update = Step(GEMM, (coupling, p.step.c_in), q.step.c, q.step.c, step.alpha, 1, step.factor_uses)
        yield from update.split(update_cuts)
        yield from p.step.split(p.cuts)


def _split_cholesky(step: Step, cuts: Cuts) -> Iterator[Step]:
    # L[p,p] L[p,p]ᴴ = A[p,p];   L[q,p] = A[q,p] L[p,p]⁻ᴴ;   L[q,q] L[q,q]ᴴ = A[q,q] - L[q,p] L[q,p]ᴴ
    # The solve is from the right, so it is stated transposed.
    if len(cuts.m) == 1:
        yield step
        return
    (a,), factor, middle = step.reads, step.c, len(cuts.m) // 2
    top, bottom, uses = cuts.m[:middle], cuts.m[middle:], max(step.factor_uses, middle)
    p, q = intervals((sum(top), sum(bottom)))
    corner, panel, rest = factor.block(p, p), factor.block(q, p), factor.block(q, q)
    triangle, adjoint = corner.structured("triangular", lower=True), panel.T
    if factor.structure == "hermitian":
        triangle, adjoint = triangle.conjugate(), panel.H
    solve = Step(TRSM, (triangle,), a.block(q, p).T, panel.T, factor_uses=uses, precise=True)
    update = Step(SYRK, (panel, adjoint), a.block(q, q), rest, -1, 1, uses, precise=True)
    first = step._replace(c_in=a.block(p, p), c=corner, factor_uses=uses)
    last = first._replace(c_in=rest, c=rest, rows_before=step.rows_before + q[0])

    yield from first.split(Cuts(top, top, top))
    yield from map(Step.along_rows, solve.split(Cuts(top, bottom, top)))
    yield from map(Step.along_rows, update.split(Cuts(bottom, bottom, top)))
    yield from last.split(Cuts(bottom, bottom, bottom))


def _split_stripes(step: Step, cuts: Cuts) -> Iterator[Step]:
    # Columns of B do not affect each other.
    for _, _, c_in, c in _output_blocks(step, cuts._replace(m=(sum(cuts.m),))):
        stripe = step._replace(c_in=c_in, c=c, factor_uses=max(step.factor_uses, len(cuts.n)))
        yield from stripe.split(cuts._replace(n=(c.shape[1],)))


def _split_elementwise(step: Step, cuts: Cuts) -> Iterator[Step]:
    for rows, cols, c_in, c in _output_blocks(step, cuts):
        yield step._replace(inputs=tuple(view.broadcast_block(rows, cols) for view in step.inputs), c_in=c_in, c=c)


def _split_reduce(step: Step, cuts: Cuts) -> Iterator[Step]:
    # The sum of a row is that of [its next block, the sum so far], and so are its extremes and its length.
    (a,) = step.inputs
    for rows, _, c_in, c in _output_blocks(step, cuts):
        for depth in intervals(cuts.k):
            yield step._replace(inputs=(a.block(rows, depth),), beta=0 if c_in is None else 1, c_in=c_in, c=c)
            c_in = c


def _split_diagonal(step: Step, cuts: Cuts) -> Iterator[Step]:
    (a,) = step.inputs
    for rows, _, _, c in _output_blocks(step, cuts):
        yield step._replace(inputs=(a.block(rows, rows),), c=c)


def _split_add_diagonal(step: Step, cuts: Cuts) -> Iterator[Step]:
    for rows in intervals(cuts.m):
        c = step.c.block(rows, rows)
        yield step._replace(inputs=tuple(view.broadcast_block(rows, (0, 1)) for view in step.inputs), c_in=c, c=c)


def reduce_in_parts(step: Step, depths: Sequence[int], partials: View) -> tuple[list[Step], Step]:
    """Independent reductions over parts of K, each into a column of `partials`, and the reduction of those."""
    (a,), rows = step.inputs, (0, step.c.shape[0])
    parts = [
        step._replace(inputs=(a.block(rows, depth),), c=partials.block(rows, (column, column + 1)))
        for column, depth in enumerate(intervals(tuple(depths)))
    ]
    return parts, step._replace(inputs=(partials,))


def spread_depth(step: Step, depths: Sequence[int], partials: Sequence[View]) -> tuple[list[Step], list[Step]]:
    """A product as independent products over parts of K, and the sums that join them in a fixed order.

    The first goes into C and carries beta. Each of the others goes into one of `partials`, shaped like C.
    """
    (a, b), (m, n) = step.inputs, step.c.shape
    products, sums = [], []
    for depth, target in zip(intervals(tuple(depths)), (step.c, *partials), strict=True):
        part = step._replace(inputs=(a.block((0, m), depth), b.block(depth, (0, n))))
        if target is step.c:
            products.append(part)
        else:
            products.append(part._replace(beta=0, c_in=None, c=target))
            sums.append(Step(SCALE, (target.general(),), step.c, step.c, 1, 1))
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
    a, b = step.reads
    middle = len(cuts.m) // 2
    top, bottom = cuts.m[:middle], cuts.m[middle:]
    rows = intervals((sum(top), sum(bottom)))
    cols = (0, cuts.n[0])
    halves = [
        _Half(
            step._replace(inputs=(a.block(span, span),), c_in=b.block(span, cols), c=step.c.block(span, cols)),
            Cuts(lengths, cuts.n, lengths),
        )
        for span, lengths in zip(rows, (top, bottom), strict=True)
    ]
    p, q = (0, 1) if a.lower else (1, 0)
    return halves[p], halves[q], a.block(rows[q], rows[p]), Cuts(halves[q].cuts.m, cuts.n, halves[p].cuts.m)


def _one_step(m: int, k: int) -> int:
    return 1


def _along_k(m: int, k: int) -> int:
    return k


def _over_a_triangle(m: int, k: int) -> int:
    return m * (m + 1) // 2


def _up_to_the_diagonal(m: int, k: int) -> int:
    """On average. The tiles of column j take j + 1 steps."""
    return -(-(m + 2) // 3)


def _gemm_flops(m: int, n: int, k: int) -> int:
    return 2 * m * n * k


def _syrk_flops(m: int, n: int, k: int) -> int:
    return m * (n + 1) * k


def _triangle_flops(m: int, n: int, k: int) -> int:
    return m * n * k


def _cholesky_flops(m: int, n: int, k: int) -> int:
    return m * (m + 1) * (2 * m + 1) // 6


GEMM = Kind("gemm", "{0} {1}{kept}", _split_product, _along_k, _gemm_flops, multiplies=True)
SYRK = Kind("syrk", "triangle({0} {1}){kept}", _split_product, _along_k, _syrk_flops, multiplies=True)
BATCH = Kind("batch", "each of {0} {1}", _split_batch, _along_k, _gemm_flops, stacked=True)
TRMM = Kind("trmm", "triangle({0}) {c_in}", _split_trmm, _over_a_triangle, _triangle_flops, striped=True)
TRSM = Kind("trsm", "triangle({0})⁻¹ {c_in}", _split_trsm, _over_a_triangle, _triangle_flops, striped=True)
POTRF = Kind("potrf", "cholesky({c_in})", _split_cholesky, _up_to_the_diagonal, _cholesky_flops, factorises=True)
SCALE = Kind("scale", "{0}{kept}", _split_elementwise, _one_step, elementwise=True)  # with one input, or none
MAP = Kind("map", "{expression}", _split_elementwise, _one_step, elementwise=True, stays_with_data=True)
REDUCE = Kind("reduce", "{expression}{kept}", _split_reduce, _along_k, reduces=True, stays_with_data=True)
DIAGONAL = Kind("diagonal", "diagonal({0})", _split_diagonal, _one_step, stays_with_data=True)
ADD_DIAGONAL = Kind(
    "add_diagonal",
    "{expression} on the diagonal",
    _split_add_diagonal,
    _one_step,
    elementwise=True,
    stays_with_data=True,
)
