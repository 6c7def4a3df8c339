"""The job behind `Matrix.get`."""

from typing import Any, cast

from numpy.typing import NDArray

from blasgraph.decompose.program import Program, Request, Signature, Window
from blasgraph.decompose.rect import Rect
from blasgraph.decompose.rewrites.sliding import Moves
from blasgraph.frontend.operands.operand import Operand
from blasgraph.scheduler.runtime.engine import Binding, Resident
from blasgraph.scheduler.runtime.storage.interface import Storage

_INTO_NEW_ARRAY = Signature("get", ("a",), (), fetches=True)
_INTO_OUT = Signature("get", ("a", "c"), (), fetches=True)

_MOST_BYTES_FETCHED_WHOLE = 1 << 18
"""To download this much takes less time than to plan for a new window."""


class Fetch(Binding):
    """Brings the host's copy of a `Matrix` up to date within one window, and copies that into an array."""

    def __init__(self, resident: Resident, window: Window, array: NDArray[Any], out: Operand | None) -> None:
        """`out` is the array as an operand, if it is the caller's. No other job can know of a new one."""
        self._resident, self._window, self._array, self.scalars = resident, window, array, ({},)
        if out is None:
            self.storages = [resident]
            self.program = Program((Request(_INTO_NEW_ARRAY, (0,), (window,)),), (resident.layout,))
        else:
            self.storages = [resident, target := cast(Storage, out.source)]
            request = Request(_INTO_OUT, (0, 1), (window, out.window))
            self.program = Program((request,), (resident.layout, target.layout))

    def without_offsets(self, most_bytes: int) -> tuple[Program, Moves]:
        """A small matrix is fetched whole, so that a loop over `v[i]` needs one plan."""
        layout = self.program.layouts[0]
        if self._window.rect.shape == (shape := layout.shape):
            return self.program, []
        if shape[0] * shape[1] * layout.dtype.itemsize > min(most_bytes, _MOST_BYTES_FETCHED_WHOLE):
            return self.program, []
        ((signature, matrices, (_, *others)),), layouts, _, _ = self.program
        whole = Request(signature, matrices, (Window(Rect.whole(*shape)), *others))
        return Program((whole,), layouts), [(self._window.rect.top, self._window.rect.left)]

    def finish(self) -> object:
        values = self._resident.array[self._window.rect.slices]
        self._array[...] = (values.T if self._window.transposed else values).reshape(self._array.shape)
        return self._array
