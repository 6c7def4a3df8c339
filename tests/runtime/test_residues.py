"""Products by residues, forced on whatever device runs the tests, against exact arithmetic."""

from contextlib import closing

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import blasgraph as bg
from blasgraph.kernels.build import programs
from blasgraph.kernels.residues import family
from blasgraph.moduli import moduli_counts
from tests.support import rig
from tests.support.exact import errors_in_roundings, kinds_of_factors, proved_roundings
from tests.support.lu import check_factors
from tests.support.reference import PRECISIONS, assert_close, expected, random_matrix, well_conditioned

REAL = "float64", "float32"
KINDS = kinds_of_factors(10, 2048)


def forced(count=1, **settings):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("BLASGRAPH_FAMILY", "residue")
        return rig.scheduler(count, **{"arithmetic": "auto"} | settings)


@pytest.fixture(scope="module", params=[None, 64], ids=["unsplit", "split"])
def scheduler(request):
    with closing(forced(2 if request.param else 1, tile=request.param)) as scheduler:
        yield scheduler


@pytest.fixture(scope="module")
def unsplit():
    with closing(forced()) as scheduler:
        yield scheduler


def run(scheduler, op):
    job = scheduler.submit(op)
    return job.result(), job.trace.residue_share


def native(a, b):
    with rig.scheduler(arithmetic="native"):
        return bg.gemm(a, b)


def assert_proved(result, a, b, share):
    """Where the guard refuses, the classical bound holds."""
    k = len(b)
    bound = proved_roundings(k) if share == 1 else max(proved_roundings(k), 2 * k + 1)
    assert errors_in_roundings(result, a, b).max() <= bound


@pytest.mark.parametrize("dtype", REAL)
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.gpu
def test_each_kind_of_factors_is_within_the_bound(unsplit, kind, dtype):
    a, b, passes = KINDS[kind]
    a, b = a.astype(dtype), b.T.astype(dtype)
    result, share = run(unsplit, bg.lazy.gemm(a, b))
    assert share == passes
    assert errors_in_roundings(result, a, b).max() <= proved_roundings(len(b))


@pytest.mark.parametrize("dtype", ["complex128", "complex64"])
@pytest.mark.parametrize("kind", ["normal", "log-normal 1", "log-normal 2", "90% zeros", "graded in opposite ways"])
@pytest.mark.gpu
def test_both_parts_of_complex_sums_are_within_the_bound(unsplit, kind, dtype):
    """The uneven kinds take more moduli, and in single precision the guard sums half of the terms."""
    *reals, passes = KINDS[kind]
    a, b = (np.hstack([x[:3] + 1j * x[3:6], x[4:7] + 1j * x[7:]]).astype(dtype) for x in reals)
    result, share = run(unsplit, bg.lazy.gemm(a, b.T))
    assert share == passes
    assert errors_in_roundings(result, a, b.T).max() <= proved_roundings(a.shape[1])


@pytest.mark.parametrize(("dtype", "tiny"), [("complex128", 1e-100), ("complex64", 1e-20)])
@pytest.mark.parametrize("turn", [1, 1j], ids=["imaginary", "real"])
@pytest.mark.gpu
def test_a_tiny_part_keeps_its_own_bound(unsplit, dtype, tiny, turn):
    """A complex-step derivative lives in such a part."""
    a, step, b = np.random.default_rng(0).standard_normal((3, 5, 300))
    a, b = (turn * (a + 1j * tiny * step)).astype(dtype), b.astype(dtype)
    for left, right in (a, b.T), (b, a.T):
        result, _ = run(unsplit, bg.lazy.gemm(left, right))
        assert errors_in_roundings(result, left, right).max() <= proved_roundings(300)


@pytest.mark.parametrize("dtype", ["complex128", "complex64"])
@pytest.mark.gpu
def test_complex_sums_that_fill_the_range_of_the_moduli(unsplit, dtype):
    """A row times its own conjugate meets the Cauchy-Schwarz bound. The norms cover a factor of two."""
    a = (np.geomspace(1, 2, 24)[:, None] * np.full(40, 0.6 + 0.7j)).astype(dtype)
    b = (a.conj() * np.resize([1, 1j, -1, -1j], (24, 1))).T.astype(dtype)
    result, share = run(unsplit, bg.lazy.gemm(a, b))
    assert share == 1
    assert errors_in_roundings(result, a, b).max() <= proved_roundings(40)


