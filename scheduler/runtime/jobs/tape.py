"""Holds operators on resident matrices back, and submits many as one job.

A job costs the host about as much as ten launches, so a loop can only be fast if its operators share jobs. A
*segment* is the operators between two cuts. Its results that nobody holds any more become temporaries, and most of
those vanish when its maps are fused.

Cuts depend only on what was recorded, never on timing. They also tend to fall at the same place in each pass of a
loop, so that the segments repeat and find their plans in the cache.
"""

import math
import threading
from collections import deque
from collections.abc import Hashable
from typing import Any

from blasgraph.decompose.program import Signature
from blasgraph.decompose.view import DType
from blasgraph.scheduler.errors import DeviceError, Failure
from blasgraph.scheduler.runtime.jobs.intake import Intake
from blasgraph.scheduler.runtime.jobs.rides import Ride, can_ride
from blasgraph.scheduler.runtime.jobs.segments import Entry, Operator, Patterns, Segment
from blasgraph.scheduler.runtime.jobs.submission import Submission
from blasgraph.scheduler.runtime.memory.resident import Resident
from blasgraph.scheduler.runtime.memory.residents import Residents
from blasgraph.scheduler.runtime.plans.binding import Binding
from blasgraph.scheduler.runtime.threads import DeferredInterrupts

_STEPS, _SECONDS, _SHARE_OF_MEMORY = 96, 3e-3, 1 / 16
"""A segment is full when it has this many steps, this much work, or operands of this share of a device's memory."""

_SECONDS_FOR_EACH_OF_SEVERAL = 12e-3
"""A job on several devices starts only when the last has ended, which leaves all of them idle for a while. So two
operators of up to this length share a segment. More would take longer to plan than most loops save."""

_OVERFULL = 2.5
"""A full segment goes on until its first operator comes round again, but only up to this."""

_FEW_OPERATORS, _OVERFULL_WITH_FEW = 16, 6
"""A cut between two large operators that could be fused costs a pass over memory. So a segment of few may grow
further, and it ends before a product instead, which no map can join."""

_LONG_SECONDS = 150e-6
"""Work that takes the devices this long outlasts the host's time for another job."""

_MOST_SEGMENTS_QUEUED = 32


