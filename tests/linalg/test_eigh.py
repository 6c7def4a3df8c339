import h5py
import numpy as np
import pyopencl.array as cl_array
import pytest
from scipy import linalg

import blasgraph as bg
from blasgraph.linalg.eigen import band, sweeps, tridiagonal
from blasgraph.linalg.eigen.orthogonality import orthonormal
from tests.support import rig, spectra
from tests.support.spectra import HARD, errors, random


def check(a, values, vectors):
    """SciPy's `evd` is LAPACK's divide and conquer, in the matrix's own precision."""
    lapacks = linalg.eigh(a, driver="evd")
    assert [(x.shape, x.dtype) for x in (values, vectors)] == [(x.shape, x.dtype) for x in lapacks]
    assert (values[:-1] <= values[1:]).all()
    assert (errors(a, values, vectors) <= 10 * errors(a, *lapacks) + 2 * np.finfo(a.dtype).eps).all()


@pytest.mark.usefixtures("scheduler", "poisoned")
@pytest.mark.parametrize("n", [1, 2, 17, 64, 65, 66, 129, 200])
def test_sizes_around_the_bands_width(n):
    a = random(n)
    result = bg.linalg.eigh(a)
    check(a, result.eigenvalues, result.eigenvectors)
    assert np.array_equal(bg.linalg.eigvalsh(a), result.eigenvalues)


@pytest.mark.usefixtures("scheduler")
@pytest.mark.gpu_cases(dtype=["float64"])
@pytest.mark.parametrize("dtype", ["float64", "complex64"])
def test_hard_matrices(dtype):
    for make in HARD.values():
        a = make(150, dtype).astype(dtype)
        check(a, *bg.linalg.eigh(a))


def test_the_errors_of_equal_elements_do_not_add_up(scheduler):
    a = np.ones((555, 555))
    residual, _ = errors(a, *bg.linalg.eigh(a))
    assert residual < 3 * np.sqrt(len(a)) * np.finfo(float).eps


def test_several_steps_of_sweeps_and_lone_blocks(scheduler, monkeypatch):
    monkeypatch.setattr(sweeps, "_MOST_SWEEPS", 448)
    monkeypatch.setattr(tridiagonal, "_SMALLEST_LONE_BLOCK", 256)
    a = random(1030)  # even a CPU shares out its waves
    check(a, *bg.linalg.eigh(a))


@pytest.mark.usefixtures("scheduler")
def test_a_small_scale():
    values = bg.linalg.eigvalsh(1e-20 * spectra.tridiagonal(np.full(64, 2.0), -1))
    np.testing.assert_allclose(values, 1e-20 * (2 - 2 * np.cos(np.arange(1, 65) * np.pi / 65)), rtol=0, atol=4e-35)


@pytest.mark.usefixtures("scheduler")
def test_a_diagonal_is_only_sorted():
    diagonal = np.array([3, 1e-200, -0.1, 0, 3])
    values, vectors = bg.linalg.eigh(np.diag(diagonal))
    assert np.array_equal(values, np.sort(diagonal))
    assert np.array_equal(vectors * values @ vectors.T, np.diag(diagonal))


@pytest.mark.usefixtures("scheduler")
@pytest.mark.parametrize("uplo", ["L", "U", "u"])
def test_one_triangle_is_read_and_its_vectors_are_not_conjugated(uplo):
    a = np.array([[2 + 1e30j, 1j], [-1j, 2]], "complex64")
    a[(0, 1) if uplo == "L" else (1, 0)] = np.nan
    values, vectors = bg.linalg.eigh(a, uplo)
    np.testing.assert_allclose(values, [1, 3], rtol=1e-6)
    np.testing.assert_allclose(vectors[1] / vectors[0], [1j, -1j], rtol=1e-6)


@pytest.mark.usefixtures("scheduler")
@pytest.mark.parametrize("function", [bg.linalg.eigh, bg.linalg.eigvalsh])
def test_bad_input_is_refused(function):
    for bad in np.nan, np.inf, -np.inf:
        with pytest.raises(np.linalg.LinAlgError, match="NaN or infinity"):
            function(np.array([[1, 0], [bad, 1]]))
    for shape in (2, 3), (2,):
        with pytest.raises(np.linalg.LinAlgError):
            function(np.ones(shape))
    with pytest.raises(ValueError, match="stack"):
        function(np.ones((2, 2, 2)))
    with pytest.raises(ValueError, match="UPLO"):
        function(np.eye(2), "X")


def test_a_root_that_is_not_found_is_an_error(scheduler, monkeypatch):
    poles = tridiagonal.Merges.poles
    monkeypatch.setattr(tridiagonal.Merges, "poles", lambda self: poles(self) * [1, np.nan, 1, 1, 1])
    with pytest.raises(np.linalg.LinAlgError, match="did not converge"):
        bg.linalg.eigvalsh(random(20))


def test_vectors_are_mended_only_if_they_are_a_little_off(scheduler):
    q = np.linalg.qr(random(30)).Q
    good = scheduler.put(q)
    assert orthonormal(scheduler, good) is good
    mended = orthonormal(scheduler, scheduler.put(q + 1e-13)).get()
    assert abs(mended.T @ mended - np.eye(30)).max() < 4 * np.finfo(float).eps
    assert abs(mended - q).max() < 1e-12
    with pytest.raises(np.linalg.LinAlgError, match="not orthogonal"):
        orthonormal(scheduler, scheduler.put(q + 1e-6))


def test_each_kind_of_operand_gets_its_kind_of_result(scheduler, tmp_path):
    a = random(3).round()
    resident = scheduler.put(a)
    with h5py.File(tmp_path / "a.h5", "w") as file:
        for operand, kind in [
            (a.astype(int).tolist(), np.ndarray),
            (file.create_dataset("a", data=a), np.ndarray),
            (bg.lazy.array(a) @ np.eye(3), np.ndarray),
            (resident.T, bg.Matrix),
            (scheduler.put(a, "int64"), bg.Matrix),
            (cl_array.to_device(rig.queue(0), a), cl_array.Array),
        ]:
            results = bg.linalg.eigh(operand)
            assert all(isinstance(each, kind) for each in results)
            check(a, *(each if kind is np.ndarray else each.get() for each in results))
    assert np.array_equal(resident.get(), a)
    assert [each.shape for each in bg.linalg.eigh(np.empty((0, 0)))] == [(0,), (0, 0)]


@pytest.mark.usefixtures("jittery")
def test_a_matrix_that_does_not_fit():
    a = random(300)
    with rig.scheduler(memory_limit="1500KiB"):
        check(a, *bg.linalg.eigh(a))


@pytest.mark.usefixtures("jittery")
def test_three_devices_share_the_large_steps(monkeypatch):
    monkeypatch.setattr(band, "_COLUMNS_IN_A_JOB", 128)
    monkeypatch.setattr(band, "_FEWEST_SHARED_ROWS", 200)
    a = random(200)
    with rig.scheduler(3, tile=48) as scheduler, scheduler.record() as recording:
        check(a, *bg.linalg.eigh(a))
    nodes, spans = recording.trace.plan.graph.nodes, [span for span in recording.trace.spans if span.is_step]
    assert {"geqrt", "banding"} <= {kind for _, kind in nodes(data="kind")}
    for kind in "gemm", "merge", "unchase":
        assert len({span.device for span in spans if nodes[int(span.node)]["kind"] == kind}) > 1
