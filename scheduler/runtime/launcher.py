"""Enqueues the commands that stay on one device: steps, packing, and copies between tiles."""

from collections.abc import Sequence
from dataclasses import dataclass

import pyopencl as cl

from blasgraph.decompose.step import Scalars, Step, value_of
from blasgraph.decompose.view import View
from blasgraph.kernels import Block, Packed, PreparedLaunches
from blasgraph.scheduler.memory.commands import Compute, Copy, Pack, Slot
from blasgraph.scheduler.runtime.copies import Events, Rows, copy_on_device
from blasgraph.scheduler.runtime.device import Device
from blasgraph.scheduler.runtime.workspace import Workspace


@dataclass
class Launcher:
    steps: Sequence[Step]
    scalars: Scalars
    devices: Sequence[Device]
    workspace: Workspace

    def launch(self, index: int, command: Compute | Pack | Copy, wait_for: Events) -> list[cl.Event]:
        device = self.devices[command.device]
        queue = self.workspace.queue(command)
        if isinstance(command, Compute):
            return self._compute(index, command, wait_for)
        if isinstance(command, Pack):
            source = self._block(index, command.source, command.view)
            target = self.workspace.buffer(command.target, index)
            return PreparedLaunches(device.kernels(command.dtype).pack(command.side, source, target)).enqueue(
                queue, (), wait_for
            )
        if command.source is None:
            zeros = self._block(index, command.target, View("", command.rect))
            return PreparedLaunches(device.kernels(command.dtype).scale(0, None, 0, zeros)).enqueue(queue, (), wait_for)
        into, out_of = (
            Rows.of_tile(self.workspace.buffer(slot.buffer, index), slot, command.rect, command.dtype.itemsize)
            for slot in (command.target, command.source)
        )
        return copy_on_device(queue, into, out_of, wait_for)

    def _compute(self, index: int, command: Compute, wait_for: Events) -> list[cl.Event]:
        step, device = self.steps[command.node], self.devices[command.device]
        queue, kernels = self.workspace.queue(command), device.kernels(step.dtype)
        alpha, beta = value_of(step.alpha, self.scalars), value_of(step.beta, self.scalars)
        scratch = None if command.scratch is None else self.workspace.buffer(command.scratch, index)
        c = self._block(index, command.c, step.c)
        events = []
        if command.c_in is not None:  # the kernels all work in place
            events = PreparedLaunches(kernels.scale(1, self._block(index, command.c_in, step.c_in), 0, c)).enqueue(
                queue, (), wait_for
            )
        if step.is_product:
            left, right = self._factor(index, command.a, step.a, step), self._factor(index, command.b, step.b, step)
            return events + PreparedLaunches(kernels.multiply(alpha, left, right, beta, c, scratch)).enqueue(
                queue, (), wait_for
            )
        if not isinstance(command.a, Slot):
            return events + PreparedLaunches(kernels.scale(0, None, beta, c)).enqueue(queue, (), wait_for)
        a = self._block(index, command.a, step.a)
        match step.kind:
            case "trsm":
                return events + PreparedLaunches(kernels.trsm(alpha, a, c, scratch)).enqueue(queue, (), wait_for)
            case "trmm":
                return events + PreparedLaunches(kernels.trmm(alpha, a, c, scratch)).enqueue(queue, (), wait_for)
            case "norm":
                return events + PreparedLaunches(kernels.row_norms(a, step.c_in is not None, c)).enqueue(
                    queue, (), wait_for
                )
            case "diagonal":
                a = a._replace(cols=1, row_stride=a.row_stride + a.col_stride)
        return events + PreparedLaunches(kernels.scale(alpha, a, beta, c)).enqueue(queue, (), wait_for)

    def _factor(self, index: int, where: Slot | int | None, view: View | None, step: Step) -> Block | Packed:
        assert where is not None
        if isinstance(where, Slot):
            return self._block(index, where, view)
        return Packed(self.workspace.buffer(where, index), step.shape[2])

    def _block(self, index: int, slot: Slot, view: View | None) -> Block:
        assert view is not None
        extent, rect = slot.extent, view.rect
        pitch = extent.right - extent.left
        offset = (rect.top - extent.top) * pitch + rect.left - extent.left
        rows, cols = view.shape
        row_stride, col_stride = (1, pitch) if view.transposed else (pitch, 1)
        buffer = self.workspace.buffer(slot.buffer, index)
        return Block(
            buffer, offset, rows, cols, row_stride, col_stride, view.conjugated, view.structure, view.lower, view.unit
        )
