"""Who enqueues which commands. The executor and the simulator must agree on that."""

from collections.abc import Sequence

from blasgraph.scheduler.memory.commands import Command, Download, Transfer, Upload
from blasgraph.scheduler.planning.cost.hardware import shares_one_thread
from blasgraph.scheduler.planning.planner import Schedule


def lane_of(command: Command) -> tuple[int, str]:
    """Each device has a lane for what comes in, one for kernels and one for what goes out."""
    return command.device, command.queue if isinstance(command, Transfer) else "kernels"


def has_one_thread(schedule: Schedule, commands: Sequence[Command]) -> bool:
    """Python's threads take longer to wake each other than a command takes. So only the host's copies get any."""
    models = [schedule.targets[device].model for device in {command.device for command in commands}]
    return shares_one_thread(models) and not any(isinstance(command, Upload | Download) for command in commands)