def _with_kernels_changed(monkeypatch, tmp_path, old, new):
    monkeypatch.setenv("BLASGRAPH_CACHE_DIR", str(tmp_path))
    source_text = programs.source_text
    monkeypatch.setattr(programs, "source_text", lambda *arguments: source_text(*arguments).replace(old, new))
    return forced()


def test_only_evenly_sized_factors_are_proved_without_their_magnitudes(monkeypatch, tmp_path):
    """Long sums lose the guard's second way. The self-check's is shorter."""
    change = "if (!proved &&", "if ((product.left.depth > 1000 || !proved) &&"
    with _with_kernels_changed(monkeypatch, tmp_path, *change) as scheduler:
        proved = {kind for kind, (a, b, _) in KINDS.items() if run(scheduler, bg.lazy.gemm(a, b.T))[1]}
        a, b, _ = KINDS["normal"]
        assert run(scheduler, bg.lazy.gemm(a * (np.arange(10)[:, None] != 3), b.T))[1] == 1
    assert {"normal", "uniform", "rows over 12 decades", "sparse integers"} <= proved
    assert not proved & {"log-normal 2", "90% zeros", "graded in opposite ways", "nearly the identity"}


@pytest.mark.parametrize("small", [0, 1e-9, 1e-3, 0.02, 0.3])
@pytest.mark.gpu
def test_rows_whose_large_terms_miss_each_other_keep_the_bound(unsplit, small):
    """Magnitudes of two sizes, in opposite places, meet the lower bound that their means and spreads give."""
    sizes = np.resize([1, small], 2048)
    a, b = np.random.default_rng(0).uniform(1, 1.001, (2, 4, 2048)) * [[sizes], [sizes[::-1]]]
    result, share = run(unsplit, bg.lazy.gemm(a, b.T))
    assert share == (small > 0.1)
    assert_proved(result, a, b.T, share)


def test_without_the_guard_digits_are_lost(monkeypatch, tmp_path):
    # Only long sums lose their guard, since the self-check would notice.
    unguarded = "if (!proved &&", "if (product.left.depth < 1000 && !proved &&"
    a, b, _ = KINDS["graded in opposite ways"]
    with _with_kernels_changed(monkeypatch, tmp_path, *unguarded) as scheduler:
        result, share = run(scheduler, bg.lazy.gemm(a, b.T))
    assert share == 1
    assert errors_in_roundings(result, a, b.T).max() > proved_roundings(a.shape[1])


@pytest.mark.parametrize("dtype", PRECISIONS, ids=str)
@pytest.mark.gpu
def test_the_typical_error_is_that_of_native_arithmetic(unsplit, dtype):
    """A plain float64 sum is off by 0.3 √k roundings. Float32 gets the better sums of the tensor family, 0.4."""
    rng = np.random.default_rng(0)
    reals, most = np.finfo(dtype).dtype, 0.3 * np.sqrt(4096) if np.finfo(dtype).bits == 64 else 0.8
    a, b = (rng.standard_normal((2, 40, 4096)) * rng.uniform(1, 2, (2, 40, 1))).astype(reals).view(dtype)
    wanted = expected("gemm", a, b.T)
    error = np.linalg.norm(run(unsplit, bg.lazy.gemm(a, b.T))[0] - wanted) / np.linalg.norm(wanted)
    assert error <= most * np.finfo(dtype).eps / 2


@pytest.mark.gpu
def test_a_sum_of_many_slices_is_not_rounded_for_each(unsplit):
    a, b = np.random.default_rng(0).standard_normal((2, 12, 30 * 16384), "float32")
    wanted = a.astype(float) @ b.T.astype(float)
    result, share = run(unsplit, bg.lazy.gemm(unsplit.put(a), unsplit.put(b).T))
    assert share == 1
    assert np.linalg.norm(result.get() - wanted) <= 0.7 * 2**-24 * np.linalg.norm(wanted)


@pytest.mark.parametrize("size", [2, 150])
def test_small_terms_are_not_lost(scheduler, size):
    a, b = np.random.default_rng(0).standard_normal((2, size, size))
    a[0] = b[:, 0] = 0
    a[0, :2], b[:2, 0] = (1, 2.0**-80), (2.0**-80, 1)
    assert scheduler.run(bg.lazy.gemm(a, b))[0, 0] == 2.0**-79


