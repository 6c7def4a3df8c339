"""What only a device knows of a step: how much of it passed the guard, or where Cholesky met a bad pivot.

Each such report is an int64 in a small buffer of the job's, which the host reads when the job has ended.
"""

from collections.abc import Iterator, Sequence
from typing import Literal

import numpy as np
import pyopencl as cl

from blasgraph.decompose.kinds import GEMM, POTRF
from blasgraph.decompose.step import Step
from blasgraph.kernels import BufferParameter, Report
from blasgraph.scheduler.memory.commands import Command, Compute
from blasgraph.scheduler.runtime.devices.device import Device

Topic = Literal["accepted", "pivots"]
"""The multiply-adds that the guard accepted; or the order of the step's first bad leading minor, which is 0 if none."""

_FEWEST_BYTES = 4096


class Reports:
    """A job's values end with a buffer for each device that has such steps, from number `first` on."""

    def __init__(self, steps: Sequence[Step], commands: Sequence[Command], first: int) -> None:
        self._steps, self._first = steps, first
        self._places: dict[int, dict[tuple[int, Topic], int]] = {}
        """For each device, the place in its buffer of each node's reports."""
        self.has_pivots = False
        for command in commands:
            if isinstance(command, Compute):
                if command.residue_levels:
                    self._add(command, "accepted")
                if steps[command.node].kind == POTRF:
                    self._add(command, "pivots")
                    self.has_pivots = True

    def __bool__(self) -> bool:
        return bool(self._places)

    def parameter(self, command: Compute, topic: Topic) -> Report | None:
        """None if the step makes no such report."""
        place = self._places.get(command.device, {}).get((command.node, topic))
        if place is None:
            return None
        buffer = BufferParameter(self._first + list(self._places).index(command.device), self._nbytes(command.device))
        return Report(buffer, place)

    def take_buffers(self, devices: Sequence[Device]) -> list[cl.Buffer]:
        return [devices[device].take_small_buffer(self._nbytes(device)) for device in self._places]

    def give_back(self, devices: Sequence[Device], values: Sequence[cl.Buffer]) -> None:
        for device, buffer in zip(self._places, values[self._first :], strict=True):
            devices[device].give_back_small_buffer(buffer)

    def residue_flops(self, devices: Sequence[Device], values: Sequence[cl.Buffer]) -> dict[int, int]:
        """The flops that passed the guard, by node."""
        return {
            node: GEMM.flops((multiply_adds, 1, 1), self._steps[node].dtype)
            for node, multiply_adds in self._read("accepted", devices, values)
        }

    def first_bad_minor(self, devices: Sequence[Device], values: Sequence[cl.Buffer]) -> int | None:
        """Its order in the whole matrix. Nodes are in program order, and one bad pivot spoils those after it."""
        for node, order in sorted(self._read("pivots", devices, values)):
            if order:
                return self._steps[node].rows_before + order
        return None

    def _add(self, command: Compute, topic: Topic) -> None:
        places = self._places.setdefault(command.device, {})
        places[command.node, topic] = len(places)

    def _read(self, topic: Topic, devices: Sequence[Device], values: Sequence[cl.Buffer]) -> Iterator[tuple[int, int]]:
        """Each node that reports on the topic, and its number."""
        for (device, places), buffer in zip(self._places.items(), values[self._first :], strict=True):
            numbers = np.empty(len(places), np.int64)
            cl.enqueue_copy(devices[device].queues["download"], numbers, buffer)
            yield from ((node, int(numbers[place])) for (node, about), place in places.items() if about == topic)

    def _nbytes(self, device: int) -> int:
        """A power of two, so that other jobs can use the buffer."""
        return max(_FEWEST_BYTES, 8 << (len(self._places[device]) - 1).bit_length())
