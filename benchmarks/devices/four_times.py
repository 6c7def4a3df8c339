"""Thin products and the cost of a command, on one device that is opened four times."""

import os
from functools import partial
from unittest import mock

import numpy as np
import pyopencl as cl
from harness.origin import first_device
from harness.run import duration

import blasgraph as bg
from blasgraph.scheduler.planning.cost import hardware
from devices.prediction import PREDICTED

PASSES = 10


def passes(a, x):
    for _ in range(PASSES):
        x = a.T @ (a @ x)
    return x


def operands(scheduler, n, columns):
    """Every product of these is x again."""
    a = scheduler.put(np.full((n, 1), 1 / n)) * scheduler.put(np.ones((1, n)))
    return a, scheduler.put(np.ones((n, columns)))


def thin_loop(run):
    device, n, columns = first_device(run.ours.scheduler), 40000, 64
    alone, _ = _timed_loop(run, [device], run.side(n), columns)
    for case in run.cases(exchange=["auto", "direct"], n=n, columns=columns):
        with mock.patch.dict(os.environ, BLASGRAPH_EXCHANGE=case["exchange"]):
            seconds, figures = _timed_loop(run, [device] * 4, run.side(n), columns)
        if case["exchange"] == "direct":  # the simulator would choose the relay here
            del figures[PREDICTED]
        run.record(case, {"Of the time alone": seconds / alone} | figures, seconds)


def _timed_loop(run, devices, n, columns):
    with bg.Scheduler(devices) as scheduler:
        a, x = operands(scheduler, n, columns)
        np.testing.assert_allclose(passes(a, x).get(), 1, rtol=1e-9)
        seconds = run.median(lambda: (passes(a, x), scheduler.wait()))
        with scheduler.record() as recording:
            _ = passes(a, x)
        trace = recording.trace
        return seconds, {
            "Devices with steps": len({span.device for span in trace.spans if span.is_step}),
            "Exchanged in a pass": f"{(trace.bytes_exchanged + trace.bytes_relayed) / PASSES / 1e6:.0f} MB",
            PREDICTED: trace.plan.simulate().makespan / seconds,
        }


def command_cost(run):
    """A job's whole time over its commands. Its steps are so short that the host is the limit, and the devices share
    a context, since a GPU is slow to switch between several. A job that copies large arrays takes many threads."""
    context = cl.Context([first_device(run.ours.scheduler)])
    for case in run.cases(threads=["one", "several"], exchange=["direct", "relay"]):
        with mock.patch.dict(os.environ, BLASGRAPH_EXCHANGE=case["exchange"]):
            scheduler = bg.Scheduler([cl.CommandQueue(context)] * 4, tile=run.side(256), arithmetic="native")
        with scheduler, mock.patch.object(hardware, "shares_one_thread", return_value=case["threads"] == "one"):
            op = passes(*map(bg.lazy.array, operands(scheduler, run.side(1024), 8)))
            seconds = run.median(partial(scheduler.run, op))
            commands = len(scheduler.submit(op).trace.spans)
        run.record(case, {"Commands": commands, "Time for each": duration(seconds / commands)}, seconds)
