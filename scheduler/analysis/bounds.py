"""Lower bounds on a job's time and traffic, which tell what limits it."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

from blasgraph.decompose.index import Overlaps
from blasgraph.decompose.rect import subtract
from blasgraph.decompose.view import DType
from blasgraph.scheduler.analysis.demands import direct_exchanges, is_staged
from blasgraph.scheduler.machines.machine import DeviceModel, Machine
from blasgraph.scheduler.memory.commands import Command, Compute, Download, Receive, Transfer, Upload
from blasgraph.scheduler.planning.cost.arithmetic import Arithmetic
from blasgraph.scheduler.planning.cost.hardware import all_links_seconds
from blasgraph.scheduler.planning.cost.targets import FAST_ARITHMETICS
from blasgraph.scheduler.planning.planner import Schedule


@dataclass(frozen=True)
class Bounds:
    """No run of the plan's commands on its machine can take fewer seconds, or move fewer bytes."""

    compute: float
    """The busiest device's flops at the rates of their arithmetics."""
    link: float
    """The busiest link's bytes, in its busier direction; or the bytes of all links, if together they take longer."""
    host_copy: float
    """The bytes that are staged, at the host's rate."""
    ideal: float
    """All the flops at the sum of all the devices' rates, in the arithmetics that the plan uses."""
    at_full_rate: float
    """The same in each device's fastest arithmetic, so it is alike for all plans of a job."""
    bytes_uploaded: int
    """Each uploaded element once."""
    bytes_downloaded: int
    """Each element of a result that goes to the host, once."""
    peer: float = 0.0
    """The bytes that the busiest device sends straight to others, or receives, at the machine's peer rate."""


def find_bounds(schedule: Schedule, commands: Sequence[Command], machine: Machine) -> Bounds:
    steps = schedule.graph.steps
    arithmetics = {command.node: command.method.arithmetic for command in commands if isinstance(command, Compute)}
    busy: defaultdict[int, float] = defaultdict(float)
    flops: Counter[DType] = Counter()
    for node, (step, device) in enumerate(zip(steps, schedule.devices, strict=True)):
        busy[device] += step.flops / _best_rate(machine.devices[device], step.precision, [arithmetics[node]])
        flops[step.precision] += step.flops

    transfers = [command for command in commands if isinstance(command, Transfer)]
    moved: Counter[tuple[int, str]] = Counter()
    direct: Counter[tuple[int, str]] = Counter()
    unrelayed = direct_exchanges(schedule, commands, machine)
    for index, transfer in enumerate(commands):
        if isinstance(transfer, Transfer) and index not in unrelayed:
            moved[transfer.device, transfer.queue] += transfer.nbytes
        elif isinstance(transfer, Receive):
            direct[transfer.device, "in"] += transfer.nbytes
            direct[commands[transfer.send].device, "out"] += transfer.nbytes
    links = [count / (machine.devices[device].link_gb_s * 1e9) for (device, _), count in moved.items()]
    staged = sum(
        transfer.nbytes
        for transfer in transfers
        if is_staged(transfer, schedule, machine) and not (isinstance(transfer, Upload) and transfer.leader is not None)
    )
    kept = {name for name, info in schedule.matrices.items() if info.location != "temporary"}
    has_bytes = any(step.has_byte_factors for step in steps)
    return Bounds(
        compute=max(busy.values(), default=0.0),
        link=max([*links, all_links_seconds(machine, moved.total())]),
        host_copy=staged / (machine.host_copy_gb_s * 1e9),
        ideal=_evenly_shared(flops, machine, set(arithmetics.values())),
        at_full_rate=_evenly_shared(
            flops, machine, [each for each in FAST_ARITHMETICS if has_bytes or not each.takes_bytes]
        ),
        bytes_uploaded=_distinct_bytes([t for t in transfers if isinstance(t, Upload) and t.matrix in kept]),
        bytes_downloaded=_distinct_bytes([t for t in transfers if isinstance(t, Download) and t.matrix in kept]),
        peer=max(direct.values(), default=0) / (machine.peer_gb_s * 1e9) if machine.peer_gb_s else 0.0,
    )


def _evenly_shared(flops: Counter[DType], machine: Machine, arithmetics: Collection[Arithmetic]) -> float:
    return sum(
        count / sum(_best_rate(device, precision, arithmetics) for device in machine.devices)
        for precision, count in flops.items()
    )


def _best_rate(device: DeviceModel, precision: DType, arithmetics: Iterable[Arithmetic]) -> float:
    native = device.rate(precision)
    return native and max(native, *(arithmetic.rate(device, precision) for arithmetic in arithmetics))


def _distinct_bytes(transfers: Sequence[Transfer]) -> int:
    seen: defaultdict[str, Overlaps] = defaultdict(Overlaps)
    total = 0
    for transfer in transfers:
        new = subtract([transfer.rect], seen[transfer.matrix][transfer.rect])
        total += sum(part.size for part in new) * transfer.dtype.itemsize
        seen[transfer.matrix].add(transfer.rect)
    return total
