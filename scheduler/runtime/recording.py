"""A small job's commands, worked out once down to the driver's calls, so that they can be issued again cheaply."""

from collections.abc import Callable, Mapping, Sequence

import pyopencl as cl

from blasgraph.decompose.step import Scalars
from blasgraph.scheduler.memory.commands import CommandList, Compute, Pack, Transfer, Upload
from blasgraph.scheduler.planning.planner import Schedule
from blasgraph.scheduler.runtime import copies
from blasgraph.scheduler.runtime.device import UNTIMED_QUEUE, Device
from blasgraph.scheduler.runtime.homes import Home, HostPart
from blasgraph.scheduler.runtime.launcher import Launcher
from blasgraph.scheduler.runtime.workspace import Workspace, is_small


def can_record(schedule: Schedule, command_list: CommandList) -> bool:
    plain = all(isinstance(command, Transfer | Pack | Compute) for command in command_list.commands)
    return plain and is_small(command_list) and len(schedule.team) == 1


class Recording:
    """Made by running the job. It keeps its own buffers, and always works on the same contiguous host arrays.

    It shares the device's kernels, so it may be made and played only while no job is running.
    """

    def __init__(
        self,
        schedule: Schedule,
        command_list: CommandList,
        scalars: Scalars,
        homes: Mapping[str, Home],
        devices: Sequence[Device],
    ) -> None:
        self.device = device = devices[schedule.devices[0]]
        buffers = [cl.Buffer(device.context, cl.mem_flags.READ_WRITE, nbytes) for _, nbytes in command_list.buffers]
        workspace = Workspace(command_list, devices, buffers, UNTIMED_QUEUE)
        launcher = Launcher(schedule.graph.steps, scalars, devices, workspace)
        self._calls: list[Callable[[], cl.Event]] = []
        for index, command in enumerate(command_list.commands):
            if isinstance(command, Transfer):
                part, up = homes[command.matrix].part(command.rect, False), isinstance(command, Upload)
                assert isinstance(part, HostPart)
                tile = command.tile
                rows = copies.Rows.of_tile(buffers[tile.buffer], tile, command.rect, command.dtype.itemsize)
                self._calls.append(copy := copies.prepare_host_copy(workspace.queue(command), rows, part.array, up=up))
                copy().wait()
            else:
                assert isinstance(command, Compute | Pack)
                with device.kernels(schedule.graph.steps[0].dtype).recording() as launches:
                    launcher.launch(index, command, ())[-1].wait()
                self._calls += launches

    def play(self) -> None:
        """One queue takes all the calls in order, so none needs a wait list."""
        for event in reversed([call() for call in self._calls]):
            event.wait()  # only the first wait takes time; the others bring any failure to light
