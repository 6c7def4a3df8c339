"""The eigenvalues of a real tridiagonal matrix, by Cuppen's divide and conquer.

The matrix is torn into small blocks, which QL solves, and each level merges pairs of blocks. A level takes the same
few steps however many blocks it has, and their shapes do not depend on the values, so their plans are kept.
"""

import numpy as np

from blasgraph import lazy
from blasgraph.frontend.matrix.matrix import Matrix
from blasgraph.frontend.matrix.op import Op, make_op
from blasgraph.frontend.session.scheduler import Scheduler
from blasgraph.linalg.eigen.merges import Array, Merges, Spectra

_FIRST_BLOCK = 16
"""Larger ones would save levels, but QL rounds more than merges do."""

_SMALLEST_LONE_BLOCK = 1024
"""From this size on, each block gets a product of its own, which may take a faster arithmetic than a stack."""


@np.errstate(under="ignore")
def solve(scheduler: Scheduler, diagonals: Array, *, with_vectors: bool) -> tuple[Array, Matrix | None]:
    """The ascending eigenvalues in float64, and the eigenvectors.

    `diagonals` has two columns: the diagonal, and the subdiagonal with a zero at its end.
    """
    n, dtype, subdiagonal = len(diagonals), diagonals.dtype, _checked(diagonals)[:, 1].astype(float)
    blocks, vectors = _first_blocks(scheduler, diagonals)
    for half in (_FIRST_BLOCK << level for level in range(((n - 1) // _FIRST_BLOCK).bit_length())):
        merges, width = Merges(blocks, subdiagonal, half, dtype), min(n, 2 * half)
        roots = scheduler.run(make_op("secular", (merges.poles(),), None, (width,)))
        blocks, rows, cols = merges.finish(_checked(roots))
        if with_vectors:
            vectors = _merged(scheduler, vectors, make_op("merge_vectors", (rows, cols), None, (width,)))
    return blocks.values, vectors if with_vectors else None


def _first_blocks(scheduler: Scheduler, diagonals: Array) -> tuple[Spectra, Matrix]:
    """The size of each coupling between two blocks is taken off the diagonal beside it. Their merge puts it back."""
    n, dtype, torn = len(diagonals), diagonals.dtype, diagonals.copy()
    couplings = np.where(np.arange(1, n + 1) % _FIRST_BLOCK, 0, abs(diagonals[:, 1]))
    torn[:, 0] -= couplings + np.roll(couplings, 1)
    vectors, spectra = scheduler.zeros((n, min(n, _FIRST_BLOCK)), dtype), np.empty((n, 3), dtype)
    scheduler.run(make_op("ql", (torn, spectra), vectors, (_FIRST_BLOCK,)))
    columns = _checked(spectra).astype(float).T
    return Spectra(columns[0], columns[1:]), vectors


def _merged(scheduler: Scheduler, vectors: Matrix, mixing: Op) -> Matrix:
    """The blocks' eigenvectors lie one below the other. Each block is multiplied by the same rows of `mixing`."""
    (n, size), merged = vectors.shape, scheduler.zeros(mixing.shape, vectors.dtype)
    stacked = n // size * size if size < _SMALLEST_LONE_BLOCK else 0
    ops = [make_op("block_products", (vectors[:stacked], mixing[:stacked]), merged[:stacked])] if stacked else []
    for first in range(stacked, n, size):
        rows = slice(first, first + size)
        ops.append(lazy.gemm(vectors[rows, : n - first], mixing[rows], out=merged[rows]))
    scheduler.run(ops)
    return merged


def _checked(numbers: Array) -> Array:
    if not np.isfinite(numbers).all():
        raise np.linalg.LinAlgError("Eigenvalues did not converge")
    return numbers
