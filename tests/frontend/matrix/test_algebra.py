"""Operators, reductions and indexing, against NumPy."""

import copy
import gc
import logging
import operator
import pickle
from contextlib import suppress

import numpy as np
import pyopencl as cl
import pyopencl.array as cl_array
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import blasgraph as bg
from blasgraph import lazy
from blasgraph.frontend.session.scheduler import engine_of
from tests.support import expressions, faults, rig
from tests.support.reference import assert_close, random_matrix


@pytest.fixture(scope="module")
def schedulers():
    """Shared, so that each kernel is loaded once."""
    with rig.poisoned_buffers():
        opened = {"unsplit": rig.scheduler(in_place=1), "three devices": rig.scheduler(3, tile=4)}
        yield opened
        for scheduler in opened.values():
            scheduler.close()


@pytest.fixture(params=["unsplit", "three devices"])
def scheduler(request, schedulers):
    with schedulers[request.param].use() as scheduler:
        yield scheduler


@pytest.fixture
def whole(schedulers):
    return schedulers["unsplit"]


@pytest.fixture
def a():
    return random_matrix(np.random.default_rng(0), (9, 9))


@pytest.mark.parametrize(
    ("seeds", "dtypes", "lazily"),
    [
        (range(8), ["float64"], False),
        (range(3), ["float64"], True),
        (range(3, 5), ["float32", "float64", "complex64", "complex128"], True),
    ],
)
@pytest.mark.gpu_cases(seeds=[range(3)])
def test_random_expressions_match_numpy(scheduler, seeds, dtypes, lazily):
    for seed in seeds:
        expressions.check(scheduler, seed, dtypes, lazily)


@pytest.mark.gpu
def test_a_merged_expression_rounds_as_its_operations_do(whole, a):
    narrow = a.astype("float32")

    def formula(narrow, wide):
        return (narrow * 0.1 + narrow) / 3 - (wide * wide - wide.T * wide)

    assert_array_equal(whole.run(formula(lazy.array(narrow), lazy.array(a))), formula(narrow, a))


@pytest.mark.parametrize(
    "other", [2, 2.5, 1j, True, np.float32(2), np.float64(2), np.int8(2), np.int64(2), np.array(2.0), np.ones(3, "i1")]
)
@pytest.mark.parametrize("dtype", ["float32", "float64", "complex64"])
def test_promotion_is_numpys(other, dtype):
    x = np.ones((2, 3), dtype)
    assert (lazy.array(x) * other).dtype == (other - lazy.array(x)).dtype == (x * other).dtype
    assert abs(lazy.array(x)).dtype == abs(x).dtype


def test_what_kind_of_object_comes_back(whole, a):
    m = whole.put(a)
    for result in np.float64(2) * m, 2 * m, m * np.int8(2), m + m, m + a.tolist(), bg.math.maximum(2 * m, 2 * a):
        assert type(result) is bg.Matrix
        assert_array_equal(result.get(), 2 * a)
    for result in m + a, a + m, np.add(m, m), np.multiply(2, m), m @ (2 * np.eye(9)):
        assert type(result) is np.ndarray
        assert_array_equal(result, 2 * a)
    for result in m + lazy.array(a), a @ lazy.array(a), lazy.array(m).sum(), bg.math.minimum(m, lazy.array(a)):
        assert isinstance(result, bg.Op)
    for function in np.sum, np.mean, np.max, np.min:
        assert_array_equal(function(m, axis=0), function(a, axis=0), strict=True)
    assert type(m.sum()) is type(m[0] @ m[1]) is type(m.trace()) is type(whole.run(lazy.array(a).max())) is np.float64
    assert bg.math.sqrt(m.max()) == np.sqrt(a.max())
    assert_array_equal(m > a.mean(), a > a.mean(), strict=True)
    assert_array_equal(whole.eye(3) == 0, np.eye(3) == 0, strict=True)
    assert m not in {whole.put(a)}
    total = kept = a.copy()
    total += m
    assert total is kept
    with whole.use():
        assert_array_equal(bg.math.maximum(a, a.T), np.maximum(a, a.T), strict=True)


@pytest.mark.parametrize("compare", [operator.eq, operator.ne, operator.lt, operator.le, operator.gt, operator.ge])
def test_comparisons_are_by_value(scheduler, a, compare):
    m, peaks = scheduler.put(a), a.max(axis=1, keepdims=True)
    for other in m.max(axis=1, keepdims=True), peaks, peaks.tolist():
        assert_array_equal(compare(m, other), compare(a, peaks), strict=True)
        assert_array_equal(compare(other, m), compare(peaks, a), strict=True)
    assert_array_equal(compare(m, cl_array.to_device(rig.queue(0), peaks)), compare(a, peaks), strict=True)
    for left, right in (lazy.array(a), 5), (a, lazy.array(a)), (m, lazy.array(a)), (lazy.array(a), lazy.array(a)):
        wanted = compare(a, 5 if isinstance(right, int) else a)
        assert_array_equal(scheduler.run(compare(left, right)), wanted, strict=True)


