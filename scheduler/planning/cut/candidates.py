"""The tiles that are worth considering for a call. tiling.py chooses among them."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from math import prod

from blasgraph.decompose.calls import Call
from blasgraph.decompose.cuts import Shape
from blasgraph.decompose.program import Layout
from blasgraph.decompose.step import Step
from blasgraph.scheduler.machines.machine import DeviceModel
from blasgraph.scheduler.planning.cost.blocks import ALIGNMENT, Blocks, even_size, even_sizes
from blasgraph.scheduler.planning.cost.hardware import step_seconds
from blasgraph.scheduler.planning.cost.targets import Target, moves_through_host
from blasgraph.scheduler.planning.cut.file_tiles import tiles_for_files

_PARTS_OF_A_SHARE = (1, 1), (1, 2), (2, 1), (2, 2), (2, 4), (4, 2), (4, 4)
"""The rows and columns of tiles into which one device's share of C may be cut."""

_SMALL_SIDE = 4 * ALIGNMENT

_LONGEST_STEP_SECONDS = 0.4
"""A running step cannot be stopped, so this bounds the wait after Ctrl-C."""


def candidate_tiles(call: Call, team: Sequence[Target], matrices: Mapping[str, Layout]) -> list[Shape]:
    """The tiles that suit every device of the team, or the smallest tile if none does."""
    step, lead = call.steps[0], team[0]
    pattern = step.kind.pattern
    general = [_even_tile(step, side) for side in _sides(pattern.tiles_per_doubling)]
    is_shared_out = any(matrices[view.matrix].shares for view in step.reads)
    special = list(pattern.own_tiles(step))
    if len(team) > 1 and (is_shared_out or not moves_through_host(call, matrices, lead)):
        special += _tiles_of_equal_shares(step, len(team), lead.model)
    tiles = list(dict.fromkeys(special + general))

    def suits_team(tile: Shape) -> bool:
        return suits(step, tile, team)

    for_files = tiles_for_files(call, matrices, lead, tiles, suits_team)
    return for_files or list(filter(suits_team, tiles)) or general[-1:]


def square_tiles(step: Step, per_doubling: int) -> list[Shape]:
    """The tiles whose side is a round number, such as a power of two, as a user would pass them for `tile`."""
    return list(dict.fromkeys(clipped(step, (side, side, side)) for side in _sides(per_doubling)))


def smaller_tiles(step: Step, tile: Shape) -> Iterator[Shape]:
    """The candidates with less volume than `tile`, the largest first."""
    return (smaller for side in _sides(2) if prod(smaller := _even_tile(step, side)) < prod(tile))


def whole_tile(step: Step) -> Shape:
    """The tile that leaves the step in one piece."""
    m, n, k = step.shape
    return m or 1, n or 1, k or 1


def clipped(step: Step, tile: Shape) -> Shape:
    """The tile, with no side longer than the step's own."""
    m, n, k = map(min, whole_tile(step), tile)
    return m, n, k


def leaves_room(step: Step, tile: Shape, target: Target) -> bool:
    """Whether the device can stream such tiles, or else hold the whole call with room to spare."""
    tile_bytes = step.kind.pattern.largest_tile(step, tile) * step.precision.itemsize
    if 2 * tile_bytes > target.largest_buffer:
        return False
    streams = step.kind.pattern.tiles_when_streaming * tile_bytes <= target.budget
    return streams or 3 * sum(view.nbytes for view in step.views) <= target.budget


def suits(step: Step, tile: Shape, team: Sequence[Target]) -> bool:
    """Whether the tile leaves every device enough room, and gives steps that end soon after a Ctrl-C."""
    return all(leaves_room(step, tile, target) for target in team) and ends_soon(step, tile, team)


def ends_soon(step: Step, tile: Shape, team: Sequence[Target]) -> bool:
    commonest = Blocks.of(step, tile).census[-1].work
    slowest = min((target.true_model or target.model for target in team), key=lambda one: one.rate(commonest.precision))
    return step_seconds(slowest, commonest) <= _LONGEST_STEP_SECONDS


@cache
def _sides(per_doubling: int) -> list[int]:
    """The sides worth trying. With two for each doubling they are 16384, 12288, 8192, ... 24, 16."""
    parts = range(2 * per_doubling, per_doubling, -1)
    return [(part << power) // per_doubling for power in range(13, 3, -1) for part in parts] + [16]


def _even_tile(step: Step, side: int) -> Shape:
    """A tile whose blocks of A, B and C have about `side` squared elements each.

    If the call is short along one axis, the tile is made longer along the others, to keep that size.
    """
    lengths = whole_tile(step)
    sizes = [min(length, side) for length in lengths]
    for axis in {0, 1, 2} - step.kind.pattern.tied_axes(step):
        sizes[axis] = min(lengths[axis], side * side // max(sizes[axis - 1], sizes[axis - 2]))
    m, n, k = map(_evened, lengths, sizes)
    return m, n, k


def _evened(length: int, size: int) -> int:
    """A size near `size` that cuts the length into about equal parts, with no sliver at the end."""
    if size < _SMALL_SIDE:
        return size
    parts = max(1, round(length / size))
    return min(length, -(-length // (parts * ALIGNMENT)) * ALIGNMENT)


def _tiles_of_equal_shares(step: Step, devices: int, model: DeviceModel) -> Iterator[Shape]:
    """Tiles that give every device the same work, with as few as one tile each.

    So few tiles hide few copies from the host, so they are for calls on resident matrices. K is left whole, or cut no
    longer than C's shorter side, so that each block of a factor lies within a tile that an earlier call wrote.
    Where no side is longer than K, the devices can also share that out, and each multiply the part that it holds.
    """
    (m, n, k), tied = whole_tile(step), step.kind.pattern.tied_axes(step)
    if k >= max(m, n) and 2 not in tied:
        yield m, n, even_size(k, devices, model)
    if step.c.structure != "general":  # a tile on the diagonal counts as half, so a triangle has parts² / 2 tiles
        counts = (parts for parts in range(2, 2 * devices + 1) if parts**2 % devices == 0)
        sizes = [even_sizes((m, n), (parts, parts), model) for parts in counts]
    else:
        height, width = even_sizes((m, n), step.kind.pattern.shares(step, devices), model)
        sizes = [(-(-height // down), -(-width // across)) for down, across in _PARTS_OF_A_SHARE]
    for rows, cols in sizes:
        if rows < min(sizes[0][0], _SMALL_SIDE) or cols < min(sizes[0][1], _SMALL_SIDE):
            continue  # a share is not worth cutting so finely
        if 2 in tied:
            yield rows, cols, rows if 0 in tied else cols
        else:
            yield from ((rows, cols, min(k, -(-min(rows, cols) // parts))) for parts in (1, 2))
            yield rows, cols, k
