"""Turns the commands that stay on one device into driver calls, whose buffers and scalars each job fills in."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import count, zip_longest
from typing import Any

import pyopencl as cl

from blasgraph.decompose.rewrites.sliding import Moves
from blasgraph.decompose.step import Scalar, Scalars, Step, Symbol
from blasgraph.decompose.view import DType, View, working_precision
from blasgraph.kernels.arithmetic import ArithmeticKernels
from blasgraph.kernels.build.block import Block, Packed
from blasgraph.kernels.build.launch import BufferParameter, Launch, ScalarParameter
from blasgraph.scheduler.memory.commands import Command, CommandList, Compute, Copy, Fill, Pack, Slot, Widen
from blasgraph.scheduler.planning.cost.arithmetic import Arithmetic
from blasgraph.scheduler.runtime.devices.device import Device
from blasgraph.scheduler.runtime.execute.launches import StepArguments, launcher_of
from blasgraph.scheduler.runtime.execute.reports import Reports
from blasgraph.scheduler.runtime.storage.copies import Events, Rows, copy_on_device

Values = list[Any]
"""A job's buffers by number, its scalars, offsets and reports. A buffer that does not exist at the moment is None."""

Enqueue = Callable[[cl.CommandQueue, Values, Events], list[cl.Event]]


class Parameters:
    """Says where in a job's values each buffer and each scalar is."""

    def __init__(self, steps: Sequence[Step], command_list: CommandList) -> None:
        buffers = command_list.buffers
        self._steps, self._buffers, self._commands = steps, buffers, command_list.commands
        self._symbols: dict[tuple[Symbol, DType], int] = {}
        for step in steps:
            dtypes = [step.precision] * 2 + step.constant_dtypes
            for scalar, dtype in zip((step.alpha, step.beta, *step.constants), dtypes, strict=True):
                if isinstance(scalar, Symbol):
                    self._symbols.setdefault((scalar, dtype), len(buffers) + len(self._symbols))
        self._pitches = {view.slide.number: view.reach.right for step in steps for view in step.views if view.slide}
        self._shifts = dict(zip(self._pitches, count(len(buffers) + len(self._symbols))))
        self.reports = Reports(steps, command_list.commands, len(buffers) + len(self._symbols) + len(self._shifts))

    def values(self, tiles: list[cl.Buffer], scalars: Scalars, moves: Moves) -> Values:
        """A job's first values. `tiles` are its resident buffers, and it takes the others from the pools later."""
        values: Values = tiles + [None] * (len(self._buffers) - len(tiles))
        for (name, conjugated, request), dtype in self._symbols:
            value = scalars[request][name]
            values.append(dtype.type(value.conjugate() if conjugated else value))
        for number, pitch in self._pitches.items():
            values.append(moves[number][0] * pitch + moves[number][1])
        return values

    def prepare(self, command: Command, device: Device) -> Enqueue:
        """The function that enqueues the command. Its kernels are built now."""
        if type(command) is Copy:
            return partial(_copy, command)
        return device.builds.prepare(self._launches(command, device), self._all_launches(device)).enqueue

    def _all_launches(self, device: Device) -> Iterator[Launch]:
        for command in self._commands:
            if command.device == device.index and isinstance(command, Compute | Pack | Fill | Widen):
                yield from self._launches(command, device)

    def _launches(self, command: Command, device: Device) -> list[Launch]:
        match command:
            case Compute():
                return self._step_launches(command, device)
            case Pack(side=side, view=view):
                source, target = self._block(command.source, view), self._buffer(command.target)
                kernels = _kernels_of(device, view.dtype, command.arithmetic)
                return kernels.pack(side, source, target, command.precise, command.source_dtype)
            case Fill(rect=rect, dtype=dtype):
                zeros = self._block(command.target, View("", rect, dtype))
                return device.kernels(working_precision([dtype])).map((("zero", (), dtype),), (), (), zeros)
            case Widen(rect=rect, dtype=dtype):
                wide = self._block(command.target, View("", rect, dtype))
                return device.kernels(dtype).widen(command.source_dtype, self._buffer(command.source.buffer), wide)
            case _:
                raise NotImplementedError(f"{type(command).__name__} is not a command for one device's queue")

    def _step_launches(self, command: Compute, device: Device) -> list[Launch]:
        step, (arithmetic, levels) = self._steps[command.node], command.method
        precision, (accepted, reports) = step.precision, self.reports.parameters(command)
        outputs = tuple(map(self._block, command.outputs, step.outputs))
        blocks = tuple(map(self._block, command.inputs, step.inputs))
        packed = zip_longest(map(self._buffer, command.packed), blocks) if command.packed else ()
        arguments = StepArguments(
            inputs=tuple(Packed(buffer, step.shape[2], source) for buffer, source in packed) or blocks,
            outputs=outputs,
            c_in=step.c_in and (self._block(command.c_in, step.c_in) if command.c_in else outputs[0]),
            alpha=self._scalar(step.alpha, precision),
            beta=self._scalar(step.beta, precision),
            constants=list(map(self._scalar, step.constants, step.constant_dtypes)),
            scratch=None if command.scratch is None else self._buffer(command.scratch),
            multiplier=_kernels_of(device, precision, arithmetic).multiplier(levels, accepted, step.precise),
            reports=reports,
            terms=step.expression.terms if step.expression else (),
            results=step.expression.results if step.expression else (),
            stack=step.stack,
            numbering=step.numbering,
            dtype=step.c.dtype,
            rows_before=step.rows_before,
        )
        return launcher_of(step.kind).launches(device.kernels(precision), arguments)

    def _buffer(self, number: int, shift: int | None = None) -> BufferParameter:
        return BufferParameter(number, self._buffers[number].nbytes, shift)

    def _scalar(self, scalar: Scalar, dtype: DType) -> complex | ScalarParameter:
        if not isinstance(scalar, Symbol):
            return scalar
        return ScalarParameter(self._symbols[scalar, dtype], is_integer=dtype.kind == "i")

    def _block(self, slot: Slot, view: View) -> Block:
        extent, rect = slot.extent, view.rect
        pitch = extent.right - extent.left
        offset = (rect.top - extent.top) * pitch + rect.left - extent.left
        strides = (1, pitch) if view.transposed else (pitch, 1)
        buffer = self._buffer(slot.buffer, view.slide and self._shifts[view.slide.number])
        return Block(buffer, offset, *view.shape, *strides, view.conjugated, view.structure, view.lower, view.unit)


def _kernels_of(device: Device, precision: DType, arithmetic: Arithmetic) -> ArithmeticKernels:
    kernels = device.load(precision, arithmetic.name)
    assert kernels, "the planner has asked for their footprint"
    return kernels


def _copy(command: Copy, queue: cl.CommandQueue, values: Values, wait_for: Events) -> list[cl.Event]:
    target, source = (
        Rows.of_tile(values[slot.buffer], slot, command.rect, command.dtype.itemsize)
        for slot in (command.target, command.source)
    )
    return copy_on_device(queue, target, source, wait_for)
