"""The rates of each model of device: measured once, kept in the user's cache, and raised when a job beats them."""

import json
import logging
import threading
from collections.abc import Callable, Mapping, Sequence

from blasgraph.kernels import cache_directory, write_atomically
from blasgraph.scheduler.errors import DeviceError
from blasgraph.scheduler.machines.machine import Machine
from blasgraph.scheduler.runtime.devices.device import Device

Rates = dict[str, float]
"""TFLOP/s for each compute unit in "float32" and "float64"; "link_gb_s"; and "host_copy_gb_s"."""

Measure = Callable[[Device], Rates]

RATES_FILE = "rates-1.json"

_KEYS = ("float32", "float64", "link_gb_s", "host_copy_gb_s")
_GUESSED_HOST_COPY_GB_S = 10.0
_CLEARLY_FASTER = 1.5
"""Less than this may be noise, or data that is mostly zeros, which a GPU multiplies at a higher clock."""

_log = logging.getLogger(__name__)
_measuring = threading.Lock()


class RateStore:
    """Rates are kept per compute unit, so sub-devices and equal models share one measurement."""

    def __init__(self, measure: Measure) -> None:
        self._measure = measure
        self._known: dict[str, Rates] | None = None

    def machine(self, devices: Sequence[Device], *, afresh: bool = False) -> Machine:
        """Measures the models that are not known yet, or with `afresh` all of them."""
        with _measuring:
            self._known = known = (self._known or {}) | _load()
            for name, device in {device.model_name: device for device in devices}.items():
                if afresh or name not in known:
                    try:
                        known[name] = self._measure(device)
                    except DeviceError as error:  # a job will find out too, and deal with it
                        _log.warning("%s could not be measured: %s", device.name, error)
                    else:
                        _store(known)
        rates = [known.get(device.model_name) for device in devices]
        models = tuple(
            device.model(rate, rate["link_gb_s"]) if rate else device.guess_model()
            for device, rate in zip(devices, rates, strict=True)
        )
        host_copy = max((rate["host_copy_gb_s"] for rate in rates if rate), default=_GUESSED_HOST_COPY_GB_S)
        return Machine(devices=models, host_copy_gb_s=host_copy, source="measured" if all(rates) else "partly guessed")

    def knows(self, device: Device) -> bool:
        if self._known is None:
            self._known = _load()
        return device.model_name in self._known

    def correct(self, device: Device, achieved: Mapping[str, float]) -> bool:
        """Raise the rates that a real job has clearly beaten, and say whether there were any.

        Other programs can only slow a measurement down, and no job can beat the true rates.
        """
        rates = (self._known or {}).get(device.model_name, {})
        beaten = {key: achieved[key] for key, rate in rates.items() if achieved.get(key, 0) > _CLEARLY_FASTER * rate}
        if beaten:
            rates.update(beaten)
            _store(_load() | {device.model_name: rates})
        return bool(beaten)


def _load() -> dict[str, Rates]:
    path = cache_directory() / RATES_FILE
    try:
        stored = {
            name: {key: float(rates[key]) for key in _KEYS} for name, rates in json.loads(path.read_bytes()).items()
        }
        if not all(0 < rate < 1e12 for rates in stored.values() for rate in rates.values()):
            raise ValueError("a rate is out of range")
    except (FileNotFoundError, NotADirectoryError):
        return {}
    except (OSError, ValueError, TypeError, KeyError, AttributeError) as error:
        _log.warning("ignoring the damaged cache file %s: %r", path, error)
        return {}
    return stored


def _store(rates: dict[str, Rates]) -> None:
    try:
        write_atomically(cache_directory() / RATES_FILE, json.dumps(rates, indent=1).encode())
    except OSError as error:
        _log.warning("cannot write to the cache, so the next process will measure the devices again: %s", error)
