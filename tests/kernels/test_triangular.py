import numpy as np
import pytest

CASES = [
    (1, 1, "C", "C", {}),
    (13, 70, "F", "C", {"unit": True}),
    (401, 1, "C", "F", {"conjugated": True}),
    (790, 35, "C", "aligned", {}),
    (270, 35, "F", "F", {"unit": True, "conjugated": True}),
]


def well_conditioned(rig, size):
    return rig.values(size, size) / np.sqrt(size) + np.diag(rig.scalar(np.resize([2 + 1j, -2 + 3j], size)))


@pytest.mark.parametrize("lower", [True, False])
def test_trsm_leaves_a_small_residual(rig, lower):
    alpha = rig.scalar(0.5 + 2j)
    for m, n, order_a, order_b, flags in CASES:
        a = rig.input(well_conditioned(rig, m), order_a, structure="triangular", lower=lower, **flags)
        b = rig.output(rig.values(m, n), order_b)
        rig.triangular("trsm", alpha, a.block, b.block)
        x = rig.result(b)
        bound = (4 + np.sqrt(m)) * rig.epsilon * (abs(a.value) @ abs(x))
        assert (abs(a.value @ x - alpha * b.value) <= bound).all()


@pytest.mark.parametrize("lower", [True, False])
def test_trmm(rig, lower):
    alpha = rig.scalar(0.5 + 2j)
    for m, n, order_a, order_b, flags in CASES:
        a = rig.input(rig.values(m, m), order_a, structure="triangular", lower=lower, **flags)
        b = rig.output(rig.values(m, n), order_b)
        rig.triangular("trmm", alpha, a.block, b.block)
        size = abs(alpha) * (abs(a.value) @ abs(b.value))
        rig.assert_close(b, alpha * (a.value @ b.value), (4 + np.sqrt(m)) * size)


@pytest.mark.parametrize("kind", ["trsm", "trmm"])
def test_an_infinity_stays_below_the_rows_that_it_is_not_in(rig, kind):
    a = rig.input(np.ones((250, 250)), structure="triangular")
    b = rig.output(np.where(np.arange(250)[:, None] == [1, 100, 249], np.inf, 1))
    rig.triangular(kind, 1, a.block, b.block)
    np.testing.assert_array_equal(np.isfinite(rig.result(b)), np.arange(250)[:, None] < [1, 100, 249])


def test_zeros_do_not_hide_a_singular_matrix(rig):
    b = rig.output([[0], [0]])
    rig.triangular("trsm", 1, rig.input([[0, 1], [0, 0]], structure="triangular", lower=False).block, b.block)
    assert np.isnan(rig.result(b)).all()


def test_pivots_whose_square_is_out_of_range(rig):
    limits = np.finfo(rig.dtype)
    pivots = rig.scalar(1 + 1j) * np.array([limits.tiny, limits.max / 8], rig.dtype)
    b = rig.output(2 * pivots[:, None])
    rig.triangular("trsm", 1, rig.input(np.diag(pivots), structure="triangular").block, b.block)
    rig.assert_close(b, np.full((2, 1), 2), 8)
