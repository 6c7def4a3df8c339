"""Matrices that stay on a scheduler's devices between jobs."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from numpy.typing import NDArray

from blasgraph.decompose import equations
from blasgraph.decompose.program import MatrixInfo, Program
from blasgraph.decompose.rect import Rect
from blasgraph.decompose.step import DType
from blasgraph.decompose.view import View
from blasgraph.frontend.conversion import as_ndarray
from blasgraph.frontend.op import Arguments, Op
from blasgraph.frontend.operands import Operand, OperandSource, as_operand, as_output
from blasgraph.frontend.tasks import check_resident, claim
from blasgraph.scheduler.runtime.homes import NewArray
from blasgraph.scheduler.runtime.resident import Resident
from blasgraph.scheduler.runtime.task import Task

if TYPE_CHECKING:
    from blasgraph.frontend.scheduler import Scheduler


class Matrix(OperandSource):
    """A matrix or vector whose tiles stay on the devices, and spill to host memory when they must.

    It comes from `Scheduler.put`, `Scheduler.zeros`, or a routine that has a Matrix operand. `T` and slices are
    views. Everything that reads or writes it takes its turn among the scheduler's jobs.
    """

    def __init__(self, scheduler: "Scheduler", operand: Operand) -> None:
        assert isinstance(operand.storage, Resident)
        self._scheduler, self._operand, self._resident = scheduler, operand, operand.storage

    @property
    def shape(self) -> tuple[int, ...]:
        return self._operand.shape

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def dtype(self) -> DType:
        return self._resident.dtype

    @property
    def T(self) -> "Matrix":
        if self._operand.vector:
            return self
        return Matrix(self._scheduler, self._operand._replace(transposed=not self._operand.transposed))

    def __repr__(self) -> str:
        return f"<Matrix, shape {self.shape}, {self.dtype}>"

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, key: Any) -> "Matrix":
        rows, cols = (*self._ranges(key), (0, 1))[:2]
        rect = View("", self._operand.rect, self._operand.transposed).block(rows, cols).rect
        return Matrix(self._scheduler, self._operand._replace(rect=rect))

    def __setitem__(self, key: Any, value: Any) -> None:
        target = self[key]
        if isinstance(value, int | float | complex):  # like NumPy, Python's scalars take on the matrix's precision
            value = np.asarray(value, np.result_type(value, self.dtype))
        if isinstance(value, np.ndarray | np.generic | list | tuple | range):
            value = as_ndarray("the value", value)
            try:
                value = np.broadcast_to(value, target.shape)
            except ValueError:
                raise ValueError(
                    f"a value of shape {value.shape} does not fit a slice of shape {target.shape}"
                ) from None
        self._scheduler.run(copy_op("the value", value, target))

    def copy(self) -> "Matrix":
        duplicate: Matrix = self._scheduler.run(copy_op("the matrix", self, None))
        return duplicate

    def get(self, out: NDArray[Any] | None = None) -> NDArray[Any]:
        """Its values in a new C-ordered array, or in `out`."""
        operand = self._as_operand("the matrix")
        if out is not None and not isinstance(out, np.ndarray):
            raise TypeError(f"out must be a NumPy array, not {type(out).__name__}")
        array = np.empty(self.shape, self.dtype) if out is None else out
        target = as_output(array)
        if array.shape != self.shape:
            raise ValueError(f"out must have shape {self.shape}, not {array.shape}")
        if not np.can_cast(self.dtype, array.dtype):
            raise TypeError(f"out has dtype {array.dtype}, which cannot safely hold {self.dtype}")

        def deliver() -> None:
            values = self._resident.array[operand.rect.slices]
            np.copyto(array, (values.T if operand.transposed else values).reshape(self.shape))

        if array.size:
            fetch = self._task(operand.rect, deliver, writes=False)
            fetch = fetch._replace(
                program=fetch.program._replace(fetches=(View("A", operand.rect),)),
                homes={**fetch.homes, "C": NewArray(array)},
                claims=[*fetch.claims, claim("C", target, target.rect, reads=False, writes=True)],
            )
            self._scheduler._engine.submit(fetch, wait=True).result()
        return array

    def __array__(self, dtype: DType | None = None, copy: bool | None = None) -> NDArray[Any]:
        if copy is False:
            raise ValueError("a Matrix is on the devices, and cannot become an array without a copy")
        return self.get() if dtype is None else self.get().astype(dtype, copy=False)

    def diagonal(self) -> NDArray[Any]:
        """The main diagonal as a NumPy array. Nothing else is downloaded."""
        if self.ndim != 2:
            raise ValueError("a vector has no diagonal")
        side = min(self.shape)
        return self[:side, :side]._summarise("diagonal")

    def norm(self, axis: int | None = None) -> Any:
        """The Frobenius norm; or as a NumPy array the 2-norm of each column (`axis=0`) or row (`axis=1`)."""
        if axis is not None and axis not in range(-self.ndim, self.ndim):
            raise ValueError(f"axis must be None or from {-self.ndim} to {self.ndim - 1}, not {axis!r}")
        if axis is not None and self.ndim == 2:
            return (self if axis % 2 else self.T)._summarise("norm").real.copy()
        whole = Matrix(self._scheduler, self._operand._replace(vector=False))
        lengths = (whole if whole.shape[0] <= whole.shape[1] else whole.T)._summarise("norm").real
        total = np.nan if np.isnan(lengths).any() else np.hypot.reduce(lengths, dtype=np.float64, initial=0.0)
        return lengths.dtype.type(total)

    def free(self) -> None:
        """Give back its memory once earlier jobs are done with it. It and all its views become unusable."""
        resident = self._resident
        if not resident.freed:
            if self._operand.rect.shape != resident.shape:
                raise ValueError("a slice cannot be freed; free the whole Matrix")
            task = self._task(self._operand.rect, resident.release, writes=True)
            self._scheduler._engine.submit(task, wait=True)
            resident.freed = True

    def _as_operand(self, name: str) -> Operand:
        self._scheduler._engine.check_usable()
        check_resident(self._resident, self._scheduler._engine.fleet)
        return self._operand._replace(kin=self)

    def _summarise(self, kind: Literal["norm", "diagonal"]) -> NDArray[Any]:
        result = np.empty(self.shape[0], self.dtype)
        call = Arguments(kind, {"a": self}, result)
        steps = equations.summary(kind, call.dtype, call.matrix("a"), call.result(len(result), 1, vector=True))
        self._scheduler.run(Op(call, steps))
        return result

    def _task(self, rect: Rect, finish: Callable[[], None], *, writes: bool) -> Task:
        """A job with no steps, which takes its turn at the matrix and then calls `finish`."""
        resident = self._resident
        program = Program((), (MatrixInfo("A", resident.shape, resident.dtype, resident.location),))
        claims = [claim("A", self._operand, rect, reads=not writes, writes=writes)]
        return Task(program, (), {"A": resident}, {}, claims, finish)

    def _ranges(self, key: Any) -> list[tuple[int, int]]:
        parts = list(key) if isinstance(key, tuple) else [key]
        gaps = [position for position, part in enumerate(parts) if part is Ellipsis] or [len(parts)]
        given = [part for part in parts if part is not Ellipsis]
        if len(given) > self.ndim or len(gaps) > 1:
            raise IndexError(f"too many indices for a Matrix of shape {self.shape}")
        given[gaps[0] : gaps[0]] = [slice(None)] * (self.ndim - len(given))
        ranges = []
        for part, length in zip(given, self.shape, strict=True):
            if not isinstance(part, slice):
                raise TypeError(f"a Matrix takes only slices, such as m[2:3, :], not {part!r}")
            start, stop, step = part.indices(length)
            if step != 1:
                raise ValueError(f"a slice of a Matrix must have a step of 1, not {step}")
            ranges.append((start, max(start, stop)))
        return ranges


def copy_op(name: str, source: Any, out: Any) -> Op:
    """An op that copies any operand into a new result, or into `out`, rounding it as NumPy's assignment would."""
    operand = as_operand(name, source)
    if out is not None and operand.shape != out.shape:
        raise ValueError(f"{name} has shape {operand.shape}, and does not fit a slice of shape {out.shape}")
    if out is not None and not np.can_cast(operand.storage.dtype, out.dtype, "same_kind"):
        raise TypeError(f"{name} is {operand.storage.dtype}, and does not fit a Matrix of {out.dtype}")
    call = Arguments("copy", {"a": source}, out, None if out is None else out.dtype)
    a = call.matrix_or_column("a")
    return Op(call, equations.copy(call.dtype, a, call.result(*a.shape, vector=call.operands["a"].vector)))
