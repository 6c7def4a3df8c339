"""The real buffers and queues behind a command list's numbers and names."""

import threading
from collections.abc import Sequence

import pyopencl as cl

from blasgraph.scheduler.memory.commands import COMPUTE_QUEUES, Command, CommandList
from blasgraph.scheduler.runtime.board import CommandError
from blasgraph.scheduler.runtime.device import Device
from blasgraph.scheduler.units import MiB

_SMALL_COMMANDS, _SMALL_BYTES = 24, 4 * MiB


def is_small(command_list: CommandList) -> bool:
    """Whether hand-overs between threads and between queues would cost the job more than overlap could save."""
    return len(command_list.commands) <= _SMALL_COMMANDS and command_list.bytes_moved <= _SMALL_BYTES


class Workspace:
    """Takes each buffer from its device's pool when a command first uses it."""

    def __init__(
        self,
        command_list: CommandList,
        devices: Sequence[Device],
        held: Sequence[cl.Buffer],
        sole_queue: str = COMPUTE_QUEUES[0],
    ) -> None:
        """A small job's commands all go to the `sole_queue`."""
        self._sizes, self._devices = command_list.buffers, devices
        self._sole_queue = sole_queue
        self._buffers = dict(enumerate(held))
        self._lock = threading.Lock()
        self.small = is_small(command_list)

    def queue(self, command: Command) -> cl.CommandQueue:
        return self._devices[command.device].queues[self._sole_queue if self.small else command.queue]

    def buffer(self, number: int, command: int) -> cl.Buffer:
        if number not in self._buffers:
            index, nbytes = self._sizes[number]
            with self._lock:
                try:
                    if number not in self._buffers:
                        self._buffers[number] = self._devices[index].pool.take(nbytes, self._devices[index].budget)
                except cl.Error as error:
                    raise CommandError(command, allocating=True) from error
        return self._buffers[number]

    def free(self, number: int) -> None:
        self._devices[self._sizes[number][0]].pool.free(self._buffers.pop(number))

    def keep(self, number: int) -> cl.Buffer:
        """Hand a buffer over to a resident matrix."""
        return self._buffers.pop(number)

    def give_back(self, except_for: Sequence[cl.Buffer] = ()) -> None:
        spared = set(map(id, except_for))
        for number, buffer in self._buffers.items():
            if id(buffer) not in spared:
                self._devices[self._sizes[number][0]].pool.give_back(buffer)
        self._buffers.clear()
