"""Cutting a transfer into the pieces that pass through staging memory or a mailbox."""

from collections.abc import Mapping
from itertools import pairwise, product
from typing import NamedTuple

from blasgraph.decompose.rect import Rect


def cut_into_chunks(rect: Rect, elements: int, grain: tuple[int, int] = (1, 1)) -> list[Rect]:
    """Cut a rectangle into bands of whole rows, or into parts of single rows, with at most so many elements.

    With a `grain`, the cuts fall on multiples of it. A piece then has at least one cell of that grid, however large.
    """
    (top, bottom, left, right), (down, across) = rect, grain
    height, width = rect.shape
    least_rows = min(down, height)
    cols = width if least_rows * width <= elements else max(1, elements // least_rows // across) * across
    bands = -(-height // max(1, elements // min(cols, width)))
    rows = -(-height // bands)  # equal chunks, with no sliver at the end
    rows = height if bands == 1 else max(1, rows // down) * down
    pairs = product(pairwise(_cuts(top, bottom, rows, down)), pairwise(_cuts(left, right, cols, across)))
    return [Rect(*band, *columns) for band, columns in pairs]


class Portion(NamedTuple):
    """What one receiver takes of a chunk."""

    receive: int
    rect: Rect
    part: Rect
    """The same within the chunk, with its columns in bytes."""


def share_out_chunks(
    sent: Rect, wanted: Mapping[int, Rect], itemsize: int, chunk_bytes: int
) -> list[tuple[Rect, list[Portion]]]:
    """The chunks of a rectangle that is sent, each with the portions of those who want some of it."""

    def portion(receive: int, chunk: Rect) -> Portion:
        rect = wanted[receive].intersection(chunk)
        top, bottom, left, right = rect.relative_to(chunk)
        return Portion(receive, rect, Rect(top, bottom, left * itemsize, right * itemsize))

    return [
        (chunk, [portion(receive, chunk) for receive, rect in wanted.items() if rect.overlaps(chunk)])
        for chunk in cut_into_chunks(sent, chunk_bytes // itemsize)
    ]


def _cuts(start: int, stop: int, size: int, multiple: int) -> list[int]:
    if size >= stop - start:
        return [start, stop]
    return [start, *range(start - start % multiple + size, stop, size), stop]
