"""A job's state, from when it is submitted until it ends."""

import weakref
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import CancelledError, Future
from itertools import count
from queue import SimpleQueue
from types import MappingProxyType
from typing import Any, NamedTuple, cast

import pyopencl as cl

from blasgraph.decompose.program import Access
from blasgraph.decompose.rect import Rect
from blasgraph.decompose.rewrites.sliding import Moves
from blasgraph.scheduler.errors import DeviceError, Failure, consequence
from blasgraph.scheduler.runtime.devices.device import DeviceFaultError
from blasgraph.scheduler.runtime.execute.prepared import PreparedCommands
from blasgraph.scheduler.runtime.execute.status import CommandStatus
from blasgraph.scheduler.runtime.execute.timestamps import Timestamps
from blasgraph.scheduler.runtime.memory.resident import Resident
from blasgraph.scheduler.runtime.plans.binding import Binding
from blasgraph.scheduler.runtime.plans.cache import CachedPlan, Limits
from blasgraph.scheduler.runtime.plans.run_mode import RunMode
from blasgraph.scheduler.runtime.plans.uses import ResidentUse, Uses
from blasgraph.scheduler.runtime.recording.record import JobRecord, Run

job_numbers = count(1)


class StoppedJobError(DeviceError):
    """The job was called off at the caller's wish, which is no failure."""


class Retries(NamedTuple):
    """What a job has learnt from its failed attempts."""

    latest: DeviceFaultError
    limits: Limits
    shortages: int


