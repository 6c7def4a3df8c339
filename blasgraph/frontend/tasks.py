"""Completes a binding to a task: the memory that it claims, the events that it waits for, and its results."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

import numpy as np
import pyopencl as cl
import pyopencl.array as cl_array

from blasgraph.decompose import equations
from blasgraph.decompose.rect import Rect
from blasgraph.frontend.binding import Binding, result_location
from blasgraph.frontend.op import Op
from blasgraph.frontend.operands import Operand, Placeholder, Unborn, as_operand
from blasgraph.scheduler.runtime.extent import Extent
from blasgraph.scheduler.runtime.fleet import Fleet
from blasgraph.scheduler.runtime.homes import DeviceArray, Home, HostArray, NewArray
from blasgraph.scheduler.runtime.resident import Resident
from blasgraph.scheduler.runtime.task import Claim, Task

WrapResident = Callable[[Operand], object]


def make_task(binding: Binding, fleet: Fleet, wrap: WrapResident, single: bool) -> Task:
    """`wrap` makes a `Matrix` of a resident result. The job's result is a list, or with `single` its one item."""
    operands = [operand for op in binding.ops for operand in op._operands.values()]
    for operand in operands:
        if isinstance(operand.storage, Resident):
            check_resident(operand.storage, fleet)
    made: dict[str, object] = {}

    def make(name: str, result: Operand) -> Home:
        home, made[name] = _new_result(result, fleet, wrap)
        return home

    def result_of(op: Op) -> object:
        out = op._out
        while isinstance(out, Op):
            out = out._out
        return made[binding.view(op._operands["c"]).matrix] if out is None else out

    def finish() -> object:
        results = [result_of(op) for op in binding.targets]
        return results[0] if single else results

    makers = {name: partial(make, name, result) for name, result in binding.results.items()}
    return Task(binding.program, binding.scalars, binding.homes, makers, _claims(binding), finish)


def check_runnable(binding: Binding) -> None:
    for op in binding.ops:
        for name, operand in op._operands.items():
            if isinstance(operand.storage, Placeholder):
                argument = "out" if name == "c" else name
                raise TypeError(f"{argument} is a placeholder, which has no data; it can be planned but not run")


def check_resident(resident: Resident, fleet: Fleet) -> None:
    if not fleet.owns(resident):
        raise ValueError("a Matrix belongs to another scheduler; move it with scheduler.put(matrix)")
    if resident.freed:
        raise ValueError("a Matrix is used after free()")


def claim(matrix: str, operand: Operand, rect: Rect, *, reads: bool, writes: bool) -> Claim:
    storage = operand.storage
    assert isinstance(storage, HostArray | DeviceArray | Resident)
    extent = Extent.of_array(storage.array[rect.slices]) if isinstance(storage, Resident) else storage.extent
    return Claim(matrix, rect, extent, reads, writes)


def gates_of(binding: Binding, wait_for: Iterable[cl.Event] | None) -> list[cl.Event]:
    """The caller's events, those of the pyopencl arrays, and a marker behind the work on those arrays' queues."""
    gates = list(wait_for) if isinstance(wait_for, Iterable) else [] if wait_for is None else [wait_for]
    if not all(isinstance(event, cl.Event) for event in gates):
        raise TypeError(f"wait_for must be a list of pyopencl events, not {wait_for!r}")
    arrays = [
        operand.kin
        for op in binding.ops
        for operand in op._operands.values()
        if isinstance(operand.storage, DeviceArray) and isinstance(operand.kin, cl_array.Array)
    ]
    gates += [event for array in arrays for event in array.events]
    gates += [cl.enqueue_marker(queue) for queue in {array.queue for array in arrays} if queue is not None]
    for queue in {event.command_queue for event in gates}:
        if queue is not None:
            queue.flush()  # else the event might never complete
    return gates


def _claims(binding: Binding) -> list[Claim]:
    claims: list[Claim] = []
    written: dict[str, Rect] = {}  # what a later op reads of these does not come from earlier jobs
    for op in binding.ops:
        read = equations.inputs(op._equations)
        for name, operand in op._operands.items():
            writes = name == "c" and bool(op._equations)
            if (writes or name in read) and not isinstance(operand.storage, Unborn | Placeholder):
                matrix, rect = binding.view(operand)[:2]
                reads = name in read and not (matrix in written and written[matrix].contains(rect))
                claims.append(claim(matrix, operand, rect, reads=reads, writes=writes))
                if writes:
                    written[matrix] = rect
    return claims


def _new_result(result: Operand, fleet: Fleet, wrap: WrapResident) -> tuple[Home, object]:
    """The home to write to, and the object to give the caller."""
    assert isinstance(result.storage, Unborn)
    dtype, zeroed, kin = result.storage.dtype, result.storage.zeroed, result.kin
    if isinstance(kin, cl_array.Array):
        return _new_device_array(kin, result.shape, dtype, zeroed)
    if result_location(result) == "computed":
        resident = fleet.new_resident(np.zeros(result.rect.shape, dtype), blank=True)
        return resident, wrap(result._replace(storage=resident, kin=None))
    array = (np.zeros if zeroed else np.empty)(result.shape, dtype)
    return NewArray(array.reshape(result.rect.shape)), array


def _new_device_array(kin: cl_array.Array, shape: Sequence[int], dtype: Any, zeroed: bool) -> tuple[Home, object]:
    assert kin.context is not None
    array = cl_array.Array(kin.queue or kin.context, tuple(shape), dtype)
    home = as_operand("out", array).storage
    assert isinstance(home, HostArray | DeviceArray)
    if zeroed and isinstance(home, DeviceArray):  # not on the caller's queue, which may be waiting for this job
        queue = cl.CommandQueue(kin.context, kin.queue.device if kin.queue else kin.context.devices[0])
        cl.enqueue_fill_buffer(queue, home.buffer, np.zeros(1, np.uint32), 0, array.nbytes).wait()
    return home, array
