"""The future that `Scheduler.submit` returns."""

import math
import time
from collections.abc import Callable
from concurrent.futures import CancelledError, Future
from contextlib import suppress
from functools import partial
from typing import Any

import pyopencl as cl

from blasgraph.scheduler.memory.lowering import lower
from blasgraph.scheduler.plan_and_trace import Plan, Trace
from blasgraph.scheduler.runtime.devices.device_set import DeviceSet
from blasgraph.scheduler.runtime.devices.forks import begin_using_opencl
from blasgraph.scheduler.runtime.jobs.dispatcher import Dispatcher
from blasgraph.scheduler.runtime.jobs.submission import Submission
from blasgraph.scheduler.runtime.jobs.tape import Tape
from blasgraph.scheduler.runtime.memory.resident import Resident
from blasgraph.scheduler.runtime.recording.traces import trace_of
from blasgraph.scheduler.runtime.threads import WAKE_SECONDS, DeferredInterrupts


class Job(Future[Any]):
    """Submitted work. Ctrl-C in `result()` stops it, and is raised once it has stopped writing."""

    _plan: tuple[object, Plan] | None = None
    """The cached plan, after the commands that it describes. A job that starts or is retried gets new commands."""
    _trace: Trace | None = None

    def __init__(self, submission: Submission, dispatcher: Dispatcher, tape: Tape, devices: DeviceSet) -> None:
        super().__init__()
        self._submission, self._dispatcher, self._tape, self._devices = submission, dispatcher, tape, devices
        submission.report_to(self)

    @property
    def plan(self) -> Plan:
        """What is scheduled. Once the job has started, what really ran."""
        latest = self._submission.prepared or self._submission.plan
        if self._plan is None or self._plan[0] is not latest:
            self._plan = latest, plan_of(self._submission, self._devices)
        return self._plan[1]

    @property
    def trace(self) -> Trace:
        """What was measured. Waits for the job, and raises as `result()` does."""
        self.result()
        if self._trace is None:
            self._trace = trace_of(self._submission.measured(), self.plan)
        return self._trace

    def event(self, context: cl.Context) -> cl.Event:
        """A pyopencl event that completes when the job ends, well or not."""
        event = cl.UserEvent(context)
        self.add_done_callback(lambda _: event.set_status(cl.command_execution_status.COMPLETE))
        return event

    def result(self, timeout: float | None = None) -> Any:
        if not self.done():
            begin_using_opencl()
            try:
                self._await(timeout)
            except KeyboardInterrupt:
                self._dispatcher.stop([self._submission])
                self._await(None)
                raise
        self._note_seen()
        return super().result(0)

    def exception(self, timeout: float | None = None) -> BaseException | None:
        error = super().exception(timeout)
        self._note_seen()
        return error

    def cancel(self) -> bool:
        self._tape.flush()
        with DeferredInterrupts():
            return self._dispatcher.cancel(self._submission) or self.cancelled()

    def add_done_callback(self, fn: Callable[["Job"], object]) -> None:
        # The dispatcher ends jobs under its lock, where a callback that waits for another job would hang.
        call = partial(super().add_done_callback, fn)  # type: ignore[arg-type]  # it logs what `fn` raises
        if not self._dispatcher.add_callback(self._submission, call):
            call()

    def _await(self, timeout: float | None) -> None:
        self._tape.flush_to_wait()
        self._submission.note_awaited()
        deadline = time.monotonic() + (math.inf if timeout is None else timeout)
        while not self.done() and (left := deadline - time.monotonic()) > 0:
            with suppress(TimeoutError, CancelledError):
                super().exception(min(left, WAKE_SECONDS))

    def _note_seen(self) -> None:
        if self._submission.ended and self._submission.failure:
            self._tape.flush()  # what was recorded before now is accounted for too
            self._dispatcher.note_seen(self._submission)


def plan_of(job: Submission, devices: DeviceSet) -> Plan:
    """A `Plan` that keeps no operand alive. If the job has not started, it is for the tiles as they lie now."""
    if prepared := job.prepared:
        command_list = prepared.command_list
        return Plan(prepared.schedule.placed(job.moves), job.scalars, lambda: command_list, devices.machine)
    plan = job.plan
    storages = dict(zip(plan.names, job.storages, strict=False))
    residents = {name: storage for name, storage in storages.items() if isinstance(storage, Resident)}
    holdings = {name: resident.holdings() for name, resident in residents.items()}
    blank = {name for name, resident in residents.items() if resident.blank}
    return Plan(
        plan.schedule.placed(job.moves), job.scalars, partial(lower, plan.schedule, holdings, blank), devices.machine
    )
