"""A closed-form guess at a call's duration. It only has to rank tiles and teams as the simulator would."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from blasgraph.decompose.calls import Call
from blasgraph.decompose.kinds import GEMM, POTRF, SYRK, TRSM, factor_uses
from blasgraph.decompose.program import Layout
from blasgraph.decompose.step import Shape, Step
from blasgraph.decompose.view import View
from blasgraph.scheduler.machines.machine import Machine
from blasgraph.scheduler.planning.blocks import block_counts, count_chains, count_steps, spreads_depth
from blasgraph.scheduler.planning.cost import (
    DISPATCH_SECONDS,
    all_links_seconds,
    exchange_seconds,
    is_staged,
    launching_seconds,
    link_seconds,
    staging_seconds,
)
from blasgraph.scheduler.planning.exchange_estimate import estimate_exchanges
from blasgraph.scheduler.planning.targets import Target, has_one_factor, is_copied, moves_through_host, team_rates

TEAMWORK_SECONDS = 300e-6
"""Waking the threads of one more device."""


class _Traffic(NamedTuple):
    """The bytes that the fastest device uploads and downloads, and those that the host stages for the whole team."""

    uploaded: float
    downloaded: float
    staged: float
    streams: bool
    """The inputs do not fit on the device, so some go up more than once."""


def estimate_seconds(
    call: Call, tile: Shape, team: Sequence[Target], matrices: Mapping[str, Layout], machine: Machine
) -> float:
    """The slowest of arithmetic, links, exchanges, staging and dispatch, each with the work that it cannot overlap.

    The weights are fitted to the simulator, for gemm, syrk and trsm from n = 2048 to 65536 on one to eight GPUs.
    """
    step = call.steps[0]
    m, n, k = map(min, step.shape, tile)
    rates = team_rates(team, (m, n, k), step.dtype, factor_uses(*block_counts(step, tile)[:2]))
    deep = spreads_depth(call, tile, len(team))
    steps = count_steps(call, tile)
    pieces = block_counts(step, tile)[2] if deep else count_chains(step, tile)
    dealt = [math.ceil(pieces * rate / sum(rates) - 0.05) for rate in rates]  # the most that each device gets
    lead, share = team[0], max(1, dealt[0]) / pieces
    tile_bytes = step.dtype.itemsize * max(1, m * n, m * k, k * n)
    uploaded, downloaded, staged, streams = _traffic(call, tile, team, matrices, share, deep)

    alone = sum(_arithmetic_seconds(part, tile, lead) for part in call.steps)
    slowdown = max(count * rates[0] / rate for count, rate in zip(dealt, rates, strict=True)) / pieces
    if len(team) > 1 and step.kind.multiplies and not deep and not moves_through_host(call, matrices, lead):
        slowdown = _busiest_share(step, tile, rates)
    arithmetic, one_step = alone * slowdown, alone / steps
    carried = max(uploaded, downloaded)
    link = link_seconds(lead.model, carried, carried / tile_bytes)
    if (narrowest := min(team, key=lambda target: target.model.link_gb_s)).model.link_gb_s < lead.model.link_gb_s:
        its_share = max(1, dealt[team.index(narrowest)]) / pieces
        carried_there = max(_traffic(call, tile, team, matrices, its_share, deep)[:2])
        link = max(link, link_seconds(narrowest.model, carried_there, carried_there / tile_bytes))
    link = max(link, all_links_seconds(machine, (uploaded + downloaded) / share))
    exchanges = estimate_exchanges(call, tile, team, matrices, machine, deep)
    exchange = exchanges.seconds * max(1.0, share * len(team))  # more tiles than the others need more factors
    arithmetic += exchanges.packing_seconds
    staging = staging_seconds(machine.host_copy_gb_s, staged, staged / tile_bytes)
    dispatch = DISPATCH_SECONDS * (steps + (2 * uploaded + downloaded) / share / tile_bytes)  # uploads are packed too
    dispatch += DISPATCH_SECONDS * exchanges.commands
    # The last step's leaves are launched while it runs, so `one_step` already counts them.
    launches = launching_seconds(step.kind, step.shape[0] * (pieces if step.kind.striped else 1) - m)

    first_tiles = max(link, staging) * min(1.0, 2 * tile_bytes / max(1.0, uploaded))
    last_tile = link_seconds(lead.model, min(downloaded, step.dtype.itemsize * m * n))
    # Until a square of C has grown, each new tile feeds too few steps to keep the device busy. Streamed factors
    # sweep a whole block of C from the start, and there smaller tiles would gain nothing.
    ramp = 0.0 if streams else min(max(link, staging), arithmetic) / math.sqrt(max(1.0, pieces * share))
    # On a CPU a copy takes one of the cores, so that share of it is lost even when it overlaps a step.
    stolen = 1 / lead.model.compute_units if lead.model.shares_host_memory else 0.0
    copies = link + link_seconds(lead.model, min(uploaded, downloaded), carried / tile_bytes)
    first_exchange = max(0.0, exchanges.first_seconds - exchanges.local_share * arithmetic)
    waits = max(first_tiles, ramp, first_exchange) + last_tile
    critical_path = _critical_path_seconds(step, tile, team, machine)
    slowest = max(
        arithmetic + (1 - stolen) * waits + stolen * (copies + exchange),
        exchange + first_exchange + one_step + (0.0 if machine.peer_gb_s else link),
        link + min(3, steps) * one_step + last_tile if carried else 0.0,
        staging + launches + one_step,
        dispatch + launches + one_step + last_tile,
        max(critical_path, arithmetic + critical_path / 2),  # the team is short of work at its start and its end
    )
    late_starts = (len(team) - 1) * launching_seconds(step.kind, m)  # the host launches for one device at a time
    return slowest + 0.1 * dispatch + late_starts + max(0, len(team) - exchanges.holders) * TEAMWORK_SECONDS


def _busiest_share(step: Step, tile: Shape, rates: Sequence[float]) -> float:
    """The last device's time over that of the fastest one alone, where each has so few tiles that their sizes matter.

    It has only full tiles, and of a triangle perhaps one half, from the diagonal.
    """
    down, across, _ = block_counts(step, tile)
    parts = 1 if step.c.structure == "general" else 2
    counts = (math.ceil(down * across * rate / sum(rates) - 0.05) for rate in rates)
    slowest = max(max(count, parts) * rates[0] / rate for count, rate in zip(counts, rates, strict=True) if count)
    return slowest * min(step.shape[0], tile[0]) * min(step.shape[1], tile[1]) / step.c.rect.size


def _traffic(
    call: Call, tile: Shape, team: Sequence[Target], matrices: Mapping[str, Layout], share: float, deep: bool
) -> _Traffic:
    step = call.steps[0]
    lead, itemsize = team[0], step.dtype.itemsize

    def moves(view: View) -> bool:
        return is_copied(view, matrices, lead) or (matrices[view.matrix].location == "device" and len(team) > 1)

    def stored_size(view: View) -> float:
        """Tiles on a diagonal move whole."""
        rows = view.shape[0]
        return view.rect.size if view.structure == "general" else rows * (rows + min(rows, tile[0])) / 2

    result = matrices[step.c.matrix]
    wanted = _fractions_wanted(step, share, deep)
    for later in call.steps[1:]:  # syr2k reads each factor a second time, the other way round
        fractions = _fractions_wanted(later, share, deep)
        wanted |= {factor: fractions[factor] for factor in later.inputs}
    inputs = {(view.matrix, view.rect): view for view in wanted if moves(view)}
    outputs = [step.c] if result.location in ("host", "pinned") and moves(step.c) else []
    uploaded = itemsize * sum(
        stored_size(view) * min(1.0, sum(part for other, part in wanted.items() if other[:2] == key))
        for key, view in inputs.items()
    )
    streams = itemsize * sum(stored_size(view) * part for view, part in wanted.items()) > lead.budget
    if streams:
        uploaded = max(uploaded, share * step.flops * itemsize / math.sqrt(lead.budget / itemsize / 2))
    downloaded = itemsize * share * sum(map(stored_size, outputs))
    moved = *inputs.values(), *outputs
    staged = itemsize * sum(stored_size(view) for view in moved if is_staged(matrices[view.matrix], lead.model))
    if outputs and step.c.structure != "general" and step.c_in is None and result.location == "pinned":
        uploaded += share * itemsize * step.shape[0] * min(step.shape[0], tile[0])  # to keep the other triangle
    return _Traffic(uploaded, downloaded, staged, streams)


def _arithmetic_seconds(step: Step, tile: Shape, target: Target) -> float:
    """As so many full tiles, with those on the diagonal at their own rate."""
    m, n, k = (max(1.0, length / size) for length, size in zip(step.shape, tile, strict=True))
    block = (min(step.shape[0], tile[0]), min(step.shape[1], tile[1]), min(step.shape[2], tile[2]))
    rows, cols, _ = block_counts(step, tile)
    uses = cols if step.kind.striped else factor_uses(rows, cols)
    own = target.step_seconds(step.kind, block, step.dtype, uses, has_one_factor(step))
    if step.kind.factorises:
        potrf, trsm, syrk, gemm = _cholesky_step_seconds(step, tile, target)
        return m * potrf + m * (m - 1) / 2 * (trsm + syrk) + m * (m - 1) * max(0, m - 2) / 6 * gemm
    if step.kind != SYRK and not step.kind.striped:
        return m * n * k * own
    across = n if step.kind.striped else k
    return across * m * (own + (m - 1) / 2 * target.step_seconds(GEMM, block, step.dtype, uses))


def _cholesky_step_seconds(step: Step, tile: Shape, target: Target) -> list[float]:
    side, uses = min(step.shape[0], tile[0]), max(1, block_counts(step, tile)[0] // 2)
    kinds = POTRF, TRSM, SYRK, GEMM
    return [target.step_seconds(kind, (side, side, side), step.dtype, uses, kind == SYRK) for kind in kinds]


def _critical_path_seconds(step: Step, tile: Shape, team: Sequence[Target], machine: Machine) -> float:
    """In a factorisation on several devices, each diagonal tile waits for three steps, and for tiles to travel."""
    if not step.kind.factorises or len(team) == 1:
        return 0.0
    travel = exchange_seconds(machine, team[0].model, min(step.shape[0], tile[0]) ** 2 * step.dtype.itemsize)
    return step.shape[0] / tile[0] * (sum(_cholesky_step_seconds(step, tile, team[0])[:3]) + 2 * travel)


def _fractions_wanted(step: Step, share: float, deep: bool) -> dict[View, float]:
    """How much of each input a device reads, if its share of the output is compact."""
    m, n, _ = step.shape
    if step.kind.multiplies and not deep:
        rows = min(1.0, max(share, math.sqrt(share * n / m)))
        fractions = [rows, share / rows]
    else:
        fractions = [1.0 if step.kind.striped else share] * len(step.inputs)
    return dict(zip(step.reads, [*fractions, share], strict=False))
