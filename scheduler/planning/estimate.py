"""A closed-form estimate of a call's duration. It only has to rank tiles and teams as the simulator would.

A call is a pipeline: the host enqueues commands and stages tiles, links and exchanges carry them, and devices compute.
The slowest stage sets the pace. To each stage's own time is added what it cannot overlap, such as the first upload and
the last download. The weights are fitted to the simulator, for gemm, syrk and trsm from n = 2048 to 65536 on one to
eight GPUs.
"""

import math
from collections.abc import Mapping, Sequence

from blasgraph.decompose.calls import Call
from blasgraph.decompose.kinds import GEMM, POTRF, SYRK, TRSM, factor_uses
from blasgraph.decompose.program import Layout
from blasgraph.decompose.step import Shape, Step
from blasgraph.scheduler.machines.machine import Machine
from blasgraph.scheduler.planning.blocks import block_counts, count_pieces, count_steps, spreads_depth
from blasgraph.scheduler.planning.cost import (
    DISPATCH_SECONDS,
    all_links_seconds,
    exchange_seconds,
    launching_seconds,
    link_seconds,
    staging_seconds,
)
from blasgraph.scheduler.planning.exchange_estimate import estimate_exchanges
from blasgraph.scheduler.planning.gathering_estimate import gathering_seconds
from blasgraph.scheduler.planning.shares import count_dealt
from blasgraph.scheduler.planning.targets import Target, has_one_factor, moves_through_host, team_rates
from blasgraph.scheduler.planning.traffic_estimate import estimate_traffic

TEAMWORK_SECONDS = 300e-6
"""The time to wake the threads of one more device."""


def estimate_seconds(
    call: Call, tile: Shape, team: Sequence[Target], matrices: Mapping[str, Layout], machine: Machine, calls: int
) -> float:
    """The time of the slowest stage, for one of a job's `calls`. The team's first device, its lead, is its fastest."""
    step, lead = call.steps[0], team[0]
    m, n, k = map(min, step.shape, tile)
    tile_bytes = step.dtype.itemsize * max(1, m * n, m * k, k * n)
    steps, by_depth = count_steps(call, tile), spreads_depth(call, tile, len(team))

    # How the work falls to the devices.
    rates = team_rates(team, (m, n, k), step.dtype, factor_uses(*block_counts(step, tile)[:2]))
    pieces = count_pieces(step, tile, by_depth)
    dealt = count_dealt(pieces, rates)
    share = max(1, dealt[0]) / pieces
    if len(team) > 1 and step.kind.multiplies and not by_depth and not moves_through_host(call, matrices, lead):
        busiest = _busiest_share(step, tile, rates)
    else:
        busiest = max(count * rates[0] / rate for count, rate in zip(dealt, rates, strict=True)) / pieces
    traffic = estimate_traffic(call, tile, team, matrices, share, by_depth)
    exchanges = estimate_exchanges(call, tile, team, matrices, machine, by_depth)
    uploaded, downloaded = traffic.uploaded, traffic.downloaded

    # Each stage's own time.
    alone = sum(_arithmetic_seconds(part, tile, lead) for part in call.steps)
    arithmetic, one_step = alone * busiest + exchanges.packing_seconds, alone / steps
    link = link_seconds(lead.model, traffic.carried, traffic.carried / tile_bytes)
    working = [(target, count / pieces) for target, count in zip(team, dealt, strict=True) if count]
    narrowest, its_share = min(working, key=lambda pair: pair[0].model.link_gb_s)
    if narrowest.model.link_gb_s < lead.model.link_gb_s:
        carried = estimate_traffic(call, tile, team, matrices, its_share, by_depth).carried
        link = max(link, link_seconds(narrowest.model, carried, carried / tile_bytes))
    link = max(link, all_links_seconds(machine, (uploaded + downloaded) / share))
    exchange = exchanges.seconds * max(1.0, share * len(team))  # a device with more tiles needs more factors
    staging = staging_seconds(machine.host_copy_gb_s, traffic.staged, traffic.staged / tile_bytes)
    dispatch = DISPATCH_SECONDS * (steps + (2 * uploaded + downloaded) / share / tile_bytes)  # uploads are packed too
    dispatch += DISPATCH_SECONDS * exchanges.commands
    # The last step's leaves are launched while it runs, so `one_step` already counts them.
    launches = launching_seconds(step.kind, step.shape[0] * (pieces if step.kind.striped else 1) - m)

    # What the arithmetic cannot overlap.
    first_tiles = max(link, staging) * min(1.0, 2 * tile_bytes / max(1.0, uploaded))
    last_tile = link_seconds(lead.model, min(downloaded, step.dtype.itemsize * m * n))
    # The first tiles to arrive feed too few steps to keep the device busy, until a square of C is under way. If the
    # factors stream, they sweep a whole block of C from the start, so there is no such ramp.
    ramp = 0.0 if traffic.streams else min(max(link, staging), arithmetic) / math.sqrt(max(1.0, pieces * share))
    first_exchange = max(0.0, exchanges.first_seconds - exchanges.local_share * arithmetic)
    if calls > 1 and k < step.shape[2]:  # in a chain, sums can start on the tiles that the last call finished first
        first_exchange /= max(1, dealt[0])
    waits = max(first_tiles, ramp, first_exchange) + last_tile
    # On a CPU a copy takes one of the cores, so that core's share of the time is lost even if the copy overlaps a step.
    one_core = 1 / lead.model.compute_units if lead.model.shares_host_memory else 0.0
    copies = link + link_seconds(lead.model, min(uploaded, downloaded), traffic.carried / tile_bytes)
    critical_path = _critical_path_seconds(step, tile, team, machine)
    # In a chain of resident calls, the host enqueues the next call while this one's last steps run. So the job waits
    # for such steps only once, at its end.
    last_step = one_step / calls if exchanges.commands else one_step

    slowest = max(
        arithmetic + (1 - one_core) * waits + one_core * (copies + exchange),
        exchange + first_exchange + one_step + (0.0 if machine.peer_gb_s else link),
        link + min(3, steps) * one_step + last_tile if traffic.carried else 0.0,
        staging + launches + one_step,
        dispatch + launches + last_step + last_tile,
        max(critical_path, arithmetic + critical_path / 2),  # the team is short of work at its start and its end
    )
    late_starts = (len(team) - 1) * launching_seconds(step.kind, m)  # the host launches for one device at a time
    waking = max(0, len(team) - exchanges.holders) * TEAMWORK_SECONDS
    gathering = gathering_seconds(call, tile, team, matrices, machine, by_depth)
    return slowest + 0.1 * dispatch + late_starts + waking + gathering


