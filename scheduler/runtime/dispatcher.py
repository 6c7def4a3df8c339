"""Decides when each job runs: after those whose memory it touches, and with its devices to itself."""

import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from itertools import count
from typing import Any, TypeVar

import pyopencl as cl

from blasgraph.scheduler.errors import DeviceError
from blasgraph.scheduler.runtime.claims import Claims
from blasgraph.scheduler.runtime.crew import Crew
from blasgraph.scheduler.runtime.job import Job
from blasgraph.scheduler.runtime.task import Claim
from blasgraph.scheduler.runtime.ticket import Ticket

Outcome = TypeVar("Outcome")

RETRY = object()
"""What a run returns when the job has a new plan, and must wait for that plan's devices."""

_SHORTEST_POLL, _LONGEST_POLL = 50e-6, 2e-3


class Dispatcher:
    def __init__(self, devices: int, crew: Crew, run: Callable[[Ticket], object]) -> None:
        self._crew, self._run = crew, run
        self._mutex = threading.Lock()
        self._lock = threading.Condition(self._mutex)
        self._claims: Claims[Ticket] = Claims()
        self._tickets: dict[Job, Ticket] = {}
        self._gated: set[Ticket] = set()
        self._ready: deque[Ticket] = deque()
        self._free = set(range(devices))
        self._polling = self._closed = self._claims_outdated = False
        self._turns = count(1)
        self.backlog = [0.0] * devices
        """The estimated seconds of work that each device has before it."""
        self.last_turn = [0] * devices

    def predecessors(self, claims: Sequence[Claim]) -> list[Ticket]:
        with self._lock:
            return list(self._conflicts(claims))

    def submit(self, ticket: Ticket, *, run_here: bool) -> None:
        """With `run_here`, a job that can start at once runs in this thread, which saves two hand-overs."""
        schedule, claims = ticket.plan.schedule, ticket.task.claims
        ticket.backlog = dict.fromkeys(schedule.team, schedule.seconds)
        if not any(map(_status, ticket.gates)):
            while ticket.gates:
                ticket.gates.pop().wait()  # polling alone does not make the event's writes visible
        ticket.job.add_done_callback(self._on_done)
        with self._lock:
            if self._closed:
                raise RuntimeError("the scheduler is closed")
            for earlier, reads_from in self._conflicts(claims).items():
                earlier.successors[ticket] = reads_from
                ticket.waiting_for += 1
            self._tickets[ticket.job] = ticket
            self._claims.add(ticket, claims)
            for device, seconds in ticket.backlog.items():
                self.backlog[device] += seconds
                self.last_turn[device] = next(self._turns)
            if not ticket.waiting_for:
                self._unblock([ticket])
            admitted = self._admit()
        self._start([other for other in admitted if other is not ticket or not run_here])
        if run_here and ticket in admitted:
            self._execute(ticket)

    def close(self, *, abort: bool) -> None:
        """Refuse new jobs, stop or await the rest, and join the threads."""
        with self._lock:
            self._closed = True
            jobs = list(self._tickets) if abort else []
        for job in reversed(jobs):  # last first, so that none starts because an earlier one has gone
            if not job.cancel():
                job._abort()
        with self._lock:
            self._lock.wait_for(lambda: all(job.done() for job in self._tickets))
        self._crew.close()

    def cancel_jobs_behind_user_events(self) -> None:
        with self._lock:
            gates = [(job, event) for job, ticket in self._tickets.items() for event in ticket.gates]
        for job, event in reversed(gates):
            if isinstance(event, cl.UserEvent) and _status(event) > 0:
                job.cancel()

    def _conflicts(self, claims: Sequence[Claim]) -> dict[Ticket, bool]:
        if self._claims_outdated:  # a job that will never run may have displaced earlier ones that still will
            self._claims, self._claims_outdated = Claims(), False
            for ticket in self._tickets.values():
                self._claims.add(ticket, () if ticket.void else ticket.task.claims)
        return self._claims.conflicts(claims)

    def _admit(self) -> list[Ticket]:
        """Hand out free devices in order. A job that has to wait keeps later ones off the devices it needs."""
        admitted, passed_over = [], []
        unspoken = set(self._free)
        while self._ready and (unspoken or not self._ready[0].plan.schedule.team):
            ticket = self._ready.popleft()
            needed = ticket.devices_needed()
            if ticket.void:
                self._unblock(self._retire(ticket))
            elif not needed <= unspoken:
                passed_over.append(ticket)
                unspoken -= needed
            elif self._begin(ticket):
                ticket.held = needed
                self._free -= needed
                unspoken -= needed
                admitted.append(ticket)
            else:  # cancelled this instant; `_on_done` is about to hear of it
                passed_over.append(ticket)
        self._ready.extendleft(reversed(passed_over))
        return admitted

    def _begin(self, ticket: Ticket) -> bool:
        """Move the future out of its pending state, once. False if it was cancelled."""
        if not ticket.started:
            ticket.started = True
            ticket.job.set_running_or_notify_cancel()
        return not ticket.job.cancelled()

    def _start(self, tickets: list[Ticket]) -> None:
        for ticket in tickets:
            try:
                self._crew.submit(partial(self._execute, ticket))
            except RuntimeError:  # no more threads
                self._execute(ticket)

    def _execute(self, ticket: Ticket) -> None:
        job, outcome, failure = ticket.job, None, None
        try:
            outcome = self._run(ticket)
        except BaseException as error:
            failure = error
        with self._lock:
            self._free |= ticket.held
            if outcome is RETRY:
                self._ready.appendleft(ticket)
            else:
                self._release(ticket)
        if outcome is RETRY:
            self._pump()
        elif failure is None:
            job.set_result(outcome)
        else:
            job.set_exception(failure)

    def _on_done(self, job: Future[Any]) -> None:
        """The first callback of every job: pass on a failure or a cancellation, and let the successors go."""
        assert isinstance(job, Job)
        cancelled = job.cancelled()
        error = None if cancelled else job.exception()
        with self._lock:
            self._lock.notify_all()
            ticket = self._tickets.get(job)
            if ticket is None or ticket.void:
                return
            victims = self._void_dependants(ticket) if cancelled or error else []
            self._claims_outdated |= cancelled or error is not None
            if not cancelled:
                victims = [victim for victim in victims if self._begin(victim)]
            ticket.void = True
            self._begin(ticket)
            if not ticket.waiting_for:
                self._gated.discard(ticket)
                self._unblock(self._retire(ticket))
        self._pump()
        for victim in victims:  # last, because their callbacks may wait for new jobs on the same memory
            if cancelled:
                victim.job.cancel()
                with self._lock:
                    self._begin(victim)
            else:
                failure = DeviceError(f"a job that this one depends on failed: {error}")
                failure.__cause__ = error
                victim.job.set_exception(failure)

    def _void_dependants(self, ticket: Ticket) -> list[Ticket]:
        found = [ticket]
        for earlier in found:
            for later, reads_from in earlier.successors.items():
                if reads_from and not later.void:
                    later.void = True
                    found.append(later)
        return found[1:]

    def _release(self, ticket: Ticket) -> None:
        """From here on, new jobs take no notice of it."""
        self._claims.remove(ticket, ticket.task.claims)
        for device, seconds in ticket.backlog.items():
            self.backlog[device] = max(0.0, self.backlog[device] - seconds)
        ticket.backlog = {}
        ticket.task = ticket.task._replace(homes={}, results={}, claims=(), finish=dict)

    def _retire(self, ticket: Ticket) -> list[Ticket]:
        """Forget a job. Returns the successors that were waiting for it alone."""
        if self._tickets.pop(ticket.job, None) is None:
            return []
        if ticket.task.homes or ticket.backlog:
            self._release(ticket)
        self._lock.notify_all()
        for later in ticket.successors:
            later.waiting_for -= 1
        return [later for later in ticket.successors if not later.waiting_for]

    def _unblock(self, tickets: list[Ticket]) -> None:
        for ticket in tickets:
            if ticket.void:
                tickets += self._retire(ticket)
            elif not ticket.gates:
                self._ready.append(ticket)
            else:
                self._gated.add(ticket)
                if not self._polling:
                    self._crew.submit(self._poll_gates)
                    self._polling = True

    def _pump(self) -> None:
        with self._lock:
            admitted = self._admit()
        self._start(admitted)

    def _poll_gates(self) -> None:
        """A thread that waited for a caller's event could never be called off, and callbacks crash at exit."""
        pause = _SHORTEST_POLL
        while True:
            with self._lock:
                gated = list(self._gated)
                self._polling = bool(gated)
            if not gated:
                return
            opened = [ticket for ticket in gated if self._try_gates(ticket)]
            pause = _SHORTEST_POLL if opened else min(2 * pause, _LONGEST_POLL)
            time.sleep(pause)

    def _try_gates(self, ticket: Ticket) -> bool:
        statuses = [_status(event) for event in ticket.gates]
        failed = min(statuses) < 0
        if any(statuses) and not failed:
            return False
        for event in () if failed else ticket.gates:
            with suppress(cl.Error):
                event.wait()  # polling alone does not make the event's writes visible
        with self._lock:
            if ticket.void:
                self._gated.discard(ticket)
                return False
            self._gated.remove(ticket)
            failed = failed and self._begin(ticket)
            if not failed:
                self._ready.append(ticket)
        if failed:
            ticket.job.set_exception(DeviceError("an event that the job waits for failed; nothing was written"))
        self._pump()
        return True


def _status(event: cl.Event) -> int:
    """Zero when complete, positive before, negative after a failure."""
    try:
        return int(event.command_execution_status)
    except cl.Error:
        return -1
