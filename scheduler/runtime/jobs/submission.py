"""A job's state, from when it is submitted until it ends."""

import weakref
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import CancelledError, Future
from queue import SimpleQueue
from types import MappingProxyType
from typing import Any, NamedTuple, cast

import pyopencl as cl

from blasgraph.scheduler.errors import DeviceError
from blasgraph.scheduler.runtime.devices.device import DeviceFaultError
from blasgraph.scheduler.runtime.execute.prepared import PreparedCommands
from blasgraph.scheduler.runtime.execute.status import CommandStatus
from blasgraph.scheduler.runtime.execute.timestamps import Timestamps
from blasgraph.scheduler.runtime.jobs.bound import BoundProgram
from blasgraph.scheduler.runtime.jobs.plans import CachedPlan, Limits
from blasgraph.scheduler.runtime.jobs.record import JobRecord, Run
from blasgraph.scheduler.runtime.jobs.unseen import Promise
from blasgraph.scheduler.runtime.storage.resident import Resident


class Failures(NamedTuple):
    """What a job has learnt from its failed attempts."""

    latest: DeviceFaultError
    limits: Limits
    shortages: int
    partly_written: bool

    def explain(self, consequence: str) -> DeviceError:
        written = "out was partly written" if self.partly_written else "out was not written"
        error = DeviceError(f"{self.latest}; {written}, and the job {consequence}")
        error.__cause__ = self.latest
        return error


class Submission:
    """The dispatcher changes it under its lock, and the job's own thread while the job has its turn.

    Most fields start as class attributes, which keeps a small job cheap.
    """

    is_blocking = True
    """A blocking job runs in its caller's thread, has no future, and sleeps on `wakeups`."""
    wakeups: "SimpleQueue[None] | None" = None
    _future: weakref.ref[Future[Any]] | None = None
    callbacks: Sequence[Callable[[], object]] = ()
    record: JobRecord | None = None
    """Set if the job was submitted during a recording."""
    promise: Promise | None = None
    """Set for an operator's job, which has neither a future nor a caller that waits."""

    waiting_for = 0
    """How many earlier jobs it must still follow."""
    devices: Sequence[int] = ()
    """The devices that it queues for, or has its turn on."""
    may_follow = False
    """It may be issued while earlier jobs are still running on its device."""
    has_turn = started = ended = False

    result: object = None
    residue_flops: Mapping[int, int] = MappingProxyType({})
    """For each step that went by residues, the flops that passed the guard."""
    error: BaseException | None = None
    failures: Failures | None = None
    late_fault: DeviceFaultError | None = None
    """A fault that came to light while the job was in flight. Its next turn deals with it."""

    status: CommandStatus | None = None
    """The status of the attempt that is being issued, through which `abort` stops it."""
    aborted = False

    prepared: PreparedCommands | None = None
    other_memory: list[int]
    timestamps: Timestamps | None = None
    """These three describe its latest attempt, for the job's plan and trace."""

    def __init__(self, bound: BoundProgram, plan: CachedPlan, gates: Sequence[cl.Event]) -> None:
        self.bound, self.storages, self.scalars, self.plan = bound, bound.storages, bound.scalars, plan
        self.gates = gates
        """The caller's events that it must wait for."""

    @property
    def future(self) -> Future[Any] | None:
        """None once the caller has dropped it, as most loops do. Then nobody can ask for a result or a trace."""
        return self._future() if self._future else None

    def report_to(self, future: Future[Any]) -> None:
        self._future, self.is_blocking = weakref.ref(future), False

    def devices_needed(self) -> Sequence[int]:
        """The devices that run its steps, and those with tiles that it must fetch or invalidate."""
        plan = self.plan
        if len(plan.team) == len(plan.schedule.targets):
            return plan.team
        needed = set(plan.team)
        for use in plan.residents:
            if use.read or use.written:
                needed.update(cast(Resident, self.storages[use.matrix]).devices_needed(bool(use.written)))
        return sorted(needed)

    def begin_turn(self) -> None:
        if not self.started and (future := self.future):
            future.set_running_or_notify_cancel()
        self.started = self.has_turn = True
        if self.record:
            self.record.note_turn()

    def open_gates(self) -> None:
        self.gates = ()
        if self.record:
            self.record.note_gates_opened()

    def note_awaited(self) -> None:
        """Note for the recording that a caller blocks until the job ends."""
        if self.record:
            self.record.was_awaited = True

    def abort(self) -> None:
        """Stop the job if it runs, or as soon as it does. A signal handler may call this."""
        self.aborted = True
        if status := self.status:
            status.stop(_interruption())

    def measured(self) -> Run:
        """What was measured, once it has succeeded."""
        assert self.prepared is not None
        assert self.timestamps is not None
        return Run(self.prepared, self.timestamps, self.other_memory, self.residue_flops)

    def raise_if_aborted(self) -> None:
        if self.aborted:
            raise _interruption()

    def wake(self) -> None:
        if self.wakeups:
            self.wakeups.put(None)

    def leave_order(self) -> None:
        """Mark a failed operator's result as lost again, since earlier jobs may have written it after the failure."""
        if self.promise and self.error:
            self.promise.withdraw(self.error)

    def settle(self) -> None:
        """Let go of the operands, and tell whoever waits. The future has no callbacks of its own to run."""
        future, self.ended, self.storages = self.future, True, ()
        del self.bound
        if self.promise and self.error:
            self.error = self.error if self.aborted else self.promise.failures.add(self.error)
            self.promise.withdraw(self.error)
        elif self.promise:
            self.promise = self.result = None
        if self.record and self.error is None:
            self.record.note_success(self.measured())
        if future is None:
            self.wake()
        elif self.error is None:
            future.set_result(self.result)
        elif isinstance(self.error, CancelledError):
            Future.cancel(future)
            future.set_running_or_notify_cancel()
        else:
            future.set_exception(self.error)


def _interruption() -> DeviceError:
    return DeviceError("the job was interrupted; its output is undefined")
