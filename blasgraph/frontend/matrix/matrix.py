"""Matrices that stay on a scheduler's devices between jobs."""

import weakref
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, NoReturn, Self, cast

import numpy as np
from numpy.typing import NDArray

from blasgraph.decompose.kinds.taking import negative_power
from blasgraph.decompose.program import Form, Layout, Result, Window
from blasgraph.decompose.view import DType
from blasgraph.frontend.matrix.algebra import OPERATORS, PLAIN_NUMBERS, Algebra, as_argument
from blasgraph.frontend.matrix.exporting import dlpack_copy, dlpack_device
from blasgraph.frontend.matrix.indices import is_whole_number
from blasgraph.frontend.matrix.looks import Look, look_of, new_operator, whole_look
from blasgraph.frontend.matrix.op import Op
from blasgraph.frontend.matrix.with_arrays import is_plain_array, note_silent_download, product_as_array
from blasgraph.frontend.operands.arrays import as_operand, as_output
from blasgraph.frontend.operands.conversion import as_ndarray, is_from_pandas
from blasgraph.frontend.operands.operand import Operand, is_gram_matrix, whole
from blasgraph.frontend.operands.precision import rounded_to
from blasgraph.frontend.operands.sources import ResidentHandle, ResidentResult
from blasgraph.frontend.operations.flags import scalar
from blasgraph.frontend.operations.invocation import Invocation, invoke
from blasgraph.frontend.submitting.binding import BoundOps
from blasgraph.frontend.submitting.fetch import Fetch
from blasgraph.frontend.submitting.hand_over import hand_over
from blasgraph.scheduler.runtime.engine import Engine, Resident
from blasgraph.scheduler.runtime.storage.interface import Storage


def _in_place(operation: str) -> Callable[["Matrix", Any], "Matrix"]:
    def operate(self: "Matrix", other: Any) -> "Matrix":
        if operation == "power":
            _, other = self._checked_power(self, other)
        return self._apply(operation, (self, other), (), self)

    return operate


def _as_number(kind: type) -> Callable[["Matrix"], Any]:
    def converted(self: "Matrix") -> Any:
        if self.size != 1:
            raise TypeError(f"{self!r} cannot become one {kind.__name__}")
        return kind(self.get())

    return converted


