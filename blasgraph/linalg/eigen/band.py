"""Takes a Hermitian matrix to a band, and eigenvectors back.

Going straight to tridiagonal form would read the whole matrix for each column. Here QR clears BAND columns at a time,
and products do nearly all the flops. Both triangles are kept. That takes half as many flops again, but no block has to
be mirrored, so a product reads the matrix just as it lies, and each device needs only the part that it holds.
"""

from collections.abc import Iterator
from itertools import chain
from typing import NamedTuple

from blasgraph import lazy, math
from blasgraph.decompose.kinds.eigen import BAND
from blasgraph.frontend.matrix.matrix import Matrix
from blasgraph.frontend.matrix.op import Op, make_op
from blasgraph.frontend.session.scheduler import Scheduler
from blasgraph.linalg.common.blocks import block_bytes
from blasgraph.linalg.common.jobs import run_jobs
from blasgraph.linalg.common.ops import copied, filled, inner_products
from blasgraph.linalg.common.scaling import sizes_of
from blasgraph.linalg.orthogonal.reflectors import Panel, factor_panel, joined_t
from blasgraph.linalg.orthogonal.stirring import FEW_TERMS, stirred, stirring

_COLUMNS_IN_A_JOB = 1024
_FEWEST_JOINED, _MOST_JOINED = 256, 1024

_FEWEST_SHARED_ROWS = 20000
"""With fewer, a panel's exchanges take longer than several GPUs save on its products."""


class Reflectors(NamedTuple):
    """Those that took a matrix to its band."""

    stirring: Panel | None
    packed: Matrix
    """Each panel's V lies in the columns that it cleared, and its T in their diagonal block."""


def padded(scheduler: Scheduler, lower: Matrix) -> Matrix:
    """The Hermitian matrix with this lower triangle, and zeros up to a multiple of BAND rows unless it has fewer."""
    n, mirror = len(lower), math.tril(lazy.array(lower), -1).T.conj()
    a = scheduler.zeros((n + -n % min(n, BAND),) * 2, lower.dtype)
    scheduler.run([filled(a), copied(mirror + lower, a[:n, :n])])
    return a


def to_band(scheduler: Scheduler, a: Matrix, n: int) -> tuple[Matrix, Reflectors]:
    """The band of Qᴴ a Q, and Q, which overwrites the `padded` matrix of n rows.

    Each block of BAND rows of the band holds three blocks of columns, of which the last is on the diagonal.
    """
    reflector, band = _stir(scheduler, a[:n, :n]), scheduler.zeros((len(a), 3 * BAND), a.dtype)
    scheduler.run([filled(band), copied(a[:BAND, :BAND], band[:BAND, 2 * BAND :][:, : len(a)])])
    run_jobs(scheduler, _reduction(scheduler, a, band))
    return band[:n], Reflectors(reflector, a[:n, :n])


def transforming_back(scheduler: Scheduler, vectors: Matrix, reflectors: Reflectors) -> Iterator[list[Op]]:
    """The jobs that multiply `vectors` by Q in place. Each joins several panels, so that its products are deep."""
    a, n, width = reflectors.packed, len(vectors), _joined_width(len(vectors))
    identity = scheduler.eye(min(n, width), a.dtype)
    for first in reversed(range(BAND, n, width)):
        size = min(width, n - first)
        own = slice(first - BAND, first - BAND + size)
        v, t = scheduler.zeros((n - first, size), a.dtype), scheduler.zeros((size, size), a.dtype)
        yield [
            copied(math.tril(lazy.array(a[first:, own])), v),
            joined_t(v, lazy.array(a[own, own]).diagonal(), identity[:size, :size], t),
            Panel(first, v, t).times(vectors[first:], vectors[first:]),
        ]
    if reflectors.stirring:
        yield [stirred(reflectors.stirring, vectors)]


def _joined_width(n: int) -> int:
    """More columns make for fewer jobs and faster products, but add flops in proportion."""
    return min(_MOST_JOINED, max(_FEWEST_JOINED, n // 4 // _FEWEST_JOINED * _FEWEST_JOINED))


def _stir(scheduler: Scheduler, a: Matrix) -> Panel | None:
    """Stirs the dense rows and columns, and gives that reflector if there are any."""
    sizes = sizes_of(a)
    terms, row_sizes = (each.get() for each in scheduler.run([(sizes != 0).sum(axis=1), sizes.max(axis=1)]))
    if not (is_dense := terms > FEW_TERMS).any():
        return None
    reflector = stirring(scheduler, lazy.array(row_sizes * is_dense), a.dtype)
    spare = scheduler.zeros((len(a), 3), a.dtype)
    scheduler.run([filled(spare), *_reflected(a, reflector.v, reflector.t, spare)])
    return reflector


def _reduction(scheduler: Scheduler, a: Matrix, band: Matrix) -> Iterator[list[Op]]:
    """Its jobs. Each product is an op only while the rest is too large for one device, since ops take long to plan."""
    spare = scheduler.zeros((len(a), 3 * BAND), a.dtype)
    for first in range(0, len(a) - BAND, _COLUMNS_IN_A_JOB):
        rest, rows = a[first:, first:], band[first + BAND : first + BAND + _COLUMNS_IN_A_JOB]
        is_shared = len(scheduler.devices) > 1 and len(rest) >= _FEWEST_SHARED_ROWS
        if is_shared or rest.size * rest.dtype.itemsize > block_bytes(scheduler):
            panels = (_panel(rest[at:, at:], rows[at : at + BAND], spare) for at in range(0, len(rows), BAND))
            yield list(chain.from_iterable(panels))
        else:
            yield [make_op("banding", (rows,), rest)]


def _panel(a: Matrix, band: Matrix, spare: Matrix) -> list[Op]:
    """What a `BANDING` step does for BAND columns."""
    t, v, rest = a[:BAND, :BAND], a[BAND:, :BAND], a[BAND:, BAND:]
    factoring = factor_panel(v, v, band[:, BAND:-BAND], t)
    return [factoring, *_reflected(rest, v, t, spare[-len(rest) :]), copied(rest[:BAND, :BAND], band[:, -BAND:])]


def _reflected(a: Matrix, v: Matrix, t: Matrix, vwv: Matrix) -> list[Op]:
    """Qᴴ a Q in place. With X = A V T and W = X - V (V T)ᴴ X / 2, that is A - [V W] [W V]ᴴ."""
    width, vt = len(t), lazy.gemm(v, t)
    x = lazy.gemm(a, vt, out=vwv[:, width:-width])
    return [
        lazy.gemm(v, inner_products(vt, x), alpha=-0.5, beta=1, out=x),
        copied(v, vwv[:, :width]),
        copied(v, vwv[:, -width:]),
        lazy.gemm(vwv[:, :-width], vwv[:, width:], trans_b="C", alpha=-1, beta=1, out=a),
    ]
