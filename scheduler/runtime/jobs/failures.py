"""What failed jobs leave behind: outputs that must not be read, and errors that the caller has yet to see.

A job that fails marks its outputs in its turn, and every job checks its inputs in its own. Turns follow the order of
submission, so whether a job fails never depends on timing.

A part of a `Matrix` stays lost until it is written again. The caller's own array may be mended where we cannot see it.
So it is *spoilt* only for the jobs that were submitted before the caller was told: by the error of the job that was to
write it, of one that was to read it, or of `wait`.
"""

import math
import threading
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from blasgraph.decompose.rect import Rect, clip
from blasgraph.scheduler.errors import Failure, consequence
from blasgraph.scheduler.runtime.jobs.sparing import Losses
from blasgraph.scheduler.runtime.jobs.submission import StoppedJobError, Submission, job_numbers
from blasgraph.scheduler.runtime.jobs.waiting.order import MemoryUse, memory_uses
from blasgraph.scheduler.runtime.storage.extent import Extent
from blasgraph.scheduler.runtime.storage.extent_index import ExtentIndex

never_seen: dict[Failure, None] = {}
"""The failures of all schedulers, closed ones too, that the caller has not heard of."""

_CANCELLED = Failure(StoppedJobError("the job was cancelled"))


@dataclass(eq=False)
class _Spoilt:
    failure: Failure
    writer: int
    """The number of the job that failed to write it."""
    error: BaseException
    storages: object
    """They keep the memory alive, so that no new array gets its address."""
    seen_before: float = math.inf
    """It is spoilt for the jobs with lower numbers."""


class Failures:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._unseen: dict[Failure, tuple[int, BaseException]] = {}
        """For each, the number and the error of the first job that it has failed."""
        self._spoilt: ExtentIndex[_Spoilt] = ExtentIndex()

    def lost_inputs(self, job: Submission) -> Losses:
        """The parts of resident matrices that the job reads, and that have no values."""
        found: dict[int, dict[Rect, Failure]] = {}
        for use, resident in job.residents():
            lost = {**resident.lost, **{rect: _CANCELLED for owner, rect in job.missing if owner is resident}}
            if parts := {rect: failure for rect, failure in lost.items() if clip(use.read, rect)}:
                found[use.matrix] = parts
        return found

    def check_residents(self, job: Submission, lost: Losses) -> None:
        for parts in lost.values():
            raise job.inherit(next(iter(parts.values())), "a Matrix has no values until you assign to it")

    def check_arrays(self, job: Submission) -> None:
        """Raise if the job reads an array that a failure has left undefined, or whose storage refuses."""
        if self._spoilt and (spoilt := self._spoilt_for(memory_uses(job), job.number)):
            job.spoilt_by = spoilt.writer
            raise job.inherit(spoilt.failure, "an operand is undefined")
        for matrix, rect, reads, _ in job.plan.uses.arrays:
            if reads and (storage := job.storages[matrix]):
                storage.check_values(rect)

    def are_intact(self, uses: Iterable[MemoryUse]) -> bool:
        return not self._spoilt or not self._spoilt_for(uses, next(job_numbers))

    def note_failure(self, job: Submission, error: BaseException) -> None:
        """Mark the job's outputs. A blocking call that failed before it wrote leaves them, as any function would."""
        loses_outputs = not job.is_blocking or job.has_written or job.failure is not None
        failure = job.failure = job.failure or Failure(error)
        self._note_unwritten(job)
        self._note_unseen(failure, job, error)
        with self._lock:
            for use, resident in job.residents() if loses_outputs else ():
                resident.lose(use.written, failure)
            for extent in _callers_outputs(job) if loses_outputs else ():
                self._spoilt[extent] = _Spoilt(failure, job.number, error, job.storages)
        if isinstance(failure.cause, StoppedJobError) and job.number < (failure.seen_before or math.inf):
            self.note_seen(job)

    def note_success(self, job: Submission) -> None:
        if job.unwritten:
            self._note_unwritten(job)
        if self._spoilt:
            with self._lock:
                for extent in _callers_outputs(job):
                    self._spoilt.discard(extent)

    def note_seen(self, job: Submission) -> None:
        """Call this as the job's error reaches the caller. That accounts for all so far that fail for its cause."""
        with self._lock:
            if job.failure and not job.was_seen:
                job.was_seen = True
                self._see(job.failure, lambda spoilt: spoilt.writer in (job.number, job.spoilt_by))

    def first_unseen(self) -> BaseException | None:
        """The error of the earliest job that failed unseen. From now on all that failed for its cause count as seen."""
        with self._lock:
            unseen = [(number, error, failure) for failure, (number, error) in self._unseen.items()]
            unseen += [(x.writer, x.error, x.failure) for x in self._spoilt.values() if x.seen_before == math.inf]
            if not unseen:
                return None
            _, error, failure = min(unseen, key=lambda each: each[0])
            self._see(failure, lambda spoilt: spoilt.failure is failure)
            return error

    def release_arrays(self) -> None:
        """Let go of the arrays whose failures have been seen. No job may be waiting."""
        if self._spoilt:
            with self._lock:
                for extent in [extent for extent, spoilt in self._spoilt.items() if spoilt.seen_before < math.inf]:
                    self._spoilt.discard(extent)

    def _note_unwritten(self, job: Submission) -> None:
        for resident, rect, failure in job.unwritten:
            if failure is _CANCELLED:
                failure = Failure(failure.cause)
                failure.seen_before = next(job_numbers)
            resident.lose([rect], failure)
            self._note_unseen(failure, job, failure.cause)

    def _note_unseen(self, failure: Failure, job: Submission, error: BaseException) -> None:
        with self._lock:
            if job.number >= failure.seen_before and failure not in self._unseen:
                self._unseen[failure] = job.number, _as_operators(error) if job.is_segment else error
                if not isinstance(failure.cause, StoppedJobError):  # the caller has asked for that
                    never_seen[failure] = None

    def _spoilt_for(self, uses: Iterable[MemoryUse], job: int) -> _Spoilt | None:
        with self._lock:
            found = [spoilt for use in uses if use.reads for spoilt in self._spoilt.overlapping(use.extent)]
            return next((spoilt for spoilt in found if job < spoilt.seen_before), None)

    def _see(self, failure: Failure, is_reported: Callable[[_Spoilt], bool]) -> None:
        failure.seen_before = next(job_numbers)
        self._unseen.pop(failure, None)
        never_seen.pop(failure, None)
        for spoilt in filter(is_reported, self._spoilt.values()):
            spoilt.seen_before = min(spoilt.seen_before, failure.seen_before)


def _callers_outputs(job: Submission) -> list[Extent]:
    return [use.extent for use in memory_uses(job, job.callers_outputs())]


def _as_operators(cause: BaseException) -> Exception:
    return consequence(cause, f"an operator failed: {cause}")
