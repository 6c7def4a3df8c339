"""The devices that the tests run on, and ways to make life hard for the scheduler.

BLASGRAPH_TEST_DEVICES chooses them: a selection such as "gpu,cpu", repeated as often as a test needs; or
"sub-devices", for PoCL's CPU split 2:1:1. By default it is the first device, opened several times.
"""

import os
import random
import subprocess
import sys
import textwrap
import time
from functools import cache
from itertools import cycle, islice
from pathlib import Path

import numpy as np
import pyopencl as cl

import blasgraph as bg
from blasgraph.scheduler.runtime import copies, discovery
from blasgraph.scheduler.runtime.pool import BufferPool

ROOT = Path(__file__).parents[1]


@cache
def _chosen():
    choice = os.environ.get("BLASGRAPH_TEST_DEVICES", "0")
    if choice != "sub-devices":
        return discovery.select_devices(choice)
    pocl = next(device for device in discovery.find_devices() if "Portable" in device.platform.name)
    by = cl.device_partition_property
    return pocl.create_sub_devices([by.BY_COUNTS, 2, 1, 1, by.BY_COUNTS_LIST_END])


def devices(count):
    return list(islice(cycle(_chosen()), count))


@cache
def context(index):
    """One for each device. The tests share these, since a GPU takes long to open."""
    return cl.Context([devices(index + 1)[index]])


@cache
def queue(index):
    return cl.CommandQueue(context(index), devices(index + 1)[index])


def scheduler(count=1, **settings):
    """Shares go by compute units, so that even a CPU beside a GPU gets work."""
    settings.setdefault("policy", "compute-units")
    return bg.Scheduler([queue(index) for index in range(count)], **settings)


def machine(*units, tflops_per_unit=0.37, link_gb_s=50, host_copy_gb_s=34, memory_gib=140):
    from blasgraph.scheduler.machines.machine import DeviceModel

    models = [
        DeviceModel(
            name=f"GPU of {count}",
            compute_units=count,
            memory_gib=memory_gib,
            link_gb_s=link_gb_s,
            tflops=dict.fromkeys(("float32", "float64"), count * tflops_per_unit),
        )
        for count in units
    ]
    return bg.Machine(devices=tuple(models), host_copy_gb_s=host_copy_gb_s)


def run_python(program, timeout=120, **variables):
    """Run a program in a new process, which must end cleanly. Returns what it printed."""
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(ROOT), *sys.path])} | variables
    command = [sys.executable, "-c", textwrap.dedent(program)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=timeout, env=environment, check=False)
    assert done.returncode == 0, done.stderr
    return done.stdout


def poison_buffers(monkeypatch):
    take = BufferPool.take
    queues = {}

    def poisoned_take(pool, nbytes, budget):
        buffer = take(pool, nbytes, budget)
        if buffer.context not in queues:
            queues[buffer.context] = cl.CommandQueue(buffer.context, buffer.context.devices[0])
        cl.enqueue_fill_buffer(queues[buffer.context], buffer, np.uint32(0xFFFFFFFF), 0, nbytes).wait()
        return buffer

    monkeypatch.setattr(BufferPool, "take", poisoned_take)


def delay_copies(monkeypatch):
    copy, chance = copies.copy_with_host, random.Random(0)

    def delayed(*args, **kwargs):
        if chance.random() < 0.1:
            time.sleep(chance.random() * 0.002)
        return copy(*args, **kwargs)

    monkeypatch.setattr(copies, "copy_with_host", delayed)
