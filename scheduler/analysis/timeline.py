"""What happened when, measured or predicted."""

from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from blasgraph.scheduler.analysis.host_times import HostTimes, Issue, JobTimes
from blasgraph.scheduler.analysis.idleness.gaps import Idleness, find_gaps
from blasgraph.scheduler.analysis.planned import PlannedJob, node_of
from blasgraph.scheduler.analysis.simulator import simulate
from blasgraph.scheduler.analysis.spans import RELAYED_KINDS, JobSpan, Span, Traffic, bytes_of
from blasgraph.scheduler.memory.commands import Command, Release, Transfer, Wait, receives_by_send


class MemorySample(NamedTuple):
    """From `time` on, the device has `nbytes` allocated."""

    time: float
    device: int
    nbytes: int


class Chain(NamedTuple):
    """Steps of which each depends on the one before, and the time that they took together."""

    nodes: list[int]
    seconds: float


@dataclass(frozen=True, eq=False, repr=False)
class Timeline:
    """Times are in seconds from the start of a job's first command, or from the call of a recording's first job."""

    planned: PlannedJob
    times: Sequence[tuple[float, float]]
    """Each command's start and end."""
    host: HostTimes
    simulated: bool
    residue_flops: Mapping[int, float]
    """For each step that goes by residues, the flops that passed the guard. A simulation takes it that all do."""
    direct_exchanges: Container[int]
    """All other exchanges went through the host."""
    on_device: Container[int] = ()
    """The transfers that never left a device."""
    other_memory: Mapping[int, int] = field(default_factory=dict)
    """What other matrices hold on each device."""

    @cached_property
    def spans(self) -> list[Span]:
        commands, spans = self.planned.command_list.commands, []
        peers = _peers(commands)
        for index, (command, (start, end)) in enumerate(zip(commands, self.times, strict=True)):
            if isinstance(command, Release | Wait):
                continue
            kind, nbytes = self.planned.kind_of(command), 0
            if isinstance(command, Transfer):
                kind, nbytes = ("copy", 0) if index in self.on_device else (kind, command.nbytes)
                kind = kind if index in self.direct_exchanges else RELAYED_KINDS.get(kind, kind)
            node = node_of(command, index)
            spans.append(Span(node, kind, command.device, start, end, command.queue, nbytes, peers.get(index, ())))
        return spans

    @cached_property
    def memory(self) -> list[MemorySample]:
        times, clocks, samples = self.times, [0.0] * len(self.peak_memory), []
        for index, device, total in self.planned.command_list.allocations if times else ():
            clocks[device] = max(clocks[device], times[min(index, len(times) - 1)][0])
            samples.append(MemorySample(clocks[device], device, total + self.other_memory.get(device, 0)))
        return samples

    @cached_property
    def peak_memory(self) -> list[int]:
        peaks = self.planned.command_list.peak_memory
        return [peak + self.other_memory.get(device, 0) for device, peak in enumerate(peaks)]

    @cached_property
    def makespan(self) -> float:
        return max((span.end for span in self.spans), default=0.0)

    @property
    def bytes_exchanged(self) -> int:
        return bytes_of("receive", self.spans)

    @property
    def residue_share(self) -> float:
        return sum(self.residue_flops.values()) / max(1, self.planned.flops)

    @cached_property
    def traffic(self) -> Traffic:
        return Traffic.of(self.spans)

    @property
    def bytes_relayed(self) -> int:
        return self.traffic.received - self.bytes_exchanged

    @cached_property
    def step_seconds(self) -> dict[int, float]:
        return {int(span.node): span.end - span.start for span in self.spans if span.is_step}

    @cached_property
    def critical_path(self) -> Chain:
        return _longest_chain(self.planned.schedule.graph.predecessors, self.step_seconds)

    @cached_property
    def jobs(self) -> list[JobSpan]:
        return [_job_span(job, self.times) for job in self.host.jobs]

    @cached_property
    def idleness(self) -> list[Idleness]:
        """The gaps, longest first."""
        return find_gaps(self.planned, self.times, self.host, simulated=self.simulated)


def simulated_timeline(planned: PlannedJob) -> Timeline:
    schedule, commands = planned.schedule, planned.command_list.commands
    times, enqueued, direct = simulate(schedule, planned.command_list, planned.machine)
    issues = zip(commands, enqueued, strict=True)
    host = HostTimes([Issue(time, command.queue, None) for command, time in issues], builds=())
    return Timeline(planned, times, host, simulated=True, residue_flops=planned.fast_flops, direct_exchanges=direct)


def _peers(commands: Sequence[Command]) -> dict[int, tuple[int, ...]]:
    peers = {}
    for send, receives in receives_by_send(commands).items():
        peers[send] = tuple(sorted({commands[receive].device for receive in receives}))
        peers.update(dict.fromkeys(receives, (commands[send].device,)))
    return peers


def _longest_chain(predecessors: Sequence[Sequence[int]], seconds: Mapping[int, float]) -> Chain:
    ends: list[float] = []
    for node, before in enumerate(predecessors):
        ends.append(seconds[node] + max((ends[earlier] for earlier in before), default=0.0))
    path: list[int] = []
    candidates: Sequence[int] = range(len(ends))
    while candidates:
        path.append(max(candidates, key=lambda node: (ends[node], node)))
        candidates = predecessors[path[-1]]
    return Chain(path[::-1], max(ends, default=0.0))


def _job_span(job: JobTimes, times: Sequence[tuple[float, float]]) -> JobSpan:
    starts, ends = zip(*[times[index] for index in job.commands] or [(job.turn_began,) * 2], strict=True)
    calls = tuple(request.signature.name for request in job.requests)
    return JobSpan(calls, job.steps, job.called, min(starts), max(ends))
