"""Moves each job through its stages. It waits for earlier jobs on the same memory, then for the caller's events,
then for its turn on its devices. It runs, may stay in flight for a while, and ends.

A job has its *turn* on a device while it alone may enqueue commands there. It is *in flight* when its turn is over but
its kernels have not finished.

Nothing slow may run under the lock. So the methods only note such work as *chores*, which start once the lock is free.
"""

import threading
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import CancelledError
from contextlib import suppress
from functools import partial
from queue import Empty, SimpleQueue
from time import perf_counter

from blasgraph.scheduler.errors import DeviceError
from blasgraph.scheduler.runtime.devices.forks import begin_using_opencl
from blasgraph.scheduler.runtime.jobs.failures import Failures
from blasgraph.scheduler.runtime.jobs.runner import Runner
from blasgraph.scheduler.runtime.jobs.spreading import Backlog
from blasgraph.scheduler.runtime.jobs.submission import Submission, cancel_future
from blasgraph.scheduler.runtime.jobs.waiting.gates import GatePoller, waits_for_user_event
from blasgraph.scheduler.runtime.jobs.waiting.in_flight import InFlight
from blasgraph.scheduler.runtime.jobs.waiting.order import JobOrder, MemoryUse
from blasgraph.scheduler.runtime.jobs.waiting.turns import Turns
from blasgraph.scheduler.runtime.plans.run_mode import RunMode
from blasgraph.scheduler.runtime.recording.record import JobRecord
from blasgraph.scheduler.runtime.threads import WAKE_SECONDS, DeferredInterrupts, WorkerPool

Chore = Callable[[], "list[Chore]"]
"""Work for a thread. It returns the chores that have to be done next."""