def test_truth_is_numpys(whole):
    assert (bool(whole.put([0.0])), bool(whole.put([[2.0]])), 2 in whole.put([[1.0, 2]])) == (False, True, True)
    for shape in 0, 2, (2, 2):
        with pytest.raises(ValueError, match="ambiguous"):
            bool(whole.zeros(shape))
    with pytest.raises(TypeError, match="an Op holds no result"):
        bool(lazy.array([0.0]))


def test_in_place_operators_write_whatever_the_other_operand_is(scheduler, a):
    m, model = scheduler.put(a), a.copy()
    kept = m
    for x, as_op in (m, lazy.array), (model, np.array):
        x += x.T
        x -= x[0]
        x *= x[:, 2:3]
        x[1:] += x[:-1]
        x[3] /= 3
        x[4, 5] += 1
        x -= a
        x += as_op(x) @ as_op(a) / 4
        x[:, 1] @= a
        assert x is kept or x is model
    assert_close(m.get(), model, 100)


def test_a_slice_of_an_op_keeps_its_place_when_arrays_share_memory(scheduler, a):
    assert_array_equal(scheduler.run(lazy.array(a)[3:] - a[:6]), a[3:] - a[:6])
    model = a.copy()
    model[2:, 1:] = 2 * a[:7, :8]
    doubled = lazy.gemm(2 * np.eye(7), lazy.array(a)[:7, :8], out=a[2:, 1:])
    assert_array_equal(scheduler.run(doubled.T[5:, 1:3] + 0), model[2:, 1:].T[5:, 1:3])
    assert_array_equal(a, model)


def test_put_takes_the_value_of_an_op(whole, a):
    assert_array_equal(whole.put(lazy.array(a)[2:, 3:]).get(), a[2:, 3:])
    assert_array_equal(whole.put(lazy.gemm(np.eye(9), a, out=np.zeros((9, 9)))).get(), a)


def test_an_array_may_be_changed_as_soon_as_an_operator_has_returned(whole):
    m, ones = whole.zeros((300, 300)), np.ones((300, 300))
    for _ in range(3):
        m += ones
        ones *= 2
    assert (m.get() == 7).all()


def test_rows_columns_and_elements(scheduler, a):
    m, model = scheduler.put(a[:, :7]), a[:, :7].copy()
    for x in m, model:
        x[2] = np.arange(7)
        x[:, -1] = x[:, 0]
        x.T[1][3] = 0.5
        x[np.int64(8), -2] = 4
        x[5:7] = x[6].astype("float32")
    for key in 2, -1, np.s_[:, 3], np.s_[1, 2:5], np.s_[..., 0]:
        assert_array_equal(m[key].get(), model[key], strict=True)
        assert_array_equal(m.T[key].get(), model.T[key], strict=True)
    assert (m[3, 1], type(m[3][1]), len(list(m))) == (0.5, np.float64, 9)
    assert_close(bg.gemm(m, m[2]), model @ model[2], 50)


def test_none_turns_a_vector_into_a_row_or_a_column(whole, a):
    m = whole.put(a)
    for key in np.s_[:, None], np.s_[None, :], None, np.s_[..., None], np.s_[None, 2:5], np.s_[3, None]:
        assert_array_equal(m[1][key].get(), a[1][key], strict=True)
    v = lazy.array(m[:, 2])
    assert_array_equal(whole.run(v[:, None] + v[None, :]), a[:, 2, None] + a[:, 2])


def test_a_vector_is_added_to_the_diagonal_of_a_transposed_view(scheduler, a):
    m = scheduler.put(a)
    m.T[1:].add_diagonal(np.arange(8.0))
    assert_array_equal(m.get(), a + np.diag(np.arange(8.0), 1))


def test_diagonals(scheduler, a):
    m = scheduler.put(a[:7])
    m.add_diagonal(0.5)
    m.add_diagonal(np.arange(7))
    m[1:].add_diagonal(m[1, :6])
    model = a[:7] + np.eye(7, 9) * 0.5 + np.eye(7, 9) * np.arange(9)
    model[1:, :6] += np.diag(model[1, :6])
    assert_array_equal(m.get(), model)
    assert_close(m.T.trace(), model.trace(), 50)
    assert_array_equal(scheduler.eye(6).get(), np.eye(6), strict=True)


def test_a_star_import_does_not_hide_pythons_math():
    assert "math" not in bg.__all__


