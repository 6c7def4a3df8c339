"""Products: of two matrices, into one triangle, and of each member of a stack."""

from collections import deque
from collections.abc import Iterator, Sequence

from blasgraph.decompose.cuts import Cuts, cut, intervals
from blasgraph.decompose.kinds.pointwise import SCALE
from blasgraph.decompose.patterns.grids import Grid, Members
from blasgraph.decompose.patterns.pattern import factor_uses
from blasgraph.decompose.step import Cost, Kind, Step, Tally, Work, each_block
from blasgraph.decompose.view import View

_FILLS_A_GPU = 1 << 19
"""Elements of a product. The kernels cut the sums of a smaller one into slices anyway, to have work for all units."""


def with_short_sums(step: Step) -> Step:
    """For a product whose sums run over all the rows of a matrix, and must round no more than LAPACK's."""
    return step._replace(precise=step.kind.multiplies and step.c.rect.size >= _FILLS_A_GPU)


def product_kind(c: View) -> Kind:
    return GEMM if c.structure == "general" else SYRK


def split_product(step: Step, cuts: Cuts, *, backwards: bool = False) -> Iterator[Step]:
    # C[i,j] = alpha A[i,0] B[0,j] + beta C[i,j], then C[i,j] += alpha A[i,p] B[p,j] for each later p.
    # A mirrored factor (SYMM) hands out mirrored blocks. A triangular C (SYRK) is GEMMs off its diagonal.
    a, b = step.inputs
    direction = -1 if backwards else 1
    depths = intervals(cuts.k)[::direction]
    a_panels = {rows: [a.block(rows, depth) for depth in depths] for rows in intervals(cuts.m)}
    b_panels = {cols: [b.block(depth, cols) for depth in depths] for cols in intervals(cuts.n)}
    uses = max(step.factor_uses, factor_uses(len(cuts.m), len(cuts.n)))
    precise, of_bytes = step.precise, step.has_byte_factors
    for rows, cols, c_in, c in list(step.output_blocks(cuts))[::direction]:
        kind, beta = product_kind(c), step.beta
        for factors in zip(a_panels[rows], b_panels[cols], strict=True):
            yield Step(kind, factors, c_in, c, step.alpha, beta, uses, precise=precise, has_byte_factors=of_bytes)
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


def _members_of(step: Step, first: int, count: int) -> Step:
    assert step.stack
    inputs, c = step.stack.factors(step.inputs, first, count), step.stack.part(step.c, first, count)
    if count == 1:
        return Step(GEMM, inputs, None, c)
    return Step(BATCH, inputs, None, c, stack=step.stack._replace(members=count))


def sum_apart(runs: Sequence[Sequence[Step]], partials: Sequence[View]) -> tuple[list[Step], list[Step]]:
    """The terms of one block of C as independent runs, and the sums that join those in a fixed order.

    The first run goes into C. Each of the others goes into one of `partials`, shaped like C.
    """
    c = runs[0][0].c
    return _runs_into(runs, (c, *partials)), [Step(SCALE, (partial.general(),), c, c, 1, 1) for partial in partials]


def sum_apart_by_blocks(
    runs: Sequence[Sequence[Step]], partials: Sequence[View], cuts: Cuts
) -> tuple[list[Step], list[Step]]:
    """The same with a partial for every run, and C cut into blocks for the joins. Each starts from the next run."""
    whole, joins, turns = runs[0][0], [], deque(partials)
    for rows, cols, _, c in whole.output_blocks(cuts):
        total, *others = (partial.block(rows, cols) for partial in turns)
        for other in others:
            joins.append(Step(SCALE, (other.general(),), total, c, 1, 1))
            total = c
        turns.rotate(-1)
    return _runs_into(runs, partials), joins


def _runs_into(runs: Sequence[Sequence[Step]], targets: Sequence[View]) -> list[Step]:
    """The first run carries beta."""
    c = runs[0][0].c
    opening = next((term for run in runs for term in run if (term.c_in, term.beta) != (c, 1)), runs[0][0])
    products = []
    for run, target in zip(runs, targets, strict=True):
        c_in, beta = (opening.c_in, opening.beta) if target is targets[0] else (None, 0)
        products.append(run[0]._replace(c_in=c_in, beta=beta, c=target))
        products += [term._replace(c_in=target, beta=1, c=target) for term in run[1:]]
    return products


def spread_depth(step: Step, depths: Sequence[int], partials: Sequence[View]) -> tuple[list[Step], list[Step]]:
    """A product as one independent product for each part of K, and the sums that join them."""
    m, n = step.c.shape
    return sum_apart([[term] for term in step.split(Cuts((m,), (n,), tuple(depths)))], partials)


def _syrk_census(step: Step, block: Work, m: float, n: float, k: float) -> list[Tally]:
    return [Tally(block, k * m), Tally(block.of(GEMM), k * m * (m - 1) / 2)]


def _batch_census(step: Step, block: Work, m: float, n: float, k: float) -> list[Tally]:
    assert step.stack
    return [Tally(block if m < step.stack.members else block.of(GEMM), m * n * k)]


def _itself(work: Work, level: int) -> list[Work]:
    return [] if level else [work]


def _gemm_flops(m: int, n: int, k: int) -> int:
    return 2 * m * n * k


def _syrk_flops(m: int, n: int, k: int) -> int:
    return m * (n + 1) * k


_GEMM_COST = Cost(_gemm_flops, products=_itself)
# On a CPU it was fitted on two EPYC cores, with Intel's runtime and with PoCL, for 400 to 1600 rows.
_SYRK_COST = Cost(_syrk_flops, passes=0.5, diagonal_rows=(256, 96), products=_itself)
# Several members in one launch are not packed, which a CPU's kernels need for their full rate.
_BATCH_COST = Cost(_gemm_flops, share_of_rate=(1, 0.25))

GEMM = Kind("gemm", "{0} {1}{kept}", split_product, Grid(), each_block, _GEMM_COST)
SYRK = Kind("syrk", "triangle({0} {1}){kept}", split_product, Grid(), _syrk_census, _SYRK_COST)
BATCH = Kind("batch", "each of {0} {1}", _split_batch, Members(), _batch_census, _BATCH_COST)
