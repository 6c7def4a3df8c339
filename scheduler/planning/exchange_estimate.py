"""The exchanges' part in the guess at a call's duration.

Each input that an earlier call computed is taken to lie in equal shares like this call's, in the same tiles.
"""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from blasgraph.decompose.calls import Call
from blasgraph.decompose.program import Layout
from blasgraph.decompose.step import Shape, Step
from blasgraph.scheduler.machines.machine import Machine
from blasgraph.scheduler.planning.blocks import count_passes
from blasgraph.scheduler.planning.cost import all_links_seconds, exchange_seconds, memory_seconds
from blasgraph.scheduler.planning.shares import even_grid, even_size
from blasgraph.scheduler.planning.targets import Target


class ExchangeEstimate(NamedTuple):
    seconds: float = 0.0
    """For which each device receives."""
    first_seconds: float = 0.0
    """Until the inputs of one step have arrived."""
    local_share: float = 0.0
    """The part of its arithmetic for which every device needs nothing from the others. Among more than two it hides
    little, since they receive each tile together, and so wait for each other."""
    packing_seconds: float = 0.0
    """Each device packs all that it reads, so long thin shares cost more."""
    commands: float = 0.0
    """Sends, receives and packs, for the whole team."""
    holders: int = 1
    """The devices that have parts of the inputs. They take part in the job even if they get no steps."""


def estimate_exchanges(
    call: Call, tile: Shape, team: Sequence[Target], matrices: Mapping[str, Layout], machine: Machine, by_depth: bool
) -> ExchangeEstimate:
    step, devices = call.steps[0], len(team)
    m, n, k = (max(1, min(length, size)) for length, size in zip(step.shape, tile, strict=True))
    if step.kind.factorises:
        return _cholesky_exchanges(step, m, team, machine)
    received = sent = first = tiles = commands = 0.0
    local_shares, holders = [], 1
    for view, readers, (side, other_side) in zip(
        step.inputs, _readers(step, devices, by_depth), ((m, n), (n, m)), strict=False
    ):
        layout = matrices[view.matrix]
        if layout.location not in ("computed", "spread", "temporary"):
            continue
        size, block = count_passes(call) * view.rect.size, side * k
        commands += readers * size / block  # every reader packs each block
        if readers == 1:
            continue
        # A blank matrix has no shares yet, since an earlier call of the same job computes it.
        holders = max(holders, devices if layout.blank else len({share.device for share in layout.shares}))
        pieces = 1 + k / other_side if other_side % k else 1  # a block that straddles tiles comes in parts
        sent, received, first = sent + size, received + size * (readers - 1) / devices, first + block
        tiles += pieces * size / block * (readers - 1) / devices
        commands += pieces * readers * size / block  # one send, and a receive for each other reader
        has_half = readers == 2 and step.c.structure == "general" and k <= even_size(step.shape[2], 2, team[0].model)
        local_shares.append(0.5 if has_half else 0.0)
    if not received:
        return ExchangeEstimate()
    itemsize = step.dtype.itemsize
    seconds = max(exchange_seconds(machine, target.model, received * itemsize, tiles) for target in team)
    if machine.peer_gb_s is None:
        seconds = max(seconds, all_links_seconds(machine, (devices * received + sent) * itemsize))
    local_share = local_shares[0] if len(local_shares) == 1 else 0.0
    packing = memory_seconds(team[0].model, 2 * (received + sent / devices) * itemsize)
    return ExchangeEstimate(seconds, seconds * min(1.0, first / received), local_share, packing, commands, holders)


def _cholesky_exchanges(step: Step, side: int, team: Sequence[Target], machine: Machine) -> ExchangeEstimate:
    """A tile of the factor goes to the devices that hold its row or its column, about 2 √devices of them."""
    devices, tiles = len(team), step.c.rect.size / side**2 / 2
    if devices == 1:
        return ExchangeEstimate()
    nbytes, received = tiles * side**2 * step.dtype.itemsize, min(devices - 1, 2 * math.sqrt(devices) - 1) / devices
    seconds = max(exchange_seconds(machine, target.model, received * nbytes, received * tiles) for target in team)
    if machine.peer_gb_s is None:
        seconds = max(seconds, all_links_seconds(machine, (1 + received * devices) * nbytes))
    return ExchangeEstimate(
        seconds,
        packing_seconds=memory_seconds(team[0].model, 2 * nbytes),
        commands=2 * (1 + received * devices) * tiles,
    )


def _readers(step: Step, devices: int, by_depth: bool) -> tuple[int, ...]:
    """For each input, how many devices read each of its elements."""
    if step.kind.striped:
        return (devices,)
    if not step.kind.multiplies or by_depth:
        return ()
    down, across = even_grid(step.c.shape, devices)
    return across, down
