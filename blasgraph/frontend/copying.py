"""Jobs that only copy: any operand into another, and a `Matrix` into a NumPy array."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from blasgraph.decompose.program import Formula
from blasgraph.frontend import routines
from blasgraph.frontend.binding import Binding
from blasgraph.frontend.invocation import Invocation
from blasgraph.frontend.op import Op, make_op
from blasgraph.frontend.operands import Operand, as_operand
from blasgraph.frontend.sources import ResidentHandle


def copy_op(name: str, source: Any, out: Any) -> Op:
    """An op that copies any operand into a new result, or into `out`, rounding it as NumPy's assignment would."""
    shape, dtype = as_operand(name, source).form
    if out is not None and shape != out.shape:
        raise ValueError(f"{name} has shape {shape}, and does not fit a slice of shape {out.shape}")
    if out is not None and not np.can_cast(dtype, out.dtype, "same_kind"):
        raise TypeError(f"{name} is {dtype}, and does not fit a Matrix of {out.dtype}")
    return make_op(routines.COPY, (source,), out, precision=None if out is None else out.dtype)


class Fetch(Binding):
    """A job that brings the host's copy of a `Matrix` up to date within one window, and copies that into an array."""

    _FORMULA = Formula("get", ("a", "c"), (), fetches=True)

    def __init__(self, source: Operand, target: Operand, array: NDArray[Any]) -> None:
        assert isinstance(source.source, ResidentHandle)
        self._resident, self._window, self._array = source.source.storage(), source.window, array
        super().__init__(Op(Invocation("get", self._FORMULA, (source, target), {}, array)), source.source.engine)

    def finish(self) -> object:
        values = self._resident.array[self._window.rect.slices]
        np.copyto(self._array, (values.T if self._window.transposed else values).reshape(self._array.shape))
        return self._array