class Submission:
    """The dispatcher changes it under its lock, and the job's own thread while the job has its turn.

    Most fields start as class attributes, which keeps a small job cheap.
    """

    _own_uses: Uses | None = None
    wakeups: "SimpleQueue[None] | None" = None
    _future: weakref.ref[Future[Any]] | None = None
    callbacks: Sequence[Callable[[], object]] = ()
    record: JobRecord | None = None
    """Set if the job was submitted during a recording."""
    is_traceable = False
    """Whether somebody may ask for its trace, or wait for it without the dispatcher's knowledge."""

    waiting_for = 0
    """How many earlier jobs it must still follow."""
    devices: Sequence[int] = ()
    """The devices that it queues for, or has its turn on."""
    mode = RunMode.ALONE
    has_turn = started = ended = False

    result: object = None
    residue_flops: Mapping[int, int] = MappingProxyType({})
    """For each step that went by residues, the flops that passed the guard."""
    error: BaseException | None = None
    failure: Failure | None = None
    """What is behind its error: its own failure, or that of a job which it depends on."""
    spoilt_by: int | None = None
    """The number of the failed job that was to write an array which this one reads."""
    was_seen = False
    doom: BaseException | None = None
    """The error with which it is to fail in its turn."""
    missing: Sequence[tuple[Resident, Rect]] = ()
    """What cancelled jobs were to write for its operators."""
    unwritten: Sequence[tuple[Resident, Rect, Failure]] = ()
    """The results of those of its operators that were left out, since they read what is lost."""
    first_accesses: Sequence[Access] = ()
    """Those that it had before operators were left out. Later jobs must still wait for it, to learn what is lost."""
    retries: Retries | None = None
    has_written = False
    """A failed attempt has changed an output."""
    late_fault: DeviceFaultError | None = None
    """A fault that came to light while the job was in flight. Its next turn deals with it."""

    status: CommandStatus | None = None
    """The status of the attempt that is being issued, through which `abort` stops it."""

    prepared: PreparedCommands | None = None
    other_memory: list[int]
    timestamps: Timestamps | None = None
    """These three describe its latest attempt, for the job's plan and trace."""

    def __init__(
        self, binding: Binding, plan: CachedPlan, moves: Moves, gates: Sequence[cl.Event], is_blocking: bool
    ) -> None:
        """A blocking job runs in its caller's thread, has no future, and sleeps on `wakeups`."""
        self.is_blocking, self.moves = is_blocking, moves
        self.binding, self.storages, self.scalars, self.plan = binding, binding.storages, binding.scalars, plan
        self.number, self.gates = next(job_numbers), gates
        """Its place in the order of submission, and the caller's events that it must wait for."""

    @property
    def future(self) -> Future[Any] | None:
        """None once the caller has dropped it, as most loops do. Then nobody can ask for a result or a trace."""
        return self._future() if self._future else None

    @property
    def is_segment(self) -> bool:
        """A segment of operators has neither a future nor a caller that waits. The caller holds its results."""
        return not self.is_blocking and self._future is None

    @property
    def uses(self) -> Uses:
        """Its plan's, unless that leaves out where its slices lie."""
        if not self.moves:
            return self.plan.uses
        self._own_uses = self._own_uses or Uses(self.binding.program)
        return self._own_uses

    def replan(self, plan: CachedPlan) -> None:
        """Take a plan for its binding's own program."""
        self.plan, self.moves, self._own_uses, self.prepared = plan, [], None, None

    def residents(self) -> list[tuple[ResidentUse, Resident]]:
        """The resident matrices that exist before it."""
        storages = cast(Sequence[Resident | None], self.storages)
        return [(use, resident) for use in self.uses.residents if (resident := storages[use.matrix])]

    def callers_outputs(self) -> list[Access]:
        """Its writes to the caller's own arrays and files."""
        return [access for access in self.plan.uses.arrays if access.writes]

    def report_to(self, future: Future[Any]) -> None:
        self._future, self.is_traceable = weakref.ref(future), True

    def devices_needed(self) -> Sequence[int]:
        """The devices that run its steps, and those with tiles that it must fetch or invalidate."""
        plan = self.plan
        if len(plan.team) == len(plan.schedule.targets):
            return plan.team
        needed = set(plan.team)
        for use, resident in self.residents():
            needed.update(resident.devices_needed(bool(use.written)) if use.read or use.written else ())
        return sorted(needed)

    def begin_turn(self) -> None:
        if self._future and not self.started and (future := self._future()) and not future.done():
            future.set_running_or_notify_cancel()
        self.started = self.has_turn = True
        if self.record:
            self.record.note_turn()

    def note_awaited(self) -> None:
        """Note for the recording that a caller blocks until the job ends."""
        if self.record:
            self.record.was_awaited = True

    def abort(self) -> None:
        """Stop the job if it runs, or as soon as it does. A signal handler may call this."""
        self.doom = self.doom or StoppedJobError("the job was interrupted; its output is undefined")
        if status := self.status:
            status.stop(self.doom)

    def explain(self, consequence: str) -> DeviceError:
        """The error of a job that a device has failed, and that cannot be tried again."""
        assert self.retries is not None
        written = "out was partly written" if self.has_written else "out was not written"
        error = DeviceError(f"{self.retries.latest}; {written}, and the job {consequence}")
        error.__cause__ = self.retries.latest
        return error

    def inherit(self, failure: Failure, problem: str) -> Exception:
        """The error of a job that needs what an earlier failure has lost."""
        if self.retries:
            return self.explain(f"cannot be run again: {problem}")
        self.failure = failure
        return consequence(failure.cause, f"{problem}, since a job that it depends on failed: {failure.cause}")

    def measured(self) -> Run:
        """What was measured, once it has succeeded."""
        assert self.prepared is not None
        assert self.timestamps is not None
        return Run(self.prepared, self.moves, self.timestamps, self.other_memory, self.residue_flops)

    def raise_if_doomed(self) -> None:
        if self.doom:
            raise self.doom

    def wake(self) -> None:
        if self.wakeups:
            self.wakeups.put(None)

    def settle(self) -> None:
        """Let go of the operands, and tell whoever waits. The future has no callbacks of its own to run."""
        future, self.ended, self.storages, self.doom = self.future, True, (), None
        self.missing = self.unwritten = ()
        del self.binding
        if self.record and self.error is None:
            self.record.note_success(self.measured())
        if future is None or future.done():
            self.wake()
        elif self.error is None:
            future.set_result(self.result)
        elif isinstance(self.error, CancelledError):
            cancel_future(future)
        else:
            future.set_exception(self.error)


def cancel_future(future: Future[Any]) -> None:
    Future.cancel(future)
    future.set_running_or_notify_cancel()
