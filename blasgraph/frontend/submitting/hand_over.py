"""Hands ops to an engine, with the caller's events that they must wait for."""

from collections.abc import Callable, Iterable, Sequence
from types import NoneType
from typing import TypeVar

import numpy as np
import pyopencl as cl

from blasgraph.frontend.operands.arrays import PyOpenCLResult
from blasgraph.frontend.operands.sources import AbsentMatrix, ResidentHandle
from blasgraph.frontend.operands.tensors.libraries import note_write
from blasgraph.frontend.submitting.binding import BoundOps
from blasgraph.scheduler.runtime.storage.cuda_array import CudaArray
from blasgraph.scheduler.runtime.storage.dataset import Dataset
from blasgraph.scheduler.runtime.storage.device_array import DeviceArray

Outcome = TypeVar("Outcome")

_WITH_STREAMS = {CudaArray, Dataset}
_NO_TENSORS = {NoneType, np.ndarray}


def hand_over(
    binding: BoundOps, wait_for: Iterable[cl.Event] | None, to: Callable[[BoundOps, Sequence[cl.Event]], Outcome]
) -> Outcome:
    """Pass a job to `to`, such as an engine's `submit` or `run`, and return what that returns."""
    if binding.has_placeholders:
        _refuse_placeholders(binding)
    for invocation in binding.invocations:
        for operand in invocation.operands if binding.has_other_storages else ():
            if type(operand.source) in _WITH_STREAMS:
                operand.source.follow_caller()  # type: ignore[union-attr]
        if type(invocation.out) not in _NO_TENSORS and type(invocation.operands[-1].source) is not ResidentHandle:
            note_write(invocation.out)
    outcome = to(binding, _gates(binding, wait_for) if wait_for is not None or binding.has_device_arrays else ())
    for invocation in binding.invocations:
        invocation.submitted = True
    return outcome


def _refuse_placeholders(binding: BoundOps) -> None:
    for invocation in binding.invocations:
        for name, operand in zip((*invocation.signature.arguments[:-1], "out"), invocation.operands, strict=True):
            if isinstance(operand.source, AbsentMatrix):
                raise TypeError(f"{name} is a placeholder, which has no data; it can be planned but not run")


def _gates(binding: BoundOps, wait_for: Iterable[cl.Event] | None) -> list[cl.Event]:
    """The caller's events, those of the pyopencl arrays, and a marker behind the work on those arrays' queues."""
    gates = list(wait_for) if isinstance(wait_for, Iterable) else [] if wait_for is None else [wait_for]
    if not all(isinstance(event, cl.Event) for event in gates):
        raise TypeError(f"wait_for must be a list of pyopencl events, not {wait_for!r}")
    arrays = [
        operand.result_type.like
        for invocation in binding.invocations
        for operand in invocation.operands
        if isinstance(operand.source, DeviceArray) and isinstance(operand.result_type, PyOpenCLResult)
    ]
    gates += [event for array in arrays for event in array.events]
    gates += [cl.enqueue_marker(queue) for queue in {array.queue for array in arrays} if queue is not None]
    for queue in {event.command_queue for event in gates}:
        if queue is not None:
            queue.flush()  # else the event might never complete
    return gates
