"""Everything that can be an operand, reduced to one form: a rectangle of some storage."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, NamedTuple, cast

import numpy as np
import pyopencl as cl
import pyopencl.array as cl_array
from numpy.typing import DTypeLike

from blasgraph.decompose.rect import Rect
from blasgraph.decompose.step import DType
from blasgraph.frontend.conversion import as_ndarray, check_within_buffer
from blasgraph.frontend.flags import boolean, check_shape
from blasgraph.frontend.precision import check_convertible
from blasgraph.scheduler.limits import MAX_SIDE
from blasgraph.scheduler.runtime.homes import DeviceArray, HostArray
from blasgraph.scheduler.runtime.resident import Resident


@dataclass(frozen=True, eq=False)
class Placeholder:
    """A shape with no data. It can be planned and simulated, but not run."""

    shape: tuple[int, ...]
    dtype: DType
    pinned: bool


def placeholder(shape: int | tuple[int, ...], dtype: DTypeLike = "float64", *, pinned: bool = False) -> Placeholder:
    """Stands in for a C-ordered host array, ordinary or `pinned`, in an op that is only to be planned."""
    lengths = check_shape(shape)
    check_dimensions("shape", lengths)
    check_convertible("the placeholder", np.dtype(dtype))
    return Placeholder(lengths, np.dtype(dtype), boolean("pinned", pinned))


@dataclass(frozen=True, eq=False)
class Unborn:
    """The result of an op without `out`. Each job that runs the op makes it anew."""

    dtype: DType
    zeroed: bool
    """Part of it is never written."""


Storage = HostArray | DeviceArray | Resident | Placeholder | Unborn


class Operand(NamedTuple):
    storage: Storage
    rect: Rect
    transposed: bool = False
    vector: bool = False
    """The caller sees this column as 1-D."""
    kin: "cl_array.Array | OperandSource | None" = None
    """The pyopencl array or `Matrix` that results computed from it are to be like."""

    @property
    def matrix_shape(self) -> tuple[int, int]:
        rows, cols = self.rect.shape
        return (cols, rows) if self.transposed else (rows, cols)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.matrix_shape[:1] if self.vector else self.matrix_shape


class OperandSource(ABC):
    """One of blasgraph's own objects that can stand as an operand."""

    @abstractmethod
    def _as_operand(self, name: str) -> Operand: ...


def as_operand(name: str, value: Any) -> Operand:
    if type(value) is not np.ndarray:
        if isinstance(value, OperandSource):
            return value._as_operand(name)
        if isinstance(value, Placeholder):
            return Operand(value, Rect.whole(*matrix_shape(value.shape)), vector=len(value.shape) == 1)
        if isinstance(value, cl_array.Array):
            return _device_operand(name, value)
        value = as_ndarray(name, value)
    check_convertible(name, value.dtype)
    check_dimensions(name, value.shape)
    array = value[:, None] if value.ndim == 1 else value.view()  # whose shape nobody else can change
    transposed = _is_column_major(array.shape, array.strides)
    array = array.T if transposed else array
    return Operand(HostArray(array), Rect.whole(*array.shape), transposed, value.ndim == 1)


def as_output(value: Any) -> Operand:
    if not isinstance(value, np.ndarray | cl_array.Array | OperandSource | Placeholder):
        raise TypeError(f"out must be a NumPy array, a Matrix or a pyopencl array, not {type(value).__name__}")
    out = as_operand("out", value)
    if isinstance(out.storage, HostArray | DeviceArray):
        if not out.storage.writable:
            raise ValueError("out is read-only")
        if out.storage.extent.overlaps_itself():
            raise ValueError("out has elements that share memory, as a broadcast array does")
    return out


def matrix_shape(shape: tuple[int, ...]) -> tuple[int, int]:
    return shape[0], shape[1] if len(shape) == 2 else 1


def check_dimensions(name: str, shape: tuple[int, ...]) -> None:
    if len(shape) not in (1, 2):
        raise ValueError(f"{name} must be a matrix or a vector, not {len(shape)}-dimensional with shape {shape}")
    if max(shape) > MAX_SIDE:
        raise ValueError(f"{name} has shape {shape}, and a side may be {MAX_SIDE:,} at most; split it")


def _device_operand(name: str, value: cl_array.Array) -> Operand:
    check_convertible(name, value.dtype)
    check_dimensions(name, value.shape)
    shape, strides = matrix_shape(value.shape), (*value.strides, 0)[:2]
    transposed = _is_column_major(shape, strides)
    if transposed:
        shape, strides = shape[::-1], strides[::-1]
    storage: Storage
    if not value.size:  # it has no buffer
        storage = HostArray(np.empty(shape, value.dtype))
    elif isinstance(value.base_data, cl.MemoryObjectHolder):  # a pooled buffer serves as well as a plain one
        check_within_buffer(name, value)
        storage = DeviceArray(cast(cl.Buffer, value.base_data), value.offset, shape, strides, value.dtype)
    else:
        raise TypeError(f"{name} is in shared virtual memory; pass a pyopencl array that is backed by a buffer")
    return Operand(storage, Rect.whole(*shape), transposed, len(value.shape) == 1, kin=value)


def _is_column_major(shape: tuple[int, ...], strides: tuple[int, ...]) -> bool:
    return min(shape) > 1 and 0 < abs(strides[0]) < abs(strides[1])
