"""Takes the offsets out of a program's slices, so that a loop over `m[i : i + 64]` needs one plan.

A sliced matrix is then kept in one tile, and a step on a slice counts as using all of it. Each job adds its own
offsets when it launches the kernels.
"""

import math
from collections.abc import Iterable
from itertools import combinations

from blasgraph.decompose.program import ALIGNMENT, Layout, Program, Request, Window
from blasgraph.decompose.rect import Rect
from blasgraph.decompose.step import Step

Moves = list[tuple[int, int]]
"""For each slide of a program, how far down and to the right a job's slice lies."""

_COLUMN_GRAIN = 32
"""A slice is taken for aligned only at multiples of this. If every aligned offset counted, a loop over irregular ones
would seldom repeat its pattern."""


def without_offsets(program: Program, most_bytes: int) -> tuple[Program, Moves]:
    """The program with slides in place of its slices of resident matrices of up to this size, where it can be."""
    if not (most_bytes and _has_slices(program)):
        return program, []
    numbers: dict[tuple[int, Rect], int] = {}
    moves: Moves = []
    requests, slides = list(program.requests), []
    for index, request in enumerate(program.requests):
        signature, matrices, windows = request
        for argument, matrix in enumerate(matrices) if signature.equations else ():
            (rect, is_transposed), layout = windows[argument], program.layouts[matrix]
            if rect.shape == layout.shape or not layout.stays_on_devices or not rect.size:
                continue
            if math.prod(layout.shape) * layout.dtype.itemsize > most_bytes:
                continue
            # One of another dtype needs a tile of its own, and operands that overlap need copies.
            if signature.dtypes[argument] != layout.dtype:
                continue
            if any(one.overlaps(other) for one, other in _written_and_other_parts(request, matrix)):
                continue
            left = planned_column(rect, layout)
            if (number := numbers.setdefault((matrix, rect), len(numbers))) == len(moves):
                moves.append((rect.top, rect.left - left))
            slides.append((index, argument, number))
            moved = list(requests[index].windows)
            moved[argument] = Window(rect.shifted(-rect.top, left - rect.left), is_transposed)
            requests[index] = request._replace(windows=tuple(moved))
    return (program._replace(requests=tuple(requests), slides=tuple(slides)) if slides else program), moves


def may_overlap(request: Request) -> bool:
    """Whether it depends on the offsets if the request's slices can slide."""
    return any(_written_and_other_parts(request, matrix) for matrix in request.matrices)


def planned_column(rect: Rect, layout: Layout) -> int:
    """The column at which to plan a slice: 0 if kernels may count on its alignment, and else 1."""
    return int(bool(rect.left % _COLUMN_GRAIN or layout.shape[1] * layout.dtype.itemsize % ALIGNMENT))


def feigns_alignment(program: Program, steps: Iterable[Step]) -> bool:
    """Whether a slice that was planned at column 1 is cut at an even one, where kernels would take it for aligned."""
    unaligned = {number for index, at, number in program.slides if program.requests[index].windows[at].rect.left}
    views = (view for step in steps for view in step.views) if unaligned else ()
    return any(view.slide and view.slide.number in unaligned and view.rect.left % 2 == 0 for view in views)


def _has_slices(program: Program) -> bool:
    for _, matrices, windows in program.requests:
        for position, ((top, bottom, left, right), _) in enumerate(windows):
            if (bottom - top, right - left) != program.layouts[matrices[position]].shape:
                return True
    return False


def _written_and_other_parts(request: Request, matrix: int) -> list[tuple[Rect, Rect]]:
    """If the request writes the matrix, each pair of the different parts that it uses."""
    signature, matrices, windows = request
    if matrix not in [matrices[position] for position in signature.output_positions]:
        return []
    return list(combinations({rect for own, (rect, _) in zip(matrices, windows, strict=True) if own == matrix}, 2))
