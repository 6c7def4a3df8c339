"""The exchanges before a call's first step and after its last, which little else overlaps.

exchange_estimate.py takes each device to hold an equal part of what it reads. This adds the cost where it does not.
"""

from collections.abc import Mapping, Sequence
from functools import lru_cache

from blasgraph.decompose.calls import Call
from blasgraph.decompose.program import Layout, Share
from blasgraph.decompose.rect import Rect
from blasgraph.decompose.step import Shape, Step
from blasgraph.decompose.view import View
from blasgraph.scheduler.machines.machine import Machine
from blasgraph.scheduler.planning.blocks import count_chains, count_passes, count_pieces
from blasgraph.scheduler.planning.candidates import clipped
from blasgraph.scheduler.planning.cost import exchange_seconds
from blasgraph.scheduler.planning.locality import elements_by_device
from blasgraph.scheduler.planning.shares import even_grid
from blasgraph.scheduler.planning.targets import Target

Grid = tuple[int, int]
"""A device reads one of so many rows and columns of equal parts."""


def gathering_seconds(
    call: Call, tile: Shape, team: Sequence[Target], matrices: Mapping[str, Layout], machine: Machine, by_depth: bool
) -> float:
    step = call.steps[0]
    if step.kind.elementwise or step.kind.stays_with_data:
        return 0.0
    pieces = count_pieces(step, tile, by_depth)
    devices = min(len(team), pieces)
    lacking = {
        (view.matrix, view.rect): _elements_lacking(view, matrices[view.matrix], grid, devices, pieces)
        for view, grid in zip(step.reads, _grids(step, devices, by_depth), strict=False)
    }
    elements = sum(lacking.values())
    if by_depth:  # the first device receives the sums of all the others
        c_tiles = (devices - 1) * count_passes(call) * count_chains(step, tile)
        rows, cols, _ = clipped(step, tile)
        elements += c_tiles * rows * cols
    return exchange_seconds(machine, team[0].model, elements * step.dtype.itemsize) if elements else 0.0


def _grids(step: Step, devices: int, by_depth: bool) -> list[Grid]:
    """For each view that the step reads: its factors, and then the old values of C."""
    if by_depth:
        return [(1, devices), (devices, 1), (1, 1)]
    if step.kind.striped:
        return [(1, 1), (1, devices)]
    down, across = even_grid(step.c.shape, devices)
    return [(down, across)] if step.kind.factorises else [(down, 1), (1, across), (down, across)]


def _elements_lacking(view: View, layout: Layout, grid: Grid, devices: int, pieces: int) -> float:
    """Of one device's equal part. If the matrix lies on one device, that sends all the others' parts in turn."""
    part = view.rect.size / devices
    if not layout.shares:
        return (devices - 1) * part if layout.location == "computed" and not layout.blank else 0.0
    if devices in grid and pieces % devices:  # unequal bands cannot lie where equal shares do
        return part
    rows, cols = grid[::-1] if view.transposed else grid
    (height, width), (top, _, left, _) = view.rect.shape, view.rect
    first = Rect(top, top + height // rows, left, left + width // cols)
    return max(0.0, part - _most_on_one_device(layout.shares, first))


@lru_cache(256)
def _most_on_one_device(shares: tuple[Share, ...], rect: Rect) -> int:
    return max(elements_by_device(shares, rect).values(), default=0)
