"""What a job does in its turn: one attempt, and after a failure the choice between another and an error."""

import time
from collections.abc import Callable
from contextlib import AbstractContextManager
from operator import attrgetter
from traceback import clear_frames
from typing import Literal

import numpy as np

from blasgraph.decompose.program import Program
from blasgraph.scheduler.errors import DeviceError, Failure
from blasgraph.scheduler.runtime.devices.device import DeviceFaultError
from blasgraph.scheduler.runtime.devices.device_set import DeviceSet
from blasgraph.scheduler.runtime.execute.executor import Advance, Resources
from blasgraph.scheduler.runtime.execute.prepared import TIMED_SECONDS
from blasgraph.scheduler.runtime.execute.timestamps import Timestamps
from blasgraph.scheduler.runtime.jobs.attempt import Attempt, Overwritten
from blasgraph.scheduler.runtime.jobs.failures import Failures
from blasgraph.scheduler.runtime.jobs.sparing import Losses, spare
from blasgraph.scheduler.runtime.jobs.submission import Retries, Submission
from blasgraph.scheduler.runtime.jobs.waiting.in_flight import InFlight
from blasgraph.scheduler.runtime.memory.resident import Resident
from blasgraph.scheduler.runtime.plans.achieved import achieved_rates
from blasgraph.scheduler.runtime.plans.binding import Binding
from blasgraph.scheduler.runtime.plans.cache import Plans
from blasgraph.scheduler.runtime.plans.run_mode import RunMode
from blasgraph.scheduler.runtime.plans.variant import Variant
from blasgraph.scheduler.runtime.storage.interface import StorageError

Progress = Callable[[int], AbstractContextManager[Advance]]
"""Given a job's flops, a context in which to report them as they are done."""

Outcome = Literal["ended", "queue again"] | Attempt
"""How a turn ended. An attempt is returned if the job is still in flight."""

_SHRINKINGS = 4
_LOST = attrgetter("lost")


