"""Sorts a job's arrays into matrices, so that arrays which share memory are seen to."""

from collections.abc import Collection, Sequence
from itertools import combinations
from typing import NamedTuple

from blasgraph.decompose.rect import Rect
from blasgraph.scheduler.runtime.extent import Extent
from blasgraph.scheduler.runtime.homes import DeviceArray, HostArray

Array = HostArray | DeviceArray
Patches = list[tuple[Rect, Array]]


class Grouping(NamedTuple):
    matrices: list[Patches]
    """Each matrix's arrays, and where they lie in it."""
    aliases: list[tuple[int, int]]
    """Pairs of matrices that overlap all the same, such as an array and its reverse."""


def group_arrays(arrays: Sequence[Array], written: Collection[Array]) -> Grouping:
    """Identical arrays are one matrix. Where one that is written overlaps others, they join it if they can."""
    identical: dict[object, Patches] = {}
    for array in arrays:
        identical.setdefault((array.extent, array.dtype), []).append((Rect.whole(*array.extent.shape), array))
    matrices = list(identical.values())
    if not written:
        return Grouping(matrices, [])

    def conflict(first: Patches, second: Patches) -> bool:
        return any((x in written or y in written) and x.extent.overlaps(y.extent) for _, x in first for _, y in second)

    merged: list[Patches] = []
    for patches in matrices:
        for other in [other for other in merged if conflict(patches, other)]:
            if joint := _on_one_grid([array for _, array in (*other, *patches)]):
                merged.remove(other)
                patches = joint
        merged.append(patches)
    return Grouping(merged, [(i, j) for i, j in combinations(range(len(merged)), 2) if conflict(merged[i], merged[j])])


def _on_one_grid(arrays: Sequence[Array]) -> Patches | None:
    """The arrays as rectangles of one row-major matrix, if there is such a matrix."""
    extents = [array.extent for array in arrays]
    downs = {extent.strides[0] for extent in extents if extent.shape[0] > 1}
    acrosses = {extent.strides[1] for extent in extents if extent.shape[1] > 1} or {extents[0].itemsize}
    if len({array.dtype for array in arrays}) > 1 or len(downs) != 1 or len(acrosses) != 1:
        return None
    down, across = downs.pop(), acrosses.pop()
    if down <= 0 or across < extents[0].itemsize or down % across:
        return None
    lowest = min(extent.address for extent in extents)
    for leftmost in extents:  # rows must not wrap, so try each array's first column as the matrix's
        origin = lowest - (lowest - leftmost.address) % down
        rects = [_locate(extent, origin, down, across) for extent in extents]
        if all(rects):
            return [(rect, array) for rect, array in zip(rects, arrays, strict=True) if rect]
    return None


def _locate(extent: Extent, origin: int, down: int, across: int) -> Rect | None:
    row, offset = divmod(extent.address - origin, down)
    col, misalignment = divmod(offset, across)
    rect = Rect.whole(*extent.shape).shifted(row, col)
    return None if misalignment or rect.right > down // across else rect
