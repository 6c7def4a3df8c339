"""Chooses a call's tile and its team, the devices that share it, by estimating the time of each candidate."""

import math
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from itertools import chain, islice
from typing import NamedTuple

from blasgraph.decompose.calls import Call
from blasgraph.decompose.cuts import Shape
from blasgraph.decompose.program import Layout
from blasgraph.decompose.rect import Rect
from blasgraph.scheduler.machines.machine import Machine
from blasgraph.scheduler.planning.cost.blocks import Blocks, count_steps, largest_steps
from blasgraph.scheduler.planning.cost.estimate import WAKING_SECONDS, Estimate
from blasgraph.scheduler.planning.cost.hardware import (
    DISPATCH_SECONDS,
    LONE_DISPATCH_SECONDS,
    is_staged,
    link_seconds,
    memory_seconds,
    staging_seconds,
)
from blasgraph.scheduler.planning.cost.load import Load
from blasgraph.scheduler.planning.cost.targets import Target, is_copied, moves_through_host
from blasgraph.scheduler.planning.cut import candidates
from blasgraph.scheduler.planning.cut.anchoring import Anchoring
from blasgraph.scheduler.planning.cut.division import Division, Team
from blasgraph.scheduler.planning.cut.spreads import Spread

_WORTHWHILE_GAIN = 1.04
"""A larger team must promise to be this much faster, since it has costs that the estimate leaves out. A CPU beside a
GPU, for one, slows the threads that copy the GPU's tiles."""

_ESTIMATE_ERROR = 1.7
"""A division whose estimate is up to this many times another's may yet be the faster."""

_RIVAL_TILES, _RIVAL_TILES_IF_LONE = 3, 4
"""A lone device has no teams to try, and the estimate does not see when large tiles push its matrices out."""

_MOST_COMMON_STEPS = 160
"""One tile for all of a job's calls is tried only where that is quick. With more steps, cutting anew matters less."""

_ANCHOR_ERROR = 2.5
"""The same between divisions of which one has an anchor or a lone device, since their estimates err differently."""

SHORT_SECONDS = 2 * (WAKING_SECONDS + DISPATCH_SECONDS)
"""A second device must be woken and be sent a step, and saves half of a call at best. So does overlapping its copies
with its kernels, for which it needs several more commands."""

_SHORT_SECONDS_IF_SPREAD = DISPATCH_SECONDS
"""Where an operand lies in parts already, a cut may cost no more than one command."""


