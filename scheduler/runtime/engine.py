"""Takes tasks, plans them, runs them, and recovers from failing devices."""

import atexit
import weakref
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import partial

import numpy as np
import pyopencl as cl
from numpy.typing import NDArray

from blasgraph.decompose.rect import Rect
from blasgraph.scheduler.analysis.plan import Plan
from blasgraph.scheduler.errors import DeviceError
from blasgraph.scheduler.memory.lowering import lower
from blasgraph.scheduler.runtime.attempt import Attempt, residents_among, snapshot
from blasgraph.scheduler.runtime.crew import Crew
from blasgraph.scheduler.runtime.device import DeviceFaultError
from blasgraph.scheduler.runtime.dispatcher import RETRY, Dispatcher
from blasgraph.scheduler.runtime.extent import Extent
from blasgraph.scheduler.runtime.fleet import CachedPlan, Fleet
from blasgraph.scheduler.runtime.forks import claim_opencl, is_forked
from blasgraph.scheduler.runtime.interrupts import DeferredInterrupts
from blasgraph.scheduler.runtime.job import Job
from blasgraph.scheduler.runtime.pinned import allocate_pinned
from blasgraph.scheduler.runtime.spreading import choose_device
from blasgraph.scheduler.runtime.staging import Staging
from blasgraph.scheduler.runtime.task import Claim, Task
from blasgraph.scheduler.runtime.ticket import Ticket
from blasgraph.scheduler.units import MiB

Progress = Callable[[int], AbstractContextManager[Callable[[int], None]]]
"""Given a job's flops, a context in which to report them as they are done."""

_ALLOCATION_RETRIES = 4

_LASTING_SHORTAGE = 256 * MiB
"""A budget cut to at least this stays cut for later jobs. A failure to get less says little about the next job."""

_dispatchers: weakref.WeakSet[Dispatcher] = weakref.WeakSet()


class Engine:
    def __init__(self, fleet: Fleet, progress: Progress | None) -> None:
        self.fleet = fleet
        self._crew, self._staging = Crew("worker"), Staging(fleet.devices)
        # The runner does not refer to the engine, so that dropping a scheduler frees its devices at once.
        runner = _Runner(fleet, self._crew, self._staging, progress)
        self._dispatcher = Dispatcher(len(fleet.devices), self._crew, runner.run)
        self._closed = False
        _dispatchers.add(self._dispatcher)

    def check_usable(self) -> None:
        claim_opencl()
        if self._closed:
            raise RuntimeError("the scheduler is closed")

    def plan(self, task: Task) -> Plan:
        self.check_usable()
        return self._inspector(task, self._choose_plan(task))()

    def submit(self, task: Task, gates: Sequence[cl.Event] = (), *, wait: bool = False) -> Job:
        """`wait` says that the caller only wants the result: it may lend its thread, and needs no trace."""
        self.check_usable()
        job = Job()
        ticket = Ticket(job, task, self._choose_plan(task), not wait, list(gates))
        if ticket.traced:
            job._describe(self._inspector(task, ticket.plan))
        with DeferredInterrupts(job._abort):
            self._dispatcher.submit(ticket, run_here=wait)
        return job

    def allocate_pinned(self, nbytes: int) -> NDArray[np.uint8]:
        device = min(self.fleet.devices, key=lambda device: (bool(device.failure), device.shares_host_memory))
        return allocate_pinned(device.queues["upload"], nbytes)

    def pin_staging(self) -> None:
        """Pay now what the first large jobs would pay bit by bit."""
        self._staging.up.make_all()
        self._staging.down.make_all()

    def is_being_written(self, extent: Extent) -> bool:
        return bool(self._dispatcher.predecessors([Claim("", Rect.whole(0, 0), extent, reads=True, writes=False)]))

    def cancel_jobs_behind_user_events(self) -> None:
        if not is_forked():
            self._dispatcher.cancel_jobs_behind_user_events()

    def close(self, *, abort: bool = False) -> None:
        """Wait for the jobs, or with `abort` stop them, then release the threads and the devices."""
        if self._closed or is_forked():
            return
        try:
            self._dispatcher.close(abort=abort)
        except BaseException:
            self._dispatcher.close(abort=True)
            raise
        finally:
            self._shut_down()

    def _shut_down(self) -> None:
        if not self._closed:
            self._closed = True
            self._staging.close()
            self.fleet.close()

    def _choose_plan(self, task: Task) -> CachedPlan:
        plan = self.fleet.plan(task.program, task.scalars)
        if len(plan.schedule.alternatives) > 1:
            device = choose_device(plan.schedule, task, self.fleet.devices, self._dispatcher)
            if device not in plan.schedule.team:
                return self.fleet.plan(task.program, task.scalars, only=device)
        return plan

    def _inspector(self, task: Task, plan: CachedPlan) -> Callable[[], Plan]:
        """Builds the plan as things stand now, without keeping the operands alive."""
        fleet = self.fleet
        state = snapshot(residents_among(task.homes), range(len(fleet.devices)))
        return partial(Plan, plan.schedule, task.scalars, partial(lower, plan.schedule, *state), lambda: fleet.machine)


