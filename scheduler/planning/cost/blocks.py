"""What a tile makes of a call: its blocks, chains and steps, counted without splitting the whole call.

A tile is the (m, n, k) shape of a full-sized step.
"""

import math
import operator
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache, partial
from typing import NamedTuple

from blasgraph.decompose.calls import Call
from blasgraph.decompose.cuts import Cuts, Shape, cut
from blasgraph.decompose.step import Step, Tally, Work
from blasgraph.scheduler.machines.machine import DeviceModel

ALIGNMENT = 128
"""Kernels work in blocks of up to this size, so other tile sides waste some of the last block."""

_CPU_ALIGNMENT = 16


class Blocks(NamedTuple):
    """A whole step, and how a tile cuts it."""

    step: Step
    work: Work
    """That of a full-sized step of the same kind."""
    counts: Shape
    """The blocks along each axis."""
    chains: int
    steps: int
    """As if every chain were of the mean length, rounded up."""
    own_steps: float
    """Those of its own kind, by their rows."""
    census: list[Tally]
    """Its steps by kind. A block at the edge counts as the fraction of a tile that it is."""

    @staticmethod
    @lru_cache(1024)  # each tile is tried on every size of team
    def of(step: Step, tile: Shape) -> "Blocks":
        kind, whole, block = step.kind, step.work, step.kind.pattern.block(step, tile)
        fractions = [length / size if size else 1 for length, size in zip(whole.shape, block, strict=True)]
        m, n, k = map(math.ceil, fractions)
        work = whole._replace(shape=block, uses=kind.pattern.uses((m, n, k)), mirrored=False)
        chains, census = kind.pattern.chains(step, (m, n, k)), partial(kind.census, step, work)
        # Without a K, a chain is one step.
        steps = chains * -(-round(sum(tally.steps for tally in census(m, n, k))) // chains) if block[2] else chains
        return Blocks(step, work, (m, n, k), chains, steps, census(fractions[0], n, k)[0].steps, census(*fractions))

    def shares_depth(self, devices: int) -> bool:
        """Whether it is a product with fewer chains than devices, which had better share out its blocks along K."""
        is_plain = self.step.kind.multiplies and all(factor.structure == "general" for factor in self.step.inputs)
        return is_plain and self.chains < min(devices, self.counts[2])


def count_steps(call: Call, tile: Shape) -> int:
    return sum([1 if _covers(tile, step) else Blocks.of(step, tile).steps for step in call.steps])


def largest_steps(call: Call, tile: Shape) -> list[Step]:
    """The steps of the call's first few tiles. Every kind of step that the call has is among them, at its full size."""
    samples: list[Step] = []
    for step in call.steps:
        if _covers(tile, step):
            samples.append(step)
            continue
        tiles = step.kind.pattern.sample_blocks
        corner = Cuts(*(cut(min(length, tiles * size), size) for length, size in zip(step.shape, tile, strict=True)))
        samples += step.split(corner)
    return samples


def pieces(step: Step, tile: Shape) -> Iterable[Step]:
    """The steps that the tile makes of it."""
    return [step] if _covers(tile, step) else step.split(step.cuts(tile))


def _covers(tile: Shape, step: Step) -> bool:
    return all(map(operator.le, step.shape, tile))


def even_size(length: int, parts: int, device: DeviceModel) -> int:
    """The size that cuts a length into so many parts, aligned unless they are small."""
    unit = _CPU_ALIGNMENT if device.shares_host_memory else ALIGNMENT
    if length < 4 * unit * parts:
        unit = 1
    return min(length, -(-length // (parts * unit)) * unit)


def even_sizes(shape: tuple[int, int], parts: tuple[int, int], device: DeviceModel) -> tuple[int, int]:
    """The same for the rows and the columns. A square's coarser cuts are among its finer ones, if they can be, since a
    triangle or a transpose is cut at both, and would otherwise have slivers.
    """
    (rows, cols), (down, across), finest = shape, parts, max(parts)
    if rows != cols or finest % min(parts):
        return even_size(rows, down, device), even_size(cols, across, device)
    size = even_size(rows, finest, device)
    return min(rows, finest // down * size), min(cols, finest // across * size)


def count_dealt(pieces: int, weights: Sequence[float]) -> list[int]:
    """How many equal pieces `share_out` would give each device, worked out without dealing them one by one."""
    team = fast_enough(dict(enumerate(weights)), 1, pieces)
    team_weight = sum(weights[device] for device in team)
    quotas = [pieces * weight / team_weight if device in team else 0.0 for device, weight in enumerate(weights)]
    counts = [int(quota) for quota in quotas]
    for device in sorted(team, key=lambda device: counts[device] - quotas[device])[: pieces - sum(counts)]:
        counts[device] += 1
    return counts


def fast_enough(weights: Mapping[int, float], largest: float, total: float) -> list[int]:
    """The devices, fastest first, less those that would take longer over one piece than the others over all."""
    team = sorted(weights, key=lambda device: -weights[device])
    while len(team) > 1 and largest / weights[team[-1]] > total / sum(weights[device] for device in team[:-1]):
        team.pop()
    return team