@pytest.mark.parametrize(
    ("left", "right", "passes"),
    [(0.1, 1 / 3, True), (1e100, 1e-90, True), (1e-300, 1e300, False), (1e-160, 1e-160, False)],
)
def test_values_that_are_no_integers(scheduler, left, right, passes):
    a, b = np.full((3, 150), left), np.full((150, 2), right)
    result, share = run(scheduler, bg.lazy.gemm(a, b))
    assert share == passes
    assert_proved(result, a, b, share)


@pytest.mark.parametrize("dtype", PRECISIONS, ids=str)
@settings(max_examples=25)
@given(seed=st.integers(0, 2**32))
@pytest.mark.gpu
def test_wild_exponents_and_cancellation(unsplit, dtype, seed):
    rng = np.random.default_rng(seed)
    (m, n), k = rng.integers(1, 6, 2), rng.choice([1, 2, 5, 40, 130])
    reach = np.finfo(dtype).maxexp // 2 - 4

    def factor(rows):
        spread, zeros = rng.choice([0, 3, 12, 60]), rng.choice([0, 0, 0.5])
        exponents = rng.integers(-reach - 30, reach, (rows, 1)) - rng.integers(0, spread + 1, (rows, k))
        return (random_matrix(rng, (rows, k), dtype) * 2.0**exponents * (rng.random((rows, k)) >= zeros)).astype(dtype)

    a, b = factor(m), factor(n).T
    if rng.random() < 0.5:  # the second half of each sum takes nearly all of the first away
        a, b = np.hstack([a, -a]), np.vstack([b, b * dtype.type(1 + 2.0 ** -rng.integers(5, 60))])
    result, share = run(unsplit, bg.lazy.gemm(a, b))
    assert_proved(result, a, b, share)


@pytest.mark.gpu
def test_only_the_blocks_that_fail_go_native(unsplit):
    a, b = np.random.default_rng(0).standard_normal((2, 300, 90))
    a[5], a[130, 7], a[131, :2] = 0, np.nan, (np.inf, 1)
    b[280] *= 1e-310
    result, share = run(unsplit, bg.lazy.gemm(a, b.T))
    assert share == pytest.approx((300 - 128) * 256 / 300**2)
    assert not result[5].any()
    np.testing.assert_allclose(result, native(a, b.T), rtol=1e-9, atol=1e-320)


@pytest.mark.parametrize(
    ("dtype", "bits", "passes"), [("float64", 20, True), ("float32", 8, True), ("float64", 52, False)]
)
@pytest.mark.gpu
def test_exact_products_of_integers_stay_exact(unsplit, dtype, bits, passes):
    rng = np.random.default_rng(0)
    a = 2**bits - rng.integers(0, 2 ** min(bits, 30), (7, 200))
    b = rng.integers(-(2**bits), 2**bits, (200, 5)) if passes else np.resize([1, -1], (5, 200)).T
    result, share = run(unsplit, bg.lazy.gemm(a.astype(dtype), b.astype(dtype)))
    assert share == passes
    np.testing.assert_array_equal(result, a @ b)


def test_times_the_identity_changes_nothing(scheduler):
    a = np.random.default_rng(0).uniform(1, 2, (9, 200))
    np.testing.assert_array_equal(scheduler.run(bg.lazy.gemm(a, np.eye(200))), a)


@pytest.mark.gpu
def test_a_sum_too_long_for_int32_is_sliced(unsplit):
    a, c = np.random.default_rng(0).integers(-99, 100, (2, 140_001)), np.ones((2, 2))
    _, share = run(unsplit, bg.lazy.gemm(a.astype(float), a.T.astype(float), out=c, alpha=2, beta=3))
    assert share == 1
    np.testing.assert_array_equal(c, 2 * a @ a.T + 3)


@pytest.mark.parametrize("value", [-1, -1 - 1j])
@pytest.mark.gpu
def test_the_longest_complex_slice_of_equal_terms_is_exact(unsplit, value):
    """Their residues do not average out, so the int32 sums come near their limit."""
    a = (value * np.arange(1, 13)[:, None] * np.ones(16384)).astype(complex)
    result, share = run(unsplit, bg.lazy.gemm(a, a.T))
    assert share == 1
    np.testing.assert_array_equal(result, a @ a.T)


