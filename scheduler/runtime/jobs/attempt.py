"""One try at running a job on the devices that it has its turn on, and the record of resident tiles afterwards."""

from collections import defaultdict
from typing import Any, cast

import numpy as np
import pyopencl as cl

from blasgraph.decompose.rect import Rect, clip
from blasgraph.scheduler.errors import Failure
from blasgraph.scheduler.memory.commands import Compute, Download
from blasgraph.scheduler.runtime.devices.device import DeviceFaultError
from blasgraph.scheduler.runtime.execute.executor import Advance, Execution, LastEvents, Resources
from blasgraph.scheduler.runtime.execute.timestamps import Timestamps
from blasgraph.scheduler.runtime.jobs.submission import Submission
from blasgraph.scheduler.runtime.memory.resident import Resident
from blasgraph.scheduler.runtime.plans.run_mode import RunMode
from blasgraph.scheduler.runtime.plans.variant import Variant
from blasgraph.scheduler.runtime.storage.host import HostArray
from blasgraph.scheduler.runtime.storage.interface import Storage

Overwritten = dict[str, list[Rect]]
"""After a failure, the parts of each matrix that may no longer be as they were."""


class Attempt:
    """Use it in this order: `lower` (unless `variant` is set already), `issue`, and `commit` or `roll_back`."""

    execution: Execution

    def __init__(self, job: Submission, resources: Resources) -> None:
        self.job, self._resources = job, resources
        self._storages = storages = job.binding.with_new_results()
        residents: list[Resident] = []
        tiles: list[cl.Buffer] = []
        arrangement: list[object] = []
        for matrix, rects, _, _ in job.plan.uses.residents:
            resident: Resident = storages[matrix]  # type: ignore[assignment]
            residents.append(resident)
            arrangement.append(resident.blank)
            for device in job.devices:
                if (own := resident.tiles[device]).buffers:
                    arrangement += (near := own.near(rects))
                    tiles += near.values()
        self._residents, self._tiles, self._arrangement = residents, tiles, arrangement
        self.variant: Variant | None = None
        for known, variant in job.plan.variants:
            if known == arrangement:
                self.variant = variant if self._fits(variant) else None
                break

    def lower(self) -> Variant:
        """Find or work out the job's commands, for the resident tiles as they lie now."""
        plan = self.job.plan
        variant = next((known for arrangement, known in plan.variants if arrangement == self._arrangement), None)
        if variant is None:
            variant = self._new_variant({plan.names[use.matrix]: use.rects for use in plan.uses.residents})
            plan.remember(self._arrangement, variant)
        if not self._fits(variant):
            variant = self._make_room()
        self.variant = variant
        return variant

    def issue(self, variant: Variant, behind: LastEvents | None, advance: Advance | None) -> Execution:
        job, prepared, pools = self.job, variant.prepared, self._resources.pools
        timed = job.is_traceable
        if timed:
            job.prepared, job.other_memory = prepared, [0] * len(pools)
            for device in job.devices:
                job.other_memory[device] = pools[device].lent_bytes - variant.own_bytes[device]
        for device in job.devices:
            pools[device].count_job()
        values = prepared.parameters.values(self._tiles, job.scalars, job.moves)
        self.execution = execution = Execution(prepared, self._resources, values, timed, advance)
        if job.binding.is_in_a_stream and not timed:
            execution.goes_in_bulk = prepared.can_go_in_bulk
        storages = self._named_storages(variant) if prepared.uses_storages else {}
        job.status = execution.status
        if job.doom:
            job.abort()
        execution.issue(storages, behind)
        job.status = None
        return execution

    def commit(self, variant: Variant) -> None:
        """Record the tiles as the commands leave them, whether or not those have finished."""
        residents, values = self._residents, self.execution.values
        for position, holding, number in variant.added:  # first, so that no other thread sees a device without tiles
            residents[position].add_tile(holding, values[number])
        for position, holding in variant.removed:
            residents[position].remove_tile(holding)
        for device, numbers in variant.spare.items():
            self._resources.pools[device].give_back(map(values.__getitem__, numbers))
        plan = self.job.plan
        for position, rect in plan.uses.resident_writes:
            residents[position].note_computed(rect)
        if plan.shares:
            for resident, use in zip(residents, plan.uses.residents, strict=False):
                if use.matrix in plan.shares:
                    resident.note_shares(plan.shares[use.matrix])

    def finish(self) -> None:
        """Give the job its result and its measurements. Call this once its commands have succeeded."""
        job = self.job
        if job.record:
            job.record.note_matrices(self._storages)
        if is_traced := job.is_traceable and (job.future or job.record):
            job.timestamps = Timestamps(self.execution)
        if reports := self.execution.prepared.reports:
            if is_traced:
                job.residue_flops = reports.accepted_flops(self._resources.devices, self.execution.values)
            reports.give_back(self._resources.devices, self.execution.values)
        job.result = job.binding.finish()
        self._storages, self._residents = (), []

    def roll_back(self, variant: Variant, failure: Failure) -> Overwritten:
        """After a failure, keep of the resident tiles only what is sure to be intact and exists nowhere else."""
        status, values = self.execution.status, self.execution.values
        overwritten, saved = self._what_was_written(variant)
        for name, resident in zip(variant.names, self._residents, strict=True):
            resident.lose(overwritten[name], failure)
        faults = [error for error in status.errors if isinstance(error, DeviceFaultError)]
        broken = {fault.device.index for fault in faults if not fault.out_of_memory}
        for number, (position, holding) in enumerate(variant.before):
            name, resident = variant.names[position], self._residents[position]
            if holding.device in broken:  # not even what it has downloaded can be trusted
                resident.lose_tile(holding, failure)
            elif resident.salvage(holding, overwritten[name] + saved[name]):
                values[number] = None
        command_list = variant.prepared.command_list
        for number, (planned, buffer) in enumerate(zip(command_list.buffers, values, strict=False)):
            if buffer is not None and number not in command_list.borrowed:
                self._resources.pools[planned.device].give_back([buffer])
        return {name: rects for name, rects in overwritten.items() if rects}

    def undo_commit(self, failure: Failure) -> None:
        """Take back the commit of a job in flight, whose device has failed and lost all its tiles.

        Where the job wrote, the host array is valid again, unless the lost tiles were already newer before the job.
        """
        assert self.variant is not None
        for position, (resident, use) in enumerate(zip(self._residents, self.job.uses.residents, strict=True)):
            dirty = [rect for owner, holding in self.variant.before if owner == position for rect in holding.dirty]
            for rect in use.written:
                resident.restore(rect)
                resident.lose(clip(dirty, rect), failure)

    def _fits(self, variant: Variant) -> bool:
        for device in self.job.devices:
            others = self._resources.pools[device].lent_bytes - variant.own_bytes[device]
            if others and others > variant.room[device]:
                return False
        return True

    def _make_room(self) -> Variant:
        """Lower the job again with the tiles of all other matrices in view, so that its commands can evict them."""
        plan = self.job.plan
        names, own = [plan.names[use.matrix] for use in plan.uses.residents], set(self._residents)
        for number, resident in enumerate(self._resources.residents.living()):
            if resident not in own and any(resident.nbytes[device] for device in self.job.devices):
                names.append(f"matrix#{number}")
                self._residents.append(resident)
        wholes = [[Rect.whole(*resident.layout.shape)] for resident in self._residents]
        variant = self._new_variant(dict(zip(names, wholes, strict=True)))
        variant.mode = RunMode.ALONE
        return variant

    def _new_variant(self, rects: dict[str, list[Rect]]) -> Variant:
        job, holdings, blank = self.job, {}, set()
        self._tiles = []
        for name, resident in zip(rects, self._residents, strict=True):
            near = [tile for device in job.devices for tile in resident.tiles[device].near(rects[name]).items()]
            holdings[name] = [holding for holding, _ in near]
            self._tiles += [buffer for _, buffer in near]
            if resident.blank:
                blank.add(name)
        return Variant(job.plan.schedule, holdings, blank, self._resources.devices, job.raise_if_doomed)

    def _named_storages(self, variant: Variant) -> dict[str, Storage]:
        storages: dict[str, Any] = dict(zip(self.job.plan.names, self._storages, strict=True))
        storages.update(zip(variant.names, self._residents, strict=True))
        matrices = self.job.plan.schedule.matrices
        for name in variant.prepared.spilled:  # its zeros take no memory until written
            storages[name] = HostArray(np.zeros(matrices[name].shape, matrices[name].dtype))
        return storages

    def _what_was_written(self, variant: Variant) -> tuple[Overwritten, dict[str, list[Rect]]]:
        """What a failed job may have overwritten, and the parts of resident matrices that it safely downloaded."""
        prepared, status = variant.prepared, self.execution.status
        overwritten: defaultdict[str, list[Rect]] = defaultdict(list)
        saved: defaultdict[str, list[Rect]] = defaultdict(list)
        for index, command in enumerate(prepared.commands):
            if not (status.started[index] and prepared.writes_storage(command)):
                continue
            if isinstance(command, Compute):
                for output in prepared.schedule.graph.steps[command.node].outputs:
                    overwritten[output.matrix].append(output.rect)
            elif (download := cast(Download, command)).matrix not in variant.names:
                overwritten[download.matrix].append(download.rect)
            elif status.issued[index]:
                (saved if status.await_events(index) else overwritten)[download.matrix].append(download.rect)
        for use in self.job.uses.residents if any(status.started) else ():
            overwritten[self.job.plan.names[use.matrix]] += use.written
        return overwritten, saved
