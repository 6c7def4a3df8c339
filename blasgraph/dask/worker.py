"""What a Dask worker runs: one step on whole chunks, on its own devices."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from blasgraph.decompose.rect import Rect
from blasgraph.decompose.rules import split
from blasgraph.decompose.step import Step
from blasgraph.decompose.view import View
from blasgraph.frontend.op import Arguments, Op
from blasgraph.frontend.scheduler import Scheduler, scheduler_for
from blasgraph.scheduler.planning.tiling import cuts_for

_ELEMENTS_PER_CORE = 1024**2
"""Operands of this size keep a core as busy as larger ones do."""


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
        return _inputs(self.step) | ({"c_in": self.step.c} if self._writes_a_triangle else {})

    def __call__(self, **chunks: NDArray[Any] | None) -> NDArray[Any]:
        """`c_in` is None for a block that nothing has written yet."""
        shape, dtype = self.step.c.rect.shape, self.step.dtype
        if self._writes_a_triangle:  # the other triangle must carry over, so work in place on a copy
            before = chunks.pop("c_in")
            result = np.zeros(shape, dtype) if before is None else np.array(before, dtype)
        else:
            result = np.empty(shape, dtype)
        arrays = {name: chunk.reshape(len(chunk), -1) for name, chunk in chunks.items() if chunk is not None}
        arrays["c"] = result
        whole = _on_arguments(self.step, in_place=self._writes_a_triangle)
        scheduler = scheduler_for(self._op(whole, arrays))
        for piece in _pieces(whole, scheduler):
            scheduler.run(self._op(piece, arrays))
        return result.ravel() if self.vector else result

    @property
    def _writes_a_triangle(self) -> bool:
        return self.step.c.structure != "general"

    def _op(self, step: Step, arrays: Mapping[str, NDArray[Any]]) -> Op:
        inputs = {name: arrays[view.matrix][view.rect.slices] for name, view in _inputs(step).items()}
        in_place = step.c_in == step.c
        if in_place:
            del inputs["c_in"]
        call = Arguments(step.kind, inputs, arrays["c"][step.c.rect.slices])
        call.scalars.update(self.scalars)
        return Op(call, (_on_arguments(step, in_place=in_place),))


def _pieces(step: Step, scheduler: Scheduler) -> Iterable[Step]:
    """A GPU gets the step as one job. A CPU's tiles count against the worker's memory, so it gets small ones."""
    devices = scheduler._engine.fleet.devices
    if not all(device.shares_host_memory for device in devices):
        return [step]
    elements = _ELEMENTS_PER_CORE * sum(device.compute_units for device in devices)
    side = max(math.isqrt(elements), elements // sorted(step.shape)[1])  # a thin piece may be long
    return split(step, cuts_for(step, (side, side, side)))


def _inputs(step: Step) -> dict[str, View]:
    return {name: view for name, view in (("a", step.a), ("b", step.b), ("c_in", step.c_in)) if view is not None}


def _on_arguments(step: Step, *, in_place: bool) -> Step:
    """The step with each view restated as the whole of an argument that is named for its role."""

    def whole(name: str, view: View) -> View:
        return view._replace(matrix=name, rect=Rect.whole(*view.rect.shape))

    return step._replace(
        a=step.a and whole("a", step.a),
        b=step.b and whole("b", step.b),
        c_in=step.c_in and whole("c" if in_place else "c_in", step.c_in),
        c=whole("c", step.c),
    )