def test_the_same_call_gives_the_same_bits(scheduler):
    a, b = np.random.default_rng(0).standard_normal((2, 140, 140))
    assert len({scheduler.run(bg.lazy.gemm(a, b)).tobytes() for _ in range(3)}) == 1


@pytest.mark.parametrize("uplo", ["lower", "upper"])
@pytest.mark.gpu
def test_the_share_counts_triangles_and_the_updates_inside_solves(unsplit, uplo):
    rng = np.random.default_rng(0)
    a, b = well_conditioned(rng, 512), random_matrix(rng, (512, 70))
    for routine, operands, wanted in ("syrk", [b[:300]], 1), ("trsm", [a, b], 0.75), ("trmm", [a, b], 0.75):
        result, share = run(unsplit, getattr(bg.lazy, routine)(*operands, uplo=uplo))
        assert share == wanted
        assert_close(result, expected(routine, *operands, uplo=uplo), 512)


def test_steps_share_a_factors_residues():
    a = np.random.default_rng(0).standard_normal((192, 64))
    with forced(tile=64) as scheduler:
        trace = scheduler.submit(bg.lazy.syrk(a, uplo="lower")).trace
    assert trace.residue_share == 1
    assert sum(span.kind == "pack" for span in trace.spans) == 3


@pytest.mark.gpu
def test_jobs_in_flight_each_keep_their_own_share(unsplit):
    good, bad = (unsplit.put(np.full((40, 40), value)) for value in (0.1, np.nan))
    jobs = [unsplit.submit(bg.lazy.gemm(good, [good, bad][turn % 2])) for turn in range(8)]
    assert [job.trace.residue_share for job in jobs] == [1, 0] * 4


def test_native_arithmetic_wins_over_the_forced_family():
    with forced(arithmetic="native") as scheduler:
        assert run(scheduler, bg.lazy.gemm(np.ones((9, 9)), np.ones((9, 9))))[1] == 0


@pytest.mark.parametrize(
    ("fault", "message"),
    [(("void rebuild(", "nonsense("), "does not build"), (("1 << (FRACTION_BITS - 1);", "0;"), "wrong answer")],
)
def test_kernels_that_fail_cost_a_warning(monkeypatch, tmp_path, caplog, fault, message):
    with _with_kernels_changed(monkeypatch, tmp_path, *fault) as scheduler:
        result, share = run(scheduler, bg.lazy.gemm(np.ones((9, 9)), np.ones((9, 9))))
    assert (result == 9).all()
    assert share == 0
    assert message in caplog.text


@pytest.mark.gpu
def test_long_single_precision_sums_are_guarded_by_some_of_their_terms(unsplit):
    a, b = np.random.default_rng(0).standard_normal((2, 4, 13000))
    for grades, passes in (1, True), (np.logspace(-4, 4, 13000), False):
        left, right = (a * grades).astype("float32"), (b / grades).T.astype("float32")
        result, share = run(unsplit, bg.lazy.gemm(left, right))
        assert share == passes
        assert errors_in_roundings(result, left, right).max() <= proved_roundings(13000)


def test_a_factorisation_takes_one_more_modulus(monkeypatch):
    """The last corner of A exceeds a Gram matrix only by the identity, so its factor shows that product's error."""
    k = 2048
    panel = np.random.default_rng(0).standard_normal((16, k))
    gram = panel.astype(np.longdouble) @ panel.T
    a = np.block([[np.eye(k), panel.T], [panel, gram.astype(float) + np.eye(16)]])

    def error():
        with closing(forced(tile=k)) as scheduler:
            corner = scheduler.run(bg.lazy.cholesky(a, uplo="lower"))[k:, k:]
        return np.linalg.norm(np.tril(corner @ corner.T + gram - a[k:, k:], -1))

    ours = error()
    monkeypatch.setattr(family, "fewest_moduli", lambda dtype, precise: moduli_counts(dtype)[0])
    assert ours < error() / 3


def test_lu_updates_by_residues(scheduler):
    a = np.random.default_rng(0).standard_normal((290, 270))
    with scheduler.use(), scheduler.record() as recording:
        check_factors(a, *bg.linalg.lu_factor(a))
    assert recording.trace.residue_share > 0.3
