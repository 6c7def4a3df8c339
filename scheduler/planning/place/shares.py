"""Compact shares of a grid, in proportion to the devices' weights."""

import heapq
import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import accumulate, pairwise
from typing import NamedTuple

from blasgraph.scheduler.planning.cost.blocks import fast_enough

_MOST_IMBALANCE = 1.04
"""Compact shares may take this much longer than the evenest ones."""


class Piece(NamedTuple):
    """Work that stays on one device, at a place in the output."""

    row: int
    col: int
    rows: int
    cols: int
    work: float


def share_out(pieces: Sequence[Piece], weights: Mapping[int, float], *, evenly: bool = False) -> list[int]:
    """A device for each piece. Compact shares keep down the parts of A and B that each device must be sent.

    Where pieces are few and of unlike sizes, compact shares can be far from even. With `evenly`, the pieces of each
    size are then cut up on their own.
    """

    def finish(loads: Mapping[int, float]) -> float:
        return max(load / weights[device] for device, load in loads.items())

    hands = _deal([piece.work for piece in pieces], weights)
    quotas = {device: sum(works) for device, works in hands.items()}
    owners = _cut_up(pieces, quotas)
    loads: defaultdict[int, float] = defaultdict(float)
    for piece in pieces:
        loads[owners[piece]] += piece.work
    if evenly and finish(loads) > _MOST_IMBALANCE * finish(quotas):
        for work in {piece.work for piece in pieces}:
            wanted = {device: works.count(work) * work for device, works in hands.items() if work in works}
            owners |= _cut_up([piece for piece in pieces if piece.work == work], wanted)
    return [owners[piece] for piece in pieces]


def deal_cyclically(pieces: Sequence[Piece], weights: Mapping[int, float]) -> list[int]:
    """A device for each tile of a triangle that is finished from its upper left corner on.

    Compact shares would leave devices idle as the part that remains shrinks. So tiles are dealt from the last to be
    finished to the first, each to the device that is furthest behind. Then whatever remains is shared evenly.
    Each panel gives every remaining tile one step, so tiles count by their area, and those on the diagonal as halves.
    A tile's steps read two rows of tiles, and count once more for each that the device does not need already.

    Among equal devices, each row is read only by a small *circle* of them, and a tile goes to a device in both its
    circles. So a finished tile travels to three of eight devices, where a cyclic 4 by 2 grid sends it to four.
    """
    starts = sorted({start for piece in pieces for start in piece[:2]}, reverse=True)
    devices, are_equal = list(weights), len(set(weights.values())) == 1
    offsets = _meeting_offsets(len(devices)) if are_equal else range(len(devices))
    circles = {
        start: {devices[(turn + offset) % len(devices)] for offset in offsets} for turn, start in enumerate(starts)
    }
    above = dict(pairwise(starts))
    owners = [0] * len(pieces)
    loads = dict.fromkeys(weights, 0.0)
    needed: dict[int, set[int]] = {device: set() for device in weights}
    on_diagonal: dict[int, int] = {}
    for number in sorted(range(len(pieces)), key=lambda number: sorted(pieces[number][:2]), reverse=True):
        piece = pieces[number]
        rows = set(piece[:2])
        work = piece.rows * piece.cols * len(rows)
        first, second = min(rows), above.get(max(rows), max(rows)) if len(rows) == 1 else max(rows)
        ends = {
            each: (loads[each] + work * (1 + len(rows - needed[each]))) / weights[each]
            for each in devices
            if each in circles[first] and each in circles[second]
        }
        # The tile beside a diagonal one joins it, which takes one exchange out of the critical path.
        owners[number] = owner = on_diagonal.pop(max(rows), min(ends, key=ends.__getitem__))
        if len(rows) == 1:
            on_diagonal[max(rows)] = owner
        loads[owner] += work
        needed[owner] |= rows
    return owners


def _meeting_offsets(count: int) -> list[int]:
    """Few numbers whose differences are all the numbers modulo `count`. So any two shifts of them share one."""
    options = ([*range(run), *range(2 * run - 1, count // 2 + run, run)] for run in range(1, count + 1))
    return min(options, key=len)


def deal_in_turn(pieces: Sequence[Piece], weights: Mapping[int, float]) -> list[int]:
    """A device for each of the stripes that are finished in this order. As above, they are dealt from the last on."""
    owners, loads = [], dict.fromkeys(weights, 0.0)
    for piece in reversed(pieces):
        ends = {device: (load + piece.work) / weights[device] for device, load in loads.items()}
        owners.append(min(ends, key=ends.__getitem__))
        loads[owners[-1]] += piece.work
    return owners[::-1]


def apportion(works: Sequence[float], weights: Mapping[int, float]) -> dict[int, float]:
    """Each device's part of the total, in whole `works`. One whose share rounds to nothing is left out."""
    return {device: sum(hand) for device, hand in _deal(works, weights).items()}


def _deal(works: Sequence[float], weights: Mapping[int, float]) -> dict[int, list[float]]:
    """The largest first, each to the device that is furthest below its share."""
    total = sum(works)
    team = fast_enough(weights, max(works), total)
    team_weight = sum(weights[device] for device in team)
    surplus = [(-total * weights[device] / team_weight, device) for device in team]
    heapq.heapify(surplus)
    hands: dict[int, list[float]] = {}
    for work in sorted(works, reverse=True):
        amount, device = surplus[0]
        heapq.heapreplace(surplus, (amount + work, device))
        hands.setdefault(device, []).append(work)
    return {device: hands[device] for device in team if device in hands}


def _cut_up(pieces: Sequence[Piece], quotas: Mapping[int, float]) -> dict[Piece, int]:
    owners: dict[Piece, int] = {}
    _bisect(list(pieces), sorted(quotas.items(), key=lambda quota: -quota[1]), owners)
    return owners


def _bisect(pieces: list[Piece], quotas: list[tuple[int, float]], owners: dict[Piece, int]) -> None:
    """Split the devices into two groups of about equal weight, and the pieces to match."""
    if len(quotas) == 1 or len(pieces) <= 1:
        owners.update(dict.fromkeys(pieces, quotas[0][0]))
        return
    running = list(accumulate(quota for _, quota in quotas))
    middle = min(range(1, len(quotas)), key=lambda count: abs(2 * running[count - 1] - running[-1]))
    fraction = running[middle - 1] / running[-1]
    _sort_for_cut(pieces, 1 - fraction)
    work = list(accumulate((piece.work for piece in pieces), initial=0.0))
    boundary = min(range(len(work)), key=lambda count: abs(work[count] - fraction * work[-1]))
    _bisect(pieces[:boundary], quotas[:middle], owners)
    _bisect(pieces[boundary:], quotas[middle:], owners)


def _sort_for_cut(pieces: list[Piece], tail: float) -> None:
    """Order the pieces so that the last `tail` of them is compact: the end of the longer side, or a square corner."""
    bottom, right = max(p.row + p.rows for p in pieces), max(p.col + p.cols for p in pieces)
    height, width = bottom - min(p.row for p in pieces), right - min(p.col for p in pieces)
    stripes = all(piece.rows == height for piece in pieces) or all(piece.cols == width for piece in pieces)
    if not stripes and 2 * math.sqrt(tail * height * width) < min(height, width):
        pieces.sort(key=lambda p: (min(p.row - bottom, p.col - right), p.row - p.col))
    elif height >= width:
        pieces.sort(key=lambda p: (p.row, p.col))
    else:
        pieces.sort(key=lambda p: (p.col, p.row))
