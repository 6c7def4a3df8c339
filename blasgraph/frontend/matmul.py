"""`numpy.matmul` as an op. Each stack of matrices becomes one tall matrix, and the result gets its axes back."""

import math
from typing import Any, NamedTuple, NoReturn

import numpy as np
import pyopencl.array as cl_array

from blasgraph.decompose import equations
from blasgraph.decompose.equations import Equations
from blasgraph.decompose.program import Layout
from blasgraph.decompose.stacks import Stack
from blasgraph.decompose.view import DType
from blasgraph.frontend.conversion import as_ndarray
from blasgraph.frontend.datasets import dataset_shape, is_dataset, stack_storage
from blasgraph.frontend.invocation import Invocation
from blasgraph.frontend.matrix import MatrixResult
from blasgraph.frontend.op import Op, invocation_of, make_op
from blasgraph.frontend.operands import Operand, OperandSource, check_dimensions, check_writable, whole
from blasgraph.frontend.precision import check_convertible
from blasgraph.frontend.signatures import Arguments, Routine
from blasgraph.frontend.sources import NUMPY_RESULT, Form, NewResult, ResultType
from blasgraph.frontend.tensors import CudaResult, CudaView, cuda_view, tensor_as_output
from blasgraph.scheduler.runtime.storage.extent import elements_may_coincide
from blasgraph.scheduler.runtime.storage.interface import Storage
from blasgraph.scheduler.runtime.storage.stack import tall_matrix

Axes = tuple[int, ...]


class StackOp(Op):
    """A `matmul` that is computed as a tall matrix, and has another shape. Only another such op can read it."""

    def __init__(self, invocation: Invocation, shape: Axes) -> None:
        super().__init__(invocation)
        self._shape = shape

    @property
    def shape(self) -> Axes:
        return self._shape

    def __getitem__(self, key: Any) -> NoReturn:
        self._as_operand("the op")

    def _as_operand(self, name: str) -> NoReturn:
        raise ValueError(
            f"{name} is a matmul of shape {self.shape}; run it first, since only a matmul of stacks can read it lazily"
        )


class _Factor(NamedTuple):
    value: Any
    """A matrix, a vector, or a stack as a tall matrix."""
    is_shared: bool
    """All the products read this one matrix or vector."""
    is_transposed: bool
    """Each member is stored as its transpose."""


def matmul_op(a: Any, b: Any, out: Any) -> Op:
    a, b = _with_shape("a", a), _with_shape("b", b)
    (m, k), (rows, n) = (1, *a.shape)[-2:], (*b.shape[-2:], 1)[:2]
    if k != rows:
        raise _mismatch(a, b, f"as many columns in a as rows in b, not {k} and {rows}")
    core = (m,) * (len(a.shape) > 1) + (n,) * (len(b.shape) > 1)
    leading = _leading_axes(a, b, out, core)
    if not leading and core:
        return make_op(_MATMUL, (a, b), out, (len(a.shape) == 1,))

    left, right, members = _factor("a", a, leading), _factor("b", b, leading), math.prod(leading)
    stack = Stack(members, (left.is_shared, right.is_shared))
    options = stack, (members * m, n), left.is_transposed or len(a.shape) == 1, right.is_transposed
    target = None if out is None else _Ready(_output(out, (*leading, m, n)))
    invocation = invocation_of(make_op(_STACKED_MATMUL, (left.value, right.value), target, options))
    if out is None:
        *inputs, result = invocation.operands
        like = NUMPY_RESULT if isinstance(result.result_type, MatrixResult) else result.result_type
        shape = *leading, *core
        reshaped = like.reshaped(shape) if isinstance(like, CudaResult) else _Reshaped(like, shape)
        source = NewResult(reshaped, result.form, zeroed=False)
        invocation.operands = [*inputs, result._replace(source=source, result_type=like)]
    invocation.out = out
    return StackOp(invocation, (*leading, *core))


def _plain(call: Arguments, a_is_vector: bool) -> Equations:
    """A vector times a matrix is the matrix's transpose times that vector."""
    a, b = call.matrix_or_column("a"), call.matrix_or_column("b")
    left, right = (b.T, a) if a_is_vector else (a, b)
    c = call.result(left.shape[0], right.shape[1], vector=a_is_vector or call.forms["b"].is_vector)
    return equations.product(1, left, right, 0, c)


def _stacked(call: Arguments, stack: Stack, shape: tuple[int, int], flip_a: bool, flip_b: bool) -> Equations:
    a, b = call.matrix_or_column("a"), call.matrix_or_column("b")
    return equations.stacked_products(a.T if flip_a else a, b.T if flip_b else b, call.result(*shape), stack)


_MATMUL = Routine("matmul", ("a", "b"), _plain)
_STACKED_MATMUL = Routine("matmul", ("a", "b"), _stacked)


def _with_shape(name: str, value: Any) -> Any:
    if is_dataset(value):
        dataset_shape(name, value)  # refuses a closed file
    elif not isinstance(getattr(value, "shape", None), tuple):
        value = as_ndarray(name, value)
    if not value.shape:
        raise ValueError(f"{name} is a scalar, and matmul needs at least one axis; multiply by it instead")
    return value


def _leading_axes(a: Any, b: Any, out: Any, core: Axes) -> Axes:
    """The result's axes before its `core`. As in NumPy, `out` may have more such axes than the factors."""
    try:
        leading = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    except ValueError:
        raise _mismatch(a, b, "leading axes that broadcast together") from None
    given = dataset_shape("out", out) if is_dataset(out) else getattr(out, "shape", None)
    if not isinstance(given, tuple):
        return leading
    own = tuple(given[: max(0, len(given) - len(core))])
    fits = len(own) >= len(leading) and all(x in (1, y) for x, y in zip(leading[::-1], own[::-1], strict=False))
    if not fits or given[len(own) :] != core:
        raise ValueError(f"out must have shape {(*leading, *core)}, not {tuple(given)}")
    return own


