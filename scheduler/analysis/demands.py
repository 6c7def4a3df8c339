"""What each command asks of a modelled machine: time on its queue, and time on what it shares with other queues."""

from collections import defaultdict, deque
from collections.abc import Container, Sequence
from functools import cache
from typing import NamedTuple

from blasgraph.decompose.program import Layout
from blasgraph.decompose.step import Work
from blasgraph.scheduler.machines.machine import DeviceModel, Machine
from blasgraph.scheduler.memory.commands import (
    Command,
    CommandList,
    Compute,
    Copy,
    Exchange,
    Fill,
    Pack,
    Receive,
    Send,
    Transfer,
    Upload,
    Widen,
    receives_by_send,
)
from blasgraph.scheduler.memory.lanes import worth_sending_directly
from blasgraph.scheduler.planning.cost import hardware
from blasgraph.scheduler.planning.cost.arithmetic import Method
from blasgraph.scheduler.planning.planner import Schedule

Resource = int | str | tuple[str, int]
"""A device's processors go by its index."""

_HOST_COPY, _ALL_LINKS = "host copy", "all links"


class Feeder(NamedTuple):
    """An earlier command whose chunks this one passes on. So it starts and ends `lag` after that one at the soonest."""

    command: int
    lag: float = 0.0


class Demand(NamedTuple):
    own: float
    """It keeps its queue for this long at least."""
    shared: tuple[tuple[Resource, float], ...] = ()
    """It starts when these are all free, and keeps each for so many seconds."""
    feeder: Feeder | None = None
    after: tuple[int, ...] = ()
    """Commands that it waits for besides its own `after`."""


def is_staged(transfer: Transfer, schedule: Schedule, machine: Machine) -> bool:
    # A matrix that the schedule does not know is a resident one that has to make room.
    layout = schedule.matrices.get(transfer.matrix) or Layout((0, 0), transfer.dtype, "computed")
    return not isinstance(transfer, Exchange) and hardware.is_staged(layout, machine.devices[transfer.device])


def direct_exchanges(schedule: Schedule, commands: Sequence[Command], machine: Machine) -> set[int]:
    return worth_sending_directly(schedule, commands) if machine.peer_gb_s else set()


def find_demands(
    schedule: Schedule,
    command_list: CommandList,
    machine: Machine,
    order: Sequence[int],
    direct: Container[int],
) -> list[Demand]:
    @cache
    def step_demand(device: int, work: Work, method: Method) -> Demand:
        return _on_processors(device, method.arithmetic.seconds(machine.devices[device], work, method.levels))

    commands, demands = command_list.commands, []
    for index, command in enumerate(commands):
        if isinstance(command, Compute):
            demands.append(step_demand(command.device, schedule.graph.steps[command.node].work, command.method))
        elif isinstance(command, Exchange):
            demands.append(_exchange_demand(command, commands, machine, index in direct))
        elif isinstance(command, Transfer):
            demands.append(_transfer_demand(command, is_staged(command, schedule, machine), machine))
        elif isinstance(command, Pack | Copy | Fill):
            demands.append(_on_processors(command.device, _moving_seconds(command, machine.devices[command.device])))
        else:
            demands.append(Demand(0.0))
    _add_lone_chunks(demands, hardware.lone_chunk_seconds(machine.host_copy_gb_s, command_list.bytes_moved))
    _hold_senders_back(demands, commands, order, direct)
    return demands


def _on_processors(device: int, seconds: float) -> Demand:
    return Demand(0.0, ((device, seconds),))


def _moving_seconds(command: Pack | Copy | Fill, model: DeviceModel) -> float:
    if isinstance(command, Pack):
        return command.arithmetic.packing_seconds(model, command.side, command.view.rect.size, command.view.dtype)
    read = command.source_dtype if isinstance(command, Widen) else command.dtype
    return hardware.memory_seconds(model, command.rect.size * (read.itemsize + command.dtype.itemsize))


def _link_demand(transfer: Transfer, machine: Machine) -> Demand:
    together = hardware.all_links_seconds(machine, transfer.nbytes)
    slow_starts = 0 if isinstance(transfer, Exchange) else 1  # the relay's slots have no gaps between their rows
    alone = hardware.link_seconds(machine.devices[transfer.device], transfer.nbytes, slow_starts)
    return Demand(alone, ((_ALL_LINKS, together),) if together else ())


def _transfer_demand(transfer: Transfer, staged: bool, machine: Machine) -> Demand:
    link = _link_demand(transfer, machine)
    if not staged:
        return link
    if isinstance(transfer, Upload) and transfer.leader is not None:
        return link._replace(feeder=Feeder(transfer.leader))
    return Demand(
        link.own, ((_HOST_COPY, hardware.staging_seconds(machine.host_copy_gb_s, transfer.nbytes)), *link.shared)
    )


def _exchange_demand(exchange: Exchange, commands: Sequence[Command], machine: Machine, is_direct: bool) -> Demand:
    """Directly, a `Send` only fills mailboxes in its device's memory, and each `Receive` takes the sender's port.

    Copies between a tile and a mailbox are kernels to the driver, so they wait for the step that is running.
    """
    model, chunk = (
        machine.devices[exchange.device],
        min(exchange.nbytes, hardware.exchange_chunk_bytes(direct=is_direct)),
    )
    own_end = exchange.device, hardware.memory_seconds(model, 2 * exchange.nbytes)
    if not is_direct:
        demand = _link_demand(exchange, machine)
        lag = hardware.link_seconds(model, chunk, tiles=0)
    elif isinstance(exchange, Receive):
        port = "port", commands[exchange.send].device
        demand = Demand(0.0, ((port, hardware.exchange_seconds(machine, model, exchange.nbytes)), own_end))
        lag = hardware.memory_seconds(model, 2 * chunk)
    else:
        return Demand(0.0, (own_end,))
    return demand._replace(feeder=Feeder(exchange.send, lag)) if isinstance(exchange, Receive) else demand


def _add_lone_chunks(demands: list[Demand], delay: float) -> None:
    """The first and the last staged tile also wait for one thread to copy a chunk, with nothing beside it."""
    staged = [index for index, demand in enumerate(demands) if demand.shared and demand.shared[0][0] == _HOST_COPY]
    for index in staged[:1] + staged[-1:]:
        (_, seconds), *others = demands[index].shared
        demands[index] = demands[index]._replace(shared=((_HOST_COPY, seconds + delay), *others))


def _hold_senders_back(
    demands: list[Demand], commands: Sequence[Command], order: Sequence[int], direct: Container[int]
) -> None:
    """A `Send` starts once its first chunk fits in the sender's ring beside those that are still to be received."""
    receives = receives_by_send(commands)
    under_way: defaultdict[tuple[int, bool], deque[tuple[int, int]]] = defaultdict(deque)
    for index in filter(receives.__contains__, order):
        send = commands[index]
        assert isinstance(send, Send)
        ring, awaited = under_way[send.device, index in direct], []
        while sum(nbytes for _, nbytes in ring) >= hardware.EXCHANGE_RING_BYTES:
            awaited += receives[ring.popleft()[0]]
        ring.append((index, max(send.nbytes, hardware.exchange_chunk_bytes(direct=index in direct))))
        demands[index] = demands[index]._replace(after=tuple(awaited))
