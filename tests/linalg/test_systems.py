import numpy as np
import pytest
from scipy import linalg

import blasgraph as bg
from blasgraph.decompose.kinds import triangular
from tests.support import rig
from tests.support.lu import check_factors

DTYPES = ["float32", "float64", "complex64", "complex128"]


def random(rows, cols, dtype="float64", seed=0):
    real, imaginary = np.random.default_rng([rows, cols, seed]).standard_normal((2, rows, cols))
    return (real + 1j * imaginary if np.dtype(dtype).kind == "c" else real).astype(dtype)


def check_solution(a, x, b):
    x, wide = np.asarray(x), a.astype(complex)
    assert x.shape == b.shape
    assert (abs(wide @ x - b).max(0) <= 8 * np.finfo(x.dtype).eps * (abs(wide) @ abs(x)).max(0)).all()


@pytest.mark.parametrize("dtype", DTYPES)
def test_factors_of_any_shape(scheduler, dtype):
    for shape in (1, 1), (1, 5), (5, 1), (17, 17), (70, 33), (33, 70), (150, 150):
        a = random(*shape, dtype)
        lu, piv = bg.linalg.lu_factor(a)
        check_factors(a, lu, piv)
        np.testing.assert_array_equal(piv, linalg.lu_factor(a)[1])


@pytest.mark.parametrize(
    "settings",
    [
        {"count": 3, "tile": 16},
        {"count": 2, "tile": 24, "in_place": 1},
        {"count": 1, "memory_limit": 70_000},
        {"count": 2, "memory_limit": 70_000, "tile": 8},
    ],
    ids=str,
)
def test_stripes_on_several_devices_and_out_of_core(settings, jittery):
    with rig.scheduler(**settings) as scheduler:
        for shape, order in ((100, 100), "C"), ((90, 50), "F"), ((50, 90), "C"):
            a = random(*shape)
            inside = np.array(a, order=order)
            lu, piv = bg.linalg.lu_factor(inside, out=inside)
            assert lu is inside
            check_factors(a, lu, piv)
            np.testing.assert_array_equal(piv, linalg.lu_factor(a)[1])
        a, b = random(100, 100), random(100, 30)
        job = scheduler.submit(bg.lazy.solve(scheduler.put(a), b))
        check_solution(a, job.result(), b)
        assert len({span.device for span in job.trace.spans if span.kind == "getrf"}) == settings["count"]
        assert sum(span.kind == "getrf" for span in job.trace.spans) > 2
        check_solution(a, bg.linalg.inv(a), np.eye(100))
        a[:, 70] = 0
        for sides in b, b[:, 0]:
            with pytest.raises(np.linalg.LinAlgError, match="pivot 71 "):
                bg.linalg.solve(a, sides)


@pytest.mark.parametrize("settings", [{}, {"count": 3, "tile": 48}, {"memory_limit": 200_000}], ids=str)
def test_thin_right_sides_ride_along(settings):
    with rig.scheduler(**{"count": 1} | settings) as scheduler:
        a, b = random(200, 200), random(200, 3)
        check_solution(a, bg.linalg.solve(scheduler.put(a), b[:, 0]).get(), b[:, 0])
        check_solution(a, bg.linalg.solve(a, 1j * b), 1j * b)
        inside = np.asfortranarray(b)
        scheduler.run(bg.lazy.solve(a, inside, out=inside))
        check_solution(a, inside, b)


def test_a_window_of_a_matrix_is_factored_in_place(scheduler):
    whole = random(60, 70)
    matrix = scheduler.put(whole)
    window = matrix[5:45, 20:70].T
    lu, piv = bg.linalg.lu_factor(window, out=window)
    assert type(piv) is np.ndarray
    check_factors(whole[5:45, 20:70].T, lu, piv)
    whole[5:45, 20:70] = lu.get().T
    np.testing.assert_array_equal(matrix.get(), whole)