def _factor(name: str, value: Any, leading: Axes) -> _Factor:
    if isinstance(value, StackOp):
        return _Factor(_earlier_result(name, value, leading), is_shared=False, is_transposed=False)
    if len(value.shape) <= 2:
        return _Factor(value, is_shared=True, is_transposed=False)
    if is_dataset(value):
        is_shared = math.prod(value.shape[:-2]) == 1
        shape = value.shape[-2:] if is_shared else (*leading, *value.shape[-2:])
        return _Factor(_Ready(_tall_dataset(name, value, shape, writing=False)), is_shared, is_transposed=False)
    stack = _as_stack(name, value)
    shape = *leading, *stack.shape[-2:]
    stack = stack.broadcast_to(shape) if isinstance(stack, CudaView) else np.broadcast_to(stack, shape)
    if all(leading) and not any(stride for stride, length in zip(stack.strides, leading, strict=False) if length > 1):
        member = stack.first_member if isinstance(stack, CudaView) else stack[(0,) * len(leading)]
        return _Factor(member, is_shared=True, is_transposed=False)
    down, across = map(abs, stack.strides[-2:])
    is_transposed = min(stack.shape[-2:]) > 1 and 0 < down < across  # the kernels turn it faster than the host would
    return _Factor(_Ready(_tall(name, stack.mT if is_transposed else stack)), False, is_transposed)


def _earlier_result(name: str, op: StackOp, leading: Axes) -> Op:
    """Another matmul's result as the tall matrix that it is computed as."""
    invocation = invocation_of(op)
    rows, cols = invocation.operands[-1].form.shape
    if len(op.shape) < 3 or (math.prod(leading) * op.shape[-2], op.shape[-1]) != (rows, cols):
        raise ValueError(f"{name} is an op of shape {op.shape}, which cannot be broadcast or reshaped; run it first")
    return Op(invocation)


def _as_stack(name: str, value: Any) -> Any:
    if isinstance(value, cl_array.Array):
        raise ValueError(f"{name} is a pyopencl array of shape {value.shape}, and those may have two axes at most")
    stack = cuda_view(name, value) or as_ndarray(name, value)
    check_convertible(name, stack.dtype)
    return stack


def _tall(name: str, stack: Any) -> Operand:
    form = _tall_form(name, stack.shape, stack.dtype)
    if isinstance(stack, CudaView):
        return Operand(stack.storage(), whole(form), form, stack.result_type)
    return Operand(tall_matrix(stack), whole(form), form)


def _tall_dataset(name: str, dataset: Any, shape: Axes, *, writing: bool) -> Operand:
    check_convertible(name, dataset.dtype)
    form = _tall_form(name, shape, dataset.dtype)
    return Operand(stack_storage(dataset, shape, writing=writing), whole(form), form)


def _tall_form(name: str, shape: Axes, dtype: DType) -> Form:
    form = Form((math.prod(shape[:-1]), shape[-1]), dtype)
    check_dimensions(f"{name}, with its members one below the other,", form.shape)
    return form


def _output(out: Any, shape: Axes) -> Operand:
    """`out` as a tall matrix. `shape` is that of `out`, with an axis of length one for each factor that is a vector."""
    if is_dataset(out):
        return check_writable(_tall_dataset("out", out, shape, writing=True))
    array = out if isinstance(out, np.ndarray) else tensor_as_output(out)
    if array is None:
        kinds = "a NumPy array, a tensor, or an HDF5 or Zarr array"
        given = "an Op" if isinstance(out, Op) else type(out).__name__
        raise TypeError(f"out must be {kinds} for a result of shape {shape}, not {given}")
    stack = _as_stack("out", array)
    if isinstance(stack, CudaView):
        steps = iter([stride for length, stride in zip(stack.shape, stack.strides, strict=True) if length != 1])
        stack = stack._replace(shape=shape, strides=tuple(0 if length == 1 else next(steps) for length in shape))
    else:
        stack = stack.reshape(shape)  # only adds axes of length one, so it is a view
    if not (stack.writable if isinstance(stack, CudaView) else stack.flags.writeable):
        raise ValueError("out is read-only")
    if elements_may_coincide(stack.shape, stack.strides, stack.dtype.itemsize):
        raise ValueError("out has elements that share memory, as a broadcast array does")
    return _tall("out", stack)


def _mismatch(a: Any, b: Any, requirement: str) -> ValueError:
    return ValueError(f"a has shape {tuple(a.shape)} and b has shape {tuple(b.shape)}, but matmul needs {requirement}")


class _Ready(OperandSource):
    """Lets `make_op` take an operand that has been made already."""

    def __init__(self, operand: Operand) -> None:
        self._operand = operand

    def _as_operand(self, name: str) -> Operand:
        return self._operand


class _Reshaped(ResultType):
    """A new result that is made as a tall matrix of the type `like`, and handed to the caller in `shape`."""

    def __init__(self, like: ResultType, shape: Axes) -> None:
        self._like, self._shape, self.rank = like, shape, like.rank

    def layout(self, form: Form) -> Layout:
        return self._like.layout(form)

    def make(self, form: Form, layout: Layout, zeroed: bool) -> tuple[Storage, object]:
        storage, matrix = self._like.make(form, layout, zeroed)
        return storage, matrix.reshape(self._shape)  # type: ignore[attr-defined]
