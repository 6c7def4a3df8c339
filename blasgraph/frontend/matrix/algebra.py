"""The operators, reductions and indexing that a `Matrix` and an `Op` share.

Each passes rows of the table of operations to `_apply`. There a Matrix records them, and an Op makes further ops.
"""

import math
import numbers
import operator
import warnings
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple
from numpy.typing import DTypeLike, NDArray

from blasgraph.decompose.kinds.taking import negative_power
from blasgraph.decompose.view import BOOL, INT64, DType
from blasgraph.frontend.matrix.indices import checked_indices, is_whole_number
from blasgraph.frontend.matrix.slicing import Sliceable
from blasgraph.frontend.operands.arrays import as_operand
from blasgraph.frontend.operands.conversion import as_number
from blasgraph.frontend.operands.operand import Operand, are_transposes
from blasgraph.frontend.operands.precision import matrix_dtype, promoted
from blasgraph.frontend.operations.flags import boolean
from blasgraph.scheduler.runtime.storage.host import HostArray

_NUMBERS = int, float, np.number, np.bool_, numbers.Complex
PLAIN_NUMBERS = frozenset({bool, int, float, complex, *(np.dtype(char).type for char in "?bBhHiIlLqQefdFD")})

OPERATORS: dict[str, Callable[[Any, Any], Any]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": operator.truediv,
    "power": operator.pow,
    "matmul": operator.matmul,
    "bitwise_and": operator.and_,
    "bitwise_or": operator.or_,
    "bitwise_xor": operator.xor,
    "equal": operator.eq,
    "not_equal": operator.ne,
    "less": operator.lt,
    "less_equal": operator.le,
    "greater": operator.gt,
    "greater_equal": operator.ge,
}
"""Python's binary operators, by the names of their ufuncs."""


def _operator(operation: str, *, reflected: bool = False) -> Callable[["Algebra", Any], Any]:
    def operate(self: "Algebra", other: Any) -> Any:
        inputs = (other, self) if reflected else (self, other)
        if type(other) is not type(self) and type(other) not in PLAIN_NUMBERS:
            if other is None or isinstance(other, str):
                return NotImplemented
            if self._leaves_to(other):
                return self._with_foreign(operation, inputs)
        if operation == "power":
            inputs = self._checked_power(*inputs)
        return self._multiply(*inputs) if operation == "matmul" else self._apply(operation, inputs)

    return operate


def _reduction(name: str, summary: str) -> Callable[..., Any]:
    def reduced(self: "Algebra", axis: Any = None, keepdims: bool = False, **from_numpy: Any) -> Any:
        if from_numpy:  # `numpy.sum(m)` calls `m.sum(axis=None, out=None)`, and has to give NumPy's own result
            return getattr(np.asarray(self), name)(axis=axis, keepdims=keepdims, **from_numpy)
        if name.startswith("arg") and isinstance(axis, tuple):
            raise TypeError(f"axis must be None or a whole number in {name}, not {axis!r}")
        return (self._mean(axis, keepdims) if name == "mean" else self._reduce(name, axis, keepdims))._handed_over()

    return _documented(reduced, name, summary)


def _spread(name: str, summary: str) -> Callable[..., Any]:
    def spread(self: "Algebra", axis: Any = None, *, ddof: float = 0, keepdims: bool = False, **from_numpy: Any) -> Any:
        if from_numpy:
            return getattr(np.asarray(self), name)(axis=axis, ddof=ddof, keepdims=keepdims, **from_numpy)
        if not isinstance(ddof, numbers.Real):
            raise TypeError(f"ddof must be a real number, not {ddof!r}")
        variance = self._reduce("squared_deviations", axis, keepdims) / max(0.0, self._count(axis) - float(ddof))
        return (variance._apply("sqrt", (variance,)) if name == "std" else variance)._handed_over()

    return _documented(spread, name, f"{summary} It divides by the number of elements less `ddof`.")


def _documented(method: Callable[..., Any], name: str, summary: str) -> Callable[..., Any]:
    method.__name__ = method.__qualname__ = name
    method.__doc__ = (
        f"{summary} `axis` and `keepdims` are NumPy's.\n\n"
        "An Op gives an Op. A Matrix gives a Matrix at once; or, if no axis is left, waits and gives a NumPy scalar."
    )
    return method


