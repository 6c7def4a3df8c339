"""Plans for a scheduler's devices, kept for the next job with the same program."""

import math
import threading
from collections.abc import Mapping
from dataclasses import replace
from functools import partial

from blasgraph.decompose.calls import Call
from blasgraph.decompose.program import Program, Share, Signature
from blasgraph.decompose.rewrites.sliding import Moves, feigns_alignment
from blasgraph.decompose.step import Scalars
from blasgraph.decompose.view import DType
from blasgraph.scheduler.analysis.trials import best_schedule
from blasgraph.scheduler.errors import DeviceError
from blasgraph.scheduler.planning.cost.blocks import count_steps
from blasgraph.scheduler.planning.cost.hardware import step_seconds
from blasgraph.scheduler.planning.cost.targets import Target
from blasgraph.scheduler.planning.cut.spreads import follows_shares, is_roomy
from blasgraph.scheduler.planning.place.locality import joined, shares_written
from blasgraph.scheduler.planning.place.policies import Policy
from blasgraph.scheduler.planning.planner import FEWEST_SECONDS_TO_GAIN, Planner, Schedule
from blasgraph.scheduler.runtime.devices.device import DeviceFaultError
from blasgraph.scheduler.runtime.devices.device_set import DeviceSet
from blasgraph.scheduler.runtime.execute.launches import DeviceFootprint
from blasgraph.scheduler.runtime.plans.binding import Binding, Storages
from blasgraph.scheduler.runtime.plans.uses import Uses
from blasgraph.scheduler.runtime.plans.variant import Variant

Limits = Mapping[int, int]
"""For one job, smaller budgets on devices that lacked memory. Zero keeps the job off the device."""

_CACHED_PLANS, _CACHED_STEPS, _CACHED_VARIANTS = 256, 50_000, 4


def _flops_of(program: Program) -> dict[DType, int]:
    totals: dict[DType, int] = {}
    for request in program.requests:
        for precision, flops in request.signature.flops:
            totals[precision] = totals.get(precision, 0) + flops
    return totals


class CachedPlan:
    """A schedule, and all else that follows from its program alone."""

    def __init__(self, schedule: Schedule) -> None:
        program = schedule.program
        self.schedule, self.team = schedule, tuple(sorted(schedule.team))
        self.names = list(schedule.matrices)[: len(program.layouts)]
        self.uses = Uses(program)
        self.flops = _flops_of(program)
        self.feigns_alignment = feigns_alignment(program, schedule.graph.steps)
        residents = (program.layouts[use.matrix] for use in self.uses.residents)
        self.depends_on_shares = any(follows_shares(one, schedule.targets) for one in residents)
        self.shares = self._shares() if self.depends_on_shares else {}
        """Which device will hold which part of each resident matrix that it writes whole."""
        self.stays_on_one_device = len(self.team) == 1 and all(
            layout.resident or layout.location == "temporary" for layout in program.layouts
        )
        self.variants: list[tuple[list[object], Variant]] = []
        """The latest variants, each after the arrangement of tiles that it starts from. A loop needs one or two."""
        self.was_reused = False
        self.rests_on_a_guess = True
        self.may_ride: bool | None = None
        """Whether its call may share a segment's job. The tape works that out when it first matters."""

    def remember(self, arrangement: list[object], variant: Variant) -> None:
        self.variants = [(arrangement, variant), *self.variants[: _CACHED_VARIANTS - 1]]

    def _shares(self) -> dict[int, tuple[Share, ...]]:
        schedule, layouts = self.schedule, self.schedule.program.layouts
        whole = [
            matrix
            for signature, matrices, windows in schedule.program.requests
            if signature.equations and signature.equations[0].kind.pattern.covers_c
            for name, matrix, window in zip(signature.arguments, matrices, windows, strict=True)
            if name in signature.outputs and layouts[matrix].resident and window.rect.shape == layouts[matrix].shape
        ]
        team, written = (
            [schedule.targets[device] for device in self.team],
            shares_written(schedule.graph.steps, schedule.devices),
        )
        shares = {matrix: written[self.names[matrix]] for matrix in whole}
        for matrix, tiles in shares.items():
            if is_roomy(layouts[matrix], team):  # else later calls must follow the very tiles
                shares[matrix] = joined(tiles) if len(team) > 1 else []
        return {matrix: tuple(own) for matrix, own in shares.items()}


