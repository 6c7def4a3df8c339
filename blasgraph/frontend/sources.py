"""The sources of operands that are not a caller's array: placeholders, resident matrices and new results."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from blasgraph.decompose.program import Layout
from blasgraph.decompose.view import DType
from blasgraph.scheduler.runtime.engine import Engine
from blasgraph.scheduler.runtime.storage.host import HostArray, dense_layout
from blasgraph.scheduler.runtime.storage.interface import Storage
from blasgraph.scheduler.runtime.storage.resident import Resident


class Form(NamedTuple):
    """An operand's shape as the caller sees it, and its dtype."""

    shape: tuple[int, ...]
    dtype: DType

    @property
    def is_vector(self) -> bool:
        return len(self.shape) == 1

    @property
    def matrix_shape(self) -> tuple[int, int]:
        """A vector is one column, and a scalar one element."""
        shape = self.shape
        return (shape[0], shape[1]) if len(shape) == 2 else (shape[0] if shape else 1, 1)


@dataclass(frozen=True, eq=False)
class AbsentMatrix:
    """The source of a placeholder and its views. It has a layout and no data."""

    layout: Layout


class ResidentHandle:
    """Matrices and ops hold their storage through this, so that `free` can take it from all of them at once."""

    __slots__ = "engine", "resident"

    def __init__(self, engine: Engine, resident: Resident) -> None:
        self.engine = engine
        self.resident: Resident | None = resident

    def storage(self) -> Resident:
        if (resident := self.resident) is None:
            raise ValueError("a Matrix is used after free()")
        return resident

    def free(self) -> None:
        """Jobs that use the storage keep it until they end. A finalizer may call this, so it takes no lock."""
        resident, self.resident = self.resident, None
        if resident is not None:
            self.engine.residents.do_not_recycle(resident)


class ResultType(ABC):
    """The kind of object in which a routine returns a new result."""

    rank: int
    """Among the types that a routine's operands ask for, the highest wins."""

    @abstractmethod
    def layout(self, form: Form) -> Layout: ...

    @abstractmethod
    def make(self, form: Form, layout: Layout, zeroed: bool) -> tuple[Storage, object]:
        """The storage to write to, and the object to give the caller."""


def computed_layout(form: Form) -> Layout:
    """The layout of a new result which stays on the devices."""
    return Layout(form.matrix_shape, form.dtype, "computed", blank=True)


class _NumPyResult(ResultType):
    rank = -1

    def layout(self, form: Form) -> Layout:
        return _new_array_layout(form)

    def make(self, form: Form, layout: Layout, zeroed: bool) -> tuple[Storage, object]:
        array = (np.zeros if zeroed else np.empty)(form.shape, form.dtype)
        return HostArray(array.reshape(layout.shape)), array


@lru_cache(256)
def _new_array_layout(form: Form) -> Layout:
    return dense_layout(form.matrix_shape, form.dtype)._replace(blank=True)


NUMPY_RESULT = _NumPyResult()


@dataclass(eq=False, slots=True)
class NewResult:
    """The result of an op without `out`. Each job that runs the op makes it anew."""

    type: ResultType
    form: Form
    zeroed: bool
    """It must start as zeros, because a part of it is never written."""