@pytest.mark.parametrize("dtype", ["float32", "complex128"])
def test_solves_with_the_factors(scheduler, dtype):
    a, b = random(40, 40, dtype), random(40, 3, dtype)
    for factors in bg.linalg.lu_factor(scheduler.put(a)), linalg.lu_factor(a):
        for codes, matrix in ((0, "N"), a), ((1, "T"), a.T), ((2, "C"), a.conj().T):
            check_solution(matrix, bg.linalg.lu_solve(factors, b[:, 0], codes[0]), b[:, 0])
            x = b.copy()
            assert bg.linalg.lu_solve(factors, x, codes[1], out=x) is x
            check_solution(matrix, x, b)
    check_solution(a, linalg.lu_solve(bg.linalg.lu_factor(a), b), b)
    check_solution(a, bg.linalg.inv(a), np.eye(40))


@pytest.mark.parametrize("settings", [{"count": 1}, {"count": 2, "tile": 12}], ids=str)
def test_an_inverse_skips_the_zeros_of_the_identity(settings, monkeypatch):
    monkeypatch.setattr(triangular, "_NARROWEST_BLOCK", 1)
    monkeypatch.setattr(triangular, "_BLOCK_MULTIPLE", 4)
    a = random(90, 90, "complex128")
    with rig.scheduler(**settings) as scheduler:
        job = scheduler.submit(bg.lazy.inv(a))
        check_solution(a, job.result(), np.eye(90))
    assert sum(flops for _, flops in job.trace.plan.graph.nodes("flops")) < 4 * 2.3 * 90**3


def test_all_steps_compute_in_the_common_precision(scheduler):
    a, b = random(30, 30, "float32"), random(30, 2)
    for x in bg.linalg.solve(a, b), scheduler.run(bg.lazy.solve(a, b.astype("f"), out=np.empty((30, 2)))):
        assert x.dtype == np.float64
    check_solution(a, bg.linalg.solve(a, b), b)
    check_solution(a, x, b.astype("f"))
    whole = scheduler.put(np.array([[1, 2], [3, 4]]), "int64")
    np.testing.assert_allclose(bg.linalg.solve(whole, whole[:, 1]).get(), [0, 1], atol=1e-15)
    np.testing.assert_allclose(bg.linalg.inv([[1, 2], [3, 4]]), [[-2, 1], [1.5, -0.5]], rtol=1e-15)


def test_ops_compose_and_work_in_place(scheduler):
    a, b = random(20, 20), random(20, 4)
    check_solution(2 * a, -scheduler.run(-bg.lazy.solve(2 * bg.lazy.array(a), b)), b)
    inverse = a.copy()
    scheduler.run(bg.lazy.inv(inverse, out=inverse))
    check_solution(a, inverse, np.eye(20))


@pytest.mark.parametrize("dtype", DTYPES)
def test_determinants_are_numpys(scheduler, dtype):
    for a in random(9, 9, dtype), random(10, 10, dtype), random(10, 10, dtype)[::-1], np.ones((0, 0), dtype):
        ours = bg.linalg.det(scheduler.put(a)), *bg.linalg.slogdet(a)
        for got, wanted in zip(ours, (np.linalg.det(a), *np.linalg.slogdet(a)), strict=True):
            assert type(got) is type(wanted)
            assert got == pytest.approx(wanted, rel=200 * float(np.finfo(dtype).eps))


def test_a_determinant_in_range_survives_pivots_that_are_not(scheduler):
    assert bg.linalg.det(np.diag([2.0**900, 2.0**900, 3, 2.0**-900, 2.0**-900])) == 3


def test_many_pivots_leave_no_rounding_errors(scheduler):
    a = np.eye(1100, dtype="float32")  # their fractions alone would underflow
    assert (bg.linalg.det(a), bg.linalg.slogdet(a)) == (1, (1, 0))


def test_empty_systems(scheduler):
    assert bg.linalg.solve(np.ones((0, 0)), np.ones((0, 2))).shape == (0, 2)
    assert bg.linalg.solve(np.eye(3), np.ones((3, 0))).shape == (3, 0)
    assert bg.linalg.inv(np.ones((0, 0))).shape == (0, 0)
    assert [x.shape for x in bg.linalg.lu_factor(np.ones((4, 0)))] == [(4, 0), (0,)]


