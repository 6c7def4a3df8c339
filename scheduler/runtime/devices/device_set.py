"""A scheduler's devices as a whole: which still work, and how fast they are."""

import warnings
from collections.abc import Mapping, Sequence

from blasgraph.decompose.view import DType
from blasgraph.kernels import RESIDUE_FAMILY, forced_family
from blasgraph.scheduler.machines.machine import Machine, real_precision
from blasgraph.scheduler.planning.targets import Arithmetic
from blasgraph.scheduler.runtime.devices.device import Device, DeviceFaultError
from blasgraph.scheduler.runtime.devices.rates import (
    TYPICAL_HOST_COPY_GB_S,
    LinkRates,
    Measure,
    RateStore,
    host_memory_gib,
)


class DeviceSet:
    def __init__(
        self,
        devices: Sequence[Device],
        measure: Measure,
        arithmetic: Arithmetic = "native",
        link_rates: LinkRates | None = None,
    ) -> None:
        self.members = devices
        self.arithmetic: Arithmetic = (
            "residue" if arithmetic == "auto" and forced_family() == RESIDUE_FAMILY else arithmetic
        )
        self.revision = 0
        """Goes up whenever cached plans become invalid, as when a device is retired or its rates change."""
        self.retired: set[int] = set()
        self._rates = RateStore(measure, link_rates)
        self._machine: Machine | None = None

    @property
    def are_alike(self) -> bool:
        return len({device.model_name for device in self.members}) == 1

    @property
    def are_all_retired(self) -> bool:
        return len(self.retired) == len(self.members)

    def machine(self, *, afresh: bool = False) -> Machine:
        """The devices with their measured rates. `afresh` measures them again."""
        machine = None if afresh else self._machine
        if machine is None:
            machine = self._machine = self._rates.machine(self.members, afresh=afresh)
            self.revision += afresh
        return machine

    def guessed_machine(self) -> Machine:
        guesses = tuple(device.guess_model() for device in self.members)
        return Machine(devices=guesses, host_copy_gb_s=TYPICAL_HOST_COPY_GB_S, host_memory_gib=host_memory_gib())

    def has_rates(self, device: int) -> bool:
        return self._rates.knows(self.members[device])

    def note_achieved(self, device: int, rates: Mapping[str, float]) -> None:
        """Takes the rates that a job has reached, which replace measured ones that were far too low."""
        if self._rates.correct(self.members[device], rates) and self._machine is not None:
            self._machine = None
            self.revision += 1

    def families(self, dtype: DType) -> list[str | None]:
        """The name of each device's kernel family, or None where it cannot compute in this precision."""
        return [self._family(device, dtype) for device in self.members]

    def note_fault(self, fault: DeviceFaultError) -> None:
        """Retires the device, unless it only ran out of memory: the next job may find enough."""
        if not fault.out_of_memory and fault.device.failure is None:
            fault.device.failure = str(fault)
            self.retired.add(fault.device.index)
            self.revision += 1
            warnings.warn(f"{fault}. It will not be used again.", RuntimeWarning, stacklevel=1)

    def _family(self, device: Device, dtype: DType) -> str | None:
        if device.failure or real_precision(dtype) not in device.precisions:
            return None
        try:
            device.footprint(dtype)
            if self.arithmetic == "residue" and device.residue_footprint(dtype):
                return RESIDUE_FAMILY
        except DeviceFaultError as fault:
            self.note_fault(fault)
            return None
        return device.kernels(dtype).family
