"""An estimate of the bytes that a call moves between the host and one device."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from blasgraph.decompose.calls import Call
from blasgraph.decompose.program import Layout
from blasgraph.decompose.step import Shape, Step
from blasgraph.decompose.view import View
from blasgraph.scheduler.planning.cost import is_staged
from blasgraph.scheduler.planning.targets import Target, is_copied


class Traffic(NamedTuple):
    uploaded: float
    downloaded: float
    staged: float
    """The bytes that the host copies through pinned memory, for the whole team."""
    streams: bool
    """Whether the inputs are too large for the device, so that some are uploaded more than once."""

    @property
    def carried(self) -> float:
        """The bytes in the link's busier direction."""
        return max(self.uploaded, self.downloaded)


def estimate_traffic(
    call: Call, tile: Shape, team: Sequence[Target], matrices: Mapping[str, Layout], share: float, by_depth: bool
) -> Traffic:
    """The traffic of a device with this `share` of the work: a part of K if `by_depth`, else a compact part of C."""
    step = call.steps[0]
    lead, itemsize = team[0], step.dtype.itemsize

    def moves(view: View) -> bool:
        return is_copied(view, matrices, lead) or (matrices[view.matrix].location == "device" and len(team) > 1)

    def stored_size(view: View) -> float:
        """A triangle is half a square, but the tiles on its diagonal move whole."""
        rows = view.shape[0]
        return view.rect.size if view.structure == "general" else rows * (rows + min(rows, tile[0])) / 2

    result = matrices[step.c.matrix]
    wanted = _fractions_read(step, share, by_depth)
    for later in call.steps[1:]:  # syr2k reads each factor a second time, the other way round
        fractions = _fractions_read(later, share, by_depth)
        wanted |= {factor: fractions[factor] for factor in later.inputs}
    inputs = {(view.matrix, view.rect): view for view in wanted if moves(view)}
    outputs = [step.c] if result.location in ("host", "pinned") and moves(step.c) else []
    uploaded = itemsize * sum(
        stored_size(view) * min(1.0, sum(part for other, part in wanted.items() if (other.matrix, other.rect) == key))
        for key, view in inputs.items()
    )
    streams = itemsize * sum(stored_size(view) * part for view, part in wanted.items()) > lead.budget
    if streams:  # with a square block of C in half the budget, each uploaded element serves one flop per row of it
        uploaded = max(uploaded, share * step.flops * itemsize / math.sqrt(lead.budget / itemsize / 2))
    downloaded = itemsize * share * sum(map(stored_size, outputs))
    moved = *inputs.values(), *outputs
    staged = itemsize * sum(stored_size(view) for view in moved if is_staged(matrices[view.matrix], lead.model))
    if outputs and step.c.structure != "general" and step.c_in is None and result.location == "pinned":
        uploaded += share * itemsize * step.shape[0] * min(step.shape[0], tile[0])  # to keep the other triangle
    return Traffic(uploaded, downloaded, staged, streams)


def _fractions_read(step: Step, share: float, by_depth: bool) -> dict[View, float]:
    """How much of each input a device reads."""
    m, n, _ = step.shape
    if step.kind.multiplies and not by_depth:
        rows = min(1.0, max(share, math.sqrt(share * n / m)))
        fractions = [rows, share / rows]
    else:
        fractions = [1.0 if step.kind.striped else share] * len(step.inputs)
    return dict(zip(step.reads, [*fractions, share], strict=False))
