"""Where the parts of resident matrices lie, and how a schedule makes use of that.

A part lies on the device that last computed it. Copies that earlier jobs left elsewhere do not count: they come and go
with every download and eviction, and the order of a sum, and so its last digits, should not depend on that.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import groupby, product

from blasgraph.decompose.cuts import cut, intervals
from blasgraph.decompose.index import RectIndex
from blasgraph.decompose.patterns.pattern import even_grid
from blasgraph.decompose.program import Layout, Share, elements_by_device
from blasgraph.decompose.rect import Rect, unite
from blasgraph.decompose.step import Step
from blasgraph.decompose.view import View, working_precision
from blasgraph.scheduler.errors import NoDeviceError
from blasgraph.scheduler.planning.cost.blocks import even_sizes
from blasgraph.scheduler.planning.cost.hardware import LONE_DISPATCH_SECONDS, memory_seconds
from blasgraph.scheduler.planning.cost.targets import Target
from blasgraph.scheduler.planning.cut.tiling import SHORT_SECONDS
from blasgraph.scheduler.planning.place.shares import Piece, share_out

_ALIKE = 0.8
"""Devices get equal parts of a stored matrix if they have at least this share of the fastest one's rate."""

_CLEAR_SAVING = 1.5
"""Devices must save this many times what their commands cost."""

_COMMANDS_PER_DEVICE = 4
"""For its part of a thin product, it receives a factor, multiplies, and sends a sum that another receives."""


class Locality:
    """The shares of the matrices that stay on the devices, kept up to date as calls are placed."""

    def __init__(self, matrices: Mapping[str, Layout]) -> None:
        self._matrices = matrices
        self._shares: dict[str, RectIndex[Share]] = {}
        for name, layout in matrices.items():
            if layout.stays_on_devices:
                self._shares[name] = RectIndex()
                for share in layout.shares:
                    self._shares[name].add(share.rect, share)

    def record(self, outputs: Iterable[View], device: int) -> None:
        for output in outputs:
            if (shares := self._shares.get(output.matrix)) is None:
                continue
            for old in shares.overlapping(output.rect):
                shares.remove(old.rect, old)
                for rest in old.rect.without(output.rect):
                    shares.add(rest, Share(rest, old.device))
            shares.add(output.rect, Share(output.rect, device))

    def note_copies(self, views: Iterable[View], device: int) -> None:
        """A matrix that one device has been sent whole counts as lying there, so later calls make no more copies."""
        self.record([view for view in views if view.rect.shape == self._matrices[view.matrix].shape], device)

    def knows(self, step: Step) -> bool:
        return any(self._shares.get(view.matrix) for view in step.views)

    def keep_shares(self, work: Mapping[int, Sequence[Step]], rates: Mapping[int, float]) -> dict[int, int]:
        """For each device's `work`, the equally fast device that already has most of what it touches.

        The largest overlaps are settled first. In a tie, work stays with the device that it was meant for.
        """
        offers = []
        for owner, steps in work.items():
            touched = {(role, view) for step in steps for role, view in enumerate((step.c, *step.inputs))}
            held = self.elements_held(view[:2] for _, view in touched)
            alike = [device for device, rate in rates.items() if rate == rates[owner]]
            offers += [(-held[device], device != owner, owner, device) for device in alike]
        takers: dict[int, int] = {}
        for _, _, owner, device in sorted(offers):
            if owner not in takers and device not in takers.values():
                takers[owner] = device
        return takers

    def holder(self, views: Iterable[View], team: Sequence[int], default: int) -> int:
        """The device of the team that has most of the views."""
        held = self.elements_held(view[:2] for view in views)
        return max((default, *team), key=held.__getitem__)

    def local_terms_first(self, chain: Sequence[Step], device: int) -> list[Step]:
        """The same sums, each beginning with the terms that need nothing from another device.

        The device computes those while the other factors travel. The rest keep their order, so that all the devices
        that need a tile want it at about the same time.
        """

        def needs_others(term: Step) -> bool:
            return bool(self.elements_held(factor[:2] for factor in term.inputs).keys() - {device})

        reordered: list[Step] = []
        for _, run in groupby(chain, key=lambda step: step.c):
            steps = list(run)
            terms = sorted(steps, key=needs_others)
            reordered += [term._replace(c_in=at.c_in, beta=at.beta) for term, at in zip(terms, steps, strict=True)]
        return reordered

    def elements_held(self, parts: Iterable[tuple[str, Rect]]) -> Counter[int]:
        """How much of these parts of matrices lies on each device."""
        held: Counter[int] = Counter()
        for matrix, part in parts:
            if shares := self._shares.get(matrix):
                held.update(elements_by_device(shares.overlapping(part), part))
        return held


