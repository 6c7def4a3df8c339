"""Runs prepared commands on real devices, with one job's buffers, scalars and storages.

Within a device a dependency is an event in a wait list, so the host runs ahead and kernels follow back to back.
"""

from collections.abc import Callable, Collection, Container, Generator, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from itertools import chain
from operator import methodcaller
from time import perf_counter
from typing import NamedTuple

import pyopencl as cl

from blasgraph.kernels.build.launch import UNWATCHED
from blasgraph.scheduler.memory.commands import (
    LAUNCHES,
    Compute,
    Exchange,
    Pack,
    Release,
    Transfer,
    Wait,
    sent_launches,
)
from blasgraph.scheduler.runtime.devices.device import Device
from blasgraph.scheduler.runtime.execute.bulk import in_bulk
from blasgraph.scheduler.runtime.execute.exchanges import Exchanges
from blasgraph.scheduler.runtime.execute.job_threads import JobThreads
from blasgraph.scheduler.runtime.execute.parameters import Values
from blasgraph.scheduler.runtime.execute.prepared import Lane, PreparedCommands, Stretch, indices_of
from blasgraph.scheduler.runtime.execute.staged import RingTransfers, SmallTransfers
from blasgraph.scheduler.runtime.execute.status import CommandStatus
from blasgraph.scheduler.runtime.execute.transfers import TransferContext, Transfers
from blasgraph.scheduler.runtime.hook import perform
from blasgraph.scheduler.runtime.memory.pool import BufferPool
from blasgraph.scheduler.runtime.memory.residents import Residents
from blasgraph.scheduler.runtime.memory.staging import Staging
from blasgraph.scheduler.runtime.pauses import Pause, no_wait, run_in_turn, run_through
from blasgraph.scheduler.runtime.storage.interface import Storage
from blasgraph.scheduler.runtime.threads import WorkerPool

Advance = Callable[[int], None]
"""A progress callback, which gets the flops of each step when that is enqueued."""

LastEvents = Mapping[int, cl.Event]
"""A job's last event on each queue that it uses, by the queue's handle."""


class Resources(NamedTuple):
    """What all of a scheduler's jobs draw on."""

    devices: Sequence[Device]
    pools: Sequence[BufferPool]
    residents: Residents
    staging: Staging
    workers: WorkerPool


