"""Measures each model of device by running small jobs on it, and remembers the figures in the user's cache."""

import json
import logging
import statistics
import threading
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from blasgraph import lazy
from blasgraph.frontend.binding import Binding
from blasgraph.frontend.op import Op
from blasgraph.frontend.tasks import make_task
from blasgraph.kernels import cache_directory, write_atomically
from blasgraph.scheduler.analysis.trace import Span, Trace
from blasgraph.scheduler.errors import DeviceError
from blasgraph.scheduler.machines.machine import Machine
from blasgraph.scheduler.runtime.device import Device
from blasgraph.scheduler.runtime.engine import Engine
from blasgraph.scheduler.runtime.fleet import Fleet
from blasgraph.scheduler.runtime.pinned import allocate_pinned
from blasgraph.scheduler.units import MiB

_FILE = "rates-1.json"
_KEYS = ("float32", "float64", "link_gb_s", "host_copy_gb_s")
_LONG_ENOUGH_SECONDS = 0.02
_HOST_COPY_RUNS = 6
_SIDES = (512, 1024, 2048, 4096)
_COPIED_COLS = 4 * _SIDES[-1]

_log = logging.getLogger(__name__)
_lock = threading.Lock()
_known: dict[str, dict[str, float]] = {}


def measure_machine(devices: Sequence[Device], *, afresh: bool = False) -> Machine:
    """Rates are kept per compute unit, so sub-devices and equal models share one measurement.

    Those taken while other programs were busy are too low. `afresh` replaces what is kept for these devices.
    """
    outdated = {device.model_name for device in devices if afresh}
    with _lock:
        stored = {name: rates for name, rates in (_load() | _known).items() if name not in outdated}
        for device in devices:
            if device.model_name not in stored:
                try:
                    stored[device.model_name] = _known[device.model_name] = _measure(device)
                except DeviceError as error:  # a job will find out too, and retire it
                    _log.warning("%s could not be measured: %s", device.name, error)
                else:
                    _store(stored)
    rates = [stored.get(device.model_name) for device in devices]
    models = tuple(
        device.model(rate, rate["link_gb_s"]) if rate else device.guess_model()
        for device, rate in zip(devices, rates, strict=True)
    )
    host_copy = max((rate["host_copy_gb_s"] for rate in rates if rate), default=10.0)
    return Machine(devices=models, host_copy_gb_s=host_copy, source="measured" if all(rates) else "partly guessed")


def _load() -> dict[str, dict[str, float]]:
    path = cache_directory() / _FILE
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


def _store(rates: dict[str, dict[str, float]]) -> None:
    try:
        write_atomically(cache_directory() / _FILE, json.dumps(rates, indent=1).encode())
    except OSError as error:
        _log.warning("cannot write to the cache, so the next process will measure the devices again: %s", error)


def _measure(device: Device) -> dict[str, float]:
    probe = _Probe(device)
    try:
        tflops = {name: probe.tflops(name) / device.compute_units for name in device.precisions}
        link, host_copy = probe.link_gb_s(), probe.host_copy_gb_s()
    finally:
        probe.engine.close()
    return {"float64": tflops["float32"]} | tflops | {"link_gb_s": link, "host_copy_gb_s": host_copy}


class _Probe:
    """A private engine on the device, so that the caller's jobs, tile and memory limit play no part.

    It runs only packed products, so it builds no kernels that a first job would not have built anyway.
    """

    def __init__(self, device: Device) -> None:
        twin = Device(0, device.handle, None, device.memory // 4)
        self._copied_rows = 512 if device.shares_host_memory else 16384
        self.engine = Engine(Fleet([twin], "compute-units", _SIDES[-1], measure_machine), progress=None)

    def tflops(self, precision: str) -> float:
        for side in _SIDES:
            factor = _random_matrix(side, side, precision)
            op = lazy.gemm(factor, factor)
            seconds = min(sum(_seconds(span) for span in self._trace(op).spans if span.is_step) for _ in range(2))
            if seconds > _LONG_ENOUGH_SECONDS:
                break
        return 2 * side**3 / seconds / 1e12

    def link_gb_s(self) -> float:
        """For tiles of a wider array, with both directions in use. One contiguous copy alone would be faster."""
        pinned = allocate_pinned(self.engine.fleet.devices[0].queues["upload"], 128 * MiB).view(np.float32)
        pinned[:] = 0
        op = _thin_update(pinned.reshape(-1, _COPIED_COLS))
        return max(_rate_of_largest_transfers(self._trace(op)) for _ in range(3)) / 1e9

    def host_copy_gb_s(self) -> float:
        """From end to end, in both directions together. The best run counts, since other programs only slow it."""
        self.engine.pin_staging()
        ordinary = np.zeros((self._copied_rows, _COPIED_COLS), np.float32)
        op = _thin_update(ordinary)
        return 2 * ordinary.nbytes / min(self._trace(op).makespan for _ in range(_HOST_COPY_RUNS)) / 1e9

    def _trace(self, op: Op) -> Trace:
        task = make_task(Binding([op]), self.engine.fleet, lambda operand: operand, single=True)
        return self.engine.submit(task).trace


def _random_matrix(rows: int, cols: int, dtype: DTypeLike) -> NDArray[Any]:
    """Windows on one random vector: zeros would run faster than real data, and random matrices are slow to make."""
    values = np.random.default_rng(0).uniform(-1, 1, rows + cols - 1).astype(dtype)
    return np.lib.stride_tricks.sliding_window_view(values, cols)


def _thin_update(c: NDArray[Any]) -> Op:
    """An op that does little but move `c` to the device and back."""
    rows, cols = c.shape
    return lazy.gemm(_random_matrix(rows, 32, c.dtype), _random_matrix(32, cols, c.dtype), beta=1, out=c)


def _rate_of_largest_transfers(trace: Trace) -> float:
    """In bytes a second. The thin factors are left out, since their spans are mostly the host's work."""
    largest = max(span.nbytes for span in trace.spans)
    return largest / statistics.median(_seconds(span) for span in trace.spans if span.nbytes == largest)


def _seconds(span: Span) -> float:
    return max(1e-9, span.end - span.start)
