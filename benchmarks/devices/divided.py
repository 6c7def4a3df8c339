"""What it costs to divide work among devices that gain little or nothing by it."""

import os
import statistics
import time
from typing import NamedTuple
from unittest import mock

import numpy as np
import pyopencl as cl
from harness.origin import first_device, opencl_devices

import blasgraph as bg
from devices.prediction import PREDICTED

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


def with_cpu(run):
    for case in run.calls("gemm", 16384, "ordinary"):
        alone = run.seconds(case)
        with run.variant(devices="all") as ours:
            seconds = run.seconds(case, ours)
        run.record(case, {"Of the time without the CPU": seconds / alone}, seconds)


def opened_twice(run):
    device, n = first_device(run.ours.scheduler), 12000

    def chain(devices, way="auto"):
        with mock.patch.dict(os.environ, BLASGRAPH_EXCHANGE=way), bg.Scheduler(devices, arithmetic="native") as ours:
            return squarings(ours, run.side(n), 10)

    alone = chain([device])
    ways = {
        "peer copies": ([device] * 2, "direct"),
        "the relay": ([device] * 2, "relay"),
        "copies in one context": ([cl.CommandQueue(cl.Context([device]))] * 2, "direct"),
    }
    for case in run.cases(way=list(ways), n=n):
        devices, way = ways[case["way"]]
        twice = chain(devices, way)
        check_against(alone, twice)
        if way == "direct" and not twice.is_direct:
            print(f"skipped {case['way']}: no tile went that way")
            continue
        figures = {"Of the time alone": twice.measured / alone.measured}
        if way == "relay":  # the simulator would choose that here
            figures[PREDICTED] = twice.simulated / twice.measured
        run.record(case, figures, twice.measured)


def sub_devices(run):
    cpu = next((device for device in opencl_devices() if "Portable" in device.platform.name), None)
    if cpu is None or cpu.max_compute_units < 2:
        raise RuntimeError("this group needs PoCL and several cores")
    units = max(1, cpu.max_compute_units // SUB_DEVICES)
    parts = cpu.create_sub_devices([cl.device_partition_property.EQUALLY, units])

    def record(case, undivided, measured, simulated):
        run.record(case, {"Of the undivided speed": undivided / measured, PREDICTED: simulated / measured}, measured)

    with run.variant(devices=[cpu]) as whole, run.variant(devices=parts) as divided:
        for case in run.calls(["gemm", "syrk", "trsm"], 5000, "ordinary"):
            seconds = run.seconds(case, whole), run.seconds(case, divided)
            record(case, *seconds, run.plan(case, divided).simulate().makespan)
        for case in run.calls("a chain", 5000, "resident"):
            alone, split = (squarings(ours.scheduler, run.side(case["n"]), 3, repeats=2) for ours in (whole, divided))
            check_against(alone, split)
            record(case, alone.measured, split.measured, split.simulated)
