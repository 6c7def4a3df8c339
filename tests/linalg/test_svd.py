import h5py
import numpy as np
import pyopencl.array as cl_array
import pytest
from scipy import linalg

import blasgraph as bg
from blasgraph.linalg.common import blocks
from blasgraph.linalg.singular import polar, polar_svd
from tests.linalg.test_qr import conditioned, random, steps_of
from tests.support import rig

EPS = np.finfo(float).eps


def errors(a, u, s, vh):
    """The residual, and the loss of orthogonality on each side, in extended precision where that is quick."""
    wide = np.result_type(a, np.longdouble if max(a.shape) < 200 else float)
    a, u, vh, k = a.astype(wide), u.astype(wide), vh.astype(wide), len(s)
    size = abs(a).max() or 1
    residual = np.linalg.norm(u[:, :k] * (s / size) @ vh[:k] - a / size) / (np.linalg.norm(a / size) or 1)
    return np.array([residual, *(np.linalg.norm(q.conj().T @ q - np.eye(q.shape[1])) for q in (u, vh.T))])


def check(a, factors, full_matrices=False):
    lapacks, epsilon = linalg.svd(a, full_matrices), np.finfo(a.dtype).eps
    assert [(x.shape, x.dtype) for x in factors] == [(x.shape, x.dtype) for x in lapacks]
    check_values(factors[1], lapacks[1])
    assert (errors(a, *factors) <= 5 * errors(a, *lapacks) + 8 * epsilon).all()


def check_values(s, wanted):
    assert np.array_equal(s, np.sort(abs(s))[::-1])
    np.testing.assert_allclose(s, wanted, rtol=0, atol=(8 + len(s)) * np.finfo(s.dtype).eps * wanted[0])


def check_lstsq(a, b, found, condition=10, rcond=None):
    wanted, tolerance = np.linalg.lstsq(a, b, rcond), 50 * condition * np.finfo(found[0].dtype).eps
    assert found[2] == wanted[2]
    for ours, theirs in zip(found[:2] + found[3:], wanted[:2] + wanted[3:], strict=True):
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
        np.testing.assert_allclose(ours, theirs, rtol=0, atol=tolerance * abs(theirs).max(initial=0))


def of_rank(m, n, rank, dtype="float64"):
    """Whole numbers, so that the rank is exact."""
    return (3 * random(m, rank, dtype)).round() @ (3 * random(rank, n, dtype)).round()


@pytest.mark.usefixtures("scheduler", "poisoned")
@pytest.mark.parametrize(
    ("m", "n", "dtype"),
    [
        *((m, n, "float64") for m, n in [(1, 1), (1, 6), (40, 40), (12, 60)]),
        *((15, 12, dtype) for dtype in ["float32", "complex128"]),
        (12, 12, "complex64"),
    ],
)
def test_all_forms_are_about_as_accurate_as_lapack(m, n, dtype):
    a = random(m, n, dtype)
    check(a, bg.linalg.svd(a), full_matrices=True)
    check(a, bg.linalg.svd(a, full_matrices=False))
    check_values(bg.linalg.svdvals(a), linalg.svdvals(a))


HARD = {
    "zeros": np.zeros((12, 12)),
    "the identity": np.eye(12),
    "ones": np.ones((12, 12)),
    "a shift": np.eye(12, k=1),
    "rank 5": of_rank(60, 12, 5),
    "condition 1e8": conditioned(12, 12, 1e8),
    "condition 1e18": conditioned(12, 12, 1e18),
    "condition 1e5 in float32": conditioned(12, 12, 1e5, "float32"),
    "graded rows": random(12, 12) * np.geomspace(1, 1e-200, 12)[:, None],
    "graded columns": random(12, 12) * np.geomspace(1e-20, 1, 12),
    "huge": random(60, 12) * 1e307,
    "tiny": random(60, 12) * 1e-305,
    "a transpose is no adjoint": np.array([[1, 1j], [1j, -1], [0, 0]]),
}


@pytest.mark.usefixtures("scheduler")
@pytest.mark.parametrize("name", HARD)
def test_hard_matrices(name):
    check(HARD[name], bg.linalg.svd(HARD[name], full_matrices=False))


@pytest.mark.usefixtures("scheduler")
def test_equal_columns_do_not_add_up_their_errors_in_u():
    a = np.ones((1000, 100))
    assert errors(a, *bg.linalg.svd(a, full_matrices=False))[1] < 20 * EPS * np.sqrt(100)


