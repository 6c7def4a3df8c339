"""Runs a routine's rule, which checks the shapes and gives the equations.

The outcome depends only on shapes, dtypes and flags. So it is cached, and a repeated call skips the rule.
"""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

from blasgraph.decompose.equations import Equations
from blasgraph.decompose.program import Formula, Window
from blasgraph.decompose.rect import Rect
from blasgraph.decompose.step import Scalar
from blasgraph.decompose.view import DType, View
from blasgraph.frontend.operands import whole
from blasgraph.frontend.sources import Form


@dataclass(frozen=True, eq=False)
class Routine:
    name: str
    inputs: tuple[str, ...]
    rule: Callable[..., Equations]
    """Takes the `Arguments`, and then the routine's flags."""
    real_scalars: tuple[str, ...] = ()


class Signature(NamedTuple):
    formula: Formula
    result: Form
    window: Window
    """The window on the whole of a new result."""
    zeroed: bool
    """A new result must start as zeros, because the routine writes only a part of it."""


@lru_cache(1024)
def signature_of(
    routine: Routine, forms: tuple[Form, ...], dtype: DType, alpha: Scalar, beta: Scalar, flags: tuple[Hashable, ...]
) -> Signature:
    """`forms` are those of the inputs, and then that of `out` if there is one."""
    call = Arguments(routine, forms, dtype, alpha, beta)
    equations = routine.rule(call, *flags)
    result = Form(call.forms["c"].shape, dtype)
    return Signature(Formula(routine.name, (*routine.inputs, "c"), equations), result, whole(result), call.zeroed)


class Arguments:
    """One call's arguments while they are checked. Matrices become views named "a", "b" and "c"."""

    def __init__(self, routine: Routine, forms: tuple[Form, ...], dtype: DType, alpha: Scalar, beta: Scalar) -> None:
        self.routine, self.dtype, self.alpha, self.beta = routine.name, dtype, alpha, beta
        self.forms = dict(zip((*routine.inputs, "c"), forms, strict=False))
        self.zeroed = False

    @property
    def is_complex(self) -> bool:
        return self.dtype.kind == "c"

    def matrix(self, name: str, trans: str = "N") -> View:
        """op(name), which must be 2-D."""
        if self.forms[name].is_vector:
            raise ValueError(f"{name} must be 2-dimensional, not of shape {self.forms[name].shape}")
        return self.transposed(self._view(name), trans)

    def transposed(self, view: View, trans: str) -> View:
        return view if trans == "N" else view.H if trans == "C" and self.is_complex else view.T

    def square(self, name: str) -> View:
        view = self.matrix(name)
        if view.shape[0] != view.shape[1]:
            raise ValueError(f"{name} must be square, not of shape {view.shape}")
        return view

    def matrix_or_column(self, name: str, trans: str = "N") -> View:
        if not self.forms[name].is_vector:
            return self.matrix(name, trans)
        return self._view(name)._replace(conjugated=trans == "C" and self.is_complex)

    def result(self, rows: int, cols: int, *, vector: bool = False, zeroed: bool = False) -> View:
        """The view of C: `out`, which must have this shape, or a new result. Pass `zeroed` if C is not all written."""
        shape, self.zeroed = (rows,) if vector else (rows, cols), zeroed
        if "c" not in self.forms and self.beta != 0:
            raise ValueError("beta is not zero, so out must be given: it is the C that beta multiplies")
        if (given := self.forms.setdefault("c", Form(shape, self.dtype)).shape) != shape:
            raise ValueError(f"out must have shape {shape}, not {given}")
        return self._view("c")

    def mismatch(self, requirement: str) -> ValueError:
        (first, a), (second, b), *_ = self.forms.items()
        return ValueError(
            f"{first} has shape {a.shape} and {second} has shape {b.shape}, but {self.routine} needs {requirement}"
        )

    def _view(self, name: str) -> View:
        if not self.forms[name].shape:
            raise ValueError(f"{name} must be a matrix or a vector, not an op that gives a scalar")
        return View(name, Rect.whole(*self.forms[name].matrix_shape), self.dtype)