def shares_written(steps: Sequence[Step], devices: Sequence[int]) -> dict[str, list[Share]]:
    """Where the steps leave the tiles that they write of each matrix."""
    last_writers = {view[:2]: device for step, device in zip(steps, devices, strict=True) for view in step.outputs}
    tiles: defaultdict[str, list[Share]] = defaultdict(list)
    for (matrix, rect), device in sorted(last_writers.items()):
        tiles[matrix].append(Share(rect, device))
    return tiles


def joined(shares: Sequence[Share]) -> list[Share]:
    """With each device's neighbouring tiles joined into rows, and then those rows."""
    for _ in range(2):
        parts: dict[int, list[Rect]] = {}
        for rect, device in shares:
            parts[device] = unite(parts.get(device, ()), rect)
        shares = sorted(Share(rect, device) for device, rects in parts.items() for rect in rects)
    return list(shares)


def spread_evenly(layout: Layout, targets: Sequence[Target], tile: int | None) -> tuple[Share, ...]:
    """The tiles in which earlier jobs might have left a matrix, with an equal share for each device."""
    team = [device for device, target in enumerate(targets) if target.model.rate(working_precision([layout.dtype]))]
    if not team:
        raise NoDeviceError(f"none of the devices supports {layout.dtype}, so none can hold a resident placeholder")
    return _spread_over(team, layout, targets, tile) if all(layout.shape) else ()


def homes(layout: Layout, targets: Sequence[Target]) -> tuple[Share, ...]:
    """Where the parts of a matrix should go if nothing else decides that. There are none if one device is best.

    It depends on the matrix's shape alone, so every call finds the parts where the first has put them, and matrices
    of one shape lie alike. Each further device shortens a pass over the matrix, and costs the host a few commands.
    """
    precision, nbytes = working_precision([layout.dtype]), math.prod(layout.shape) * layout.dtype.itemsize
    rates = [target.model.rate(precision) for target in targets]
    fastest = targets[rates.index(max(rates))]
    team = [device for device, rate in enumerate(rates) if rate > _ALIKE * max(rates)]
    one_pass = memory_seconds(fastest.model, nbytes) if team else 0.0

    def repays(devices: int) -> bool:
        enqueueing = _COMMANDS_PER_DEVICE * devices * LONE_DISPATCH_SECONDS
        return one_pass > SHORT_SECONDS and one_pass - one_pass / devices > _CLEAR_SAVING * enqueueing

    while len(team) > 1 and not repays(len(team)) and 2 * nbytes <= len(team) // 2 * fastest.budget:
        team = team[: len(team) // 2]
    return _spread_over(team, layout, targets, None) if len(team) > 1 else ()


def _spread_over(team: list[int], layout: Layout, targets: Sequence[Target], tile: int | None) -> tuple[Share, ...]:
    rows, cols = even_sizes(layout.shape, even_grid(layout.shape, len(team)), targets[team[0]].model)
    if tile is not None:
        rows, cols = (size if tile > size else size // tile * tile for size in (rows, cols))
    while rows * cols > max(1, min(targets[device].largest_buffer for device in team) // layout.dtype.itemsize):
        rows, cols = (-(-rows // 2), cols) if 2 * rows >= cols else (rows, -(-cols // 2))
    grid = product(intervals(cut(layout.shape[0], rows)), intervals(cut(layout.shape[1], cols)))
    rects = [Rect(*down, *across) for down, across in grid]
    pieces = [Piece(rect.top, rect.left, *rect.shape, rect.size) for rect in rects]
    return tuple(map(Share, rects, share_out(pieces, dict.fromkeys(team, 1.0))))