def test_copies_are_not_aliases(whole, a):
    m = whole.put(a)
    copies = copy.copy(m), copy.deepcopy([m])[0], +m
    with pytest.raises(TypeError, match=r"pickle m\.get\(\)"):
        pickle.dumps(m)
    m *= 2
    for duplicate in copies:
        assert_array_equal(duplicate.get(), a)


def test_empty_matrices(scheduler):
    m = scheduler.zeros((0, 3))
    assert ((m + 1).shape, m.sum(), m.trace(), m.max(axis=1).shape, scheduler.eye(0).shape) == (
        (0, 3),
        0,
        0,
        (0,),
        (0, 0),
    )
    assert_array_equal((m.T @ m).get(), np.zeros((3, 3)))
    assert np.isnan(m.mean(axis=0).get()).all()


def test_nan_reaches_sums_and_extremes(scheduler, a):
    a[5, 6] = np.nan
    for name in "sum", "max", "min":
        assert np.isnan(getattr(scheduler.put(a), name)())
        assert_array_equal(np.isnan(getattr(scheduler.put(a), name)(axis=0).get()), np.arange(9) == 6)


@pytest.mark.parametrize("settings", [{}, {"count": 2, "tile": 2000}])
@pytest.mark.gpu
def test_long_float32_sums_do_not_drift_and_repeat_their_bits(settings):
    rows = 1_000_000 // settings.get("count", 1)
    with rig.scheduler(**settings) as scheduler:
        m = scheduler.put(np.full((rows, 2), 0.1, "float32"))
        sums = [m.sum(axis=0).get() for _ in range(2)]
    assert_allclose(sums[0], rows * float(np.float32(0.1)), rtol=4 * np.finfo("float32").eps)
    assert sums[0].tobytes() == sums[1].tobytes()


@pytest.mark.usefixtures("poisoned")
def test_maps_and_reductions_stream_within_the_memory_limit():
    data = random_matrix(np.random.default_rng(0), (150, 200))
    with rig.scheduler(2, memory_limit="60 kB") as scheduler:
        x = lazy.array(data)
        job = scheduler.submit(x - x.sum(axis=0))
        assert_close(job.result(), data - data.sum(axis=0), 150)
    assert max(job.trace.peak_memory) <= 60_000


def test_a_chain_stays_on_the_devices_and_conversions_too(whole, a):
    m = whole.put(a) + 1
    whole.wait()
    with whole.record() as recording:
        result = m.astype("float32") @ m
        result.add_diagonal(2)
    assert recording.trace.bytes_downloaded == recording.trace.bytes_uploaded == 0
    assert_close(result.get(), (a + 1).astype("float32") @ (a + 1) + 2 * np.eye(9), 100)
    assert "float32(" in recording.trace.plan.equation(0)


def test_maps_run_where_their_operand_lies():
    with rig.scheduler(3, tile=8) as scheduler:
        x = scheduler.put(np.ones((32, 24)))
        with scheduler.record() as product:
            y = x @ np.ones((24, 24)).tolist()
        with scheduler.record() as rest:
            z = (2 * y.T).T
            z += 1
            z.add_diagonal(1)
        assert z.sum() == 49 * 32 * 24 + 24
    assert product.trace.bytes_uploaded
    assert rest.trace.bytes_uploaded == rest.trace.bytes_exchanged == 0


def test_a_column_plus_a_row_is_not_cut_into_columns(whole):
    column = np.arange(3000.0)[:, None]
    squares = whole.put(column) ** 2
    with whole.record() as recording:
        table = squares + squares.T
    assert len(recording.trace.plan.graph) < 10
    assert_array_equal(table.get(), column**2 + column.T**2)


def test_a_map_follows_the_shares_of_a_product_that_had_not_run_when_it_was_submitted():
    with rig.scheduler(2) as scheduler:
        x, gate = scheduler.put(np.ones((1024, 1024))), cl.UserEvent(rig.context(0))
        product = scheduler.zeros(x.shape)
        product.add_diagonal(0)  # so it lies on one device
        scheduler.wait()
        job = scheduler.submit(lazy.gemm(x, x, out=product), wait_for=[gate])
        with scheduler.record() as recording:
            product += 1
            gate.set_status(cl.command_execution_status.COMPLETE)
        teams = [{device for _, device in plan.graph.nodes(data="device")} for plan in (job.plan, recording.trace.plan)]
        assert (product.get() == 1025).all()
    assert teams[0] == teams[1]


def test_a_new_scalar_builds_no_kernel(whole, a):
    m = whole.put(a)
    (abs(m) ** 3 * 0.5).get()
    builds = engine_of(whole).devices.members[0].builds.periods
    before = len(builds)
    results = {scalar: abs(m) ** scalar * scalar for scalar in (0, 1, 2, 0.5, -1, 2.5)}
    whole.wait()
    assert len(builds) == before
    for scalar, result in results.items():
        assert_allclose(result.get(), abs(a) ** scalar * scalar, rtol=32 * np.finfo(float).eps)