class Tiler(NamedTuple):
    targets: Sequence[Target]
    matrices: Mapping[str, Layout]
    machine: Machine
    tile: int | None
    """The caller's own, if any."""
    calls: int
    """How many the job has."""
    readers: Mapping[tuple[str, Rect], int]
    """How many of them read each part of a matrix."""
    has_threads: bool
    """Whether the job copies so much of the host's arrays that one thread will not serve several devices."""

    def choose(self, call: Call, ranked: Team, spreads: Mapping[str, Spread], *, whole_team: bool) -> Division:
        """The fastest division among these devices. With `whole_team`, or the caller's own tile, it uses them all."""
        if self.tile is not None:
            return self._estimate(call, self._within_largest_buffer(call, self.tile, ranked), ranked)
        if whole_team:
            division = self._best_tile(call, ranked)
        else:
            short = self._whole_if_short(call, ranked[0], spreads)
            division = short or self._anchored_unless_slower(call, ranked, spreads)
        return self._shrunk_to_fit(call, division)

    def rivals(self, call: Call, team: Team, spreads: Mapping[str, Spread], chosen: Division) -> list[Division]:
        """Other divisions that the estimate is too rough to rule out, the likeliest first."""
        step = call.steps[0]
        if not any(spreads.get(view.matrix, Spread()).team for view in step.reads):
            return self._square_rivals(call, team, chosen, per_doubling=1, count=_RIVAL_TILES)
        anchored = self._anchoring.division(call, team, spreads)
        if anchored and self._anchoring.is_unbeatable(call, anchored):
            return []
        # Without an anchor, the best team is the chosen one.
        bests = dict.fromkeys(
            [*([anchored, self._best_team(call, team)] if anchored else []), self._best_tile(call, team[:1])]
        )
        likely = [best for best in bests if best != chosen and best.seconds <= _ANCHOR_ERROR * chosen.seconds]
        lying = [spreads[view.matrix] for view in step.reads if view.matrix in spreads]
        seams = math.gcd(*(edge for spread in lying for edge in (*spread.rows, *spread.cols) if len(team) > 1))
        count = _RIVAL_TILES_IF_LONE if len(team) == 1 else _RIVAL_TILES
        return likely + self._square_rivals(call, team, chosen, per_doubling=2, count=count, seams=seams)

    def common_rivals(self, calls: Sequence[Call], team: Team, chosen: Sequence[Division]) -> Iterator[list[Division]]:
        """One square tile for all the calls, the coarsest first.

        The estimate takes each call alone, and so misses what it costs to cut one's results anew for the next. That
        matters after a factorisation, whose tiles are narrow.
        """
        lead = max(zip(calls, chosen, strict=True), key=lambda pair: pair[1].seconds)[0].steps[0]
        steps = sum([count_steps(call, own.tile) for call, own in zip(calls, chosen, strict=True)])
        for side in sorted({max(tile) for tile in candidates.square_tiles(lead, 1)} - {max(lead.shape)}, reverse=True):
            tile = side, side, side
            if sum([count_steps(call, tile) for call in calls]) > min(steps, _MOST_COMMON_STEPS):
                return
            rival = [self._offered_to_all(call, tile, team) for call in calls]
            is_likely = sum(each.seconds for each in rival) <= _ESTIMATE_ERROR * sum(each.seconds for each in chosen)
            if is_likely and all(self._is_possible(call, tile, team) for call in calls):
                yield rival

    def fits(self, call: Call, tile: Shape, device: int) -> bool:
        return all(map(self.targets[device].holds, largest_steps(call, tile)))

    @property
    def _anchoring(self) -> Anchoring:
        return Anchoring(self.targets, self.matrices, self.machine, self.has_threads)

    def _square_rivals(
        self, call: Call, team: Team, chosen: Division, per_doubling: int, count: int, seams: int = 0
    ) -> list[Division]:
        """Square tiles on all the devices, and then the same tiles on fewer, if that shares them out evenly.

        The operands lie in tiles that end at multiples of `seams`. A tile that straddles none of those comes first.
        """
        step = call.steps[0]
        tiles = [tile for tile in candidates.square_tiles(step, per_doubling) if (tile, team) != chosen[:2]]
        options = [self._offered_to_all(call, tile, team) for tile in tiles]
        possible = (
            option
            for option in sorted(options, key=lambda option: (seams % max(option.tile) > 0, option.seconds))
            if option.seconds <= _ESTIMATE_ERROR * chosen.seconds and self._is_possible(call, option.tile, team)
        )
        likely = list(islice(possible, count))
        even = {option.tile: _evenly_loaded(team, Blocks.of(step, option.tile).chains) for option in likely}
        return likely + [self._estimate(call, tile, few) for tile, few in even.items() if 1 < len(few) < len(team)]

    def _is_possible(self, call: Call, tile: Shape, team: Team) -> bool:
        step = call.steps[0]
        suits = candidates.suits(step, candidates.clipped(step, tile), self._members(team))
        return suits and all(self.fits(call, tile, device) for device in team)

    def _members(self, team: Team) -> list[Target]:
        return [self.targets[device] for device in team]

    def _whole_if_short(self, call: Call, device: int, spreads: Mapping[str, Spread]) -> Division | None:
        """A call stays whole on one device, with no comparing, if it is over before any cut could repay its cost.

        Its time is counted as if nothing overlapped, so no cut can gain more than that. Other calls get None.
        """
        step, target, limit = call.steps[0], self.targets[device], SHORT_SECONDS
        moved: dict[tuple[str, Rect], int] = {}
        staged = 0
        for view in step.views:
            layout, spread = self.matrices[view.matrix], spreads.get(view.matrix)
            if spread and not spread.is_whole_on(device):
                limit, moved[view[:2]] = _SHORT_SECONDS_IF_SPREAD, view.nbytes
            elif is_copied(view, self.matrices, target) and view[:2] not in moved:
                moved[view[:2]] = nbytes = view.nbytes
                staged += nbytes if is_staged(layout, target.model) else 0
        work = sum([target.seconds(each.work) for each in call.steps])
        copies = link_seconds(target.model, sum(moved.values()))
        copies += staging_seconds(self.machine.host_copy_gb_s, staged, tiles=0)
        tile = candidates.whole_tile(step)
        if work + copies >= limit or not candidates.leaves_room(step, tile, target):
            return None
        commands = len(call.steps) + step.kind.pattern.commands_per_upload * len(moved)
        return Division(tile, (device,), work + commands * DISPATCH_SECONDS)  # enqueueing outlasts its copies

    def _best_team(self, call: Call, ranked: Team) -> Division:
        """The smallest team that is about as fast as any, with its best tile."""
        options = [self._best_tile(call, ranked[:size]) for size in _team_sizes(len(ranked))]
        quickest = min(options, key=lambda option: option.seconds)
        lead, last = self.targets[quickest.team[0]], self.targets[quickest.team[-1]]
        has_path = call.steps[0].kind.pattern.hops
        if lead.model == last.model and not (has_path or moves_through_host(call, self.matrices, lead)):
            # Equal devices that seldom wait for each other have no hidden costs, so only a lone device is preferred.
            options = [options[0], quickest]
        return next(option for option in options if option.seconds <= quickest.seconds * _WORTHWHILE_GAIN)

    def _best_tile(self, call: Call, team: Team) -> Division:
        first, *tiles = candidates.candidate_tiles(call, self._members(team), self.matrices)
        best = self._estimate(call, first, team)
        for tile in tiles:
            if count_steps(call, tile) * LONE_DISPATCH_SECONDS < best.seconds:  # else the host alone takes longer
                best = min(best, self._estimate(call, tile, team), key=lambda option: option.seconds)
        return self._whole_unless_slower(call, best) if len(team) == 1 else best

    def _whole_unless_slower(self, call: Call, best: Division) -> Division:
        """On one device, a call on resident matrices stays one step, unless cutting it gains more than a join costs.

        A later call that wants the result in one piece would first have to copy its tiles together.
        """
        step, (device,) = call.steps[0], best.team
        target, tile = self.targets[device], candidates.whole_tile(step)
        layouts = (self.matrices[view.matrix] for view in step.views)
        if best.tile == tile or not all(layout.stays_on_devices for layout in layouts):
            return best
        if not candidates.suits(step, tile, [target]):
            return best
        whole = self._estimate(call, tile, best.team)
        joining = memory_seconds(target.model, 2 * step.c.nbytes)
        return whole if whole.seconds <= best.seconds + joining and self.fits(call, tile, device) else best

    def _offered_to_all(self, call: Call, tile: Shape, team: Team) -> Division:
        """The tile on the whole team, with the estimate for only the faster devices if that is lower.

        The estimate gives every device a chain, but placement gives none to a device that is too slow to help.
        """
        rates = [target.model.rate(call.steps[0].precision) for target in self._members(team)]
        sizes = [size for size in range(1, len(team)) if rates[size] < rates[size - 1]] + [len(team)]
        return Division(tile, team, min(self._estimate(call, tile, team[:size]).seconds for size in sizes))

    def _anchored_unless_slower(self, call: Call, ranked: Team, spreads: Mapping[str, Spread]) -> Division:
        """Moving a large operand takes far longer than a map, a reduction or a thin product on it."""
        anchoring, lead = self._anchoring, self.targets[ranked[0]]
        anchored = anchoring.division(call, ranked, spreads)
        if not anchored:
            return self._best_team(call, ranked)
        assert anchored.anchor
        view, is_shared = anchored.anchor.view, len(anchored.team) > 1
        if is_shared:
            gathered = anchoring.gathered(call, view, ranked[0], self.readers[view[:2]])
            if gathered and gathered.seconds < anchored.seconds:
                return gathered
        if not call.steps[0].flops and moves_through_host(call, self.matrices, lead):  # its copies set its time
            return anchored._replace(seconds=self._estimate(call, anchored.tile, anchored.team).seconds)
        if anchoring.is_unbeatable(call, anchored):
            return anchored
        free = self._best_team(call, ranked)
        # The usual estimate counts what must move only between devices, and only where it knows the shares.
        is_counted = is_shared and self.matrices[view.matrix].shares
        uncounted = 0.0 if is_counted else anchoring.moving_seconds(call, anchored, len(free.team))
        return anchored if anchored.seconds <= free.seconds + uncounted else free

    def _shrunk_to_fit(self, call: Call, division: Division) -> Division:
        """Take a smaller tile if a step does not fit once the kernels' padding and scratch memory are counted."""
        for tile in chain([division.tile], candidates.smaller_tiles(call.steps[0], division.tile)):
            if all(map(partial(self.fits, call, tile), division.team)):
                break
        return division if tile == division.tile else self._estimate(call, tile, division.team)

    def _within_largest_buffer(self, call: Call, side: int, team: Team) -> Shape:
        """Halve the caller's tile until no step needs a buffer larger than the drivers allow."""
        while side > 1 and any(
            target.native_needs(step).largest > target.largest_buffer
            for step in largest_steps(call, (side, side, side))
            for target in self._members(team)
        ):
            side = -(-min(side, max(call.steps[0].shape)) // 2)
        return side, side, side

    def _estimate(self, call: Call, tile: Shape, team: Team) -> Division:
        load = Load(call, tile, self._members(team), self.matrices)
        return Division(tile, team, Estimate(load, self.machine, self.calls, self.has_threads).seconds())


def _team_sizes(devices: int) -> list[int]:
    """Every size up to 8, then the powers of two, and all the devices."""
    return [size for size in range(1, devices + 1) if size <= 8 or size.bit_count() == 1 or size == devices]


def _evenly_loaded(team: Team, chains: int) -> Team:
    """The largest part of the team in which every device gets the same number of chains."""
    return team[: max(size for size in range(1, len(team) + 1) if chains % size == 0)]
