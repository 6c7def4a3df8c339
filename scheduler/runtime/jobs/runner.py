"""What a job does in its turn: one attempt, and after a failure the choice between another and an error."""

import time
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Literal

from blasgraph.scheduler.errors import DeviceError
from blasgraph.scheduler.runtime.devices.device import DeviceFaultError
from blasgraph.scheduler.runtime.devices.device_set import DeviceSet
from blasgraph.scheduler.runtime.execute.executor import Advance, Resources
from blasgraph.scheduler.runtime.execute.prepared import TIMED_SECONDS
from blasgraph.scheduler.runtime.execute.timestamps import Timestamps
from blasgraph.scheduler.runtime.jobs.achieved import achieved_rates
from blasgraph.scheduler.runtime.jobs.attempt import Attempt, Overwritten
from blasgraph.scheduler.runtime.jobs.in_flight import InFlight
from blasgraph.scheduler.runtime.jobs.plans import Plans
from blasgraph.scheduler.runtime.jobs.submission import Failures, Submission
from blasgraph.scheduler.runtime.jobs.variant import Variant
from blasgraph.scheduler.runtime.storage.interface import StorageError

Progress = Callable[[int], AbstractContextManager[Advance]]
"""Given a job's flops, a context in which to report them as they are done."""

Outcome = Literal["done", "queue again", "needs a thread"] | Attempt
"""How a turn ended. An attempt is returned if the job is still in flight."""

_SHRINKINGS = 4
_LOST = "a Matrix lost tiles when a device or a job failed; assign to it before reading it"


