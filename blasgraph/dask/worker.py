"""What a Dask worker runs: one step on whole chunks, as a job on its own devices."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from blasgraph.decompose.rect import Rect
from blasgraph.decompose.step import Step
from blasgraph.decompose.view import View
from blasgraph.frontend.op import Arguments, Op
from blasgraph.frontend.scheduler import scheduler_for


@dataclass(frozen=True)
class BlockStep:
    """Returns the block that its step writes, as a new array. It changes no chunk, so Dask may run it again.

    A step reads one C and writes another, so a chain of updates costs no copy of C on the host.
    """

    step: Step
    scalars: Mapping[str, complex]
    vector: bool

    def needs(self) -> dict[str, View]:
        """The chunks to call it with, by keyword."""
        step = self.step
        views = {"a": step.a, "b": step.b, "c_in": step.c if self._writes_a_triangle else step.c_in}
        return {role: view for role, view in views.items() if view is not None}

    def __call__(self, **chunks: NDArray[Any] | None) -> NDArray[Any]:
        """`c_in` is None for a block that nothing has written yet."""
        step = self.step
        shape = step.c.rect.shape[:1] if self.vector else step.c.rect.shape
        if self._writes_a_triangle:  # the other triangle must carry over, so work in place on a copy
            before = chunks.pop("c_in")
            result = np.zeros(shape, step.dtype) if before is None else np.array(before, step.dtype)
        else:
            result = np.empty(shape, step.dtype)
        call = Arguments(step.kind, chunks, result)
        call.scalars.update(self.scalars)
        op = Op(call, (self._on_chunks(),))
        scheduler_for(op).run(op)
        return result

    @property
    def _writes_a_triangle(self) -> bool:
        return self.step.c.structure != "general"

    def _on_chunks(self) -> Step:
        """The step with each view restated as the whole of one argument."""

        def whole(name: str, view: View) -> View:
            return view._replace(matrix=name, rect=Rect.whole(*view.rect.shape))

        _, _, _, a, b, _, c_in, c = self.step
        read = "c" if self._writes_a_triangle else "c_in"
        return self.step._replace(
            a=a and whole("a", a), b=b and whole("b", b), c_in=c_in and whole(read, c_in), c=whole("c", c)
        )
