"""A scheduler's devices as a whole: which still work, how fast they are, and the plans made for them."""

import threading
import warnings
import weakref
from collections import OrderedDict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from numpy.typing import NDArray

from blasgraph.decompose.program import Program
from blasgraph.decompose.step import DType, Scalars
from blasgraph.scheduler.errors import DeviceError
from blasgraph.scheduler.machines.machine import Machine, real_precision
from blasgraph.scheduler.memory.commands import CommandList, Holding
from blasgraph.scheduler.memory.lowering import lower
from blasgraph.scheduler.planning.planner import Planner, Schedule
from blasgraph.scheduler.planning.policies import Policy
from blasgraph.scheduler.planning.targets import Target
from blasgraph.scheduler.runtime.device import Device, DeviceFaultError
from blasgraph.scheduler.runtime.resident import Resident

_CACHED_PLANS, _CACHED_STEPS = 256, 50_000
_TYPICAL_HOST_COPY_GB_S = 30.0


@dataclass(eq=False)
class CachedPlan:
    schedule: Schedule
    _last: tuple[object, CommandList] | None = None

    def commands(
        self, holdings: Mapping[str, list[Holding]], blank: set[str], check: Callable[[], None]
    ) -> CommandList:
        """The last list serves again if the resident tiles lie as they did then, as they do in a loop."""
        last = self._last
        if last is None or last[0] != (holdings, blank):
            last = self._last = (holdings, blank), lower(self.schedule, holdings, blank, check)
        return last[1]


class Fleet:
    def __init__(
        self,
        devices: Sequence[Device],
        policy: Policy,
        tile: int | None,
        measure: Callable[[Sequence[Device]], Machine],
    ) -> None:
        self.devices, self._policy, self._tile, self._measure = devices, policy, tile, measure
        self._lock = threading.Lock()
        self._planner: Planner | None = None
        self._plans: OrderedDict[tuple[Program, int | None], CachedPlan] = OrderedDict()
        self._planned_steps = 0
        self._residents: weakref.WeakSet[Resident] = weakref.WeakSet()

    @cached_property
    def machine(self) -> Machine:
        return self._measure(self.devices)

    def families(self, dtype: DType) -> list[str | None]:
        def family(device: Device) -> str | None:
            if device.failure or real_precision(dtype) not in device.precisions:
                return None
            try:
                device.footprint(dtype)
            except DeviceFaultError as fault:
                self.retire(fault)
                return None
            return device.kernels(dtype).family

        return [family(device) for device in self.devices]

    def new_resident(self, array: NDArray[Any], *, blank: bool) -> Resident:
        resident = Resident(array, self.devices, blank=blank)
        with self._lock:
            self._residents.add(resident)
        return resident

    def residents(self) -> list[Resident]:
        with self._lock:
            return list(self._residents)

    def owns(self, resident: Resident) -> bool:
        return resident in self._residents

    def plan(
        self, program: Program, scalars: Scalars, only: int | None = None, budgets: Mapping[int, int] | None = None
    ) -> CachedPlan:
        """Plan on the devices that still work, with `budgets` in place of their own where given."""
        while True:
            if all(device.failure for device in self.devices):
                raise DeviceError(f"no device is left: {'; '.join(str(device.failure) for device in self.devices)}")
            if only is not None and self.devices[only].failure:
                only = None
            try:
                if budgets:
                    return CachedPlan(self._new_planner(budgets).schedule(program, scalars, only))
                return self._cached_plan(program, scalars, only)
            except DeviceFaultError as fault:
                self.retire(fault)

    def retire(self, fault: DeviceFaultError) -> None:
        """Plan no more steps for a device. Its tiles are left alone, since another job may be using them."""
        if fault.device.failure is None:
            fault.device.failure = str(fault)
            self.forget_plans()
            fault.device.pool.clear()
            warnings.warn(f"{fault}. It will not be used again.", RuntimeWarning, stacklevel=1)

    def forget_plans(self) -> None:
        with self._lock:
            self._planner, self._planned_steps = None, 0
            self._plans.clear()

    def close(self) -> None:
        self.forget_plans()
        for resident in self.residents():
            resident.release()
        for device in self.devices:
            device.close()

    def _cached_plan(self, program: Program, scalars: Scalars, only: int | None) -> CachedPlan:
        key = program, only
        with self._lock:
            if plan := self._plans.get(key):
                self._plans.move_to_end(key)
                return plan
            planner = self._planner
        if planner is None:
            planner = self._planner = self._new_planner({})
        plan = CachedPlan(planner.schedule(program, scalars, only))
        team = [(self.devices[index], plan.schedule.targets[index]) for index in plan.schedule.team]
        if any(device.failure or device.budget < target.budget for device, target in team):  # by another thread
            self.forget_plans()
        elif not callable(self._policy):  # a caller's function need not give the same answer twice
            self._remember(key, plan)
        return plan

    def _remember(self, key: tuple[Program, int | None], plan: CachedPlan) -> None:
        with self._lock:
            if key not in self._plans:
                self._plans[key] = plan
                self._planned_steps += len(plan.schedule.order)
            while len(self._plans) > _CACHED_PLANS or self._planned_steps > _CACHED_STEPS:
                self._planned_steps -= len(self._plans.popitem(last=False)[1].schedule.order)

    def _new_planner(self, budgets: Mapping[int, int]) -> Planner:
        alike = len({device.model_name for device in self.devices}) == 1
        if callable(self._policy) or not (alike or self._policy == "compute-units"):
            machine = self.machine
        else:
            guesses = tuple(device.guess_model() for device in self.devices)
            machine = Machine(devices=guesses, host_copy_gb_s=_TYPICAL_HOST_COPY_GB_S)
        models = [
            replace(model, tflops={}) if device.failure else model
            for model, device in zip(machine.devices, self.devices, strict=True)
        ]
        targets = [
            Target(model, budgets.get(device.index, device.budget), device.largest_buffer, device.footprint)
            for model, device in zip(models, self.devices, strict=True)
        ]
        return Planner(replace(machine, devices=tuple(models)), targets, self._policy, self._tile)
