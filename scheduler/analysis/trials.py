"""Checks the planner's choice of tile and arithmetic by simulating it beside a few rivals.

The planner's estimate ranks a hundred divisions in a few milliseconds, but it can be a third off: it does not see
how the tiles fall to the devices, or when they arrive. The simulator does, and a long job can afford a few trials.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

from blasgraph.decompose.program import Program, accesses
from blasgraph.decompose.step import Scalars
from blasgraph.scheduler.analysis.bounds import find_bounds
from blasgraph.scheduler.analysis.simulator import simulate
from blasgraph.scheduler.machines.machine import Machine
from blasgraph.scheduler.memory.commands import CommandList
from blasgraph.scheduler.memory.lowering import lower
from blasgraph.scheduler.planning.cost.blocks import count_steps
from blasgraph.scheduler.planning.cut.division import Division
from blasgraph.scheduler.planning.cut.spreads import follows_shares
from blasgraph.scheduler.planning.planner import Planner, Schedule

_TRIAL_SECONDS, _TRIAL_SECONDS_PER_STEP = 500e-6, 100e-6
"""Host time to plan and simulate a division. It is counted, not timed, so that a program always gets the same plan."""

_SHARE_OF_THE_JOB, _MOST_SECONDS = 1 / 3, 2.0
"""The most that the rivals' trials may take. Only the first job with a program pays it."""

_SHARE_OF_A_RESIDENT_JOB = 1.0
"""Matrices are kept on the devices to be used again and again, so such a plan usually serves many jobs."""

_CLEAR_GAIN = 1.03
"""The simulator is a model too, so a rival must be this much faster in it."""


class _Trial:
    """A schedule, which is simulated only when its time is asked for."""

    def __init__(self, schedule: Schedule, machine: Machine) -> None:
        self.schedule, self._machine = schedule, machine

    @cached_property
    def _command_list(self) -> CommandList:
        """Resident matrices are taken to lie in their shares."""
        matrices = self.schedule.matrices
        spread = {name: layout._replace(location="spread") for name, layout in matrices.items() if layout.shares}
        return lower(replace(self.schedule, matrices=matrices | spread), {})

    @cached_property
    def seconds(self) -> float:
        return simulate(self.schedule, self._command_list, self._machine).seconds

    @property
    def _is_resident(self) -> bool:
        return all(layout.stays_on_devices for layout in self.schedule.program.layouts)

    def allowance(self, job_seconds: float) -> float:
        """The host's seconds for trying rivals."""
        share = _SHARE_OF_A_RESIDENT_JOB if self._is_resident else _SHARE_OF_THE_JOB
        return min(share * job_seconds, _MOST_SECONDS)

    def cost_of(self, steps: int) -> float:
        """The host's seconds for trying a rival with so many steps. Their exchanges take about as long again."""
        return _trial_seconds(steps * (2 if self._is_resident and len(self.schedule.team) > 1 else 1))

    def clearly_beats(self, other: "_Trial") -> bool:
        return _CLEAR_GAIN * self.seconds < other.seconds

    def least_seconds(self) -> float:
        """What no other tile could beat: all the flops at the full rate, or the host copying each element once."""
        bounds = find_bounds(self.schedule, self._command_list.commands, self._machine)
        if self._is_resident:  # its copies are evictions, which another tile may avoid
            return bounds.ideal
        each_once = (bounds.bytes_uploaded + bounds.bytes_downloaded) / (self._machine.host_copy_gb_s * 1e9)
        return max(bounds.ideal, min(bounds.host_copy, each_once))

    @property
    def is_worth_simulating(self) -> bool:
        """Whether the job is long enough to repay a trial, and the simulator can tell its time.

        The simulator does not know how fast a file is, or how much a CPU's copies slow its steps.
        """
        schedule = self.schedule
        return (
            self.allowance(schedule.seconds) >= _TRIAL_SECONDS
            and _trial_seconds(len(schedule.order)) <= _MOST_SECONDS
            and (len(schedule.divisions) == 1 or _cuts_factors_anew(schedule))
            and _knows_where_operands_lie(schedule)
            and not any(layout.grain for layout in schedule.program.layouts)
            and not any(device.shares_host_memory for device in self._machine.devices)
        )


