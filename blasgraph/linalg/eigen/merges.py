"""The host's part of one level of divide and conquer, which is a few numbers for each row.

A merge joins two neighbouring blocks whose eigenvectors are known. In their basis the joined block is diag(d) + z zᵀ,
where z comes from the last row of the upper block's eigenvectors and the first row of the lower one's.

*Deflation* sets aside the eigenvalues that need no equation. One whose z is negligible stays as it is. The other d are
rounded to multiples of the merge's rounding error, so they are either equal or well apart. A *run* of equal ones gives
the secular equation one pole, along their z. The rest of their space keeps its eigenvalue, and gets Helmert's basis:
each later member of the run has a vector that mixes it with the members before it.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from blasgraph.decompose.view import DType

Array = NDArray[Any]

_NO_POLE = -8.0  # far from all roots


class Spectra(NamedTuple):
    """Of all the blocks of one level."""

    values: Array
    """They ascend within each block."""
    edges: Array
    """Two rows: the first and the last element of each eigenvector."""


class Merges:
    """All those of blocks with `half` rows. Its arrays are in the order of *rank*: by merge, the runs first, by d."""

    def __init__(self, blocks: Spectra, subdiagonal: Array, half: int, dtype: DType) -> None:
        n, epsilon = len(blocks.values), float(np.finfo(dtype).eps)
        self._dtype, self._ranks, self._width = dtype, np.arange(n), 2 * half
        self._merge = merge = self._ranks // (2 * half)
        self._starts = starts = self._ranks[:: 2 * half]
        is_lower, (first, last) = self._ranks % (2 * half) >= half, blocks.edges
        coupling = subdiagonal[np.minimum(starts + half, n) - 1]
        sizes = np.maximum(np.maximum.reduceat(abs(blocks.values), starts), 2 * abs(coupling))
        self._exponents = exponents = np.frexp(sizes)[1][merge]
        coupling = np.ldexp(coupling[merge], -exponents)

        z = np.where(is_lower, np.sign(coupling) * first, last) * np.sqrt(abs(coupling))
        in_run = abs(z) * np.sqrt(2 * abs(coupling)) > epsilon / 2
        d = np.round(np.ldexp(blocks.values, -exponents) * (2 / epsilon)) * (epsilon / 2)
        self._order = order = self._sorting(np.where(in_run, d, np.inf))
        self._d, self._z, self._in_run = d[order], np.where(in_run, z, 1)[order], in_run[order]
        self._values = np.where(in_run, np.ldexp(d, exponents), blocks.values)[order]
        self._edges = np.stack([np.where(is_lower, 0, first), np.where(is_lower, last, 0)]).take(order, axis=1)
        self._find_runs()

    def _sorting(self, keys: Array) -> NDArray[np.intp]:
        """The order that sorts each merge by itself. A stable sort is quick here, since long stretches ascend."""
        rows = np.append(keys, np.full(-len(keys) % self._width, np.inf)).reshape(-1, self._width)
        return (rows.argsort(kind="stable") + self._starts[:, None]).ravel()[: len(keys)]

    def _find_runs(self) -> None:
        """A deflated eigenvalue counts as a run by itself, which has no pole."""
        ranks, merge, in_run = self._ranks, self._merge, self._in_run
        continues = np.append(False, in_run[1:] & (np.diff(self._d) == 0) & (np.diff(merge) == 0))
        self._run_starts = np.maximum.accumulate(np.where(continues, 0, ranks))
        sums = _running_sums(np.vstack([self._z, self._edges]) * self._z, ranks - self._run_starts)
        self._norms, self._edge_sums = np.sqrt(sums[0]), sums[1:]
        # A run's pole is worked out at its last member, and its first member stands for the root.
        self._ends = np.flatnonzero(in_run & ~np.append(continues[1:], False))
        self._is_root = in_run & ~continues
        roots_before = np.cumsum(self._is_root) - self._is_root
        self._slots = (self._starts[merge] + roots_before - roots_before[self._starts][merge])[self._is_root]

    def poles(self) -> Array:
        """The table that secular.cl reads."""
        table, ends = np.zeros((len(self._ranks), 5), self._dtype), self._ends
        norms = self._norms[ends]
        table[self._slots, :4] = np.column_stack([self._d[ends], norms, *self._edge_sums.take(ends, axis=1) / norms])
        table[self._starts, 4] = np.bincount(self._merge[ends], minlength=len(self._starts))
        return table

    def finish(self, roots: Array) -> tuple[Spectra, Array, Array]:
        """From the table that secular.cl wrote: the merged blocks, and the two tables that merge_vectors.cl reads."""
        origins, offsets, exact_weights, inverse_norms, *root_edges = roots.take(self._slots, axis=0).astype(float).T
        ranks, z, is_root, in_run = self._ranks, self._z, self._is_root, self._in_run

        # A deflated vector has its own element, and a multiple of z at the earlier members of its run.
        is_later, norms_before = ranks > self._run_starts, np.roll(self._norms, 1)
        own = np.where(is_later, norms_before / self._norms, 1)
        scales = np.where(is_later, -z / (norms_before * self._norms), 0)
        edges = own * self._edges + scales * np.roll(self._edge_sums, 1, axis=1)
        values, cols = self._values.copy(), np.zeros((len(ranks), 6), self._dtype)
        cols[:, 2:] = np.column_stack([scales, self._run_starts, ranks, own])

        values[is_root], edges[:, is_root] = np.ldexp(origins + offsets, self._exponents[is_root]), root_edges
        cols[is_root, :3] = np.column_stack([origins, offsets, inverse_norms])

        weights, rows = np.zeros(len(ranks)), np.empty((len(ranks), 4), self._dtype)
        weights[in_run] = z[in_run] * (exact_weights / self._norms[self._ends])[np.cumsum(is_root)[in_run] - 1]
        rows[self._order] = np.column_stack([np.where(in_run, self._d, _NO_POLE), weights, ranks, z])
        ascending = self._sorting(values)
        return Spectra(values[ascending], edges.take(ascending, axis=1)), rows, cols.take(ascending, axis=0)


def _running_sums(terms: Array, earlier: Array) -> Array:
    """Each column plus so many `earlier` ones. Differences of one long running sum would lose the small runs."""
    sums, reach = terms.copy(), 1
    while (reaching := np.flatnonzero(earlier >= reach)).size:
        sums[:, reaching] += sums[:, reaching - reach]
        reach *= 2
    return sums
