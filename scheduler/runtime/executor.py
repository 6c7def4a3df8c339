"""Runs a command list on real devices.

Each device has three lanes (uploads, kernels, downloads), each a thread that enqueues its commands in list order.
Within a device, a dependency is an event in a wait list, so the host runs ahead and kernels follow back to back.
A small job, or one with only kernels for one device, does without threads: since every wait points backwards,
one thread can go down the whole list.
"""

import threading
import time
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import partial

import pyopencl as cl

from blasgraph.decompose.step import Scalars
from blasgraph.scheduler.memory.commands import CommandList, Compute, Copy, Pack, Release, Transfer
from blasgraph.scheduler.planning.planner import Schedule
from blasgraph.scheduler.runtime.board import Board, CommandError, StoppedError
from blasgraph.scheduler.runtime.crew import Crew
from blasgraph.scheduler.runtime.device import DRIVER_ERRORS, Device, DeviceFaultError
from blasgraph.scheduler.runtime.homes import Home
from blasgraph.scheduler.runtime.launcher import Launcher
from blasgraph.scheduler.runtime.mover import Mover
from blasgraph.scheduler.runtime.staging import Staging
from blasgraph.scheduler.runtime.workspace import Workspace

_AHEAD_SECONDS, _AHEAD_COMMANDS = 0.2, 256
"""How far a lane may run ahead of its device. What is enqueued cannot be stopped."""


class Executor:
    def __init__(
        self,
        schedule: Schedule,
        command_list: CommandList,
        scalars: Scalars,
        homes: Mapping[str, Home],
        devices: Sequence[Device],
        workspace: Workspace,
        crew: Crew,
        staging: Staging,
        advance: Callable[[int], None],
    ) -> None:
        self._schedule, self._commands, self._devices = schedule, command_list.commands, devices
        self._workspace, self._crew, self._staging, self._advance = workspace, crew, staging, advance
        self.board = Board(self._commands)
        self._launcher = Launcher(schedule.graph.steps, scalars, devices, workspace)
        self._mover = Mover(command_list, homes, devices, workspace, self.board, staging)
        self._chores: deque[threading.Lock] = deque()

    @property
    def on_device(self) -> set[int]:
        return self._mover.on_device

    @property
    def failed_devices(self) -> set[int]:
        faults = [error for error in self.board.errors if isinstance(error, DeviceFaultError)]
        return {fault.device.index for fault in faults if not fault.out_of_memory}

    def run(self) -> None:
        """Returns or raises only when no thread and no queue is doing anything more for the job."""
        lanes: defaultdict[tuple[int, str], list[int]] = defaultdict(list)
        for index, command in () if self._workspace.small else enumerate(self._commands):
            lanes[command.device, command.queue if isinstance(command, Transfer) else "kernels"].append(index)
        if [kind for _, kind in lanes] in ([], ["kernels"]):
            self._lane(range(len(self._commands)))
        else:
            for indices in lanes.values():
                self._start(self._crew, partial(self._lane, indices))
            while self._chores:  # a chore starts others only before it ends
                self._chores.popleft().acquire()
        self._drain()
        if self.board.errors:
            raise self.board.errors[0]

    def _lane(self, indices: Iterable[int]) -> None:
        ahead: deque[tuple[int, float]] = deque()
        seconds = 0.0
        index = 0
        try:
            for index in indices:
                while seconds > _AHEAD_SECONDS or len(ahead) > _AHEAD_COMMANDS:
                    oldest, duration = ahead.popleft()
                    self._lend_core(oldest)
                    self.board.await_finished(oldest)
                    seconds -= duration
                ahead.append((index, self._issue(index)))
                seconds += ahead[-1][1]
            for oldest, _ in ahead:
                self._lend_core(oldest)
        except BaseException as error:
            self._fail(index, error)

    def _lend_core(self, index: int) -> None:
        """Intel's CPU runtime leaves one core to a thread that waits for a kernel, if the kernel can start by then."""
        command = self._commands[index]
        device = self._devices[command.device]
        if device.shares_host_memory and device.compute_units > 1 and isinstance(command, Compute | Pack):
            self.board.await_finished(*command.after, index)

    def _issue(self, index: int) -> float:
        """Enqueue a command. Returns roughly how long it will take."""
        command, board = self._commands[index], self.board
        model = self._schedule.targets[command.device].model
        if isinstance(command, Transfer):
            self._mover.move(index, command, self._delegate)
            return command.nbytes / (model.link_gb_s * 1e9)
        if isinstance(command, Release):
            board.await_finished(*command.after)
            if command.buffer is not None:
                self._workspace.free(command.buffer)
            board.mark_issued(index)
            return 0.0
        assert isinstance(command, Compute | Pack | Copy)
        wait_for = board.wait_list(command)
        board.started[index] = time.perf_counter()
        board.events[index] = self._launcher.launch(index, command, wait_for)
        self._workspace.queue(command).flush()  # other queues are about to wait for it
        board.mark_issued(index)
        if not isinstance(command, Compute):
            return 0.0
        step = self._schedule.graph.steps[command.node]
        self._advance(flops := step.flops)
        return flops / model.rate(step.dtype)

    def _delegate(self, index: int, chore: Callable[[], None]) -> None:
        def guarded() -> None:
            try:
                chore()
            except BaseException as error:
                self._fail(index, error)

        if self._workspace.small:
            chore()
        else:
            self._start(self._staging.copiers, guarded)

    def _start(self, crew: Crew, chore: Callable[[], None]) -> None:
        running = threading.Lock()
        running.acquire()
        chores = [chore]

        def run() -> None:
            chores.pop()()  # so that the thread has let go of the job's data when the job ends
            running.release()

        self._chores.append(running)
        try:
            crew.submit(run)
        except RuntimeError as error:  # no more threads; the chore still has to give its slot back
            self.board.stop(error)
            run()

    def _drain(self) -> None:
        """Wait for every event, which also brings to light any command that failed while it ran."""
        if self.board.errors:  # a launch that failed half way has left kernels whose events we never got
            busy = {command.device for command in self._commands}
            queues = [queue for device in busy for queue in self._devices[device].queues.values()]
            for queue in (*queues, *self._mover.array_queues.values()):
                with suppress(cl.Error):
                    queue.finish()
        for index, events in enumerate(self.board.events):
            try:
                for event in events:
                    event.wait()
            except cl.Error as error:
                self._fail(index, error)

    def _fail(self, index: int, error: BaseException) -> None:
        if isinstance(error, CommandError) and error.__cause__ is not None:
            self.board.stop(self._fault(error.index, error.__cause__, error.allocating))
        elif isinstance(error, DRIVER_ERRORS):
            self.board.stop(self._fault(index, error, allocating=False))
        elif not isinstance(error, StoppedError):
            self.board.stop(error)

    def _fault(self, index: int, cause: BaseException, allocating: bool) -> DeviceFaultError:
        command = self._commands[index]
        served = next(
            (c for c in self._commands[index:] if isinstance(c, Compute) and c.device == command.device), None
        )
        if isinstance(command, Compute):
            doing = f"in step {command.node} ({self._schedule.graph.steps[command.node].kind})"
        elif served is None:
            doing = f"in the {command.kind} after its last step"
        else:
            doing = f"in the {command.kind} before step {served.node}"
        return DeviceFaultError(self._devices[command.device], doing, cause, out_of_memory=allocating)
