"""Failures to inject through the runtime's hook."""

import threading
from itertools import count

import pyopencl as cl

from blasgraph.scheduler.runtime.hook import intercepted
from tests.support import rig

STAGES = ["enqueue", "execution", "allocation"]


def driver_error(status):
    """As pyopencl raises it for one of OpenCL's error codes."""
    kind = cl.MemoryError if status == "MEM_OBJECT_ALLOCATION_FAILURE" else cl.RuntimeError
    return kind(cl._cl._ErrorRecord("an injected call", getattr(cl.status_code, status), ""))


def failing(name, error, when=lambda operation: True):
    def fail(operation):
        if when(operation):
            raise error

    return rig.before([name], fail)


class FailedEvent(cl.UserEvent):
    """A command that was accepted, and then failed. Its status is faked, as runtimes disagree on what follows."""

    command_execution_status = cl.status_code.INVALID_OPERATION

    def __init__(self, context):
        super().__init__(context)
        self.set_status(cl.command_execution_status.COMPLETE)

    def get_info(self, name):
        is_status = name == cl.event_info.COMMAND_EXECUTION_STATUS
        return self.command_execution_status if is_status else super().get_info(name)

    def wait(self):
        raise cl.RuntimeError("injected failure in execution")


class Saboteur:
    """Within its block, the `turn`-th command, of all devices or of one, fails at one of the `STAGES`."""

    def __init__(self, stage, *only, device=None):
        self._stage, self._names = stage, only or ["launch", "upload", "download", "copy"]
        self._device = device
        self._lock = threading.Lock()
        self.arm(None)

    def arm(self, turn):
        self._turn, self.struck, self._calls = turn, False, count()

    def __enter__(self):
        self._hook = intercepted(self._intercept)
        self._hook.__enter__()
        return self

    def __exit__(self, *error):
        self._hook.__exit__(*error)

    def _intercept(self, operation, proceed):
        counts = operation.name in self._names and self._device in (None, operation.device.index)
        with self._lock:
            due = counts and next(self._calls) == self._turn
        if not due:
            return proceed()
        self.struck = True
        if self._stage != "execution":
            raise (cl.MemoryError if self._stage == "allocation" else cl.RuntimeError)("injected failure")
        event = FailedEvent(operation.device.context)
        return [event] if operation.name in ("launch", "copy") else event
