"""Transposes and slices, for the objects that are a window on a matrix."""

import math
import operator
from types import EllipsisType, NoneType
from typing import Any, Self

from blasgraph.decompose.program import Form, Window
from blasgraph.decompose.rect import Rect
from blasgraph.decompose.view import DType
from blasgraph.frontend.matrix.indices import is_whole_number
from blasgraph.frontend.operands.operand import OperandSource

_ALL = slice(None)


class Sliceable(OperandSource):
    _window: Window
    _form: Form

    @property
    def shape(self) -> tuple[int, ...]:
        """The length of each axis."""
        return self._form.shape

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self._form.shape)

    @property
    def size(self) -> int:
        """The number of elements."""
        return math.prod(self._form.shape)

    @property
    def dtype(self) -> DType:
        """The type of the elements."""
        return self._form.dtype

    @property
    def T(self) -> Self:
        """The transpose, as a view. As in NumPy, a vector is its own transpose."""
        (rect, is_transposed), (shape, dtype) = self._window, self._form
        return self._view(Window(rect, not is_transposed), Form(shape[::-1], dtype)) if len(shape) > 1 else self

    @property
    def mT(self) -> Self:
        """The transpose of a matrix, as a view. As in NumPy, a vector has none."""
        if self.ndim < 2:
            raise ValueError(f"mT needs two axes, and the shape is {self.shape}")
        return self.T

    def __getitem__(self, key: Any) -> Any:
        subject, parts = self._index(key)
        return subject._slice(parts)

    def _view(self, window: Window, form: Form) -> Self:
        """Another window on the same matrix."""
        raise NotImplementedError

    def _index(self, key: Any) -> tuple[Self, list[Any]]:
        """The object to index, and one index for each of its axes. `None` turns a vector into a row or a column."""
        if type(key) is slice and self._form.shape:
            return self, [key, _ALL][: len(self._form.shape)]
        parts, ndim = list(key) if isinstance(key, tuple) else [key], len(self._form.shape)
        kinds = list(map(type, parts))
        if ndim == 2 and NoneType in kinds:
            raise IndexError("None adds an axis only to a vector; for a column, write m[:, j][:, None]")
        if ndim == 1 and NoneType in kinds:
            column = self._view(self._window, Form(self._form.matrix_shape, self._form.dtype))
            parts[axis := kinds.index(NoneType)] = _ALL
            return (column if axis else column.T)._index(tuple(parts))
        gaps = kinds.count(EllipsisType)
        if len(parts) - gaps > ndim or gaps > 1:
            raise IndexError(f"too many indices for shape {self.shape}")
        gap = kinds.index(EllipsisType) if gaps else len(parts)
        parts[gap : gap + gaps] = [_ALL] * (ndim - len(parts) + gaps)
        return self, parts

    def _select(self, parts: list[Any]) -> Self:
        """The view for slices and whole numbers. It lacks the axes that have a number."""
        singles = [axis for axis, part in enumerate(parts) if type(part) is not slice and is_whole_number(part)]
        for axis in singles:
            index, length = operator.index(parts[axis]), self._form.shape[axis]
            if not -length <= index < length:
                raise IndexError(f"index {index} is out of bounds for axis {axis} with length {length}")
            parts[axis] = slice(index % length, index % length + 1)
        part = self._slice(parts)
        if not singles:
            return part
        (rect, is_transposed), (shape, dtype) = part._window, part._form
        lengths = tuple([length for axis, length in enumerate(shape) if axis not in singles])
        return self._view(Window(rect, is_transposed if singles[-1] else not is_transposed), Form(lengths, dtype))

    def _slice(self, parts: list[Any]) -> Self:
        (whole, is_transposed), (shape, dtype) = self._window, self._form
        starts, lengths = [0, 0], [1, 1]  # a vector is one column
        for axis, part in enumerate(parts):
            if type(part) is not slice:
                raise TypeError(f"{self!r} takes only slices, such as m[2:3, :], not {part!r}")
            start, stop, step = part.indices(shape[axis])
            if step != 1:
                raise ValueError(f"a slice must have a step of 1, not {step}")
            starts[axis], lengths[axis] = start, stop - start if stop > start else 0
        down, across = (1, 0) if is_transposed else (0, 1)
        top, left = whole.top + starts[down], whole.left + starts[across]
        window = Window(Rect(top, top + lengths[down], left, left + lengths[across]), is_transposed)
        return self._view(window, Form(tuple(lengths[: len(shape)]), dtype))
