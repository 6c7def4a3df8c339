"""Bool and int64 matrices, the functions of `blasgraph.math`, and the reductions that give indices or a spread."""

import operator
import random
import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import blasgraph as bg
from tests.support import rig

HUGE = 2**62 + 1


@pytest.fixture
def scheduler():
    with rig.scheduler() as opened:
        yield opened


@pytest.fixture(params=[{}, {"count": 3, "tile": 4}], ids=["unsplit", "three devices"])
def any_scheduler(request, poisoned):
    with rig.scheduler(**request.param) as opened:
        yield opened


def assert_same(actual, expected):
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    assert_array_equal(np.asarray(actual), expected)


def evaluate(seed, math, values):
    """Every value of a random expression. All are small whole numbers or NaN, so ties abound and nothing rounds."""
    chance, values = random.Random(seed), list(values)
    indices = values.pop()

    def other(x):
        fitting = [view for value in values for view in (value, value.T) if view.shape in (x.shape, x.shape[-1:])]
        return chance.choice([*fitting, 1])

    def compared(x):
        return chance.choice([operator.eq, operator.ne, operator.lt, operator.ge])(x, other(x))

    def reduced(x):
        name, axis = chance.choice(["argmin", "argmax", "any", "sum", "max"]), chance.choice([None, 0, 1])
        values.append(getattr(x, name)(axis=axis, keepdims=True))
        return x + values[-1] if x.dtype != bool else x ^ (values[-1] > 0)

    choices = [
        lambda x: compared(x) | ~compared(x),
        lambda x: math.where(compared(x), x, other(x)),
        lambda x: math.clip(x, -1, other(x)),
        lambda x: math.triu(x.T, 1),
        lambda x: x[indices] if chance.random() < 0.5 else x[:, [-1, 0, 0, 2, 4, 1]],
        lambda x: x[x.argmax(axis=0)],
        reduced,
        reduced,
    ]
    x = values[seed % 2]
    for _ in range(4):
        values.append(x := chance.choice(choices)(x))
    return values


@pytest.mark.parametrize("seed", range(10))
def test_random_expressions_match_numpy(any_scheduler, seed):
    rng = np.random.default_rng(seed)
    floats = rng.choice([-2.0, 0, 1, 2, np.nan], (7, 10), p=[0.24, 0.24, 0.24, 0.24, 0.04])
    arrays = [floats, rng.integers(-2, 3, (7, 10)), rng.random((10, 7)) < 0.5, rng.integers(-5, 5, 9)]
    wanted, matrices = evaluate(seed, np, arrays), [any_scheduler.put(array, array.dtype) for array in arrays]
    if seed % 3:
        results = evaluate(seed, bg.math, matrices)
    else:
        results = any_scheduler.run(evaluate(seed, bg.math, map(bg.lazy.array, matrices)))
    for actual, expected in zip(results, wanted, strict=True):
        assert_same(actual, expected)


@pytest.mark.gpu
def test_any_byte_but_zero_is_true(scheduler):
    """The masks of Pillow's images hold 255."""
    mask = np.array([[0, 1, 2], [255, 128, 0]], np.uint8).view(bool)
    m, ones = scheduler.put(mask, bool), scheduler.put(np.ones((2, 3)))
    ones *= mask
    assert_same(ones, mask * 1.0)
    assert_same(m.sum(axis=0), mask.sum(axis=0))
    assert_same(m ^ (ones > 0), np.zeros((2, 3), bool))


@pytest.mark.gpu
def test_integers_keep_every_digit(any_scheduler):
    values = HUGE - np.arange(30).reshape(5, 6) % 7
    m = any_scheduler.put(values, "int64")
    assert_same(m == HUGE - 1, values == HUGE - 1)
    assert_same(m < np.uint64(HUGE), values < HUGE)
    assert_same((m - HUGE) ** 3 * m, (values - HUGE) ** 3 * values)
    assert (m.sum(), m.argmin(), m.trace()) == (values.sum(), values.argmin(), values.trace())
    assert m.mean() == pytest.approx(values.mean())
    m[1] = -HUGE
    assert m[1, 0] == -HUGE