class Plans:
    def __init__(self, devices: DeviceSet, policy: Policy, tile: int | None) -> None:
        self._devices, self._policy, self._tile = devices, policy, tile
        self._slides_on = None if len(devices.members) > 1 or tile or callable(policy) else devices.members[0]
        self._lock = threading.Lock()
        self._planner: Planner | None = None
        self._cached: dict[tuple[Program, int | None], CachedPlan] = {}
        self._revision, self._cached_steps = devices.revision, 0

    def get(self, program: Program, scalars: Scalars, only: int | None = None) -> CachedPlan:
        """A plan on the devices that still work, or on `only` one of them."""
        plan, is_guessed = self._cached.get((program, only)), False
        if plan is None or plan.rests_on_a_guess:  # many short jobs add up, as the host runs ahead of the device
            is_guessed = self._devices.admit(plan.flops if plan else _flops_of(program))
        if self._revision != self._devices.revision:
            self.clear()
            plan = None
        was_cached = plan is not None
        plan = plan or self.make(program, scalars, only, {})
        plan.was_reused, plan.rests_on_a_guess = was_cached, is_guessed
        return plan

    def for_any_offsets(self, binding: Binding, resident_bytes: int) -> tuple[CachedPlan, Moves]:
        """The same, but if it can, a plan that also serves the program's slices at other offsets."""
        program, moves = binding.without_offsets(self._most_sliding_bytes(resident_bytes))
        return self.get(program, binding.scalars), moves

    def known(self, binding: Binding, resident_bytes: int) -> CachedPlan | None:
        """That plan, if it has been made."""
        return self._cached.get((binding.without_offsets(self._most_sliding_bytes(resident_bytes))[0], None))

    def brought_up_to_date(self, plan: CachedPlan, storages: Storages, scalars: Scalars) -> CachedPlan:
        """The plan for the job's matrices as they are shared out now, which earlier jobs may have changed."""
        program = plan.schedule.program
        layouts = tuple(
            storage.layout if storage and layout.resident else layout
            for layout, storage in zip(program.layouts, storages, strict=True)
        )
        if layouts == program.layouts or callable(self._policy):  # a caller's policy is asked once for each job
            return plan
        if len(plan.team) == 1 and not any(layout.shares for layout in layouts):  # it keeps the device chosen for it
            return plan
        return self.get(program._replace(layouts=layouts), scalars)

    def make(self, program: Program, scalars: Scalars, only: int | None, limits: Limits) -> CachedPlan:
        """Make a new plan. That builds kernels, and if a device fails to build them, the plan does without it."""
        devices, shortage = self._devices, None
        while True:
            revision = devices.revision
            usable = [device.index for device in devices.members if not device.failure and limits.get(device.index, 1)]
            if not usable:
                reasons = [device.failure or str(shortage or "a lack of memory") for device in devices.members]
                raise DeviceError(f"no device is left: {'; '.join(dict.fromkeys(reasons))}")
            try:
                planner = self._new_planner(usable, limits) if limits else self._usual_planner(usable)
                plan = CachedPlan(self._schedule(planner, program, scalars, only if only in usable else None))
            except DeviceFaultError as fault:
                devices.note_fault(fault)
                if fault.out_of_memory:
                    limits, shortage = {**limits, fault.device.index: 0}, fault
                continue
            # A caller's policy need not give the same answer twice.
            if not limits and not callable(self._policy) and revision == self._revision:
                self._remember((program, only), plan)
            return plan

    def demands(self, signature: Signature) -> tuple[int, float, float]:
        """A quick guess at a call's steps and seconds, and at the share of a device's memory that its operands take."""
        if not signature.equations:
            return 0, 0.0, 0.0
        steps, first = signature.equations, signature.equations[0]
        usable = [device.index for device in self._devices.members if not device.failure]
        planner = self._usual_planner(usable)
        targets = [target for target in planner.unlike_targets if target.model.rate(first.precision)]
        if not targets:
            return 1, math.inf, 0.0
        seconds = sum(step_seconds(targets[0].model, step.work) for step in steps)
        if seconds > FEWEST_SECONDS_TO_GAIN and any(target.chooses_an_arithmetic(first.work) for target in targets):
            seconds = math.inf  # that choice is made for a whole job, and must not depend on the job's other calls
        count = count_steps(Call(steps, fenced=False), (self._tile,) * 3) if self._tile else len(steps)
        operands = first.views if len(usable) == 1 else first.outputs  # a large input is spread, and lies there already
        return count, seconds, sum(view.nbytes for view in operands) / min(target.budget for target in targets)

    def clear(self) -> None:
        with self._lock:
            self._planner, self._cached, self._cached_steps = None, {}, 0
            self._revision = self._devices.revision

    def _most_sliding_bytes(self, resident_bytes: int) -> int:
        """A matrix whose slices slide must be one tile. That needs one device, with ample room for all matrices."""
        device = self._slides_on
        if device is None or resident_bytes > device.budget // 2:
            return 0
        return min(device.largest_buffer, device.budget // 4)

    def _schedule(self, planner: Planner, program: Program, scalars: Scalars, only: int | None) -> Schedule:
        usual = None if only is None else self._cached.get((program, None))
        if usual and only is not None and planner.can_move(usual.schedule, only):
            return usual.schedule.moved_to(only)
        return best_schedule(planner, program, scalars, only)

    def _remember(self, key: tuple[Program, int | None], plan: CachedPlan) -> None:
        """The oldest plans make room, but one that was used again since its last turn goes to the back instead."""
        steps = len(plan.schedule.order)
        if steps > _CACHED_STEPS:
            return
        with self._lock:
            cached = self._cached
            while len(cached) >= _CACHED_PLANS or self._cached_steps + steps > _CACHED_STEPS:
                oldest = cached.pop(oldest_key := next(iter(cached)))
                if oldest.was_reused:
                    oldest.was_reused, cached[oldest_key] = False, oldest
                else:
                    self._cached_steps -= len(oldest.schedule.order)
            if cached.setdefault(key, plan) is plan:
                self._cached_steps += steps

    def _usual_planner(self, usable: list[int]) -> Planner:
        planner = self._planner
        if planner is None or usable != [index for index, target in enumerate(planner.targets) if target.model.tflops]:
            planner = self._planner = self._new_planner(usable, {})
        return planner

    def _new_planner(self, usable: list[int], limits: Limits) -> Planner:
        devices = self._devices
        needs_rates = callable(self._policy) or not (devices.are_alike or self._policy == "compute-units")
        machine = devices.machine() if needs_rates else devices.guessed_machine()
        models = [
            model if index in usable else replace(model, tflops={}) for index, model in enumerate(machine.devices)
        ]
        targets = [
            Target(
                model,
                limits.get(device.index) or device.budget,
                device.largest_buffer,
                partial(DeviceFootprint.of, device),
                devices.arithmetic,
            )
            for model, device in zip(models, devices.members, strict=True)
        ]
        return Planner(replace(machine, devices=tuple(models)), targets, self._policy, self._tile)