def test_pivoting_reaches_across_tiles():
    a = np.fliplr(np.diag([1.0, 2, 4, 8]))
    with rig.scheduler(2, tile=2):
        assert bg.linalg.lu_factor(a)[1].tolist() == [3, 2, 2, 3]
        assert bg.linalg.solve(a, np.ones(4)).tolist() == [1 / 8, 1 / 4, 1 / 2, 1]


def test_a_singular_matrix_has_finite_factors(scheduler):
    a = np.array([[1.0, 2, 0], [2, 4, 0], [0, 0, 3]])
    check_factors(a, *bg.linalg.lu_factor(a))
    assert repr(bg.linalg.det(a)) == repr(bg.linalg.det(np.diag([np.inf, 0]))) == repr(np.float64(0))
    assert bg.linalg.slogdet(a) == (0, -np.inf)
    for call in lambda: bg.linalg.solve(a, np.ones(3)), lambda: bg.linalg.inv(scheduler.put(a)):
        with pytest.raises(np.linalg.LinAlgError, match="Singular matrix"):
            call()


def test_no_pivot_is_too_small(scheduler):
    sign, logarithm = bg.linalg.slogdet(np.diag(np.float32([1e-20, -1e-20, 1e-20])))
    assert (sign, logarithm) == (-1, pytest.approx(-138.155, abs=1e-3))
    lu, _ = bg.linalg.lu_factor(np.array([[1.0, 1], [4, 2]]) * 2.0**-1060)
    assert lu.tolist() == [[2.0**-1058, 2.0**-1059], [0.25, 2.0**-1061]]


def test_nan_gives_valid_pivots_and_a_nan_solution(scheduler):
    a = np.full((40, 40), np.nan)
    _, piv = bg.linalg.lu_factor(a)
    assert ((np.arange(40) <= piv) & (piv < 40)).all()
    assert np.isnan(bg.linalg.solve(a, np.ones(40))).all()
    assert np.isnan([bg.linalg.det(a), *bg.linalg.slogdet(a)]).all()


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda: bg.linalg.inv(np.ones((2, 3))), np.linalg.LinAlgError, "square"),
        (lambda: bg.linalg.det(np.ones((2, 3, 3))), np.linalg.LinAlgError, "stacks"),
        (lambda: bg.linalg.solve(np.eye(3), np.ones(2)), ValueError, "3 rows"),
        (lambda: bg.linalg.lu_solve((np.eye(2), [1, 2]), np.ones(2)), ValueError, "from 0 to 1"),
        (lambda: bg.linalg.lu_solve((np.eye(2), [0]), np.ones(2)), ValueError, "piv must have shape"),
        (lambda: bg.linalg.lu_solve((np.eye(2), [0.0, 1]), np.ones(2)), TypeError, "integers"),
        (lambda: bg.linalg.lu_solve((np.eye(2), [0, 1]), np.ones(2), 3), ValueError, "trans"),
        (lambda: bg.linalg.lu_solve(np.eye(2), np.ones(2)), TypeError, "pair"),
        (lambda: bg.linalg.lu_factor(np.eye(2), out=np.eye(2, dtype="f")), TypeError, "does not fit"),
    ],
)
def test_bad_arguments(call, error, words):
    with pytest.raises(error, match=words):
        call()


def test_a_file_is_factored_into_a_file(tmp_path):
    a, b = random(90, 90), random(90, 2)
    with pytest.importorskip("h5py").File(tmp_path / "a.h5", "w") as file, rig.scheduler(memory_limit=60_000):
        stored = file.create_dataset("a", data=a, chunks=(30, 6))
        lu, piv = bg.linalg.lu_factor(stored, out=stored)
        check_factors(a, stored[:], piv)
        check_solution(a, bg.linalg.lu_solve((lu, piv), b), b)
