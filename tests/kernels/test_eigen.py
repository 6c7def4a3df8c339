import numpy as np
import pytest

from blasgraph.kernels.eigen.chase import chase_scratch
from blasgraph.kernels.eigen.unchase import unchase_scratch
from blasgraph.linalg.eigen.merges import Merges, Spectra
from tests.kernels.conftest import rigs

rig = rigs("direct-in-groups float64", "direct-in-groups complex64", "tensor float64", "tensor complex64")

pytestmark = pytest.mark.gpu


def check_bulges(rig, n, width):
    """The reflectors, applied to the identity, take the band matrix to the tridiagonal one."""
    a = np.triu(np.tril(rig.values(n, n), -1), -width) + np.diag(rig.values(n, 1).real[:, 0])
    stairs, (i, j) = np.zeros((n, 3 * width), rig.dtype), a.nonzero()
    stairs[i, j - (i // width - 2) * width] = a[i, j]
    reflectors, diagonals = (rig.output(np.full((n, cols), np.nan)) for cols in (n, 2))
    band, q = rig.output(stairs), rig.output(np.eye(n))
    scratch = rig.garbage(unchase_scratch(rig.kernels.footprint, n, n, n, width))
    rig.run(rig.kernels.chase(band.block, reflectors.block, diagonals.block, rig.garbage(chase_scratch(n))))
    rig.run(rig.kernels.unchase(reflectors.block, q.block, width, scratch))

    rig.result(band), rig.result(reflectors)
    (d, e), q, a = rig.result(diagonals).T, rig.result(q).astype(complex), a + np.tril(a, -1).conj().T
    t, bound = np.diag(d) + np.diag(e[:-1], 1) + np.diag(e[:-1], -1), 4 * np.sqrt(n) * rig.epsilon
    assert not t.imag.any()
    assert abs(q.conj().T @ q - np.eye(n)).max() <= bound
    assert abs(q @ t @ q.conj().T - a).max() <= bound * np.linalg.norm(a, 2)


def check_blocks(rig, diagonals, width):
    n, (d, e) = len(diagonals), diagonals.astype(rig.dtype).astype(float).T
    vectors, spectra = (rig.output(np.full((n, cols), np.nan)) for cols in (width, 3))
    rig.run(rig.kernels.secular.blocks(rig.input(diagonals).block, vectors.block, spectra.block, width))
    vectors, spectra = rig.result(vectors), rig.result(spectra)
    for top in range(0, n, width):
        rows = slice(top, top + width)
        t = np.diag(d[rows]) + np.diag(e[rows][:-1], 1) + np.diag(e[rows][:-1], -1)
        q, values = vectors[rows, : len(t)], spectra[rows, 0]
        assert (np.diff(values) >= 0).all()
        assert np.array_equal(spectra[rows, 1:].T, q[[0, -1]])
        assert abs(q.T @ q - np.eye(len(t))).max() <= 2 * width * rig.epsilon
        assert abs(t @ q - q * values).max() <= 2 * width * rig.epsilon * abs(t).max()


def check_merge(rig, n):
    """Two blocks that are diagonal in their own bases, with equal eigenvalues and with some z of zero."""
    half, random = (n + 1) // 2, np.random.default_rng(0)
    values, edges = random.integers(n, size=n) / n, random.uniform(-1, 1, (2, n)) * (np.arange(n) % 7 > 0) / n**0.5
    merges = Merges(Spectra(values, edges), np.ones(n), half, rig.dtype)
    roots, vectors = (rig.output(np.full((n, cols), np.nan)) for cols in (6, n))
    rig.run(rig.kernels.secular.solve(rig.input(merges.poles()).block, roots.block, n))
    merged, rows, cols = merges.finish(rig.result(roots))
    rig.run(rig.kernels.secular.vectors(rig.input(rows).block, rig.input(cols).block, vectors.block, 0, 0, n))

    z, q, bound = np.append(edges[1, :half], edges[0, half:]), rig.result(vectors), 4 * np.sqrt(n) * rig.epsilon
    assert abs(q.T @ q - np.eye(n)).max() <= bound
    assert abs(q * merged.values @ q.T - np.diag(values) - np.outer(z, z)).max() <= bound
    assert abs(merged.edges - [edges[0, :half] @ q[:half], edges[1, half:] @ q[half:]]).max() <= bound


@pytest.mark.parametrize("n", [70, 270], ids=["one group", "waves"])
def test_bulges_are_chased_and_their_reflectors_applied(rig, n):
    check_bulges(rig, n, 64)


@pytest.mark.parametrize("rig", [["direct-in-groups", "float64"]], indirect=True, ids="-".join)
def test_a_merge(rig):
    check_merge(rig, 301)


@pytest.mark.parametrize(
    "rig", [["direct-in-groups", each] for each in ("float32", "float64")], indirect=True, ids="-".join
)
def test_ql_converges_on_clustered_and_graded_blocks(rig):
    random, shape = np.random.default_rng(0), (100 * 16, 2)
    noise, graded = random.standard_normal(shape), 10.0 ** random.uniform(-20, 0, shape)
    clustered = [1, 0] + noise * rig.epsilon
    check_blocks(rig, np.vstack([noise, clustered, noise * graded, graded * [0, 1], noise.round(), noise[:5]]), 16)
