"""What a Dask worker runs: one step on whole chunks, on its own devices."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import groupby
from typing import Any

import numpy as np
from numpy.typing import NDArray

from blasgraph.decompose.rect import Rect
from blasgraph.decompose.rules import split
from blasgraph.decompose.step import Step
from blasgraph.decompose.view import View
from blasgraph.frontend.op import Arguments, Op
from blasgraph.frontend.scheduler import Scheduler, current_scheduler
from blasgraph.scheduler.planning.tiling import cuts_for

_ELEMENTS_PER_CORE = 1024**2
"""Operands of this size keep a core as busy as larger ones do."""


@dataclass(frozen=True)
class BlockStep:
    """Returns the block that its step writes, as a new array. It changes no chunk, so Dask may run it again.

    On a GPU a step reads one C and writes another, so a chain of updates costs no copy of C on the host.
    """

    step: Step
    scalars: Mapping[str, complex]
    vector: bool

    def needs(self) -> dict[str, View]:
        """The chunks to call it with, by keyword."""
        return _inputs(self.step) | ({"c_in": self.step.c} if self._writes_a_triangle else {})

    def __call__(self, **chunks: NDArray[Any] | None) -> NDArray[Any]:
        """`c_in` is None for a block that nothing has written yet."""
        shape, dtype, scheduler = self.step.c.rect.shape, self.step.dtype, current_scheduler()
        arrays = {name: chunk.reshape(len(chunk), -1) for name, chunk in chunks.items() if chunk is not None}
        cores = _cpu_cores(scheduler)
        # A copy of C carries the other triangle over, and on a CPU it spares a second tile.
        in_place = self._writes_a_triangle or cores > 0
        if in_place and "c_in" in arrays:
            result = np.array(arrays.pop("c_in"), dtype, order="C")
        else:
            result = np.zeros(shape, dtype) if self._writes_a_triangle else np.empty(shape, dtype)
        arrays["c"] = result
        whole = _on_arguments(self.step, in_place=in_place)
        for _, chain in groupby(_pieces(whole, cores) if cores else [whole], key=lambda piece: piece.c):
            scheduler.run([self._op(piece, arrays) for piece in chain])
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


def _cpu_cores(scheduler: Scheduler) -> int:
    """Zero unless all its devices are CPUs."""
    devices = scheduler._engine.fleet.devices
    return sum(device.compute_units for device in devices) * all(device.shares_host_memory for device in devices)


def _pieces(step: Step, cores: int) -> Iterable[Step]:
    """A CPU's tiles count against the worker's memory, so it gets small pieces, and one job for each piece of C."""
    elements = _ELEMENTS_PER_CORE * cores
    side = max(math.isqrt(elements), elements // sorted(step.shape)[1])  # a thin piece may be long
    # C stays for the whole job, so a large C with shallow factors takes the fewest copies for its memory.
    tile = (side, 2 * side, math.ceil(side / 4)) if step.kind == "gemm" else (side, side, side)
    return split(step, cuts_for(step, tile))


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