def _busiest_share(step: Step, tile: Shape, rates: Sequence[float]) -> float:
    """The busiest device's time, as a share of the time that the lead would take alone.

    This is for resident products, where a device has so few tiles that their exact sizes matter. It assumes that the
    busiest device gets only full-sized tiles. A triangle is counted in half tiles, since those on its diagonal are
    halves.
    """
    down, across, _ = block_counts(step, tile)
    parts = 1 if step.c.structure == "general" else 2
    counts = (math.ceil(down * across * rate / sum(rates) - 0.05) for rate in rates)
    slowest = max(max(count, parts) * rates[0] / rate for count, rate in zip(counts, rates, strict=True) if count)
    return slowest * min(step.shape[0], tile[0]) * min(step.shape[1], tile[1]) / step.c.rect.size


def _arithmetic_seconds(step: Step, tile: Shape, target: Target) -> float:
    """The time of the whole step on one device, counted in full tiles. Those on a diagonal have their own rate."""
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
    side, uses = min(step.shape[0], tile[0]), math.ceil(block_counts(step, tile)[0] / 2)
    kinds = POTRF, TRSM, SYRK, GEMM
    return [target.step_seconds(kind, (side, side, side), step.dtype, uses, kind == SYRK) for kind in kinds]


def _critical_path_seconds(step: Step, tile: Shape, team: Sequence[Target], machine: Machine) -> float:
    """In a factorisation on several devices, each diagonal tile waits for three steps, and for tiles to travel."""
    if not step.kind.factorises or len(team) == 1:
        return 0.0
    travel = exchange_seconds(machine, team[0].model, min(step.shape[0], tile[0]) ** 2 * step.dtype.itemsize)
    return step.shape[0] / tile[0] * (sum(_cholesky_step_seconds(step, tile, team[0])[:3]) + 2 * travel)
