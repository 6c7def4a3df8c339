"""All that can be worked out about a command list before a job runs it. Many jobs share the result."""

from collections import defaultdict, deque
from collections.abc import Container, Iterable, Sequence
from functools import cached_property
from itertools import chain, pairwise
from typing import NamedTuple, cast

from blasgraph.decompose.program import Program, accesses
from blasgraph.decompose.rect import Rect
from blasgraph.scheduler.memory.commands import (
    COMPUTE_QUEUES,
    LAUNCHES,
    Command,
    CommandList,
    Compute,
    Download,
    Release,
    Send,
    Transfer,
    Upload,
    Wait,
    lane_of,
    receives_by_send,
)
from blasgraph.scheduler.memory.lanes import has_one_thread, order_in_lanes, worth_sending_directly
from blasgraph.scheduler.planning.cost.hardware import AHEAD_COMMANDS, AHEAD_SECONDS, exchange_chunk_bytes
from blasgraph.scheduler.planning.planner import Schedule
from blasgraph.scheduler.runtime.devices.device import Device, DeviceFaultError
from blasgraph.scheduler.runtime.execute.bulk import FEWEST_IN_BULK
from blasgraph.scheduler.runtime.execute.parameters import Enqueue, Parameters
from blasgraph.scheduler.runtime.execute.sole_users import sole_users
from blasgraph.scheduler.runtime.transport.chunks import Portion, share_out_chunks
from blasgraph.scheduler.units import MiB

TIMED_SECONDS = 0.02
"""Work that takes this long tells how fast a device is. Shorter work may fit in a cache."""

_SMALL_JOB_COMMANDS, _SMALL_JOB_BYTES = 24, 4 * MiB

_SMALL_TEAM_SECONDS = 0.002
"""A thread that serves several devices holds up all of them whenever it waits for one. Only short work can bear it."""

_SMALL_STEP_BYTES = 100 * MiB
"""A lone step overlaps with nothing anyway, so only the pinned memory that it takes sets a limit."""

_MOST_BYTES_FOR_DRIVER = 4 * MiB
"""Several threads stage a larger array faster than the driver's one."""


class Stretch(NamedTuple):
    """One command that needs the host, or a flat list of those that only launch kernels."""

    indices: list[int]
    awaited: int | None
    """An earlier command that must first finish, since the thread would otherwise be too far ahead."""


Lane = list[Stretch]
"""What one thread enqueues, in order."""


def indices_of(lane: Lane) -> list[int]:
    return [index for stretch in lane for index in stretch.indices]


