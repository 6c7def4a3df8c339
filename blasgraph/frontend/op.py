"""A routine call that has been checked but not run."""

from collections.abc import Mapping
from itertools import count
from typing import Any

import pyopencl.array as cl_array

from blasgraph.decompose.equations import Equations
from blasgraph.decompose.rect import Rect
from blasgraph.decompose.step import DType, Scalar, Symbol
from blasgraph.decompose.view import View
from blasgraph.frontend import flags
from blasgraph.frontend.operands import Operand, OperandSource, Unborn, as_operand, as_output, matrix_shape
from blasgraph.frontend.precision import precision_of

_serial_numbers = count()


class Op(OperandSource):
    """What the routines of `blasgraph.lazy` return. Submit it to a scheduler, or use it as an operand of another."""

    def __init__(self, call: "Arguments", equations: Equations) -> None:
        self._routine, self._equations, self._dtype = call.routine, equations, call.dtype
        self._operands, self._scalars, self._out = call.operands, call.scalars, call.out
        self._parents = call.parents
        self._serial = next(_serial_numbers)
        self._submitted = False

    @property
    def shape(self) -> tuple[int, ...]:
        return self._operands["c"].shape

    @property
    def dtype(self) -> DType:
        return self._dtype

    def __repr__(self) -> str:
        return f"<Op {self._routine}, shape {self.shape}, {self.dtype}>"

    def __array__(self, dtype: object = None, copy: object = None) -> Any:
        raise TypeError("an Op holds no result; run it with Scheduler.run")

    def _as_operand(self, name: str) -> Operand:
        if self._submitted and self._out is not None:
            raise ValueError(
                f"{name} is an op with `out` that was already submitted, and would run again; pass its out"
            )
        return self._operands["c"]


class Arguments:
    """One call's arguments while they are checked. Matrices become views named "a", "b" and "c"."""

    def __init__(self, routine: str, inputs: Mapping[str, Any], out: Any, precision: DType | None = None) -> None:
        """With `precision`, the caller has checked the casts itself."""
        self.routine, self.out = routine, out
        self.parents = tuple(value for value in (*inputs.values(), out) if isinstance(value, Op))
        self.operands = {name: as_operand(name, value) for name, value in inputs.items()}
        self.scalars: dict[str, complex] = {}
        dtypes = {name: operand.storage.dtype for name, operand in self.operands.items()}
        if out is not None:
            self.operands["c"] = as_output(out)
        out_dtype = None if out is None else self.operands["c"].storage.dtype
        self.dtype = precision_of(dtypes, out_dtype) if precision is None else precision

    @property
    def is_complex(self) -> bool:
        return self.dtype.kind == "c"

    def matrix(self, name: str, trans: str = "N") -> View:
        """op(name), which must be 2-D."""
        operand = self.operands[name]
        if operand.vector:
            raise ValueError(f"{name} must be 2-dimensional, not of shape {operand.shape}")
        return self.transposed(View(name, Rect.whole(*operand.matrix_shape)), trans)

    def transposed(self, view: View, trans: str) -> View:
        return view if trans == "N" else view.H if trans == "C" and self.is_complex else view.T

    def square(self, name: str) -> View:
        view = self.matrix(name)
        if view.shape[0] != view.shape[1]:
            raise ValueError(f"{name} must be square, not of shape {view.shape}")
        return view

    def matrix_or_column(self, name: str, trans: str = "N") -> View:
        operand = self.operands[name]
        if not operand.vector:
            return self.matrix(name, trans)
        return View(name, Rect.whole(*operand.matrix_shape), conjugated=trans == "C" and self.is_complex)

    def result(self, rows: int, cols: int, *, vector: bool = False, zeroed: bool = False) -> View:
        """`out` if it has this shape; else a new matrix, which is `zeroed` if the routine will not fill it."""
        shape = (rows,) if vector else (rows, cols)
        if self.out is None:
            kins = [operand.kin for operand in self.operands.values() if operand.kin is not None]
            kin = max(kins, key=lambda kin: isinstance(kin, cl_array.Array), default=None)
            self.operands["c"] = Operand(Unborn(self.dtype, zeroed), Rect.whole(rows, cols), False, vector, kin)
        elif self.operands["c"].shape != shape:
            raise ValueError(f"out must have shape {shape}, not {self.operands['c'].shape}")
        return View("c", Rect.whole(*matrix_shape(shape)))

    def scalar(self, name: str, value: object, *, real: bool = False) -> Scalar:
        """Zero and one decide what is read, so they stay numbers. Other values are bound when the job runs."""
        number = flags.scalar(name, value, self.dtype, real=real)
        if name == "beta" and number != 0 and self.out is None:
            raise ValueError("beta is not zero, so out must be given: it is the C that beta multiplies")
        if number in (0, 1):
            return int(number.real)
        self.scalars[name] = number
        return Symbol(name)

    def conjugate(self, scalar: Scalar) -> Scalar:
        if not isinstance(scalar, Symbol):
            return scalar
        self.scalars[f"conj({scalar.name})"] = self.scalars[scalar.name].conjugate()
        return Symbol(f"conj({scalar.name})")

    def mismatch(self, requirement: str) -> ValueError:
        a, b = self.operands["a"].shape, self.operands["b"].shape
        return ValueError(f"a has shape {a} and b has shape {b}, but {self.routine} needs {requirement}")
