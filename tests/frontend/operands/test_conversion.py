"""Operands that are not what they declare, or that NumPy's conversion would spoil."""

import operator
from collections import deque

import numpy as np
import pyopencl as cl
import pyopencl.array as cl_array
import pytest
import scipy.sparse
from numpy.testing import assert_array_equal

import blasgraph as bg
from tests.support import rig

A = np.arange(16.0).reshape(4, 4)
MASKED = np.ma.masked_equal(A, 5)


@pytest.fixture(autouse=True, params=[(1, None), (2, 2)], ids=["whole", "split"])
def scheduler(request):
    count, tile = request.param
    with rig.scheduler(count, tile=tile) as opened:
        yield opened


@pytest.fixture
def pd():
    return pytest.importorskip("pandas")


@pytest.fixture
def da():
    return pytest.importorskip("dask.array")


class Variable:
    """Gives its values when NumPy asks, as a variable in a data file does."""

    def __init__(self, values):
        self._values = values

    def __array__(self, dtype=None, copy=None):
        return self._values


@pytest.mark.parametrize(
    "value",
    [
        Variable(MASKED),
        list(MASKED),
        deque(MASKED),
        (A[0], MASKED[1], A[2].tolist(), A[3]),
        [Variable(row) for row in MASKED],
        [list(row) for row in MASKED],
    ],
    ids=["converted", "rows", "deque", "one row", "converted rows", "elements"],
)
def test_a_mask_is_never_dropped(scheduler, value):
    with pytest.raises(TypeError, match=r"^b\S* is a masked array"):
        bg.gemm(A, value)
    with pytest.raises(TypeError, match="is a masked array"):
        scheduler.put(value)
    with pytest.raises(TypeError, match="is a masked array"):
        scheduler.zeros((4, 4))[...] = value
    with pytest.raises(TypeError, match="is a masked array"):
        bg.lazy.gemm(value, A)


def test_plain_rows_of_any_kind_are_taken():
    assert_array_equal(bg.gemm((A[0], Variable(A[1]), A[2].tolist(), range(12, 16)), Variable(A)), A @ A)


def test_a_list_that_holds_itself_is_refused():
    endless = []
    endless.append(endless)
    with pytest.raises(ValueError, match="cannot be read"):
        bg.gemm(A, endless)


def test_a_dask_array_is_judged_by_its_computed_chunks(da):
    plain = da.from_array(A, chunks=2)
    assert_array_equal(bg.gemm(plain, plain), A @ A)
    undeclared = plain.map_blocks(lambda x: np.ma.masked_equal(x, 15) if 15 in x else x, meta=A[:0, :0])
    for masked in da.from_array(MASKED, chunks=2), undeclared:
        with pytest.raises(TypeError, match="a is a masked array"):
            bg.gemm(masked, A)
    with pytest.raises(TypeError, match="a is sparse"):
        bg.gemm(plain.rechunk(4).map_blocks(scipy.sparse.csr_array, meta=A[:0, :0]), A)
    with pytest.raises(TypeError, match="a has dtype object"):
        bg.gemm(plain.map_blocks(lambda x: x.astype(object), dtype=float), A)


@pytest.mark.parametrize(
    ("columns", "precision"),
    [
        (["Float64", "Int64", "Float64", "Int64"], "float64"),
        (["boolean", "UInt8", "float64", "int32"], "float64"),
        (["bool", "float64", "float64", "float64"], "float64"),
        (["Float32", "Float32", "Int8", "float32"], "float32"),
        (["Int64", "complex128", "Float64", "Float64"], "complex128"),
    ],
)
def test_a_frame_of_numeric_columns_is_taken_as_its_values(scheduler, pd, columns, precision):
    values = np.column_stack([[0, 1, 1, 0], A[:, 1:]])
    frame = pd.DataFrame(values, columns=["nnz", "_mask", "x", "y"])
    frame = frame.astype(dict(zip(frame, columns, strict=True)))
    assert_array_equal(bg.gemm(frame, A.astype("f")), (values @ A).astype(precision), strict=True)
    matrix = scheduler.put(frame)
    assert_array_equal(matrix.get(), values.astype(precision), strict=True)
    matrix[...] = frame[::-1]
    assert_array_equal(matrix.get(), values[::-1])