class _Search:
    """The trials of one program."""

    def __init__(self, program: Program, scalars: Scalars, only: int | None) -> None:
        self._program, self._scalars, self._only = program, scalars, only

    def trial(self, planner: Planner, divisions: Sequence[Division]) -> _Trial:
        return _Trial(planner.schedule(self._program, self._scalars, self._only, divisions), planner.machine)

    def best_tile(self, planner: Planner, divisions: Sequence[Division] = ()) -> _Trial:
        """The planner's own choice, or a rival that is clearly faster in simulation."""
        best = self.trial(planner, divisions)
        if not best.is_worth_simulating:
            return best
        calls, _ = planner.calls_of(self._program)
        rivals = planner.rivals(calls, best.schedule, self._only)
        costs = [best.cost_of(sum(map(count_steps, calls, [each.tile for each in rival]))) for rival in rivals]
        if not any(cost <= best.allowance(best.schedule.seconds) for cost in costs):
            return best
        allowance, least = best.allowance(max(best.seconds, best.schedule.seconds)), best.least_seconds()
        for rival, cost in zip(rivals, costs, strict=True):
            if cost <= allowance and best.seconds > _CLEAR_GAIN * least:
                allowance -= cost
                if (trial := self.trial(planner, rival)).clearly_beats(best):
                    best = trial
        return best


def best_schedule(planner: Planner, program: Program, scalars: Scalars, only: int | None = None) -> Schedule:
    """The schedule with the best tile, and with a fast arithmetic only if that clearly shortens the job.

    Where transfers limit a job, it gains nothing, and still costs memory and the time to build its kernels.
    So unless the estimate shows a clear gain, the job stays native until the simulator shows one.
    """
    search = _Search(program, scalars, only)
    if any(target.arithmetic != "auto" for target in planner.targets):
        return search.best_tile(planner).schedule
    if not planner.has_choice_of_arithmetic(program):
        return search.best_tile(planner.native).schedule

    plain, fast = planner.native.divide(program, only), planner.divide(program, only)
    gain = sum(one.seconds for one in plain) / sum(one.seconds for one in fast)
    if gain > _CLEAR_GAIN:
        return search.best_tile(planner, fast).schedule
    native = search.best_tile(planner.native, plain)
    if gain > 1 and native.is_worth_simulating:
        rival = search.best_tile(planner.unbuilt, fast)
    elif native.schedule.divisions != plain:  # the estimate of the gain was for another tile
        rival = search.trial(planner.unbuilt, native.schedule.divisions)
    else:
        return native.schedule
    if rival.clearly_beats(native):
        return planner.schedule(program, scalars, only, rival.schedule.divisions)
    return native.schedule


def _cuts_factors_anew(schedule: Schedule) -> bool:
    """Whether several devices factor a matrix, and the last call does not follow the tiles of the factors."""
    steps = (step for request in schedule.program.requests for step in request.signature.equations)
    return (
        len(schedule.team) > 1 and not schedule.divisions[-1].anchor and any(each.kind.pattern.hops for each in steps)
    )


def _knows_where_operands_lie(schedule: Schedule) -> bool:
    """In the host's memory, or in known shares: those of several devices, or the tiles that fill much of one."""
    read = {access.matrix for access in accesses(schedule.program) if access.reads}
    return all(
        layout.location in ("host", "pinned", "temporary")
        or (layout.resident and follows_shares(layout, schedule.targets) and (layout.shares or number not in read))
        for number, layout in enumerate(schedule.matrices.values())
    )


def _trial_seconds(steps: int) -> float:
    return _TRIAL_SECONDS + steps * _TRIAL_SECONDS_PER_STEP
