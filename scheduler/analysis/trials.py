"""Checks the planner's choice of tile by simulating it beside a few others.

The planner's estimate ranks a hundred divisions in a few milliseconds, but it can be a third off: it does not see
how shares fall or when tiles arrive. The simulator does, and it is affordable for a few divisions of a long job.
"""

from collections.abc import Iterable, Iterator

from blasgraph.decompose.calls import Call, resolve
from blasgraph.decompose.program import Program
from blasgraph.decompose.step import Scalars
from blasgraph.scheduler.analysis.bounds import find_bounds
from blasgraph.scheduler.analysis.simulator import simulate
from blasgraph.scheduler.machines.machine import Machine
from blasgraph.scheduler.memory.lowering import lower
from blasgraph.scheduler.planning.blocks import count_steps
from blasgraph.scheduler.planning.planner import Planner, Schedule
from blasgraph.scheduler.planning.tiling import Division

_TRIAL_SECONDS, _TRIAL_SECONDS_PER_STEP = 500e-6, 100e-6
"""Host time to plan and simulate a division. It is counted, not timed, so that a program always gets the same plan."""

_SHARE_OF_THE_JOB, _MOST_SECONDS = 0.25, 2.0
"""The most that the rivals' trials may take. Only the first job with a program pays it."""

_CLEAR_GAIN = 1.03
"""The simulator is a model too, so a rival must be this much faster in it."""


def best_schedule(planner: Planner, program: Program, scalars: Scalars, only: int | None = None) -> Schedule:
    """A job takes residues only if they clearly shorten it, which they do not where transfers limit it.

    They would still cost memory, and the time to build their kernels. Where the estimate is in doubt, both are tried.
    """
    gain = planner.gain_by_residues(program, only)
    if gain > _CLEAR_GAIN:
        return _with_best_tile(planner, program, scalars, only)
    native = _with_best_tile(planner.native, program, scalars, only)
    if gain <= 1 or not _is_worth_trials(planner, native):
        return native
    rival = _with_best_tile(planner.with_typical_residues, program, scalars, only)
    if _CLEAR_GAIN * _simulated(rival, planner.machine)[0] < _simulated(native, planner.machine)[0]:
        return planner.schedule(program, scalars, only, rival.divisions)
    return native


def _with_best_tile(planner: Planner, program: Program, scalars: Scalars, only: int | None) -> Schedule:
    """The planner's schedule, or one with another tile that is clearly faster in simulation."""
    best = planner.schedule(program, scalars, only)
    if not _is_worth_trials(planner, best):
        return best
    (call,), _ = resolve(program)
    rivals = list(_affordable(call, planner.rivals(call, best, only), _allowance(best)))
    if not rivals:
        return best
    seconds, least = _simulated(best, planner.machine)
    for rival in rivals:
        if seconds <= _CLEAR_GAIN * least:
            break
        schedule = planner.schedule(program, scalars, only, [rival])
        rival_seconds, rival_least = _simulated(schedule, planner.machine)
        least = min(least, rival_least)
        if _CLEAR_GAIN * rival_seconds < seconds:
            best, seconds = schedule, rival_seconds
    return best


def _allowance(schedule: Schedule) -> float:
    return min(_SHARE_OF_THE_JOB * schedule.seconds, _MOST_SECONDS)


def _is_worth_trials(planner: Planner, schedule: Schedule) -> bool:
    is_affordable = _allowance(schedule) >= _TRIAL_SECONDS and _trial_seconds(len(schedule.order)) <= _MOST_SECONDS
    return is_affordable and _is_predictable(planner, schedule)


def _is_predictable(planner: Planner, schedule: Schedule) -> bool:
    """Whether it is one call whose time the simulator can tell.

    Where resident tiles lie is known only when a job starts, and on a CPU each copy takes a core from the steps.
    How fast a file is, it cannot know.
    """
    return (
        len(schedule.divisions) == 1
        and all(layout.location in ("host", "pinned") and not layout.grain for layout in schedule.program.layouts)
        and not any(device.shares_host_memory for device in planner.machine.devices)
    )


def _affordable(call: Call, divisions: Iterable[Division], allowance: float) -> Iterator[Division]:
    for division in divisions:
        seconds = _trial_seconds(count_steps(call, division.tile))
        if seconds <= allowance:
            allowance -= seconds
            yield division


def _trial_seconds(steps: int) -> float:
    return _TRIAL_SECONDS + steps * _TRIAL_SECONDS_PER_STEP


def _simulated(schedule: Schedule, machine: Machine) -> tuple[float, float]:
    """Its time, and the least that any tile could make of that."""
    command_list = lower(schedule, {})
    bounds = find_bounds(schedule, command_list.commands, machine)
    return max(end for _, end in simulate(schedule, command_list, machine)), max(bounds.ideal, bounds.host_copy)