class Runner:
    def __init__(
        self, devices: DeviceSet, plans: Plans, resources: Resources, failures: Failures, progress: Progress | None
    ) -> None:
        self._devices, self._plans, self._resources = devices, plans, resources
        self._failures, self._progress = failures, progress

    def take_turn(self, job: Submission, in_flight: InFlight) -> Outcome:
        """`in_flight` has the jobs that are still running on the job's first device."""
        try:
            return self._try(job, in_flight)
        except BaseException as error:
            clear_frames(error.__traceback__)  # they refer to the error, and that cycle would keep the operands alive
            if job.mode:  # a job in flight might be run again, and would then wipe out the marks of this failure
                job.doom = error
                return _in_mode(job, RunMode.ALONE)
            job.error = error
            self._failures.note_failure(job, error)
            return "ended"

    def undo(self, in_flight: InFlight, device: int, fault: DeviceFaultError) -> None:
        """Make it as if the jobs in flight had never started, on a device that has then lost its tiles."""
        failure = Failure(fault)
        self._resources.residents.lose_device(device, failure)
        for attempt in reversed(in_flight.attempts):
            attempt.undo_commit(failure)
            attempt.job.mode = RunMode.ALONE
        in_flight.attempts[0].job.late_fault = fault

    def _try(self, job: Submission, in_flight: InFlight) -> Outcome:
        if fault := job.late_fault:
            job.late_fault = None
            return self._recover(job, fault, {}, job.plan.schedule.least_memory)
        job.raise_if_doomed()
        meets_losses = job.missing or any(map(_LOST, filter(None, job.storages)))
        if meets_losses and (outcome := self._allow_for_losses(job)):
            return outcome
        if job.plan.uses.arrays:
            self._failures.check_arrays(job)
        if self._devices.retired and self._devices.retired.intersection(job.plan.team):
            return _in_mode(job, RunMode.ALONE) if job.mode else self._plan_again(job)
        if job.plan.feigns_alignment:
            job.replan(self._plans.get(job.binding.program, job.scalars))
            return _in_mode(job, RunMode.ALONE)
        if job.plan.depends_on_shares and not job.retries:
            planned, job.plan = job.plan, self._plans.brought_up_to_date(job.plan, job.storages, job.scalars)
            if job.plan is not planned:  # it may need other devices
                return _in_mode(job, RunMode.ALONE)
        self._resources.residents.collect()
        attempt = Attempt(job, self._resources)
        if not (attempt.variant or job.is_segment) and job.mode is RunMode.INSTANT:  # `submit` waits for no build
            return _in_mode(job, RunMode.FOLLOWING)
        variant = attempt.variant or attempt.lower()
        if variant.mode < job.mode:
            return _in_mode(job, variant.mode)
        if self._progress:
            with self._progress(sum(job.plan.flops.values())) as advance:
                return self._execute(attempt, variant, in_flight, advance)
        return self._execute(attempt, variant, in_flight, None)

    def _allow_for_losses(self, job: Submission) -> Outcome | None:
        """Some of the job's matrices have lost parts. Returns None if it can run all the same."""
        if job.mode:  # a job in flight must not mend lost parts, since that could not be undone
            return _in_mode(job, RunMode.ALONE)
        if segment := job.binding.without_call:
            job.replan(self._plans.get(segment.program, segment.scalars))  # first, since it may raise
            job.binding, job.storages, job.scalars = segment, segment.storages, segment.scalars
            return "queue again"
        lost = self._failures.lost_inputs(job)
        if lost and job.is_segment:
            program, unwritten = spare(job.binding.program, lost)
            if program == job.binding.program:  # it assigns to those parts before it reads them
                lost = {}
            elif not job.retries:
                return self._go_on_with(job, program, unwritten)
        self._failures.check_residents(job, lost)
        if job.moves:
            job.replan(self._plans.get(job.binding.program, job.scalars))
        return None

    def _execute(self, attempt: Attempt, variant: Variant, in_flight: InFlight, advance: Advance | None) -> Outcome:
        job = attempt.job
        began, follows = time.perf_counter(), job.mode > RunMode.ALONE
        execution = attempt.issue(variant, in_flight.last_events, advance)
        errors = execution.status.errors
        if follows:
            execution.flush()
        if errors or not follows:
            execution.drain()
            if variant.prepared.reports and (found := execution.failed_check()):
                if segment := job.binding.without_call:  # only the call has checks, so the segment's results stand
                    job.binding = segment
                else:
                    execution.status.stop(found)
        if errors:
            return self._handle_failure(attempt, variant, in_flight)
        attempt.commit(variant)
        if follows:
            return attempt
        attempt.finish()
        self._failures.note_success(job)
        if execution.is_timed and time.perf_counter() - began > TIMED_SECONDS:
            self._note_rates(attempt)
        return "ended"

    def _handle_failure(self, attempt: Attempt, variant: Variant, in_flight: InFlight) -> Outcome:
        job, error = attempt.job, attempt.execution.status.errors[0]
        overwritten = attempt.roll_back(variant, Failure(error))
        job.has_written |= any(use.writes and job.plan.names[use.matrix] in overwritten for use in job.uses.accesses)
        if in_flight.first_fault():  # an earlier job is to blame, and is about to be recalled
            return _in_mode(job, RunMode.ALONE)
        if isinstance(error, StorageError):
            raise error.after(partly_written=job.has_written)
        if isinstance(error, np.linalg.LinAlgError) and overwritten and _works_in_place(job.binding.program):
            raise np.linalg.LinAlgError(f"{error}; the factorisation overwrote it, since it was also the out")
        if not isinstance(error, DeviceFaultError):
            raise error
        return self._recover(job, error, overwritten, variant.prepared.command_list.peak_memory[error.device.index])

    def _recover(self, job: Submission, fault: DeviceFaultError, overwritten: Overwritten, peak: int) -> Outcome:
        """Plan the job again after a fault, or raise if that is not safe.

        Each lack of memory halves what the job may take on that device. After several, it keeps off the device.
        """
        device = fault.device.index
        _, limits, shortages = job.retries or Retries(fault, {}, 0)
        if fault.out_of_memory:
            smaller = min(max(peak // 2, job.plan.schedule.least_memory), fault.device.budget)
            limits, shortages = {**limits, device: smaller if shortages < _SHRINKINGS else 0}, shortages + 1
        else:
            self._resources.residents.lose_device(device, Failure(fault))
        self._resources.pools[device].clear()
        job.retries = Retries(fault, limits, shortages)
        self._devices.note_fault(fault)
        if not _inputs_are_intact(job, overwritten):
            raise job.explain("cannot safely be run again")
        try:
            return self._plan_again(job)
        except (DeviceError, ValueError) as error:
            raise job.explain(f"cannot go on elsewhere: {error}") from fault

    def _go_on_with(self, job: Submission, program: Program, unwritten: Losses) -> Outcome:
        """`program` is what `spare` has left of the job's."""
        job.first_accesses = job.first_accesses or job.uses.accesses
        job.binding, job.missing = Binding(program, job.scalars, job.storages), ()
        job.unwritten = list(job.unwritten) + [
            (resident, rect, failure)
            for matrix, parts in unwritten.items()
            for rect, failure in parts.items()
            if isinstance(resident := job.storages[matrix], Resident)
        ]
        job.replan(self._plans.get(program, job.scalars))
        return "queue again"

    def _plan_again(self, job: Submission) -> Outcome:
        limits = job.retries.limits if job.retries else {}
        job.replan(self._plans.make(job.binding.program, job.scalars, None, limits))
        return _in_mode(job, RunMode.ALONE)

    def _note_rates(self, attempt: Attempt) -> None:
        execution = attempt.execution
        measured = [device for device in execution.prepared.used_devices if self._devices.has_rates(device)]
        if measured:
            timestamps = attempt.job.timestamps or Timestamps(execution)
            for device in measured:
                self._devices.note_achieved(device, achieved_rates(execution.prepared, timestamps, device))


def _in_mode(job: Submission, mode: RunMode) -> Outcome:
    job.mode = mode
    return "queue again"


def _works_in_place(program: Program) -> bool:
    """Whether a request that checks its data writes over its own input."""
    return any(
        matrix == matrices[-1] and window.rect.overlaps(windows[-1].rect)
        for signature, matrices, windows in program.requests
        if any(step.kind.checks for step in signature.equations)
        for matrix, window in zip(matrices[:-1], windows, strict=False)
    )


def _inputs_are_intact(job: Submission, overwritten: Overwritten) -> bool:
    """Whether all that the job reads is unchanged. If not, a second attempt might apply beta or a solve twice."""
    plan, program = job.plan, job.plan.schedule.program
    aliased = {one for pair in program.aliases for one, other in (pair, pair[::-1]) if plan.names[other] in overwritten}
    return not any(
        matrix in aliased or any(part.overlaps(rect) for part in overwritten.get(plan.names[matrix], ()))
        for matrix, rect, reads, _ in job.uses.accesses
        if reads
    )