def test_dtypes_are_numpys_or_refused(scheduler):
    mask, whole, single = (bg.lazy.array(scheduler.zeros((2, 2), dtype)) for dtype in ("bool", "int64", "float32"))
    results = mask + mask, mask + 1, mask * single, whole * single, whole / 2, mask @ mask, mask.sum(), mask.var()
    assert " ".join(str(x.dtype) for x in results) == "bool int64 float32 float64 float64 float64 int64 float64"
    for refused in operator.neg, bg.math.exp, lambda x: x - x, lambda x: x * np.int8(1), lambda x: single & x:
        with pytest.raises(TypeError, match="astype"):
            refused(mask)
    for in_place in operator.itruediv, operator.imatmul:
        with pytest.raises(TypeError, match="does not fit"):
            in_place(scheduler.eye(2, "int64"), scheduler.eye(2, "int64"))
    with pytest.raises(OverflowError):
        whole + 2**63
    with pytest.raises(OverflowError):
        scheduler.zeros(2, "int64")[0] = np.uint64(2**63)
    for exponent in -1, scheduler.put([1, -1], "int64"):
        with pytest.raises(ValueError, match="negative"):
            whole**exponent
    assert scheduler.put([True]).dtype == bg.math.maximum([1], 0).dtype == np.float64


@pytest.mark.parametrize("settings", [{}, {"count": 3, "tile": 2}])
def test_a_negative_power_of_an_integer_raises_though_only_the_job_can_tell(settings):
    values = np.arange(12).reshape(3, 4)
    with rig.scheduler(**settings) as scheduler:
        whole = scheduler.put(values, "int64")
        op = bg.lazy.array(whole)
        assert np.array_equal(scheduler.run(op**op).get(), values**values)
        for power in op ** (op - 1), 2**-op, whole ** (5 - op[:, :1]), values ** (op[1] - 7), op ** (op.min() - 1):
            with pytest.raises(ValueError, match="negative"):
                scheduler.run(power)
        with pytest.raises(ValueError, match="negative"):
            whole **= -op


@pytest.mark.parametrize("dtype", ["float32", "complex128"])
@pytest.mark.parametrize("settings", [{}, {"count": 3, "tile": 8}])
def test_a_large_mean_does_not_cancel_the_variance(dtype, settings):
    rng, limits = np.random.default_rng(0), np.finfo(dtype)
    values = (rng.standard_normal((90, 11)) + 0.001 / limits.eps).astype(dtype) * (1 + 1j if dtype[0] == "c" else 1)
    centred = (values - values[0, 0]).astype(complex)
    with rig.scheduler(**settings) as scheduler:
        m = scheduler.put(values)
        for axis in None, 0, 1:
            assert_allclose(m.var(axis, ddof=1), centred.var(axis, ddof=1), rtol=16 * limits.eps)
        assert m.std(axis=0, keepdims=True).dtype == limits.dtype


def test_reductions_of_little_or_nothing(scheduler):
    empty, one = scheduler.zeros((0, 3)), scheduler.put([[np.inf]])
    assert_same(empty.all(axis=0), np.ones(3, bool))
    assert_same(empty.argmin(axis=1), np.zeros(0, np.int64))
    assert np.isnan([empty.var(), one.var(), scheduler.put([1.0]).std(ddof=1)]).all()
    assert (one.argmin(), empty.any()) == (0, False)
    with pytest.raises(ValueError, match="no argmax"):
        empty.argmax()


def test_numpys_own_functions_give_arrays(scheduler):
    values = np.array([[1.0, 3], [2, 0]])
    for function in np.argmin, np.var, np.any:
        result = function(scheduler.put(values), axis=0)
        assert type(result) is np.ndarray
        assert_same(result, function(values, axis=0))


def test_one_element_is_a_number(scheduler):
    m = scheduler.put([[2.5]])
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        assert (bool(m > 2), 2.5 in m, m.size) == (True, True, 1)
    for convert in float, bool:
        with pytest.raises(TypeError):
            convert(bg.lazy.array(m))


def test_a_pass_of_k_means_takes_few_steps_and_stays_on_the_device(scheduler):
    rng = np.random.default_rng(0)
    points = rng.standard_normal((300, 5))
    x, centres, labels = scheduler.put(points), scheduler.put(points[:4]), scheduler.put(np.arange(4), "int64")
    with scheduler.record() as recording:
        nearest = ((x * x).sum(axis=1, keepdims=True) - 2 * (x @ centres.T) + (centres * centres).sum(axis=1)).argmin(1)
        sums = (nearest[:, None] == labels).T @ x
    kinds = [span.kind for span in recording.trace.spans if span.is_step]
    assert sorted(kinds) == ["gemm", "gemm", "map", "reduce", "reduce", "reduce"]
    assert recording.trace.bytes_downloaded == 0
    wanted = np.linalg.norm(points[:, None] - points[:4], axis=2).argmin(axis=1)
    assert_allclose(sums.get(), np.eye(4)[wanted].T @ points, atol=1e-12)


def test_a_routine_converts_a_mask_on_the_device(scheduler):
    mask = scheduler.put(np.arange(6).reshape(2, 3)) > 1
    with scheduler.record() as recording:
        gram = bg.gemm(mask, mask, trans_b="T")
    assert recording.trace.bytes_downloaded == 0
    assert_same(gram, np.array([[1.0, 1], [1, 3]]))
