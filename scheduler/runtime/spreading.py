"""Choosing the device for a job that needs only one."""

from collections.abc import Sequence

from blasgraph.scheduler.planning.planner import Schedule
from blasgraph.scheduler.runtime.device import Device
from blasgraph.scheduler.runtime.dispatcher import Dispatcher
from blasgraph.scheduler.runtime.homes import DeviceArray
from blasgraph.scheduler.runtime.resident import Resident
from blasgraph.scheduler.runtime.task import Task


def choose_device(schedule: Schedule, task: Task, devices: Sequence[Device], dispatcher: Dispatcher) -> int:
    """The one that would finish first, counting its backlog and what it already holds. Ties take turns."""
    if any(isinstance(home, Resident) for home in task.homes.values()):
        for earlier in dispatcher.predecessors(task.claims):  # its tiles will be where that job runs
            team = earlier.plan.schedule.team
            if len(team) == 1 and min(team) in schedule.alternatives:
                return min(team)

    dtype = schedule.graph.steps[0].dtype
    planned_rate = schedule.targets[schedule.devices[0]].model.rate(dtype)

    def finish(device: int) -> tuple[float, int]:
        model = schedule.targets[device].model
        work = schedule.seconds * planned_rate / model.rate(dtype)
        saved = _bytes_at_hand(task, devices[device]) / (model.link_gb_s * 1e9)
        return round(dispatcher.backlog[device] + work - saved, 12), dispatcher.last_turn[device]

    return min(schedule.alternatives, key=finish)


def _bytes_at_hand(task: Task, device: Device) -> int:
    total = 0
    for claim in task.claims:
        home = task.homes[claim.matrix]
        if isinstance(home, Resident):
            total += home.bytes_held(device.index, claim.rect)
        elif isinstance(home, DeviceArray) and home.buffer.context == device.context:
            total += claim.rect.size * home.dtype.itemsize
    return total
