"""The events' own timestamps, brought onto one clock."""

from collections import defaultdict

import pyopencl as cl

from blasgraph.scheduler.runtime.execute.executor import Execution

Interval = tuple[float, float]

_QUEUED, _START, _END = cl.profiling_info.QUEUED, cl.profiling_info.START, cl.profiling_info.END


class Timestamps:
    """A finished job's timestamps. They are read at once, because events keep arrays and contexts alive."""

    def __init__(self, execution: Execution) -> None:
        transfers = execution.transfers
        self._commands, self._devices = execution.prepared.commands, execution.prepared.devices
        self.issued = execution.status.started
        """The host's clock just before it enqueued each command, or zero if it had nothing to enqueue."""
        self.direct_exchanges = execution.direct_exchanges
        self._staging_began = transfers.staging_began if transfers else {}
        self._staging_ended = transfers.staging_ended if transfers else {}
        self.on_device = set(transfers.on_device) if transfers else set()
        self._ticks = [
            [(read(_QUEUED), read(_START), read(_END)) for event in events for read in [event.get_profiling_info]]
            for events in execution.status.events
        ]

    def intervals(self) -> list[Interval]:
        """When each command started and ended, on the host's clock. Transfers include their staging."""
        times: list[Interval] = []
        queue_ends: defaultdict[tuple[int, str], float] = defaultdict(float)
        stamps = self._on_host_clock()
        first = min([*(stamp[0] for stamp in stamps if stamp), *self._staging_began.values()], default=0.0)
        for index, (command, stamp) in enumerate(zip(self._commands, stamps, strict=True)):
            ready = max((times[earlier][1] for earlier in command.after), default=first)
            start, end = stamp or (max(ready, self._staging_began.get(index, ready)),) * 2  # CUDA's copies have none
            queue = command.device, command.queue
            if index in self._staging_began:  # the host copies ahead, which shows only where nothing else was awaited
                start = min(start, max(self._staging_began[index], ready, queue_ends[queue]))
            if index in self._staging_ended:
                end = max(end, self._staging_ended[index])
            queue_ends[queue] = end
            times.append((start, end))
        return times

    def _on_host_clock(self) -> list[Interval | None]:
        """Each command's start and end, moved from its device's clock to the host's.

        The host notes the time just before it queues an event, so each command gives a lower bound of the offset
        between the clocks. The largest is the closest, and puts no command before the host issued it.
        """
        first_ticks: dict[int, int] = {}  # a clock's whole count has more digits than a float
        offsets: dict[int, float] = {}
        stamps: list[Interval | None] = []
        for command, ticks, started in zip(self._commands, self._ticks, self.issued, strict=True):
            if not ticks:
                stamps.append(None)
                continue
            queued, starts, ends = zip(*ticks, strict=True)
            first, tick = first_ticks.setdefault(command.device, queued[0]), self._devices[command.device].tick_seconds
            offset = started - (min(*queued, *starts) - first) * tick
            offsets[command.device] = max(offsets.get(command.device, offset), offset)
            stamps.append(((min(starts) - first) * tick, (max(ends) - first) * tick))
        return [
            stamp and (stamp[0] + offsets[command.device], stamp[1] + offsets[command.device])
            for command, stamp in zip(self._commands, stamps, strict=True)
        ]