@pytest.mark.usefixtures("scheduler")
@pytest.mark.parametrize("scale", [2.0**-1070, 2.0**1021])
def test_least_squares_at_the_ends_of_the_range(scale):
    """Its columns' norms overflow, or have only a few bits."""
    a = np.array([[7.0, 1], [6, -7], [-5, 7], [7, 6]])
    np.testing.assert_allclose(bg.linalg.lstsq(a * scale, a[:, 1] * scale)[0], [0, 1], rtol=0, atol=8 * EPS)


@pytest.mark.parametrize(("condition", "steps"), [(10, 6), (1e18, 11)])
def test_a_proven_bound_saves_steps(scheduler, monkeypatch, condition, steps):
    grams, gram = [], polar._gram
    monkeypatch.setattr(polar, "_gram", lambda *arguments: grams.append(1) or gram(*arguments))
    bg.linalg.svdvals(conditioned(12, 12, condition))
    assert len(grams) == steps
    scheduler.wait()  # a bound that is refused is no failure of the caller's


@pytest.mark.usefixtures("scheduler")
def test_a_wrong_result_is_refused(monkeypatch):
    a = random(12, 12)
    monkeypatch.setattr(polar_svd.PolarSVD, "_turn", lambda self, s, v: 1e-9 * v)
    with pytest.raises(np.linalg.LinAlgError, match="did not converge"):
        bg.linalg.svd(a)
    monkeypatch.setattr(polar, "_polynomial_step", lambda scheduler, x, gram, low: (x, 1))
    with pytest.raises(np.linalg.LinAlgError, match="did not converge"):
        bg.linalg.svdvals(a)


@pytest.mark.usefixtures("scheduler")
@pytest.mark.parametrize(("rows", "bad"), [(12, np.inf), (60, np.nan)])
def test_nan_and_infinity_are_refused(rows, bad):
    a = random(rows, 12)
    a[3, 2] = bad
    for call in bg.linalg.svd, bg.linalg.svdvals, bg.linalg.pinv, lambda a: bg.linalg.lstsq(a, np.ones(rows)):
        with pytest.raises(np.linalg.LinAlgError, match="NaN or infinity"):
            call(a)


@pytest.mark.usefixtures("scheduler")
@pytest.mark.parametrize("shape", [(0, 0), (0, 3), (3, 0)])
def test_empty_matrices_give_what_numpy_gives(shape):
    def results(module):
        return [*module.svd(a), *module.svd(a, False), module.svdvals(a), module.pinv(a), *module.lstsq(a, b)]

    a, b = np.empty(shape), np.full((shape[0], 2), 2.0)
    for ours, theirs in zip(results(bg.linalg), results(np.linalg), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=4 * EPS)
        assert np.shape(ours) == np.shape(theirs)


@pytest.mark.usefixtures("scheduler", "poisoned")
@pytest.mark.parametrize(
    ("m", "n", "rank", "dtype"),
    [
        *((*sizes, "float64") for sizes in [(60, 12, 12), (12, 12, 7), (12, 60, 12), (15, 12, 0)]),
        *((15, 12, 5, dtype) for dtype in ["float32", "complex128"]),
    ],
)
def test_lstsq_and_pinv_give_the_solution_of_least_norm(m, n, rank, dtype):
    a, b = random(m, n, dtype) if rank == min(m, n) else of_rank(m, n, rank, dtype), random(m, 2, dtype)
    check_lstsq(a, b, bg.linalg.lstsq(a, b))
    inverse, wanted = bg.linalg.pinv(a), np.linalg.pinv(a, 1e-5)
    assert inverse.dtype == dtype
    np.testing.assert_allclose(inverse, wanted, rtol=0, atol=200 * np.finfo(dtype).eps * abs(wanted).max())


@pytest.mark.usefixtures("scheduler")
def test_equal_columns_share_their_weight():
    x, residuals, rank, _ = bg.linalg.lstsq([[1, 1], [2, 2], [2, 2]], [2, 4, 4])
    np.testing.assert_allclose(x, [1, 1], rtol=8 * EPS)
    assert (rank, residuals.shape) == (1, (0,))


@pytest.mark.usefixtures("scheduler")
def test_nan_in_b_spoils_only_its_column():
    a, b = random(15, 12), random(15, 2)
    b[3, 0] = np.nan
    x = bg.linalg.lstsq(a, b)[0]
    assert np.isnan(x[:, 0]).all()
    np.testing.assert_allclose(x[:, 1], np.linalg.lstsq(a, b[:, 1])[0], rtol=0, atol=500 * EPS)


