"""One try at running a job on the devices that it holds, and putting the resident matrices in order afterwards."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from functools import partial

import numpy as np

from blasgraph.decompose.rect import Rect, subtract
from blasgraph.scheduler.analysis.plan import Plan
from blasgraph.scheduler.analysis.trace import Trace
from blasgraph.scheduler.errors import DeviceError
from blasgraph.scheduler.memory.commands import CommandList, Download, Holding, Transfer
from blasgraph.scheduler.memory.lowering import lower
from blasgraph.scheduler.runtime.crew import Crew
from blasgraph.scheduler.runtime.executor import Executor
from blasgraph.scheduler.runtime.fleet import Fleet
from blasgraph.scheduler.runtime.homes import Home, NewArray
from blasgraph.scheduler.runtime.resident import HeldTile, Resident
from blasgraph.scheduler.runtime.staging import Staging
from blasgraph.scheduler.runtime.ticket import Ticket
from blasgraph.scheduler.runtime.timestamps import read_times
from blasgraph.scheduler.runtime.workspace import Workspace


def residents_among(homes: Mapping[str, Home]) -> dict[str, Resident]:
    return {name: home for name, home in homes.items() if isinstance(home, Resident)}


def snapshot(residents: Mapping[str, Resident], devices: Iterable[int]) -> tuple[dict[str, list[Holding]], set[str]]:
    """Their tiles on these devices, and which of them have a blank home."""
    holdings = {name: [holding for holding, _ in _tiles(resident, devices)] for name, resident in residents.items()}
    return holdings, {name for name, resident in residents.items() if resident.blank}


class Attempt:
    def __init__(self, ticket: Ticket, fleet: Fleet) -> None:
        self._ticket, self._task, self._schedule, self._fleet = ticket, ticket.task, ticket.plan.schedule, fleet
        self._held = sorted(ticket.held)
        self._homes = {**self._task.homes, **{name: make() for name, make in self._task.results.items()}}
        self._residents = residents_among(self._homes)
        self.overwritten: defaultdict[str, list[Rect]] = defaultdict(list)
        """After a failure, what may no longer be as it was."""
        self.peak_memory = [0] * len(fleet.devices)

    def run(self, crew: Crew, staging: Staging, advance: Callable[[int], None]) -> object:
        job, devices = self._ticket.job, self._fleet.devices
        self._check_nothing_lost()
        command_list, other_memory = self._plan_memory()
        self.peak_memory = command_list.peak_memory
        self._add_spill_space(command_list)
        tiles = [buffer for resident in self._residents.values() for _, buffer in _tiles(resident, self._held)]
        workspace = Workspace(command_list, devices, tiles)
        executor = Executor(
            self._schedule, command_list, self._task.scalars, self._homes, devices, workspace, crew, staging, advance
        )
        job._watch(executor.board)
        try:
            executor.run()
        except BaseException:
            self._roll_back(command_list, executor, workspace)
            raise
        finally:
            job._watch(None)
        self._commit(command_list, workspace)
        if self._ticket.traced:
            fleet, schedule = self._fleet, self._schedule
            times = read_times(command_list.commands, executor.board)
            trace = partial(Trace.of, simulated=False, on_device=executor.on_device, other_memory=other_memory)
            job._describe(
                partial(Plan, schedule, self._task.scalars, lambda: command_list, lambda: fleet.machine),
                lambda plan: trace(plan, schedule, command_list, times),
            )
        return self._task.finish()

    def can_replay(self) -> bool:
        """Whether all that the job reads is still as it was. Else beta or a solve might be applied twice."""
        return not any(
            rect.overlaps(claim.rect)
            for claim in self._task.claims
            if claim.reads
            for name, rects in self.overwritten.items()
            if name == claim.matrix or frozenset((name, claim.matrix)) in self._task.program.aliases
            for rect in (rects if name == claim.matrix else [claim.rect])
        )

    def _check_nothing_lost(self) -> None:
        for claim in self._task.claims:
            resident = self._residents.get(claim.matrix)
            if resident and claim.reads and any(rect.overlaps(claim.rect) for rect in resident.lost):
                raise DeviceError("a Matrix lost tiles when a device or a job failed; assign to it before reading it")

    def _plan_memory(self) -> tuple[CommandList, list[int]]:
        """The commands, and the bytes that other matrices keep on each device meanwhile."""
        plan, devices, check = self._ticket.plan, self._fleet.devices, self._ticket.job._raise_if_aborted
        holdings, blank = snapshot(self._residents, self._held)
        command_list = plan.commands(holdings, blank, check)
        others = [0] * len(devices)
        for device in self._held:
            devices[device].pool.begin_job()
            own = sum(holding.nbytes for tiles in holdings.values() for holding in tiles if holding.device == device)
            others[device] = devices[device].pool.lent_bytes - own
        targets, peaks = self._schedule.targets, command_list.peak_memory
        if all(not others[device] or peaks[device] + others[device] <= targets[device].budget for device in self._held):
            return command_list, others

        for number, resident in enumerate(self._fleet.residents()):  # they have to make room
            if resident not in self._residents.values() and any(resident.tiles[device] for device in self._held):
                self._homes[f"matrix#{number}"] = self._residents[f"matrix#{number}"] = resident
        return lower(self._schedule, *snapshot(self._residents, self._held), check), [0] * len(devices)

    def _add_spill_space(self, command_list: CommandList) -> None:
        if len(self._schedule.matrices.keys() - self._homes.keys()):
            moved = {command.matrix for command in command_list.commands if isinstance(command, Transfer)}
            for name in moved - self._homes.keys():
                info = self._schedule.matrices[name]
                self._homes[name] = NewArray(np.zeros(info.shape, info.dtype))  # no memory until it is written

    def _commit(self, command_list: CommandList, workspace: Workspace) -> None:
        for name, resident in self._residents.items():
            kept = [(holding, workspace.keep(number)) for holding, number in command_list.kept.get(name, ())]
            for device in self._held:
                resident.tiles[device] = [tile for tile in kept if tile[0].device == device]
            if name in self._task.results:
                resident.location = "computed"
        for claim in self._task.claims:
            if claim.writes and (written := self._residents.get(claim.matrix)):
                written.location, written.lost = "computed", subtract(written.lost, [claim.rect])
        workspace.give_back()

    def _roll_back(self, command_list: CommandList, executor: Executor, workspace: Workspace) -> None:
        board = executor.board
        at_home: defaultdict[str, list[Rect]] = defaultdict(list)
        for index, command in enumerate(command_list.commands):
            if isinstance(command, Download) and board.started[index]:
                if command.matrix not in self._residents:
                    self.overwritten[command.matrix].append(command.rect)
                elif board.issued[index]:
                    at_home[command.matrix].append(command.rect)
        for claim in self._task.claims if any(board.started) else ():
            if claim.writes and claim.matrix in self._residents:
                self.overwritten[claim.matrix].append(claim.rect)
        for name, resident in self._residents.items():
            spoiled = self.overwritten.get(name, [])
            resident.lost = [*subtract(resident.lost, spoiled), *spoiled]
            for device in self._held:
                if device in executor.failed_devices:  # not even what it sent home can be trusted
                    resident.lose_device(device)
                else:
                    resident.salvage(device, spoiled + at_home[name])
        tiles = [buffer for resident in self._residents.values() for _, buffer in _tiles(resident, self._held)]
        workspace.give_back(except_for=tiles)


def _tiles(resident: Resident, devices: Iterable[int]) -> list[HeldTile]:
    return [tile for device in devices for tile in resident.tiles[device]]
