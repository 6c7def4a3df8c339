"""The future that `Scheduler.submit` returns."""

import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import Any

import pyopencl as cl

from blasgraph.scheduler.analysis.plan import Plan
from blasgraph.scheduler.analysis.trace import Trace
from blasgraph.scheduler.errors import DeviceError
from blasgraph.scheduler.runtime.board import Board
from blasgraph.scheduler.runtime.forks import claim_opencl


class Job(Future[Any]):
    """Submitted work. Ctrl-C in `result()` stops it, and is raised once it has stopped writing."""

    def __init__(self) -> None:
        super().__init__()
        self._make_plan: Callable[[], Plan] | None = None
        self._make_trace: Callable[[Plan], Trace] | None = None
        self._plan: Plan | None = None
        self._trace: Trace | None = None
        self._board: Board | None = None
        self._abort_reason: BaseException | None = None
        self._inspecting = threading.RLock()

    @property
    def plan(self) -> Plan:
        """What is scheduled. Once the job has started, what really ran."""
        with self._inspecting:
            if self._plan is None:
                assert self._make_plan is not None
                self._plan = self._make_plan()
            return self._plan

    @property
    def trace(self) -> Trace:
        """What was measured. Waits for the job, and raises as `result()` does."""
        self.result()
        with self._inspecting:
            if self._trace is None:
                assert self._make_trace is not None
                self._trace = self._make_trace(self.plan)
            return self._trace

    def event(self, context: cl.Context) -> cl.Event:
        """A pyopencl event that completes when the job ends, well or not."""
        event = cl.UserEvent(context)
        self.add_done_callback(lambda _: event.set_status(cl.command_execution_status.COMPLETE))
        return event

    def result(self, timeout: float | None = None) -> Any:
        if not self.done():
            claim_opencl()
        try:
            return super().result(timeout)
        except KeyboardInterrupt:
            if not self.cancel():
                self._abort()
                wait([self])
            raise

    def _abort(self) -> None:
        """Stop the job if it runs, or as soon as it does. A signal handler may call it."""
        self._abort_reason = reason = DeviceError("the job was interrupted; its output is undefined")
        if board := self._board:
            board.stop(reason)

    def _raise_if_aborted(self) -> None:
        if self._abort_reason is not None:
            raise self._abort_reason

    def _watch(self, board: Board | None) -> None:
        self._board = board
        if board and self._abort_reason is not None:
            board.stop(self._abort_reason)

    def _describe(self, make_plan: Callable[[], Plan], make_trace: Callable[[Plan], Trace] | None = None) -> None:
        with self._inspecting:
            self._plan, self._make_plan, self._make_trace = None, make_plan, make_trace