class _Runner:
    def __init__(self, fleet: Fleet, crew: Crew, staging: Staging, progress: Progress | None) -> None:
        self._fleet, self._crew, self._staging, self._progress = fleet, crew, staging, progress

    def run(self, ticket: Ticket) -> object:
        ticket.job._raise_if_aborted()
        schedule, devices = ticket.plan.schedule, self._fleet.devices
        if any(devices[d].failure or devices[d].budget < schedule.targets[d].budget for d in schedule.team):
            return self._plan_again(ticket)
        attempt = Attempt(ticket, self._fleet)
        flops = sum(step.flops for step in schedule.graph.steps) if self._progress else 0
        try:
            with self._progress(flops) if self._progress else nullcontext(lambda _: None) as advance:
                return attempt.run(self._crew, self._staging, advance)
        except DeviceFaultError as fault:
            return self._recover(ticket, attempt, fault)

    def _recover(self, ticket: Ticket, attempt: Attempt, fault: DeviceFaultError) -> object:
        device = fault.device
        ticket.failed_allocations += fault.out_of_memory
        if fault.out_of_memory and ticket.failed_allocations <= _ALLOCATION_RETRIES:
            budget = max(attempt.peak_memory[device.index] // 2, ticket.plan.schedule.least_memory)
            ticket.budgets[device.index] = budget = min(budget, device.budget)
            device.pool.clear()
            if budget >= _LASTING_SHORTAGE:
                device.budget = budget
                self._fleet.forget_plans()
        else:
            for resident in self._fleet.residents():  # its context cannot be trusted, even to hand them back
                resident.lose_device(device.index)
            self._fleet.retire(fault)
        outputs = {claim.matrix for claim in ticket.task.claims if claim.writes}
        ticket.partly_written |= not outputs.isdisjoint(attempt.overwritten)
        written = "out was partly written" if ticket.partly_written else "out was not written"
        if not attempt.can_replay():
            raise DeviceError(f"{fault}; {written}, and the job cannot safely be run again") from fault
        try:
            return self._plan_again(ticket)
        except (DeviceError, ValueError) as error:
            raise DeviceError(f"{fault}; {written}, and the job cannot go on elsewhere: {error}") from fault

    def _plan_again(self, ticket: Ticket) -> object:
        budgets = {d.index: min(d.budget, ticket.budgets.get(d.index, d.budget)) for d in self._fleet.devices}
        ticket.plan = self._fleet.plan(ticket.task.program, ticket.task.scalars, budgets=budgets)
        return RETRY


@atexit.register
def _stop_jobs() -> None:
    """Drivers abort the process if it exits while daemon threads are inside them."""
    for dispatcher in [] if is_forked() else list(_dispatchers):
        dispatcher.close(abort=True)