class Algebra(Sliceable):
    __add__, __radd__ = _operator("add"), _operator("add", reflected=True)
    __sub__, __rsub__ = _operator("subtract"), _operator("subtract", reflected=True)
    __mul__, __rmul__ = _operator("multiply"), _operator("multiply", reflected=True)
    __truediv__, __rtruediv__ = _operator("divide"), _operator("divide", reflected=True)
    __pow__, __rpow__ = _operator("power"), _operator("power", reflected=True)
    __matmul__, __rmatmul__ = _operator("matmul"), _operator("matmul", reflected=True)
    __and__, __rand__ = _operator("bitwise_and"), _operator("bitwise_and", reflected=True)
    __or__, __ror__ = _operator("bitwise_or"), _operator("bitwise_or", reflected=True)
    __xor__, __rxor__ = _operator("bitwise_xor"), _operator("bitwise_xor", reflected=True)
    __lt__, __le__, __gt__, __ge__ = map(_operator, ("less", "less_equal", "greater", "greater_equal"))
    __eq__, __ne__ = map(_operator, ("equal", "not_equal"))
    __hash__ = object.__hash__

    sum = _reduction("sum", "The sum along an axis, or of all elements.")
    mean = _reduction("mean", "The mean along an axis, or of all elements.")
    max = _reduction("max", "The largest along an axis, or of all elements; NaN if any is NaN.")
    min = _reduction("min", "The smallest along an axis, or of all elements; NaN if any is NaN.")
    argmax = _reduction("argmax", "The index of the first largest element, or of the first NaN.")
    argmin = _reduction("argmin", "The index of the first smallest element, or of the first NaN.")
    any = _reduction("any", "Whether any element is not zero, along an axis or at all.")
    all = _reduction("all", "Whether no element is zero, along an axis or at all.")
    var = _spread("var", "The variance along an axis, or of all elements.")
    std = _spread("std", "The standard deviation along an axis, or of all elements.")

    def __neg__(self) -> Any:
        return self._apply("negative", (self,))

    def __pos__(self) -> Any:
        return self.astype(self.dtype)

    def __abs__(self) -> Any:
        return self._apply("absolute", (self,))

    def __invert__(self) -> Any:
        return self._apply("invert", (self,))

    def __getitem__(self, key: Any) -> Any:
        """Whole numbers and slices give a view. A vector of indices gives a copy of those rows or columns."""
        subject, parts = self._index(key)
        if type(key) is slice:
            return subject._slice(parts)
        picked = [axis for axis, part in enumerate(parts) if type(part) is not slice and not is_whole_number(part)]
        if not picked:
            return subject._select(parts)._handed_over()
        if len(picked) > 1:
            raise TypeError("only one axis can take a vector of indices; for a block, write m[rows][:, columns]")
        (axis,) = picked
        indices, parts[axis] = parts[axis], slice(None)
        subject = subject._select(parts)
        return subject._take(indices, min(axis, subject.ndim - 1))

    @property
    def real(self) -> Any:
        """The real part. That of a real matrix is the matrix itself, and any other is a copy."""
        return self._apply("real", (self,)) if self.dtype.kind == "c" else self

    @property
    def imag(self) -> Any:
        """The imaginary part, as a copy."""
        return self._apply("imag", (self,))

    def conj(self) -> Any:
        """The complex conjugate. As in NumPy, a real matrix is returned as it is, and not copied."""
        return self._apply("conjugate", (self,)) if self.dtype.kind == "c" else self

    def astype(self, dtype: DTypeLike) -> Any:
        """A copy in bool, int64, float32, float64, complex64 or complex128, made on the devices."""
        wanted = matrix_dtype("dtype", dtype)
        if drops_a_part := self.dtype.kind == "c" and wanted.kind not in "bc":
            warnings.warn(f"astype({wanted}) discards the imaginary part", np.exceptions.ComplexWarning, 2)
        return self._apply("real" if drops_a_part else "astype", (self,), (wanted,))

    def norm(self, axis: int | None = None) -> Any:
        """The Frobenius norm; or the 2-norm of each column (`axis=0`) or row (`axis=1`), as `sum` would give it."""
        if axis is not None and axis not in range(-self.ndim, self.ndim):
            raise ValueError(f"axis must be None or from {-self.ndim} to {self.ndim - 1}, not {axis!r}")
        return self._reduce("norm", axis, keepdims=False)._handed_over()

    def diagonal(self) -> Any:
        """A copy of the main diagonal."""
        return self._apply("diagonal", (self._leading_square(),))

    def trace(self) -> Any:
        """The sum of the main diagonal."""
        return self.diagonal().sum()

    def _multiply(self, a: Any, b: Any) -> Any:
        """`a @ b`. A matrix times its own transpose takes only a triangle's flops."""
        left, right = as_argument("an operand", a), as_argument("an operand", b)
        if not (type(left) is Operand and type(right) is Operand and left.form.shape and right.form.shape):
            raise ValueError("@ needs matrices or vectors; multiply by a scalar with *")
        dtype = promoted(left.form.dtype, right.form.dtype)
        if left.parent is right.parent and are_transposes(left, right):
            return self._apply("syrk", (widened(a, left, dtype),), ("full", "N"))
        return self._apply("matmul", (widened(a, left, dtype), widened(b, right, dtype)))._handed_over()

    def _checked_power(self, base: Any, exponent: Any) -> tuple[Any, Any]:
        """The operands to use. As NumPy does, this refuses a negative power of an integer."""
        if type(exponent) is float or (type(exponent) is int and exponent >= 0):
            return base, exponent
        if _kind_of(exponent) != "i" or _kind_of(base) not in "biu":
            return base, exponent
        if isinstance(exponent, int | np.generic | np.ndarray):
            if np.any(np.less(exponent, 0)):
                raise negative_power()
            return base, exponent
        if not isinstance(exponent, Algebra):
            exponent = self._apply("astype", (exponent,), (INT64,))
        return base, exponent._as_exponents()

    def _reduce(self, name: str, axis: Any, keepdims: bool) -> Any:
        shape, rest = self._form.shape, self
        axes = _axes(axis, len(shape))
        if shape and not axes:
            return self._reduce_each(name)
        if len(axes) == 2 and min(shape) > 1:  # the longer axis goes first, which leaves the least for the second call
            rest = self._apply(name, (self,), ((int(shape[0] <= shape[1]),), True, True))
        return self._apply(name, (rest,), (axes, boolean("keepdims", keepdims)))

    def _reduce_each(self, name: str) -> Any:
        """With `axis=()`, each element is reduced by itself."""
        if name == "squared_deviations":
            values = self.astype(promoted(self.dtype))
            return abs(values - values)
        if name in ("any", "all"):
            return self.astype(BOOL)
        return self.astype(INT64 if name == "sum" and self.dtype == BOOL else self.dtype)

    def _mean(self, axis: Any, keepdims: bool) -> Any:
        terms = self.astype(np.float64) if self._form.dtype.kind == "i" else self  # a sum of integers may wrap round
        return terms._reduce("sum", axis, keepdims) / self._count(axis)

    def _count(self, axis: Any) -> int:
        shape = self._form.shape
        return math.prod(map(shape.__getitem__, _axes(axis, len(shape))))

    def _take(self, indices: Any, axis: int) -> Any:
        """Indices that the host holds are checked now. The step checks any others."""
        indices, are_checked = checked_indices(indices, self._form.shape[axis])
        if isinstance(indices, np.ndarray):
            indices = self._constant(indices)
        maker = indices if isinstance(indices, Algebra) and self._leaves_to(indices) else self
        return maker._apply("take", (self, indices), (axis, are_checked))

    def _leading_square(self) -> Any:
        if self.ndim != 2:
            raise ValueError(f"{'a vector' if self.ndim else 'a scalar'} has no diagonal")
        side = min(self.shape)
        return self[:side, :side]

    def _leaves_to(self, other: object) -> bool:
        """Whether an operator with `other` gives something other than an object of this class."""
        return False

    def _with_foreign(self, name: str, inputs: Sequence[Any]) -> Any:
        """Such an operator."""
        raise NotImplementedError

    def _apply(self, name: str, inputs: Sequence[Any], flags: tuple[Hashable, ...] = ()) -> Any:
        """The result of an operation on the caller's objects, as an object of this class."""
        raise NotImplementedError

    def _constant(self, array: NDArray[Any]) -> Any:
        """An object of this class that owns a new C-ordered array, and has its dtype."""
        raise NotImplementedError

    def _as_exponents(self) -> Any:
        """The same integers. If any is negative, that raises as soon as it can be known."""
        raise NotImplementedError

    def _handed_over(self) -> Any:
        """What the caller gets for it, if it is a result that may have no axes."""
        return self