class Tape:
    def __init__(self, intake: Intake, residents: Residents, devices: int) -> None:
        self._intake, self._residents = intake, residents
        self._paired_seconds = devices * _SECONDS_FOR_EACH_OF_SEVERAL if devices > 1 else 0.0
        self._lock = threading.Lock()
        self._entries: list[Entry] = []
        self._fullness = 0.0
        self._devices_are_busy = False
        """Whether a long operator was recorded since the caller last waited."""
        self._is_streaming = False
        """Whether the last segment ended because it was full."""
        self.operators: dict[Hashable, Any] = {}
        """Here the front end keeps its operators, so that closing the tape takes them away."""
        self._patterns = Patterns()
        self._queued: deque[Submission] = deque()

    def new_operator(self, signature: Signature, precision: DType, slices: tuple[int, ...]) -> Operator:
        """An operator that fills a segment by itself starts at once, and raises at once if it cannot be planned.

        So does one that may fail on its data, since a job that fails loses all its results.
        """
        self._intake.check_usable()
        steps, seconds, memory = self._intake.plans.demands(signature)
        may_fail = any(step.kind.checks for step in signature.equations)
        share_of_time = min(seconds / _SECONDS, 0.5 if seconds < self._paired_seconds else math.inf)
        share = max(max(1, steps) / _STEPS, share_of_time, memory / _SHARE_OF_MEMORY, may_fail)
        is_long = share >= 1 or (seconds >= _LONG_SECONDS and _is_product(signature))
        return Operator(signature, precision, slices, min(share, math.ceil(_OVERFULL)), is_long)

    def record(self, entry: Entry) -> None:
        operator = entry[0]
        share = operator.share
        if (share >= 1.0 or self._fullness >= 1.0) and self._cuts_before(operator):
            self._cut()
        with self._lock:
            if share >= 1.0 and self._entries:  # another thread's, which must not share its fate
                self._submit()
            self._fullness += share
            self._entries.append(entry)
            if share >= 1.0:
                self._submit()
        if operator.is_long and (share >= 1.0 or not self._devices_are_busy):
            self._devices_are_busy = True  # they work on it while the next operators are recorded
            self._cut()

    def flush(self) -> None:
        """Submit all that was held back. Call it before anything that could tell."""
        if self._entries:
            with self._lock:
                if self._entries:
                    self._submit()

    def flush_to_wait(self, call: Binding | None = None) -> Ride | None:
        """Flush for a caller that is about to wait. If its blocking call could ride, this returns once that has run.

        A ride starts on idle devices. So behind long work, a segment had better be enqueued by itself.
        """
        are_busy = self._devices_are_busy
        self._devices_are_busy = self._is_streaming = False
        if not self._entries:
            return None
        if are_busy or not (call and self._may_ride(call)):
            self.flush()
            return None
        self._intake.dispatcher.drain()
        with self._lock:
            if not self._entries:
                return None
            job, ride = self._submit(call)
        if ride:
            self._intake.dispatcher.await_end(job)
        return ride if ride and ride.has_arrived else None

    def close(self) -> None:
        """Forgetting the operators makes the next one find the scheduler closed."""
        self._entries = []
        self.operators.clear()
        self._queued.clear()

    def _cuts_before(self, operator: Operator) -> bool:
        comes_round = (entries := self._entries) and entries[0][0].signature is operator.signature
        if comes_round or operator.share >= 1:
            return True
        if len(entries) >= _FEW_OPERATORS:
            return self._fullness >= _OVERFULL
        return _is_product(operator.signature) or self._fullness >= _OVERFULL_WITH_FEW

    def _cut(self) -> None:
        """Submit the segment, and wait if the devices are far behind, so that a long loop takes no more memory.

        A loop of small operators does not get ahead at all. Its segments would pile up for a worker thread, which
        takes longer for each, and would never catch up.
        """
        most_queued = 1 if len(self._entries) >= _STEPS // 2 else _MOST_SEGMENTS_QUEUED
        with self._lock:
            if self._entries:
                self._submit(is_full=True)
            behind = [self._queued.popleft() for _ in range(len(self._queued) - most_queued)]
        for job in behind:
            self._intake.dispatcher.keep_pace_with(job, until_enqueued=True)

    def _may_ride(self, call: Binding) -> bool:
        """A new program does not, or each new shape would have its segment planned anew."""
        plans = self._intake.plans
        plan = plans.known(call, self._residents.nbytes)
        if plan and plan.may_ride is None:
            seconds = sum(plans.demands(request.signature)[1] for request in plan.schedule.program.requests)
            plan.may_ride = seconds < _LONG_SECONDS and can_ride(plan)
        return bool(plan and plan.may_ride)

    def _submit(self, call: Binding | None = None, *, is_full: bool = False) -> tuple[Submission, Ride | None]:
        """Ctrl-C may strike while the segment is planned, so until then the tape stays as it is."""
        reads_a_result = call and [each for each in call.storages if type(each) is Resident and not each.tiles]
        with DeferredInterrupts():
            for matrices in [entry[1] for entry in self._entries if entry[4] and entry[4]()]:
                self._residents.adopt(matrices[-1])
        segment = Segment(self._entries, self._patterns)
        segment.is_in_a_stream, self._is_streaming = is_full and self._is_streaming, is_full
        ride = Ride(segment, call, self._patterns) if call and reads_a_result else None
        try:
            job = self._intake.planned(ride or segment, is_blocking=False)
        except (DeviceError, ValueError) as error:
            self._lose_results(Failure(error))
            raise
        with DeferredInterrupts():
            try:
                self._intake.enter(job)
            finally:  # no sooner: a thread that finds the tape empty takes no lock, and would overtake the job
                self._entries, self._fullness = [], 0.0
            self._queued.append(job)
            while self._queued and self._queued[0].ended:
                self._queued.popleft()
        return job, ride

    def _lose_results(self, failure: Failure) -> None:
        entries, self._entries, self._fullness = self._entries, [], 0.0
        for _, matrices, windows, _, _ in entries:
            matrices[-1].lose([windows[-1].rect], failure)


def _is_product(signature: Signature) -> bool:
    return any(step.kind.multiplies for step in signature.equations)