def test_temporaries_are_freed_when_their_last_reader_ends():
    with rig.scheduler() as scheduler:
        x = scheduler.zeros((64, 64))
        gc.disable()
        try:
            for _ in range(20):
                x = (x + 1) * 2
            scheduler.wait()
            scheduler.zeros(1)
            assert rig.pools(scheduler)[0].lent_bytes == 64 * 64 * 8
        finally:
            gc.enable()


def test_the_operand_of_a_failed_call_is_freed_without_the_garbage_collector():
    with rig.scheduler() as scheduler:
        gc.disable()
        try:
            with suppress(np.linalg.LinAlgError):
                bg.cholesky(scheduler.zeros((64, 64)) - 1, uplo="lower")
            scheduler.zeros(1)
            assert rig.pools(scheduler)[0].lent_bytes == 0
        finally:
            gc.enable()


def test_numpy_says_once_how_to_avoid_a_large_download(caplog):
    with rig.scheduler() as scheduler, caplog.at_level(logging.WARNING):
        m = scheduler.zeros((2049, 4096))
        np.sum(m[:2048])
        assert not caplog.records
        np.sum(m), np.negative(m)
    assert ["blasgraph.math" in record.message for record in caplog.records] == [True]


@pytest.mark.parametrize(
    ("action", "error", "message"),
    [
        (lambda m: m + m.T, ValueError, r"\(2, 3\) and \(3, 2\)"),
        (lambda m: m @ m, ValueError, "3 columns meet 2 rows"),
        (lambda m: m @ 2, ValueError, "scalar"),
        (lambda m: m + "text", TypeError, "unsupported"),
        (lambda m: operator.iadd(m[0], m), ValueError, "in place"),
        (lambda m: operator.imul(m, 1j), TypeError, "complex128"),
        (lambda m: operator.imatmul(m, 1j * np.eye(3)), TypeError, "complex128"),
        (lambda m: m.get(out=lazy.gemm(m, np.eye(3))), TypeError, "out cannot be an Op"),
        (lambda m: m.sum(axis=2), ValueError, "axis 2"),
        (lambda m: m.sum(axis="rows"), TypeError, "axis"),
        (lambda m: m[:0].max(), ValueError, "no elements"),
        (lambda m: m.astype(np.int32), TypeError, "float32, float64"),
        (lambda m: m[2], IndexError, "out of bounds"),
        (lambda m: m[0].trace(), ValueError, "vector"),
        (lambda m: m.add_diagonal([1, 2, 3]), ValueError, r"shape \(2,\)"),
        (lambda m: m.add_diagonal(1j), TypeError, "complex"),
        (lambda m: lazy.gemm(m, m.T, out=lazy.array(m[:, :2])), TypeError, "out"),
        (lambda m: lazy.gemm(lazy.array(m).sum(), m[:1]), ValueError, "scalar"),
        (lambda m: bg.math.exp("text"), TypeError, "exp"),
    ],
)
def test_bad_input_is_refused_at_once(whole, action, error, message):
    m = whole.zeros((2, 3))
    with pytest.raises(error, match=message):
        action(m)
    assert not m.get().any()


def test_errors_name_an_op_as_an_op(a):
    for op in lazy.array(a), lazy.gemm(a, a).T, lazy.matmul(a[None], a):
        with pytest.raises(TypeError, match="'Op'"):
            len(op)


class TestFailures:
    @pytest.fixture
    def failed(self, a):
        """A scheduler, an intact matrix, and the result of an operator that has failed."""
        with rig.scheduler() as scheduler:
            m = scheduler.put(a)
            with faults.failing("launch", OSError("injected")), scheduler.record():
                result = m + 1
            yield scheduler, m, result

    def test_wait_raises_it_once_however_many_operators_follow(self, failed):
        scheduler, _, result = failed
        _ = result * 2 + 1
        with pytest.raises(bg.DeviceError, match="injected"):
            scheduler.wait()
        scheduler.wait()

    def test_reading_raises_it_every_time_and_then_wait_does_not(self, failed, a):
        scheduler, m, result = failed
        for read in (result * 2).get, result.sum, scheduler.submit(lazy.gemm(result, m)).result:
            with pytest.raises(bg.DeviceError, match="injected"):
                read()
        scheduler.wait()
        result[:] = m
        assert_array_equal(result.get(), a)

    def test_a_matrix_that_was_to_be_updated_cannot_be_read_as_if_it_had_been(self, failed, a):
        _, m, result = failed
        m[:4] += result[:4]
        with pytest.raises(bg.DeviceError, match="injected"):
            m.get()
        assert_array_equal(m[4:].get(), a[4:])