@pytest.mark.usefixtures("scheduler")
@pytest.mark.parametrize("shape", [(15, 12), (12, 15)])
def test_each_column_of_b_has_its_own_scale(shape):
    a, b, scales = random(*shape), random(shape[0], 1), 2.0 ** np.array([-1000, 0, 1000])
    x, wanted = bg.linalg.lstsq(a, b * scales)[0], np.linalg.lstsq(a, b)[0]
    assert abs(x / scales - wanted).max() < 500 * EPS


@pytest.mark.gpu
@pytest.mark.usefixtures("scheduler")
def test_a_constant_matrix_has_rank_one_in_single_precision():
    a = np.ones((50000, 40), "float32")
    x, _, rank, _ = bg.linalg.lstsq(a, a[:, 0])
    assert rank == 1
    np.testing.assert_allclose(x, 1 / 40, rtol=100 * np.finfo(a.dtype).eps)


@pytest.mark.usefixtures("scheduler")
def test_rcond_sets_the_rank():
    a, b = conditioned(15, 12, 1e11), random(15, 1)[:, 0]
    check_lstsq(a, b, bg.linalg.lstsq(a, b, 3e-3), 100, 3e-3)
    assert bg.linalg.lstsq(a, b, -1)[2] == 12
    np.testing.assert_allclose(bg.linalg.pinv(a, np.array(3e-3)), np.linalg.pinv(a, 3e-3), rtol=0, atol=1e5 * EPS)


def test_every_kind_of_operand_gets_its_kind_of_result(scheduler):
    whole, b = np.arange(60).reshape(20, 3) ** 2 % 17, random(20, 1)[:, 0]
    a = whole.astype(float)
    for given in whole.astype("int8"), bg.lazy.array(a / 2) * 2:
        check(a, bg.linalg.svd(given, False))
        check_lstsq(a, b, bg.linalg.lstsq(given, b))
    for given in scheduler.put(whole.T, "int64").T, cl_array.to_device(rig.queue(0), a):
        check(a, [x.get() for x in bg.linalg.svd(given, False)])
        x, residuals, rank, s = bg.linalg.lstsq(given, b)
        check_lstsq(a, b, (x.get(), residuals.get(), rank, s.get()))
    assert isinstance(bg.linalg.lstsq(a.astype("float32"), scheduler.put(b))[0], bg.Matrix)


def test_bad_arguments_are_refused():
    for shape in (3,), (2, 3, 3):
        for call in bg.linalg.svd, bg.linalg.pinv:
            with pytest.raises(np.linalg.LinAlgError):
                call(np.ones(shape))
    with pytest.raises(np.linalg.LinAlgError, match="with 2 rows"):
        bg.linalg.lstsq(np.eye(2), np.ones(3))
    with pytest.raises(TypeError, match="rcond must be"):
        bg.linalg.pinv(np.eye(2), "small")


@pytest.mark.usefixtures("jittery")
def test_three_devices_share_the_work():
    a, b = of_rank(24, 20, 15), random(24, 2)
    with rig.scheduler(3, tile=12) as scheduler, scheduler.record() as recording:
        check(a, bg.linalg.svd(a), full_matrices=True)
        check_lstsq(a, b, bg.linalg.lstsq(a, b), 100)
    assert {span.device for span in recording.trace.spans if span.is_step} == {0, 1, 2}


def test_lstsq_reads_a_file_once_in_flat_memory(tmp_path, monkeypatch):
    monkeypatch.setattr(blocks, "block_bytes", lambda _: 200 * 13 * 8)
    a, b = random(1000, 12), random(1000, 1)[:, 0]
    a[:200, 3] = 0  # a block of lower rank
    with h5py.File(tmp_path / "a.h5", "w") as file, rig.scheduler() as scheduler, scheduler.record() as recording:
        found = bg.linalg.lstsq(file.create_dataset("a", data=a), file.create_dataset("b", data=b))
    check_lstsq(a, b, found)
    assert max(np.prod(sorted(step["shape"])[-2:]) for step in steps_of(recording)) == 200 * 12
    assert a.nbytes + b.nbytes <= recording.trace.bytes_uploaded < 1.3 * a.nbytes


@pytest.mark.gpu
@pytest.mark.usefixtures("scheduler")
@pytest.mark.parametrize(("m", "n", "rank"), [(200, 200, 200), (1024, 128, 50)], ids=["square", "deficient"])
def test_with_the_devices_own_kernels(m, n, rank):
    a, b = random(m, n) if rank == n else of_rank(m, n, rank), random(m, 2)
    check(a, bg.linalg.svd(a, full_matrices=False))
    check_lstsq(a, b, bg.linalg.lstsq(a, b), 1000)
