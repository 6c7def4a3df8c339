"""Groups for suite.py that divide one piece of hardware, so that what the division costs shows against the whole."""

import os
import statistics
import time
from typing import NamedTuple
from unittest import mock

import numpy as np
import pyopencl as cl

import blasgraph as bg
from blasgraph.bench.ours import Blasgraph
from blasgraph.scheduler.runtime.devices.discovery import find_devices, select_devices
from blasgraph.scheduler.units import format_seconds

SUB_DEVICES = 8


class ChainResult(NamedTuple):
    """The seconds are for one product."""

    measured: float
    simulated: float
    is_direct: bool
    values: np.ndarray


def squarings(scheduler, n, count, repeats=3):
    """x = x x on resident matrices, as a loop of jobs with one wait at the end."""
    start = np.random.default_rng(0).uniform(-1, 1, (n, n))
    start *= np.sqrt(3 / n)  # its largest eigenvalues are about 1, so that its powers neither vanish nor overflow
    first = bg.gemm(*[scheduler.put(start)] * 2)
    buffers, times = [scheduler.zeros((n, n)) for _ in range(2)], []
    for _ in range(1 + repeats):
        began, source = time.perf_counter(), first
        for number in range(count):
            job = scheduler.submit(bg.lazy.gemm(source, source, out=buffers[number % 2]))
            source = buffers[number % 2]
        job.result()
        times.append((time.perf_counter() - began) / count)
    simulated = job.trace.plan.simulate().makespan
    return ChainResult(statistics.median(times[1:]), simulated, bool(job.trace.bytes_exchanged), source.get())


def check_against(whole, divided):
    error = np.abs(divided.values - whole.values).max() / np.abs(whole.values).max()
    if not error < 1e-9:
        raise AssertionError(f"the chain differs from that on the whole device by {error:.1e}")


def record_prediction(suite, label, simulated, measured):
    suite.prediction(f"{label}: simulated time over measured time", simulated, measured, 0.2)


def opened_twice(suite):
    """Ten resident squarings on the device opened twice, by each way of exchange, in native arithmetic"""
    device, n = select_devices(suite.options.devices)[0], suite.case("gemm", 12000).n

    def chain(devices, way="auto"):
        with mock.patch.dict(os.environ, BLASGRAPH_EXCHANGE=way), bg.Scheduler(devices, arithmetic="native") as ours:
            return squarings(ours, n, 10)

    alone, context = chain([device]), cl.Context([device])
    ways = {
        "peer copies": ([device] * 2, "auto"),
        "the relay": ([device] * 2, "relay"),
        "copies in one context": ([cl.CommandQueue(context)] * 2, "auto"),
    }
    for name, (devices, way) in ways.items():
        twice = chain(devices, way)
        check_against(alone, twice)
        if way == "auto" and not twice.is_direct:
            print(f"skipped {name}: no tile went that way")
            continue
        detail = f"{format_seconds(twice.measured)} vs {format_seconds(alone.measured)}"
        suite.figure(f"time by {name} over time alone", twice.measured / alone.measured, at_most=1.25, detail=detail)
        record_prediction(suite, name, twice.simulated, twice.measured)


def sub_devices(suite):
    """PoCL's CPU as eight sub-devices: speed over that of the undivided CPU"""
    cpu = next((device for device in find_devices() if "Portable" in device.platform.name), None)
    if cpu is None or cpu.max_compute_units < 2:
        print("skipped: it needs PoCL and several cores")
        return
    units = max(1, cpu.max_compute_units // SUB_DEVICES)
    parts = cpu.create_sub_devices([cl.device_partition_property.EQUALLY, units])
    cases = [suite.case(routine, 5000) for routine in ("gemm", "syrk", "trsm")]
    with bg.Scheduler([cpu]) as scheduler:
        undivided = [suite.seconds(case, "ordinary", Blasgraph(scheduler)) for case in cases]
        whole = squarings(scheduler, cases[0].n, 3, repeats=2)
    with bg.Scheduler(parts) as scheduler:
        for case, seconds in zip(cases, undivided, strict=True):
            measured = suite.seconds(case, "ordinary", Blasgraph(scheduler))
            suite.figure(f"{case.routine} on {len(parts)} sub-devices", seconds / measured, 0.85)
            plan = suite.plan(case, "ordinary", Blasgraph(scheduler))
            record_prediction(suite, case.routine, plan.simulate().makespan, measured)
        divided = squarings(scheduler, cases[0].n, 3, repeats=2)
    check_against(whole, divided)
    suite.figure(f"a chain on {len(parts)} sub-devices", whole.measured / divided.measured, 0.85)
    record_prediction(suite, "a chain", divided.simulated, divided.measured)