class Execution:
    """One run of a job's commands. Errors are collected in `status.errors`, not raised."""

    direct_exchanges: Collection[int] = ()
    """Those that go from device to device, and not through the host."""
    _sent_launches: Container[int] = ()
    goes_in_bulk = False
    _exchanges: Exchanges | None = None
    _shared: Container[int] = ()
    """The buffers that CUDA should see too."""

    def __init__(
        self, prepared: PreparedCommands, resources: Resources, values: Values, timed: bool, advance: Advance | None
    ) -> None:
        self.prepared, self.values, self._resources, self._advance = prepared, values, resources, advance
        self._queues = prepared.queues if timed else prepared.untimed_queues
        self.is_timed = self._queues is prepared.queues
        self.status = CommandStatus(prepared)
        self.transfers: Transfers | None = None
        self._threads = None if prepared.is_small or prepared.is_polled else JobThreads(self.status)

    def issue(self, storages: Mapping[str, Storage], behind: LastEvents | None = None) -> None:
        """Enqueue every command, and do the host's copies. `behind` has the events of a job that must finish first."""
        prepared, threads = self.prepared, self._threads
        if prepared.has_transfers:
            staging, pools = self._resources.staging, self._resources.pools
            context = TransferContext(prepared, storages, self._queues, self.values, self.status, staging, pools)
            self.transfers = RingTransfers(context, threads) if threads else SmallTransfers(context)
            self._shared = self.transfers.choose_shared_tiles()
        if prepared.receives:
            self._exchanges = Exchanges(
                prepared, self._queues, self.values, self.status, self._resources.staging.carriers
            )
            self.direct_exchanges = self._exchanges.direct
            self._sent_launches = sent_launches(prepared.commands, self.direct_exchanges)
        if prepared.command_list.borrowed:
            self._borrow_buffers(storages)
        if behind:
            self._follow(behind)
        self._take_buffers(None)
        if prepared.reports:
            try:
                self.values += prepared.reports.take_buffers(prepared.devices)
            except cl.Error as error:
                self.status.fail(0, error)
        if prepared.is_polled:
            self._poll_lanes()
            return
        if threads:
            for lane in prepared.lanes[1:]:
                threads.start(self._resources.workers, lane[0].indices[0], partial(self._run_lane, lane))
        (self._run_in_bulk if self.goes_in_bulk else self._run_lane)(prepared.lanes[0])
        if threads:
            threads.join()

    def flush(self) -> None:
        """Set the device going on an issued job that nobody is about to wait for."""
        if self.prepared.is_on_one_queue:
            try:
                self._queues[0].flush()
            except cl.Error as error:
                self.status.fail(0, error)

    def last_events(self) -> LastEvents:
        return {self._queues[index].int_ptr: self.status.events[index][-1] for index in self.prepared.last_on_queue}

    def has_ended(self) -> bool:
        """A quick guess, from its last command alone."""
        try:
            return all(event.command_execution_status <= 0 for event in self.status.events[-1][-1:])
        except cl.Error:
            return True

    def has_succeeded(self) -> bool:
        """Whether all commands are complete. This only polls, and OpenCL shows their writes only after a real wait."""
        try:
            return not any(map(methodcaller("get_info", _STATUS), chain.from_iterable(self.status.events)))
        except cl.Error:
            return False

    def drain(self) -> None:
        """Wait until no queue is doing anything more for the job. That brings to light commands that failed."""
        status, devices = self.status, self.prepared.devices
        if status.errors:  # a launch that failed half way has left kernels whose events we never got
            used = [devices[device] for device in self.prepared.used_devices]
            queues = [queue for device in used for queue in (*device.queues.values(), device.untimed_queue)]
            for queue in *queues, *(self.transfers.on_device.values() if self.transfers else ()):
                with suppress(cl.Error):
                    queue.finish()
        for index, events in enumerate(status.events):
            if events:
                status.await_events(index)

    def await_success(self) -> None:
        """The real wait for a job that `has_succeeded`."""
        for index in self.prepared.last_on_queue:
            self.status.await_events(index)

    def failed_check(self) -> Exception | None:
        """The error, if a step's check has found its data at fault. Call `drain` first."""
        reports, status = self.prepared.reports, self.status
        if reports and reports.has_checks and not status.errors:
            try:
                return reports.first_error(self.prepared.devices, self.values)
            except cl.Error as error:
                status.fail(0, error)
        return None

    def _run_lane(self, lane: Lane) -> None:
        prepared, status, index = self.prepared, self.status, 0
        try:
            for indices, awaited in lane:
                index = indices[0]
                if awaited is not None:
                    self._lend_core([awaited])
                    status.await_finished([awaited])
                if status.errors:
                    return
                command = prepared.commands[index]
                if self._exchanges and isinstance(command, Exchange):
                    run_through(self._exchanges.issue(index))
                elif self.transfers and isinstance(command, Transfer):
                    self.transfers.issue(index)
                elif isinstance(command, _HOST_WAITS):
                    self._wait_on_host(index, command)
                else:
                    self._launch(indices)
            if len(prepared.lanes) > 1:
                self._lend_core(indices_of(lane))
        except BaseException as error:
            status.fail(index, error)

    def _poll_lanes(self) -> None:
        lanes = [self._pausing(lane) for lane in self.prepared.lanes]
        try:
            run_in_turn(lanes, self.status.errors.__len__)
        except BaseException as error:
            self.status.fail(0, error)
        for lane in lanes:  # a job that has stopped may be in the middle of a peer copy
            lane.close()

    def _pausing(self, lane: Lane) -> Generator[Pause, None, None]:
        """A lane that pauses wherever it would block, and after each launch, so that no exchange waits long."""
        commands, status, index = self.prepared.commands, self.status, 0
        try:
            for indices, awaited in lane:
                yield from status.until_finished(() if awaited is None else [awaited])
                for index in indices:
                    command = commands[index]
                    if self._exchanges and isinstance(command, Exchange):
                        yield from self._exchanges.issue(index)
                    elif isinstance(command, LAUNCHES):
                        yield from status.until_launchable(index)
                        self._launch([index])
                        if index in self._sent_launches:
                            yield from status.until_finished([index])
                        yield no_wait
                    else:
                        yield from status.until_finished(command.after)
                        self._run_lane([Stretch([index], None)])
        except Exception as error:
            status.fail(index, error)

    def _run_in_bulk(self, lane: Lane) -> None:
        try:
            with in_bulk(self._queues[0]):
                self._run_lane(lane)
        except cl.Error as error:
            self.status.fail(0, error)

    def _launch(self, indices: list[int]) -> None:
        """A loop of operators spends its time here. On one queue there are no wait lists, and nobody to wake."""
        prepared, status, queues, values, index = self.prepared, self.status, self._queues, self.values, 0
        enqueuers, devices, has_one_queue = prepared.enqueuers, prepared.device_of, prepared.is_on_one_queue
        watched, is_timed, advance = prepared.watched, self.is_timed, self._advance
        try:
            for index in indices:
                if status.errors:
                    return
                enqueue = enqueuers[index] or prepared.prepare(index)
                wait_for = None if has_one_queue else status.wait_list(index)
                if not (wait_for or is_timed or index in watched):
                    wait_for = UNWATCHED
                status.started[index] = perf_counter()
                status.events[index] = perform("launch", devices[index], enqueue, queues[index], values, wait_for)
                if has_one_queue:
                    status.issued[index] = True
                else:
                    if index in watched:  # other queues are about to wait for it
                        queues[index].flush()
                    status.mark_issued(index)
                if advance and isinstance(command := prepared.commands[index], Compute):
                    advance(prepared.schedule.graph.steps[command.node].flops)
        except BaseException as error:
            status.fail(index, error)

    def _wait_on_host(self, index: int, command: Release | Wait) -> None:
        self.status.await_finished(command.after)
        if isinstance(command, Release):
            buffer, self.values[command.buffer] = self.values[command.buffer], None
            self._resources.pools[command.device].write_off(buffer.size)
            buffer.release()  # at once, although a resident matrix may still name it
            self._take_buffers(index)
            self.status.check()
        self.status.mark_issued(index)

    def _take_buffers(self, release: int | None) -> None:
        """Take the buffers that a `Release` has made room for, or with None those that fit from the start."""
        values, pools = self.values, self._resources.pools
        commits = self.prepared.commits_memory or self.goes_in_bulk  # no launch in bulk could tell of a lack of memory
        for number, device, nbytes in self.prepared.buffers_after.get(release, ()):
            try:
                pool = pools[device]
                values[number] = pool.take_shared(nbytes) if number in self._shared else pool.take(nbytes, commits)
            except cl.Error as error:
                self.status.stop(self.prepared.allocation_fault(device, error, release or 0))
                return

    def _borrow_buffers(self, storages: Mapping[str, Storage]) -> None:
        command_list = self.prepared.command_list
        for number, name in command_list.borrowed.items():
            device = command_list.buffers[number].device
            try:
                self.values[number] = storages[name].as_buffer(self.prepared.devices[device])
            except cl.Error as error:
                self.status.stop(self.prepared.allocation_fault(device, error, 0))

    def _follow(self, behind: LastEvents) -> None:
        for index in self.prepared.last_on_queue:
            if len(behind) > 1 or self._queues[index].int_ptr not in behind:  # else the queue's own order does it
                try:
                    cl.enqueue_barrier(self._queues[index], wait_for=list(behind.values()))
                except cl.Error as error:
                    self.status.fail(0, error)

    def _lend_core(self, indices: Iterable[int]) -> None:
        """Wait for these commands if they are kernels on a CPU, so that this thread's core helps to run them.

        Intel's runtime uses its last core only in a thread that waits for a kernel which is ready to start.
        """
        for index in indices:
            command = self.prepared.commands[index]
            device = self.prepared.devices[command.device]
            if device.is_cpu and device.compute_units > 1 and isinstance(command, Compute | Pack):
                self.status.await_finished([*command.after, index])


_HOST_WAITS = Release, Wait
_STATUS = cl.event_info.COMMAND_EXECUTION_STATUS