def test_a_missing_value_is_refused(pd):
    column = pd.array([1, None, 3, 4], "Int64")
    frames = pd.DataFrame({"x": A[0], "n": column}), pd.DataFrame({"n": column})
    for value in *frames, column, pd.Series(column), pd.Index(column), [pd.Series(column)] * 4:
        with pytest.raises(ValueError, match=r"^b\S* has a missing value"):
            bg.gemm(A, value)


def test_nan_in_an_ordinary_column_is_a_value(pd):
    frame = pd.DataFrame({"x": [np.nan, 1], "n": pd.array([1, 2], "Int64")})
    assert_array_equal(bg.gemm(frame, np.ones(2)), [np.nan, 3])


@pytest.mark.parametrize("operate", [operator.sub, operator.matmul])
def test_an_operator_beside_pandas_has_numpys_meaning(scheduler, pd, operate):
    frame, matrix = pd.DataFrame(A**2), scheduler.put(A)
    assert_array_equal(operate(matrix, frame), operate(A, A**2))
    assert_array_equal(operate(frame, matrix[1]), operate(A**2, A[1]))
    assert_array_equal(operate(frame[2], matrix[1]), operate(A[:, 2] ** 2, A[1]))


def test_a_frame_on_the_left_takes_an_op_but_refuses_a_matrix(scheduler, pd):
    frame = pd.DataFrame(A**2)
    assert_array_equal(scheduler.run(frame - bg.lazy.array(A)), A**2 - A)
    with pytest.raises(ValueError, match="Matrix"):
        frame - scheduler.put(A)


def test_an_assigned_value_broadcasts_as_in_numpy(scheduler, pd):
    matrix = scheduler.put(A)
    matrix[0], matrix[1], matrix[2:] = matrix[3:], A[:1], pd.Series(A[2])
    assert_array_equal(list(map(list, matrix)), A[[3, 0, 2, 2]])


def test_a_column_of_text_is_never_read_as_numbers(pd):
    with pytest.raises(TypeError, match="a has dtype object"):
        bg.gemm(pd.DataFrame({"x": ["1", "2"], "n": [1, 2]}).convert_dtypes(), np.ones(2))


@pytest.mark.parametrize("name", ["a", "out"])
@pytest.mark.parametrize(
    ("nbytes", "layout"),
    [(120, {}), (128, {"offset": 8}), (128, {"strides": (40, 8)}), (128, {"strides": (-32, 8), "offset": 88})],
    ids=["short", "offset", "strides", "before its start"],
)
def test_a_pyopencl_array_must_lie_within_its_buffer(scheduler, name, nbytes, layout):
    whole = cl.Buffer(rig.context(0), cl.mem_flags.READ_WRITE, nbytes)
    parent = cl.Buffer(rig.context(0), cl.mem_flags.READ_WRITE, 4096)
    for buffer in whole, parent.get_sub_region(0, nbytes):
        array = cl_array.Array(rig.queue(0), (4, 4), float, data=buffer, **layout)
        with pytest.raises(ValueError, match=f"^{name} does not fit in its buffer of {nbytes} bytes"):
            bg.gemm(**{"a": A, "b": A, name: array})
    assert all(scheduler.kernel_families())


def test_a_pyopencl_array_may_reach_both_ends_of_its_buffer():
    array = cl_array.to_device(rig.queue(0), A)
    assert_array_equal(bg.gemm(array[::-1], array[:, 3]).get(), A[::-1] @ A[:, 3])


@pytest.mark.filterwarnings("ignore:future versions will not create a writeable array")
def test_an_array_that_numpy_lends_only_for_reading_though_it_is_writable():
    row, _ = np.broadcast_arrays(np.arange(4.0), np.ones((1, 4)))
    assert bg.gemm(row, np.ones((4, 1))) == 6
