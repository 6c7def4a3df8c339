"""Takes a band to tridiagonal form by chasing bulges, and eigenvectors back. The band fits in a device's cache."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from blasgraph.decompose.kinds.eigen import BAND
from blasgraph.frontend.matrix.matrix import Matrix
from blasgraph.frontend.matrix.op import Op, make_op
from blasgraph.frontend.session.scheduler import Scheduler
from blasgraph.linalg.common.blocks import block_bytes

_MOST_SWEEPS = 2048
"""In one step. Each step must fill the chase's pipeline anew, but its reflectors must fit on a device."""


def to_tridiagonal(scheduler: Scheduler, band: Matrix, *, keeps_sweeps: bool) -> tuple[NDArray[Any], list[Matrix]]:
    """The diagonal and the subdiagonal as two columns, both real, and the reflectors of each block of sweeps."""
    n, kept = len(band), []
    fitting = block_bytes(scheduler) // (4 * n * band.dtype.itemsize)
    count = min(_MOST_SWEEPS, max(BAND, fitting // BAND * BAND))
    diagonals = np.empty((n, 2), band.dtype)
    for first in range(0, n, count):
        sweeps = scheduler.zeros((min(count, n - first), n - first), band.dtype)
        scheduler.run(make_op("chase", (sweeps, diagonals[first : first + count]), band[first:]))
        if keeps_sweeps and first < n - 1:  # the last sweep has no reflector
            kept.append(sweeps)
    return diagonals.real, kept


def transforming_back(vectors: Matrix, blocks: list[Matrix]) -> Iterator[list[Op]]:
    """The jobs that turn the tridiagonal matrix's eigenvectors into the band's, in place. They use up `blocks`."""
    while blocks:
        sweeps = blocks.pop()
        rows = vectors[-sweeps.shape[1] :]
        yield [make_op("unchase", (sweeps, rows), rows)]