class PreparedCommands:
    def __init__(
        self, schedule: Schedule, command_list: CommandList, devices: Sequence[Device], tiles: int = 0
    ) -> None:
        """The first buffers are the resident `tiles` that the job starts from."""
        self.schedule, self.command_list, self.devices = schedule, command_list, devices
        self.commands = commands = command_list.commands
        self.parameters = Parameters(schedule.graph.steps, command_list)
        self.reports = self.parameters.reports or None
        self.enqueuers: list[Enqueue | None] = [None] * len(commands)
        """The function that enqueues each command. It is made when first needed, so that a large job starts early."""
        self.device_of = [devices[command.device] for command in commands]
        self.used_devices = sorted({command.device for command in commands})
        self.has_transfers = any(isinstance(command, Transfer) for command in commands)
        self.uses_storages = self.has_transfers or bool(command_list.borrowed)
        self.receives = receives_by_send(commands) if len(self.used_devices) > 1 else {}
        self.routes = {
            (devices[commands[send].device], devices[commands[receive].device]): None
            for send, receives in self.receives.items()
            for receive in receives
        }
        self._chunks: dict[tuple[int, int], list[tuple[Rect, list[Portion]]]] = {}
        self.largest_send = max((command.nbytes for command in commands if isinstance(command, Send)), default=0)
        self.is_polled = len(self.used_devices) > 1 and has_one_thread(schedule, commands)
        """If so, one thread takes its lanes in turn, and each device's launches share a queue."""
        self.is_one_step = len(schedule.order) <= 1
        most_bytes = _SMALL_STEP_BYTES if self.is_one_step else _SMALL_JOB_BYTES
        copies_arrays = self.has_transfers and not all(layout.stays_on_devices for layout in schedule.program.layouts)
        is_segment = len(self.used_devices) == 1 and schedule.seconds < TIMED_SECONDS and not copies_arrays
        is_few = (
            len(commands) <= (AHEAD_COMMANDS if is_segment else _SMALL_JOB_COMMANDS)
            and command_list.bytes_moved <= most_bytes
        )
        # One thread could not post more chunks than a ring holds before it collects any.
        suits_one_thread = len(self.used_devices) <= 1 or (
            schedule.seconds < _SMALL_TEAM_SECONDS and self.largest_send <= exchange_chunk_bytes(direct=False)
        )
        self.is_small = is_few and suits_one_thread and not self.is_polled
        """One thread enqueues a small job, since handing over would cost more than overlap could save."""
        uses_callers_buffers = any(layout.location == "device" for layout in schedule.matrices.values())
        self.is_on_one_queue = self.is_small and len(self.used_devices) == 1 and not uses_callers_buffers
        """If so, the queue keeps the commands in order, and they need no wait lists."""
        self.needs_no_host = len(self.used_devices) == 1 and not (
            self.parameters.reports.has_checks
            or command_list.borrowed
            or any(isinstance(command, Transfer | Release | Wait) for command in commands)
        )
        """Whether one device can finish the job alone, once it is enqueued."""

        self.commits_memory = len(schedule.program.requests) > 1 and _overwrites_an_input(schedule.program)
        """If so, it could not be run again after its first calls, so a lack of memory must show before them."""

        self.queue_names = [
            COMPUTE_QUEUES[0] if self.is_small or (self.is_polled and isinstance(command, LAUNCHES)) else command.queue
            for command in commands
        ]
        self.queues = [devices[c.device].queues[name] for c, name in zip(commands, self.queue_names, strict=True)]
        self.untimed_queues = self.queues
        if self.is_polled or (self.is_small and schedule.seconds < TIMED_SECONDS):
            self.untimed_queues = [
                devices[command.device].untimed_queue if name == COMPUTE_QUEUES[0] else queue
                for command, name, queue in zip(commands, self.queue_names, self.queues, strict=True)
            ]
        self.last_on_queue = list({name: index for index, name in enumerate(self.queue_names)}.values())
        self.lanes = [self._paced(indices) for indices in self._split_into_lanes()]
        has_flat_lists = self.is_polled or self.is_on_one_queue
        self.watched: Container[int] = self._watched_launches() if has_flat_lists else range(len(commands))
        """Other launches need no event, unless it is for a timestamp. A later one in their queue speaks for them."""
        self.buffers_after: dict[int | None, list[tuple[int, int, int]]] = {}
        """For each `Release`, and for None, the number, device and size of the buffers to take then."""
        for number, (device, nbytes, release) in enumerate(command_list.buffers):
            if number >= tiles and number not in command_list.borrowed:
                self.buffers_after.setdefault(release, []).append((number, device, nbytes))

    def prepare(self, index: int) -> Enqueue:
        command = self.commands[index]
        enqueue = self.enqueuers[index] = self.parameters.prepare(command, self.devices[command.device])
        return enqueue

    def chunks_of(self, send: int, chunk_bytes: int) -> list[tuple[Rect, list[Portion]]]:
        if (send, chunk_bytes) not in self._chunks:
            commands = cast(Sequence[Transfer], self.commands)
            sent, wanted = commands[send], {index: commands[index].rect for index in self.receives[send]}
            self._chunks[send, chunk_bytes] = share_out_chunks(sent.rect, wanted, sent.dtype.itemsize, chunk_bytes)
        return self._chunks[send, chunk_bytes]

    @cached_property
    def sharers(self) -> dict[int, list[int]]:
        """For an upload, the later ones that are to share its staging copy."""
        found = defaultdict(list)
        for index, command in enumerate(self.commands):
            if isinstance(command, Upload) and command.leader is not None:
                found[command.leader].append(index)
        return dict(found)

    @cached_property
    def worth_sending_directly(self) -> set[int]:
        return worth_sending_directly(self.schedule, self.commands)

    @cached_property
    def driver_staged(self) -> set[int]:
        """The transfers that the driver stages best, if their arrays are as contiguous as their tiles."""
        return {
            index
            for index, command in enumerate(self.commands if self.is_on_one_queue else ())
            if (isinstance(command, Upload) or (isinstance(command, Download) and not command.triangle))
            and self.device_of[index].stages_small_copies
            and command.nbytes <= _MOST_BYTES_FOR_DRIVER
            and command.rect.shape[1] == command.tile.extent.shape[1]
        }

    @property
    def can_go_in_bulk(self) -> bool:
        """It must have been enqueued before, since the driver could not refuse a launch that it has put off."""
        is_one_list = self.is_on_one_queue and self.needs_no_host and len(self.lanes[0]) == 1
        is_long = len(self.commands) >= FEWEST_IN_BULK
        return is_one_list and is_long and self.device_of[0].takes_launches_in_bulk and all(self.enqueuers)

    @cached_property
    def spilled(self) -> set[str]:
        """The temporaries that go through the host."""
        moved = {command.matrix for command in self.commands if isinstance(command, Upload | Download)}
        return {name for name, layout in self.schedule.matrices.items() if layout.location == "temporary"} & moved

    @cached_property
    def sole_users(self) -> set[int]:
        return sole_users(self.commands)

    def writes_storage(self, command: Command) -> bool:
        if isinstance(command, Compute):
            return any(slot.buffer in self.command_list.borrowed for slot in command.outputs)
        return isinstance(command, Download)

    def fault(self, index: int, cause: BaseException) -> DeviceFaultError:
        """The error for a failed command. It names the step that the command served."""
        command = self.commands[index]
        steps = (c.node for c in self.commands[index:] if isinstance(c, Compute) and c.device == command.device)
        if isinstance(command, Compute):
            doing = f"in step {command.node} ({self.schedule.graph.steps[command.node].kind.name})"
        elif (node := next(steps, None)) is None:
            doing = f"in the {command.kind} after its last step"
        else:
            doing = f"in the {command.kind} before step {node}"
        return DeviceFaultError(self.devices[command.device], doing, cause)

    def allocation_fault(self, device: int, cause: BaseException, since: int) -> DeviceFaultError:
        fault = self.fault(
            next(i for i in range(since, len(self.commands)) if self.commands[i].device == device), cause
        )
        fault.out_of_memory = True
        return fault

    def _watched_launches(self) -> set[int]:
        """Those that the host waits for, and each lane's last one before the host may have to wait."""
        commands = self.commands

        def concerns_host(earlier: int, later: int) -> bool:
            first, second = commands[earlier], commands[later]
            return not (isinstance(first, LAUNCHES) and isinstance(second, LAUNCHES) and first.device == second.device)

        waits = [(one, index) for index, c in enumerate(commands) for one in c.after if concerns_host(one, index)]
        watched, waiting = {earlier for earlier, _ in waits}, {later for _, later in waits}
        for indices, awaited in chain.from_iterable(self.lanes):
            watched.update(index for index, following in pairwise(indices) if following in waiting)
            watched.update(indices[-1:], () if awaited is None else [awaited])
        return watched

    def _split_into_lanes(self) -> Iterable[Sequence[int]]:
        """Each device has a lane for uploads, one for kernels and one for downloads, so that none holds up another.

        Every wait points backwards, so one lane will do where there is nothing to overlap.
        """
        commands = self.commands
        in_turn = order_in_lanes(self.schedule, commands)
        if self.is_small or (len(self.used_devices) == 1 and (self.is_one_step or not self.has_transfers)):
            free = {index for index, c in enumerate(commands) if isinstance(c, Upload) and not c.after}
            return [sorted(in_turn, key=lambda index: index not in free)]
        lanes = defaultdict(list)
        for index in in_turn:
            lanes[lane_of(commands[index])].append(index)
        return lanes.values()

    def _paced(self, indices: Sequence[int]) -> Lane:
        lane: Lane = []
        queued: defaultdict[int, deque[tuple[int, float]]] = defaultdict(deque)
        totals, was_launch = [0.0] * len(self.devices), False
        for index in indices:
            command, awaited = self.commands[index], None
            ahead = queued[command.device]
            most = AHEAD_COMMANDS * 3 // 4 if len(ahead) > AHEAD_COMMANDS else AHEAD_COMMANDS  # one wait serves many
            while totals[command.device] > AHEAD_SECONDS or len(ahead) > most:
                awaited, seconds = ahead.popleft()
                totals[command.device] -= seconds
            if not (isinstance(command, LAUNCHES) and was_launch and awaited is None):
                lane.append(Stretch([], awaited))
            lane[-1].indices.append(index)
            ahead.append((index, seconds := self._rough_seconds(command)))
            totals[command.device] += seconds
            was_launch = isinstance(command, LAUNCHES)
        return lane

    def _rough_seconds(self, command: Command) -> float:
        model = self.schedule.targets[command.device].model
        if isinstance(command, Compute):
            step = self.schedule.graph.steps[command.node]
            return step.flops / model.rate(step.precision)
        return command.nbytes / (model.link_gb_s * 1e9) if isinstance(command, Transfer) else 0.0


def _overwrites_an_input(program: Program) -> bool:
    found = accesses(program)
    return not {each.matrix for each in found if each.reads}.isdisjoint(each.matrix for each in found if each.writes)