class Dispatcher:
    def __init__(self, devices: int, runner: Runner, failures: Failures, workers: WorkerPool) -> None:
        self._runner, self.failures, self._workers = runner, failures, workers
        self._lock = threading.Lock()
        self._changed = threading.Condition(self._lock)
        self._order, self._turns, self._gates = JobOrder(), Turns(devices), GatePoller()
        self.backlog = Backlog(devices) if devices > 1 else None
        self._chores: list[Chore] = []
        self._callbacks: list[Chore] = []
        self._closed, self._sleepers = False, 0
        self._calling: set[Submission] = set()
        """The jobs that have ended, and whose callbacks have not."""

    def submit(self, job: Submission) -> None:
        """If it has its turn at once, this thread takes that for a small job, and for one that it is to wait for."""
        for device in job.plan.team:
            if self._turns.in_flight[device].has_finished_one():
                self._watch_here(device)
        if self._enter(job):
            runs_here = job.mode is RunMode.INSTANT or job.binding.without_call
            self._start(self._take_turn(job) if runs_here else [partial(self._take_turn, job)])

    def run(self, job: Submission) -> None:
        """Run a job in this thread, which saves two hand-overs. Interrupts must be deferred."""
        for device, in_flight in enumerate(self._turns.in_flight):
            if in_flight.attempts and device in job.devices_needed():
                in_flight.await_device()
                self._watch_here(device)
        self._enter(job)
        while not job.ended:
            if job.has_turn:
                self._start(self._take_turn(job))
            elif not (job.doom and self.cancel(job)):
                self._sleep(job)

    def cancel(self, job: Submission) -> bool:
        with self._lock:
            if not (job.started or job.ended or job.is_segment or (job.doom and not job.is_blocking)):
                self._call_off(self._order.call_off(job))
            callbacks, self._callbacks = self._callbacks, []
            chores = self._collect_chores()
        self._start(chores)
        for callback in callbacks:  # in this thread, as with any future
            callback()
        return isinstance(job.error, CancelledError)

    def add_callback(self, job: Submission, callback: Callable[[], object]) -> bool:
        """Have the callback run when the job ends. Returns False, and does nothing, if it has ended already."""
        with self._lock:
            if not job.ended:
                job.callbacks = [*job.callbacks, callback]
            return not job.ended

    def note_seen(self, job: Submission) -> None:
        self.failures.note_seen(job)
        with self._lock:
            self._release_arrays()

    def is_busy(self) -> bool:
        """Whether a job or a callback is running."""
        self.drain()
        with self._lock:
            return bool(self._calling or any(self._turns.taken) or any(x.attempts for x in self._turns.in_flight))

    def calling(self) -> list[Submission]:
        return list(self._calling)

    def gated(self) -> list[Submission]:
        with self._lock:
            return list(self._gates.jobs)

    def predecessors(self, uses: Sequence[MemoryUse]) -> list[Submission]:
        with self._lock:
            return self._order.predecessors(uses)

    def cancel_jobs_behind_user_events(self) -> None:
        for job in filter(waits_for_user_event, self._latest_first()):
            self.cancel(job)

    def unfinished(self) -> list[Submission]:
        """The jobs that have not ended. Those of one device come in the order of their submission."""
        with self._lock:
            return self._unfinished()

    def wait(self, jobs: Sequence[Submission]) -> None:
        """Block until these jobs have ended. Ctrl-C stops them, and is raised once they have stopped writing."""
        begin_using_opencl()
        try:
            self._await(jobs)
        except KeyboardInterrupt:
            self.stop(reversed(jobs))
            self._await([job for job in jobs if job.started])
            raise

    def stop(self, latest_first: Iterable[Submission]) -> None:
        """The caller cannot tell which of the jobs had started. So the others lose their outputs too, in their turn."""
        with DeferredInterrupts(), self._lock:
            for job in latest_first:
                job.abort()
                if not job.started and (future := job.future) and not future.done():
                    cancel_future(future)
                self._open_gates(job)
            chores = self._collect_chores()
        self._start(chores)

    def wait_for_records(self, records: Iterable[JobRecord]) -> None:
        own = set(records)
        self.wait([job for job in self.unfinished() if job.record in own])

    def drain(self) -> None:
        """Wait in the driver for the jobs in flight. A thread that sleeps on a lock is slower to wake."""
        for device, in_flight in enumerate(self._turns.in_flight):
            if in_flight.attempts:
                in_flight.await_device()
                with DeferredInterrupts():
                    self._watch_here(device)

    def await_end(self, job: Submission) -> None:
        """Ctrl-C ends the wait, and not the job."""
        if not job.ended:
            self._await_state(lambda: job.ended)

    def keep_pace_with(self, job: Submission, *, until_enqueued: bool = False) -> None:
        """Wait for the job, unless the caller's events hold jobs up: the caller may be about to set them."""

        def has_come_far_enough() -> bool:
            return job.ended or (until_enqueued and job not in self._order.jobs)

        if not has_come_far_enough():
            self._await_state(lambda: has_come_far_enough() or self._gates.jobs)

    def close(self, *, abort: bool) -> None:
        """Refuse new jobs, stop or await the rest, and join the threads."""
        self._closed = True
        self.stop(self._latest_first() if abort else ())
        self._await_state(lambda: not self._order.jobs and not self._unfinished())
        self._workers.close()

    def _await(self, jobs: Sequence[Submission]) -> None:
        with self._lock:
            for job in jobs:
                job.note_awaited()
            is_all_in_flight = bool(jobs) and not any(job in self._order.jobs for job in jobs)
        if is_all_in_flight:
            self.drain()
        for job in reversed(jobs):
            self.await_end(job)

    def _await_state(self, condition: Callable[[], object]) -> None:
        with self._lock:
            self._sleepers += 1  # from now on, whatever is in flight gets watched
            chores = self._collect_chores()
        try:
            self._start(chores)
            with self._lock:
                self._wait_until(condition)
        finally:
            with self._lock:
                self._sleepers -= 1

    def _watch_here(self, device: int) -> None:
        """End the finished jobs in this thread. So a loop of operators needs no other, and keeps the GIL to itself."""
        in_flight = self._turns.in_flight[device]
        with self._lock:
            if in_flight.is_watched or not in_flight.attempts:
                return
            in_flight.is_watched = True
        self._start(self._watch(device))

    def _latest_first(self) -> list[Submission]:
        """The order in which to cancel jobs. Cancelling an early one first would let a later one start."""
        with self._lock:
            return list(reversed(self._order.jobs))

    def _enter(self, job: Submission) -> bool:
        """Add a new job to the order. Returns whether it has its turn at once."""
        with self._lock:
            if self._closed:
                raise RuntimeError("the scheduler is closed")
            self._order.add(job)
            if self.backlog:
                self.backlog.add(job)
            if not job.waiting_for and self._request_turn(job):
                return True
            chores = self._collect_chores()
        self._start(chores)
        return False

    def _sleep(self, job: Submission) -> None:
        if job.wakeups is None:
            job.wakeups = SimpleQueue()  # the caller looks at the job again, so no earlier wake-up is lost
        else:
            with suppress(Empty):
                job.wakeups.get(timeout=WAKE_SECONDS)

    def _start(self, chores: list[Chore]) -> None:
        for chore in chores:
            try:
                self._workers.submit(partial(self._work, [chore]))
            except RuntimeError:  # no more threads
                self._work([chore])

    def _work(self, chores: list[Chore]) -> None:
        while chores:
            self._start(chores[:-1])
            chores[:] = chores[-1]()

    # The chores.

    def _take_turn(self, job: Submission) -> list[Chore]:
        devices, turns = job.devices, self._turns
        in_flight = turns.in_flight[devices[0]] if devices else InFlight()
        outcome = self._runner.take_turn(job, in_flight)
        with self._lock:
            turns.release(job)
            if outcome == "ended":
                self._settle(job)
                self._unblock(self._order.remove(job))
                self._release_arrays()
            elif outcome == "queue again":
                self._hand_over([job] if turns.take_or_queue(job, first=True) else [])
            else:
                in_flight.add(outcome)
                self._unblock(self._order.remove(job))
            if turns.waiting:
                self._hand_over(turns.admit(devices))
            return self._collect_chores()

    def _watch(self, device: int) -> list[Chore]:
        """End the jobs in flight on a device as they finish."""
        in_flight = self._turns.in_flight[device]
        finished = in_flight.finish_some()
        if not finished:
            return self._recall(device)
        with self._lock:
            for _ in range(finished):
                self._settle(in_flight.remove_oldest().job)
            if self._turns.waiting:
                self._hand_over(self._turns.admit([device]))
            in_flight.is_watched = False
            return self._collect_chores()

    def _recall(self, device: int) -> list[Chore]:
        """The oldest job in flight has failed. It and those behind it go back to the front of the order."""
        in_flight, turns = self._turns.in_flight[device], self._turns
        with self._lock:
            in_flight.halt()
            self._wait_until(lambda: not turns.taken[device])
        fault = in_flight.first_fault()
        assert fault is not None
        with self._lock:
            self._runner.undo(in_flight, device, fault)
            for job in self._order.jobs:
                turns.withdraw(job)
            self._order.put_in_front([in_flight.remove_oldest().job for _ in range(len(in_flight.attempts))])
            in_flight.is_watched = False
            self._unblock([job for job in self._order.jobs if not (job.waiting_for or job.has_turn)])
            return self._collect_chores()

    def _call_back(self, job: Submission) -> list[Chore]:
        for callback in job.callbacks:
            callback()
        job.callbacks = ()
        self._calling.discard(job)
        return []

    def _poll_gates(self) -> list[Chore]:
        changed = self._gates.poll()
        with self._lock:
            for job, state in changed:
                if state == "failed":
                    job.doom = job.doom or DeviceError("an event that the job waits for failed; nothing was written")
                self._open_gates(job)
            self._gates.is_running = bool(self._gates.jobs)
            return self._collect_chores() + [self._poll_gates] * self._gates.is_running

    # The rest is called under the lock.

    def _unfinished(self) -> list[Submission]:
        in_flight = [attempt.job for each in self._turns.in_flight for attempt in each.attempts]
        return in_flight + [job for job in self._order.jobs if not job.ended]

    def _release_arrays(self) -> None:
        if not self._order.jobs:
            self.failures.release_arrays()

    def _wait_until(self, condition: Callable[[], object]) -> None:
        self._sleepers += 1
        try:
            while not condition():
                self._changed.wait(WAKE_SECONDS)
        finally:
            self._sleepers -= 1

    def _collect_chores(self) -> list[Chore]:
        if self._sleepers:
            self._changed.notify_all()
        for device, in_flight in enumerate(self._turns.in_flight):
            is_unwatched = in_flight.attempts and not in_flight.is_watched
            if is_unwatched and (in_flight.traceable or self._turns.waiting or self._sleepers):
                in_flight.is_watched = True
                self._chores.append(partial(self._watch, device))
        chores = self._callbacks + self._chores
        if chores:
            self._callbacks, self._chores = [], []
        return chores

    def _request_turn(self, job: Submission) -> bool:
        """Move on a job that no earlier job holds up. Returns whether it has its turn at once."""
        if job.gates:
            self._gates.jobs[job] = None
            if not self._gates.is_running:
                self._gates.is_running = True
                self._chores.append(self._poll_gates)
            return False
        return self._turns.take_or_queue(job)

    def _open_gates(self, job: Submission) -> None:
        self._gates.jobs.pop(job, None)
        if job.gates and not job.ended:
            job.gates = ()
            if job.record:
                job.record.gates_opened = perf_counter()
            self._unblock([] if job.waiting_for else [job])

    def _hand_over(self, admitted: Iterable[Submission]) -> None:
        for job in admitted:
            if job.is_blocking:
                job.wake()
            else:
                job.mode = min(job.mode, RunMode.FOLLOWING)
                self._chores.append(partial(self._take_turn, job))

    def _unblock(self, jobs: Sequence[Submission]) -> None:
        pending = list(jobs)
        for job in pending:
            if job.ended:
                pending += self._order.remove(job)
            elif self._request_turn(job):
                self._hand_over([job])

    def _call_off(self, jobs: Sequence[Submission]) -> None:
        """Make it as if they had never been submitted."""
        for job in jobs:
            job.error = CancelledError()
            self._gates.jobs.pop(job, None)
            self._turns.withdraw(job)
            self._settle(job)
        if not jobs[0].waiting_for:
            self._unblock(jobs[:1])
        self._hand_over(self._turns.admit(jobs[0].devices))

    def _settle(self, job: Submission) -> None:
        if self.backlog:
            self.backlog.remove(job)
        if job.callbacks:
            self._calling.add(job)
            self._callbacks.append(partial(self._call_back, job))
        job.settle()