class Matrix(Algebra):
    """A matrix or vector whose tiles stay on the devices, and spill to host memory when they must.

    It comes from `Scheduler.put`, `zeros` or `eye`, or from a routine or an operator that has a Matrix operand. `T`,
    slices, rows and columns are views. Everything that reads or writes it takes its turn among the scheduler's jobs.

    Operators, comparisons and reductions follow NumPy. Each returns a Matrix at once, and `+=` and its like write in
    place. `get()` brings the values to the host. An operator between a Matrix and a NumPy array gives a NumPy array.
    Except for `@`, it downloads the Matrix, so `put` the array first to stay on the devices.
    """

    __iadd__, __isub__, __imul__ = _in_place("add"), _in_place("subtract"), _in_place("multiply")
    __itruediv__, __ipow__ = _in_place("divide"), _in_place("power")
    __iand__, __ior__, __ixor__ = _in_place("bitwise_and"), _in_place("bitwise_or"), _in_place("bitwise_xor")

    __int__, __float__, __complex__ = map(_as_number, (int, float, complex))

    _operand: Operand | None = None

    def __init__(self, handle: ResidentHandle, window: Window, look: Look) -> None:
        self._handle, self._window, self._look, self._form = handle, window, look, look.form

    def __repr__(self) -> str:
        return f"<Matrix, shape {self.shape}, {self.dtype}>"

    def __len__(self) -> int:
        return self.shape[0]

    def __bool__(self) -> bool:
        if self._window.rect.size != 1:
            raise ValueError(f"the truth value of {self!r} is ambiguous; only a Matrix of one element has one")
        return bool(self.get())

    def __contains__(self, value: object) -> bool:
        found = self == value
        return bool(found.any() if isinstance(found, Matrix) else np.any(found))

    def __iter__(self) -> Iterator[Any]:
        """Its rows, or a vector's elements. Without this, pandas would take a Matrix for a scalar."""
        return iter(self.get()) if self.ndim == 1 else map(self.__getitem__, range(len(self)))

    def __imatmul__(self, other: Any) -> Self:
        product = self._multiply(self, other)
        if product.shape != self.shape:
            raise ValueError(f"the product has shape {product.shape}, and does not fit {self!r} in place")
        rounded_to(self.dtype, product.dtype)  # an assignment alone would cut a real product down to integers
        self[...] = product
        return self

    def __setitem__(self, key: Any, value: Any) -> None:
        subject, parts = self._index(key)
        if not all([type(part) is slice or is_whole_number(part) for part in parts]):  # noqa: C419
            raise TypeError("an assignment takes only whole numbers and slices; for a mask, use blasgraph.math.where")
        target = subject._select(parts)._with_an_axis()
        if type(value) is Matrix and value._is_same_view(target):  # `m[0] += 1` ends with this
            return
        if isinstance(value, np.ndarray | np.generic | list | tuple | range) or is_from_pandas(value):
            value = value if type(value) in PLAIN_NUMBERS else as_ndarray("the value", value)
        if isinstance(value, Matrix | np.ndarray) and value.ndim > target.ndim and len(value) == 1:
            value = value[0]
        if isinstance(value, np.ndarray):
            try:
                value = np.broadcast_to(value, target.shape)
            except ValueError:
                raise ValueError(
                    f"a value of shape {value.shape} does not fit a slice of shape {target.shape}"
                ) from None
        if isinstance(value, Algebra | int | float | complex | np.generic):
            self._apply("astype" if isinstance(value, Algebra) else "fill", (value,), (), target)
        else:
            self._apply("copy", (as_operand("the value", value),), (), target)

    def copy(self) -> "Matrix":
        """A new Matrix with the same values, made on the devices."""
        return self._apply("astype", (self,))

    __copy__ = copy

    def __deepcopy__(self, memo: object) -> "Matrix":
        return self.copy()

    def __reduce__(self) -> NoReturn:
        raise TypeError("a Matrix is on this process's devices, and cannot be pickled; pickle m.get() instead")

    def get(self, out: Any = None) -> Any:
        """Wait for the values, and return them in a new NumPy array, or in `out`: an array, a tensor or a dataset."""
        engine = self._handle.engine
        engine.check_usable()
        resident, array = self._handle.storage(), np.empty(*self._form) if out is None else out
        target = None if out is None else self._checked_output(out)
        if not isinstance(array, np.ndarray):
            self._run(invoke("copy", [self._as_operand("the matrix")], (), target, array))
        elif array.size:
            engine.run(Fetch(resident, self._window, array, target))
        return array

    def __array__(self, dtype: DType | None = None, copy: bool | None = None) -> NDArray[Any]:
        if copy is False:
            raise ValueError("a Matrix is on the devices, and cannot become an array without a copy")
        note_silent_download(self._handle.engine, self.size * self.dtype.itemsize)
        values: NDArray[Any] = self.get()
        return values if dtype is None else values.astype(dtype, copy=False)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        """NumPy sends `array @ m` and `numpy.float32(2) * m` here. Any other ufunc gets downloads."""
        if method == "__call__" and not options and ufunc.__name__ in OPERATORS:
            left, right = inputs
            if ufunc is np.matmul and (is_plain_array(left) or is_plain_array(right)):
                return self._with_foreign("matmul", inputs)
            if ufunc is not np.matmul and _is_number(left):
                if ufunc is np.power:
                    self._checked_power(left, right)
                return self._apply(ufunc.__name__, (left[()], right))
        if any(isinstance(each, Matrix) for each in (*options.get("out", ()), *inputs[: method == "at"])):
            raise TypeError("NumPy cannot write into a Matrix; assign to it, as in m[...] = values")
        options = {name: _downloaded(option) for name, option in options.items()}
        return getattr(ufunc, method)(*map(_downloaded, inputs), **options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return dlpack_device(self._as_operand("the matrix"))

    def __dlpack__(
        self, *, stream: Any = None, max_version: Any = None, dl_device: Any = None, copy: bool | None = None
    ) -> object:
        return dlpack_copy(self._as_operand("the matrix"), self.get, max_version, dl_device, copy)

    def matmat(self, x: Any) -> Any:
        """`self @ x` for an array, as a NumPy array. With this and the next three, SciPy's solvers take a Matrix."""
        return self @ as_ndarray("x", x)

    def rmatmat(self, x: Any) -> Any:
        """The conjugate transpose times an array, as a NumPy array."""
        if self.dtype.kind != "c":
            return self.T.matmat(x)
        return self.T.matmat(as_ndarray("x", x).conj()).conj()

    matvec, rmatvec = matmat, rmatmat

    def add_diagonal(self, value: Any) -> None:
        """Add a scalar or a vector to the main diagonal, in place."""
        square = self._leading_square()
        if square._window.transposed:  # the step needs C as it is stored, and both have the same diagonal
            square = square.T
        self._apply("add_diagonal", (value,), (), square)

    def free(self) -> None:
        """Give back its memory once earlier jobs are done with it. It and all its views become unusable."""
        resident = self._handle.resident
        if resident is not None and self._window.rect.shape != resident.layout.shape:
            raise ValueError("a slice cannot be freed; free the whole Matrix")
        self._handle.free()

    def _as_operand(self, name: str) -> Operand:
        handle = self._handle
        handle.engine.check_usable()
        if self._operand is None or handle.resident is None:
            handle.storage()
            self._operand = Operand(handle, self._window, self._form, MatrixResult(handle.engine))
        return self._operand

    def _checked_output(self, out: Any) -> Operand:
        if isinstance(out, Op):
            raise TypeError("out cannot be an Op, which holds no values; pass an array")
        target = as_output(out)
        shape, dtype = target.form
        if shape != self.shape:
            raise ValueError(f"out must have shape {self.shape}, not {shape}")
        if not np.can_cast(self.dtype, dtype):
            raise TypeError(f"out has dtype {dtype}, which cannot safely hold {self.dtype}")
        return target

    def _is_same_view(self, other: "Matrix") -> bool:
        return self._handle is other._handle and self._window == other._window and self._form == other._form

    def _view(self, window: Window, form: Form) -> Self:
        rect, is_transposed = window
        look = look_of(form, is_transposed, self._look.is_slice or rect != self._window.rect)
        return type(self)(self._handle, window, look)

    def _run(self, invocation: Invocation) -> Any:
        engine = self._handle.engine
        return hand_over(BoundOps(invocation, engine), None, engine.run)

    def _with_an_axis(self) -> Self:
        """One element is seen as a vector."""
        return self if self._form.shape else self._view(self._window, Form((1,), self._form.dtype))

    def _leaves_to(self, other: object) -> bool:
        """Operators are left to an `Op`, which gives an op, and to NumPy-like host arrays, unless they are one number.

        Both define `__array_ufunc__`. So does CuPy, but its arrays should be read on their GPU.
        """
        kind = type(other)
        is_array = hasattr(kind, "__array_ufunc__") and not hasattr(kind, "__cuda_array_interface__")
        return is_array and kind is not Matrix and not _is_number(other)

    def _with_foreign(self, name: str, inputs: Sequence[Any]) -> Any:
        if any(isinstance(each, Op) for each in inputs):
            return NotImplemented
        if name == "matmul" and any(map(is_plain_array, inputs)):
            factors = [each._as_operand("the matrix") if each is self else each for each in inputs]
            return product_as_array(self._handle.engine, *factors)
        return OPERATORS[name](*map(_downloaded, inputs))

    def _constant(self, array: NDArray[Any]) -> "Matrix":
        form = Form(array.shape, array.dtype)
        return new_matrix(self._handle.engine, form, array.reshape(form.matrix_shape))

    def _as_exponents(self) -> Self:
        if (self < 0).any():
            raise negative_power()
        return self

    def _multiply(self, a: Any, b: Any) -> Any:
        if type(a) is not type(b) or (dtype := a._form.dtype) != b._form.dtype or dtype.kind not in "fc":
            return super()._multiply(a, b)
        if a._handle is b._handle and is_gram_matrix(a._window, a._form, b._window, b._form):
            return self._apply("syrk", (a,), ("full", "N"))
        return self._apply("matmul", (a, b))._handed_over()

    def _apply(
        self, name: str, inputs: Sequence[Any], flags: tuple[Hashable, ...] = (), target: "Matrix | None" = None
    ) -> "Matrix":
        """Put the operation on the tape, with `target` or a new Matrix as its output. Every loop lives in here."""
        engine = self._handle.engine
        key: list[Any] = [name, flags, None if target is None else target._look]
        matrices, windows, numbers = [], [], []
        for each in inputs:
            if type(each) is Matrix and (handle := each._handle).engine is engine:
                key.append(each._look)
                matrices.append(handle.resident or handle.storage())
                windows.append(each._window)
            elif type(each) in PLAIN_NUMBERS:
                key.append(type(each))
                numbers.append(each)
            else:
                return self._apply_to_any(name, inputs, flags, target)
        operator, names, layout, window, look = engine.tape.operators.get(tuple(key)) or new_operator(engine, *key)
        scalars: dict[str, complex] = {}
        for number in numbers:
            scalars[names[len(scalars)]] = scalar("a scalar", number, operator.precision)
        if target is None:
            handle = ResidentHandle(engine, resident := Resident(layout))
            target, holder = Matrix(handle, window, look), weakref.ref(handle)
        else:
            resident, holder = target._handle.storage(), None
        matrices.append(resident)
        windows.append(target._window)
        engine.tape.record((operator, matrices, windows, scalars, holder))
        return target

    def _apply_to_any(
        self, name: str, inputs: Sequence[Any], flags: tuple[Hashable, ...], target: "Matrix | None"
    ) -> "Matrix":
        """An operation that reads anything else runs at once and is waited for: the caller may change that next."""
        arguments = [as_argument("an operand", each) for each in inputs]
        invocation = invoke(
            name, arguments, flags, None if target is None else target._as_operand("the matrix"), target
        )
        if target is None:
            target = cast(Matrix, MatrixResult(self._handle.engine).make(invocation.signature.results[-1])[1])
            invocation = invocation.into(target._as_operand("the result"), target)
        self._run(invocation)
        return target

    def _handed_over(self) -> Any:
        return self if self._form.shape else self.get()[()]


class MatrixResult(ResidentResult):
    """A new result is a `Matrix` of this engine."""

    def __init__(self, engine: Engine) -> None:
        self.engine = engine

    def make(self, result: Result) -> tuple[Storage, object]:
        resident = self.engine.residents.new(result.resident)
        return resident, Matrix(ResidentHandle(self.engine, resident), result.window, whole_look(result.form))


def _is_number(value: Any) -> bool:
    """Whether it is one of NumPy's scalars, or an array with no axes."""
    return is_plain_array(np.asarray(value) if isinstance(value, np.generic) else value) and not value.ndim


def _downloaded(value: Any) -> Any:
    return np.asarray(value) if isinstance(value, Matrix) else value


def new_matrix(engine: Engine, form: Form, values: NDArray[Any] | None) -> Matrix:
    """A Matrix that owns `values`, a C-ordered 2-D array, from now on. Without `values` it is all zeros."""
    engine.check_usable()
    resident = engine.residents.new(Layout(form.matrix_shape, form.dtype, "stored"), values)
    return Matrix(ResidentHandle(engine, resident), whole(form), whole_look(form))
