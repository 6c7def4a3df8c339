"""The way in for every job: it gets a plan and a device, and goes to the dispatcher."""

import time
from collections.abc import Sequence

import pyopencl as cl

from blasgraph.scheduler.runtime.devices.device_set import DeviceSet
from blasgraph.scheduler.runtime.devices.forks import begin_using_opencl
from blasgraph.scheduler.runtime.jobs.dispatcher import Dispatcher
from blasgraph.scheduler.runtime.jobs.spreading import choose_device
from blasgraph.scheduler.runtime.jobs.submission import Submission
from blasgraph.scheduler.runtime.jobs.waiting.gates import gate_state
from blasgraph.scheduler.runtime.jobs.waiting.order import memory_uses
from blasgraph.scheduler.runtime.memory.residents import Residents
from blasgraph.scheduler.runtime.plans.binding import Binding
from blasgraph.scheduler.runtime.plans.cache import Plans
from blasgraph.scheduler.runtime.plans.run_mode import RunMode
from blasgraph.scheduler.runtime.recording.record import JobRecord
from blasgraph.scheduler.runtime.recording.recorder import Recorder


class Intake:
    def __init__(self, devices: DeviceSet, plans: Plans, dispatcher: Dispatcher, residents: Residents) -> None:
        self._residents = residents
        self.devices, self.plans, self.dispatcher = devices, plans, dispatcher
        self.recorder = Recorder(dispatcher.wait_for_records, devices)
        self.is_closed = False

    def check_usable(self) -> None:
        begin_using_opencl()
        if self.is_closed:
            raise RuntimeError("the scheduler is closed")

    def planned(self, binding: Binding, gates: Sequence[cl.Event] = (), *, is_blocking: bool) -> Submission:
        called = time.perf_counter()
        self.check_usable()
        plan, moves = self.plans.for_any_offsets(binding, self._residents.nbytes)
        job = Submission(binding, plan, moves, gates if gates and gate_state(gates) != "open" else (), is_blocking)
        if (backlog := self.dispatcher.backlog) and len(plan.schedule.alternatives) > 1:
            earlier = self.dispatcher.predecessors(memory_uses(job)) if plan.uses.residents else []
            device = choose_device(job, earlier, self.devices.members, backlog)
            if device not in plan.team:
                job.plan = self.plans.get(binding.program, binding.scalars, only=device)
        if self.recorder.open:
            job.record = JobRecord(job.scalars, called, planned=time.perf_counter(), was_awaited=is_blocking)
            job.is_traceable = True
            self.recorder.add(job.record)
        return job

    def enter(self, job: Submission) -> None:
        """Hand over a job that is not a blocking call. Interrupts must be deferred."""
        if job.plan.stays_on_one_device and not job.binding.without_call:
            job.mode = RunMode.INSTANT
        self.dispatcher.submit(job)