class Runner:
    def __init__(self, devices: DeviceSet, plans: Plans, resources: Resources, progress: Progress | None) -> None:
        self._devices, self._plans, self._resources, self._progress = devices, plans, resources, progress

    def run(self, job: Submission, in_flight: InFlight | None, briefly: bool) -> Outcome:
        """Take the job's turn. If `in_flight` is given, it may be enqueued behind those jobs and join them.

        `briefly` means that this is the caller's thread in `submit`, so anything slow is left to another thread.
        """
        if job.late_fault or (self._devices.retired and self._devices.retired.intersection(job.plan.team)):
            return "needs a thread" if briefly else self._catch_up(job)
        job.raise_if_aborted()
        if job.plan.depends_on_shares and not job.failures:
            planned, job.plan = job.plan, self._plans.brought_up_to_date(job.plan, job.storages, job.scalars)
            if job.plan is not planned:  # it may need other devices
                job.may_follow = False
                return "queue again"
        self._resources.residents.collect()
        attempt = Attempt(job, self._resources)
        has_lost_parts = attempt.has_lost_parts
        if has_lost_parts and (lacking := attempt.lacking_input()):
            if job.failures:
                raise job.failures.explain(f"cannot be run again: {_LOST}")
            cause = lacking.cause_of_loss
            raise DeviceError(f"{_LOST} ({str(cause) or 'the job was cancelled'})" if cause else _LOST) from cause
        if briefly and not (attempt.variant and attempt.variant.is_brief and not has_lost_parts):
            return "needs a thread"
        variant = attempt.variant or attempt.lower()
        if in_flight and (has_lost_parts or not variant.can_stay_in_flight):
            if in_flight.attempts:
                job.may_follow = False
                return "queue again"
            in_flight = None
        if self._progress:
            with self._progress(job.plan.flops) as advance:
                return self._execute(attempt, variant, in_flight, advance)
        return self._execute(attempt, variant, in_flight, None)

    def undo(self, in_flight: InFlight, device: int, fault: DeviceFaultError) -> None:
        """Make it as if the jobs in flight had never started, on a device that has then lost its tiles."""
        self._resources.residents.lose_device(device)
        for attempt in reversed(in_flight.attempts):
            attempt.undo_commit()
        in_flight.attempts[0].job.late_fault = fault

    def _catch_up(self, job: Submission) -> Outcome:
        """Deal with a device that has failed since the job was planned."""
        fault, job.late_fault = job.late_fault, None
        return self._recover(job, fault, {}, job.plan.schedule.least_memory) if fault else self._plan_again(job)

    def _execute(
        self, attempt: Attempt, variant: Variant, in_flight: InFlight | None, advance: Advance | None
    ) -> Outcome:
        began = time.perf_counter()
        execution = attempt.issue(variant, in_flight.last_events if in_flight else None, advance)
        errors = execution.status.errors
        if in_flight:
            execution.flush()
        if errors or not in_flight:
            execution.drain()
            execution.check_pivots()
        if errors:
            return self._handle_failure(attempt, variant, in_flight)
        attempt.commit(variant)
        if in_flight:
            variant.is_brief = variant.prepared.is_small
            return attempt
        attempt.finish()
        if execution.is_timed and time.perf_counter() - began > TIMED_SECONDS:
            self._note_rates(attempt)
        return "done"

    def _handle_failure(self, attempt: Attempt, variant: Variant, in_flight: InFlight | None) -> Outcome:
        error, overwritten = attempt.execution.status.errors[0], attempt.roll_back(variant)
        if in_flight and in_flight.first_fault():  # an earlier job is to blame, and is about to be recalled
            attempt.job.may_follow = False
            return "queue again"
        if isinstance(error, StorageError):
            earlier = bool(attempt.job.failures and attempt.job.failures.partly_written)
            raise error.after(partly_written=earlier or _has_written_out(attempt.job, overwritten))
        if not isinstance(error, DeviceFaultError):
            raise error
        peak = variant.prepared.command_list.peak_memory[error.device.index]
        return self._recover(attempt.job, error, overwritten, peak)

    def _recover(self, job: Submission, fault: DeviceFaultError, overwritten: Overwritten, peak: int) -> Outcome:
        """Plan the job again after a fault, or raise if that is not safe.

        Each lack of memory halves what the job may take on that device. After several, it keeps off the device.
        """
        plan, device = job.plan, fault.device.index
        _, limits, shortages, partly_written = job.failures or Failures(fault, {}, 0, False)
        if fault.out_of_memory:
            smaller = min(max(peak // 2, plan.schedule.least_memory), fault.device.budget)
            limits, shortages = {**limits, device: smaller if shortages < _SHRINKINGS else 0}, shortages + 1
        else:
            self._resources.residents.lose_device(device)
        self._resources.pools[device].clear()
        partly_written |= _has_written_out(job, overwritten)
        job.failures = failures = Failures(fault, limits, shortages, partly_written)
        self._devices.note_fault(fault)
        if not _inputs_are_intact(job, overwritten):
            raise failures.explain("cannot safely be run again")
        try:
            return self._plan_again(job)
        except (DeviceError, ValueError) as error:
            raise failures.explain(f"cannot go on elsewhere: {error}") from fault

    def _plan_again(self, job: Submission) -> Outcome:
        job.plan = self._plans.make(job.bound.program, job.scalars, None, job.failures.limits if job.failures else {})
        job.may_follow, job.prepared = False, None
        return "queue again"

    def _note_rates(self, attempt: Attempt) -> None:
        execution = attempt.execution
        measured = [device for device in execution.prepared.used_devices if self._devices.has_rates(device)]
        if measured:
            timestamps = attempt.job.timestamps or Timestamps(execution)
            for device in measured:
                self._devices.note_achieved(device, achieved_rates(execution.prepared, timestamps, device))


def _has_written_out(job: Submission, overwritten: Overwritten) -> bool:
    return any(access.writes and job.plan.names[access.matrix] in overwritten for access in job.plan.accesses)


def _inputs_are_intact(job: Submission, overwritten: Overwritten) -> bool:
    """Whether all that the job reads is unchanged. If not, a second attempt might apply beta or a solve twice."""
    plan, program = job.plan, job.plan.schedule.program
    aliased = {one for pair in program.aliases for one, other in (pair, pair[::-1]) if plan.names[other] in overwritten}
    return not any(
        matrix in aliased or any(part.overlaps(rect) for part in overwritten.get(plan.names[matrix], ()))
        for matrix, rect, reads, _ in plan.accesses
        if reads
    )
