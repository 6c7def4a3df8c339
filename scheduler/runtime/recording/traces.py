"""The trace of a job, or of a recording. It is put together only when somebody asks."""

from bisect import bisect_left
from collections.abc import Iterable, Sequence
from itertools import pairwise

from blasgraph.scheduler.analysis.host_times import Build, HostTimes, Issue, JobTimes
from blasgraph.scheduler.analysis.joined import Joiner, Part
from blasgraph.scheduler.analysis.timeline import Timeline
from blasgraph.scheduler.plan_and_trace import Plan, Trace, planned_job_of
from blasgraph.scheduler.planning.cost.targets import Target
from blasgraph.scheduler.runtime.devices.device import Device
from blasgraph.scheduler.runtime.devices.device_set import DeviceSet
from blasgraph.scheduler.runtime.execute.prepared import indices_of
from blasgraph.scheduler.runtime.execute.timestamps import Interval
from blasgraph.scheduler.runtime.recording.record import JobRecord, Run


def trace_of(run: Run, plan: Plan) -> Trace:
    prepared, _, timestamps, other_memory, residue_flops = run
    intervals = timestamps.intervals()
    origin = min((start for start, _ in intervals), default=0.0)
    times = _shifted(intervals, origin)
    timeline = Timeline(
        planned_job_of(plan),
        times,
        HostTimes(_issues(run, intervals, origin, 0), _builds(prepared.devices, origin, times)),
        simulated=False,
        direct_exchanges=timestamps.direct_exchanges,
        on_device=timestamps.on_device,
        other_memory=dict(enumerate(other_memory)),
        residue_flops=residue_flops,
    )
    return Trace.of(plan, timeline)


def trace_of_recorded(records: Iterable[JobRecord], devices: DeviceSet) -> Trace:
    """One trace of the jobs that succeeded."""
    runs = sorted(((record, record.run) for record in records if record.run), key=lambda pair: pair[0].turn_began)
    ends = sorted((record.ended, number) for number, (record, _) in enumerate(runs))
    joined = _JoinedRuns(devices, origin=min((record.called for record, _ in runs), default=0.0))
    for record, run in runs:
        ended_before = bisect_left(ends, (record.turn_began,))
        joined.add(record, run, follows=ends[ended_before - 1][1] if ended_before else None)
    return joined.trace()


class _JoinedRuns:
    """What was measured, renumbered to match the joined plan."""

    def __init__(self, devices: DeviceSet, origin: float) -> None:
        self._devices, self._origin = devices, origin
        members = zip(devices.guessed_machine().devices, devices.members, strict=True)
        self._joiner = Joiner([Target.modelled(model, device.budget, devices.arithmetic) for model, device in members])
        self._times: list[Interval] = []
        self._issues: list[Issue] = []
        self._jobs: list[JobTimes] = []
        self._on_device: set[int] = set()
        self._direct_exchanges: set[int] = set()
        self._residue_flops: dict[int, float] = {}

    def add(self, record: JobRecord, run: Run, follows: int | None) -> None:
        prepared, moves, timestamps, other_memory, residue_flops = run
        part = Part(
            prepared.schedule.placed(moves),
            record.scalars,
            prepared.command_list,
            record.matrices,
            other_memory,
            follows,
        )
        nodes, commands = self._joiner.add(part)
        job, intervals = _job_times(record, part, nodes, commands, self._origin), timestamps.intervals()
        for wait in self._joiner.commands[len(self._times) : commands.start]:
            ready = max(self._times[earlier][1] for earlier in wait.after)
            self._times.append((ready, ready))
            self._issues.append(Issue(min(ready, job.turn_began), wait.queue, None))
        self._jobs.append(job)
        self._times += _shifted(intervals, self._origin)
        self._issues += _issues(run, intervals, self._origin, commands.start)
        self._on_device.update(commands[index] for index in timestamps.on_device)
        self._direct_exchanges.update(commands[index] for index in timestamps.direct_exchanges)
        self._residue_flops.update((nodes[node], flops) for node, flops in residue_flops.items())

    def trace(self) -> Trace:
        plan = Plan(self._joiner.schedule(), (), self._joiner.command_list, self._devices.machine)
        timeline = Timeline(
            planned_job_of(plan),
            self._times,
            HostTimes(self._issues, _builds(self._devices.members, self._origin, self._times), self._jobs),
            simulated=False,
            residue_flops=self._residue_flops,
            direct_exchanges=self._direct_exchanges,
            on_device=self._on_device,
        )
        return Trace.of(plan, timeline)


def _shifted(intervals: Iterable[Interval], origin: float) -> list[Interval]:
    return [(start - origin, end - origin) for start, end in intervals]


def _issues(run: Run, intervals: Sequence[Interval], origin: float, first: int) -> list[Issue]:
    """When and where each command was enqueued. `first` is the index in the trace of the job's first command."""
    prepared, timestamps = run.prepared, run.timestamps
    behind = {later: first + earlier for lane in prepared.lanes for earlier, later in pairwise(indices_of(lane))}
    return [
        Issue(min(issued or start, start) - origin, queue, behind.get(index))
        for index, (issued, (start, _), queue) in enumerate(
            zip(timestamps.issued, intervals, prepared.queue_names, strict=True)
        )
    ]


def _builds(devices: Iterable[Device], origin: float, times: Sequence[Interval]) -> list[Build]:
    makespan = max((end for _, end in times), default=0.0)
    builds = [
        Build(device.index, max(start, 0.0), end)
        for device in devices
        for start, end in _shifted(device.builds.periods, origin)
        if 0 < end <= makespan
    ]
    return sorted(builds, key=lambda build: build.end)


def _job_times(record: JobRecord, part: Part, nodes: range, commands: range, origin: float) -> JobTimes:
    return JobTimes(
        part.schedule.program.requests,
        nodes,
        commands,
        called=record.called - origin,
        planned=record.planned - origin,
        gates_opened=(record.gates_opened or record.planned) - origin,
        first_turn=record.first_turn - origin,
        turn_began=record.turn_began - origin,
        ended=record.ended - origin,
        was_awaited=record.was_awaited,
    )
