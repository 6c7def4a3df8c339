"""Takes a Hermitian matrix to a band, and eigenvectors back.

Going straight to tridiagonal form would read the whole matrix for each column. Here QR clears BAND columns at a time,
and products do nearly all the flops. Both triangles are kept. That takes half as many flops again, but no block has to
be mirrored, so each device multiplies and updates only the part that it holds.
"""

from collections.abc import Iterator, Sequence
from itertools import chain

from blasgraph import lazy, math
from blasgraph.decompose.kinds.eigen import BAND
from blasgraph.frontend.matrix.matrix import Matrix
from blasgraph.frontend.matrix.op import Op
from blasgraph.frontend.session.scheduler import Scheduler
from blasgraph.linalg.common.jobs import run_in_turn
from blasgraph.linalg.common.ops import copied, filled, inner_products
from blasgraph.linalg.common.scaling import sizes_of
from blasgraph.linalg.orthogonal.reflectors import Panel, factor_panel, joined_t, panel_width
from blasgraph.linalg.orthogonal.stirring import FEW_TERMS, stirring

_STAGES, _SHORTEST_STAGE = 16, 4 * BAND
"""The panels of a *stage* all take as many rows as its first. More stages would save flops, and cost more planning."""


def padded(scheduler: Scheduler, lower: Matrix) -> Matrix:
    """The Hermitian matrix with this lower triangle, and zeros beyond its edges for the later panels of a stage."""
    n = len(lower)
    side = _whole_blocks(n) + _stage_length(n) - BAND
    a, mirror = scheduler.zeros((side, side), lower.dtype), math.tril(lazy.array(lower), -1).T.conj()
    scheduler.run([filled(a), copied(mirror + lower, a[:n, :n])])
    return a


def to_band(scheduler: Scheduler, a: Matrix, n: int, *, keeps_panels: bool) -> tuple[Matrix, list[Panel]]:
    """The band of Qᴴ a Q, and the panels of Q, for a `padded` matrix of n rows, which it overwrites.

    Each block of BAND rows of the result holds three blocks of columns, of which the last is on the diagonal.
    """
    panels = _stirred(scheduler, a[:n, :n])
    band, spare = (scheduler.zeros((_whole_blocks(n), 3 * BAND), a.dtype) for _ in range(2))
    run_in_turn(scheduler, _reduction(a, band, spare, is_alone=len(scheduler.devices) == 1))
    return band[:n], panels + _wide_panels(scheduler, a[:n, :n]) if keeps_panels else []


def transform_back(scheduler: Scheduler, vectors: Matrix, panels: Sequence[Panel]) -> None:
    """Turns the band's eigenvectors into those of the first matrix, in place."""
    run_in_turn(scheduler, ([each.times(vectors[each.first :], vectors[each.first :])] for each in reversed(panels)))


def _whole_blocks(rows: int) -> int:
    return rows + -rows % BAND


def _stage_length(n: int) -> int:
    return min(_whole_blocks(n), max(_SHORTEST_STAGE, _whole_blocks(n // _STAGES)))


def _stirred(scheduler: Scheduler, a: Matrix) -> list[Panel]:
    """Stirs the dense rows and columns, and gives that reflector if there are any."""
    sizes = sizes_of(a)
    terms, row_sizes = (each.get() for each in scheduler.run([(sizes != 0).sum(axis=1), sizes.max(axis=1)]))
    if not (is_dense := terms > FEW_TERMS).any():
        return []
    reflector = stirring(scheduler, lazy.array(row_sizes * is_dense), a.dtype)
    spare = scheduler.zeros((len(a), 3), a.dtype)
    scheduler.run([filled(spare), *_reflected(a, reflector.v, reflector.t, spare)])
    return [reflector]


def _reduction(a: Matrix, band: Matrix, spare: Matrix, *, is_alone: bool) -> Iterator[list[Op]]:
    """Its jobs. On one device, each panel is a job, since those of a stage differ only in offsets and share a plan."""
    size, length = len(band), len(a) - len(band) + BAND
    yield [filled(band), filled(spare)]
    for top in range(BAND, size, length):
        firsts = range(top, min(size, top + length), BAND)
        panels = (_reduce_columns(a, band, first, spare[: size - top]) for first in firsts)
        yield from panels if is_alone else [list(chain.from_iterable(panels))]
    yield [copied(a[size - BAND : size, size - BAND : size], band[-BAND:, 2 * BAND :])]


def _reduce_columns(a: Matrix, band: Matrix, first: int, spare: Matrix) -> list[Op]:
    """Clears the BAND columns before `first`, below the band. They keep V, and their diagonal block keeps T."""
    own, rest = slice(first - BAND, first), slice(first, first + len(spare))
    v, t, r = a[rest, own], a[own, own], band[first : first + BAND, BAND : 2 * BAND]
    return [copied(t, band[own, 2 * BAND :]), factor_panel(v, v, r, t), *_reflected(a[rest, rest], v, t, spare)]


def _reflected(a: Matrix, v: Matrix, t: Matrix, spare: Matrix) -> list[Op]:
    """Qᴴ a Q in place. With X = A V T and W = X - V (V T)ᴴ X / 2, that is A - V Wᴴ - W Vᴴ.

    `spare` gets V, W and V side by side, so that one product makes both terms, in one pass over A.
    """
    width, vt = len(t), lazy.gemm(v, t)
    x = lazy.gemm(a, vt, out=spare[:, width:-width])
    return [
        lazy.gemm(v, inner_products(vt, x), alpha=-0.5, beta=1, out=x),
        copied(v, spare[:, :width]),
        copied(v, spare[:, -width:]),
        lazy.gemm(spare[:, :-width], spare[:, width:], trans_b="C", alpha=-1, beta=1, out=a),
    ]


def _wide_panels(scheduler: Scheduler, a: Matrix) -> list[Panel]:
    """The reflectors that the reduction left in `a`, joined so that the way back has deep products."""
    n, width = len(a), panel_width(len(a))
    identity, ops, panels = scheduler.eye(width, a.dtype), list[Op](), []
    for first in range(BAND, n, width):
        size = min(width, n - first)
        own = slice(first - BAND, first - BAND + size)
        v, t = scheduler.zeros((n - first, size), a.dtype), scheduler.zeros((size, size), a.dtype)
        ops += [copied(math.tril(lazy.array(a[first:, own])), v)]
        ops += [joined_t(v, lazy.array(a[own, own]).diagonal(), identity[:size, :size], t)]
        panels.append(Panel(first, v, t))
    if ops:
        scheduler.run(ops)
    return panels