def widened(value: Any, operand: Operand, dtype: DType) -> Any:
    """A factor, converted by a map if it is on the devices. Others are converted on their way there."""
    if not isinstance(value, Algebra):
        return operand
    if operand.form.dtype == dtype or isinstance(operand.source, HostArray):
        return value
    is_turned = operand.window.transposed and value.ndim == 2  # a map is quickest in the order in which its input lies
    return value.T.astype(dtype).T if is_turned else value.astype(dtype)


def _kind_of(value: Any) -> str:
    if isinstance(value, Algebra):
        return value._form.dtype.kind
    argument = as_argument("an operand", value)
    if type(argument) is Operand:
        return argument.form.dtype.kind
    return "i" if isinstance(argument, int) else np.asarray(argument).dtype.kind


def _axes(axis: Any, ndim: int) -> tuple[int, ...]:
    if axis is None:
        return tuple(range(ndim))
    try:
        return (axis,) if type(axis) is int and 0 <= axis < ndim else normalize_axis_tuple(axis, ndim)
    except TypeError:
        raise TypeError(f"axis must be None, a whole number or a tuple of them, not {axis!r}") from None


def as_argument(name: str, value: Any) -> Operand | Any:
    """A number, if the value is a scalar of any kind; else an operand."""
    if isinstance(value, Algebra | Operand):
        return value._as_operand(name) if isinstance(value, Algebra) else value
    value = as_number(name, value)
    return value if isinstance(value, _NUMBERS) else as_operand(name, value)
