"""What only a device knows of a step: how much of it passed its arithmetic's guard, and what its kind's checks found.

Each such report is an int64 in a small buffer of the job's, which the host reads when the job has ended.
"""

from collections.abc import Iterator, Sequence

import numpy as np
import pyopencl as cl

from blasgraph.decompose.kinds.products import GEMM
from blasgraph.decompose.step import Step
from blasgraph.kernels.build.launch import BufferParameter, Report
from blasgraph.scheduler.memory.commands import Command, Compute
from blasgraph.scheduler.runtime.devices.device import Device

_ACCEPTED = -1
"""The topic under which a guard reports its multiply-adds. That of a check is its number among the kind's."""

_FEWEST_BYTES = 4096


class Reports:
    """A job's values end with a buffer for each device that has such steps, from number `first` on."""

    def __init__(self, steps: Sequence[Step], commands: Sequence[Command], first: int) -> None:
        self._steps, self._first = steps, first
        self._places: dict[int, dict[tuple[int, int], int]] = {}
        """For each device, the place in its buffer of each node's reports."""
        self._unguarded: dict[int, int] = {}
        """The flops of each node whose fast arithmetic refuses nothing."""
        for command in commands:
            if isinstance(command, Compute):
                if command.method.levels and not command.method.arithmetic.is_guarded:
                    self._unguarded[command.node] = command.method.flops(steps[command.node].work)
                first_topic = _ACCEPTED if command.method.arithmetic.is_guarded else 0
                for topic in range(first_topic, len(steps[command.node].kind.checks)):
                    places = self._places.setdefault(command.device, {})
                    places[command.node, topic] = len(places)
        self.has_checks = any(topic != _ACCEPTED for places in self._places.values() for _, topic in places)

    def __bool__(self) -> bool:
        return bool(self._places or self._unguarded)

    def parameters(self, command: Compute) -> tuple[Report | None, list[Report]]:
        """Where the step's guard reports, if it has one, and where each of its checks does."""
        places, node = self._places.get(command.device, {}), command.node

        def report(topic: int) -> Report:
            number = self._first + list(self._places).index(command.device)
            return Report(BufferParameter(number, self._nbytes(command.device)), places[node, topic])

        checks = range(len(self._steps[node].kind.checks))
        return report(_ACCEPTED) if (node, _ACCEPTED) in places else None, list(map(report, checks))

    def take_buffers(self, devices: Sequence[Device]) -> list[cl.Buffer]:
        return [devices[device].take_small_buffer(self._nbytes(device)) for device in self._places]

    def give_back(self, devices: Sequence[Device], values: Sequence[cl.Buffer]) -> None:
        for device, buffer in zip(self._places, values[self._first :], strict=True):
            devices[device].give_back_small_buffer(buffer)

    def accepted_flops(self, devices: Sequence[Device], values: Sequence[cl.Buffer]) -> dict[int, int]:
        """The flops that passed the guard, or needed none, by node."""
        return self._unguarded | {
            node: GEMM.flops((multiply_adds, 1, 1), self._steps[node].precision)
            for node, topic, multiply_adds in self._read(devices, values, are_idle=False)
            if topic == _ACCEPTED
        }

    def first_error(self, devices: Sequence[Device], values: Sequence[cl.Buffer]) -> Exception | None:
        """Nodes are in program order, and one step's failure spoils those after it. The devices must be idle."""
        for node, topic, number in sorted(self._read(devices, values, are_idle=True)):
            if number and topic != _ACCEPTED:
                return self._steps[node].kind.checks[topic](self._steps[node], number)
        return None

    def _read(
        self, devices: Sequence[Device], values: Sequence[cl.Buffer], *, are_idle: bool
    ) -> Iterator[tuple[int, int, int]]:
        """The node, the topic and the number of each report. The untimed queue is quicker, if no kernel is in it."""
        for (device, places), buffer in zip(self._places.items(), values[self._first :], strict=True):
            numbers = np.empty(len(places), np.int64)
            queue = devices[device].untimed_queue if are_idle else devices[device].queues["download"]
            cl.enqueue_copy(queue, numbers, buffer)
            for (node, topic), number in zip(places, numbers.tolist(), strict=True):
                yield node, topic, number

    def _nbytes(self, device: int) -> int:
        """A power of two, so that other jobs can use the buffer."""
        return max(_FEWEST_BYTES, 8 << (len(self._places[device]) - 1).bit_length())
