"""Advice must fit the plan: following it makes the job faster, and what is done already is not advised."""

import re
from dataclasses import replace

import numpy as np
import pytest

import blasgraph as bg
from blasgraph.scheduler.runtime.devices.device_set import DeviceSet
from tests.report import jobs
from tests.support import rig

H200 = bg.Machine.bundled("h200")
SLOW_LINKS = jobs.machine(2, link_gb_s=2)


def simulated(n=16384, machine=H200, inputs="pinned", out="pinned", **settings):
    a, b, c = (
        bg.placeholder((n, n), pinned=place == "pinned", resident=place == "resident")
        for place in (inputs, inputs, out)
    )
    return bg.plan(bg.lazy.gemm(a, b, out=c), machine, **settings).simulate()


RESIDENT = {"inputs": "resident", "out": "resident"}

CASES = {
    "use pinned arrays (Scheduler.pin or empty_pinned), for out too": (
        {"n": 8192, "inputs": "host", "out": "host"},
        {"inputs": "pinned", "out": "pinned"},
    ),
    "pass a pinned array as out": ({"machine": jobs.machine(2, host_copy_gb_s=3), "out": "host"}, {"out": "pinned"}),
    "keep matrices on the devices": ({"machine": jobs.machine(1, link_gb_s=2)}, RESIDENT),
    "raise memory_limit, which forces": (
        {"machine": jobs.machine(1, link_gb_s=5), "tile": 4096, "memory_limit": "1 GiB"},
        {"memory_limit": None},
    ),
    "raise memory_limit, which keeps": ({"n": 2048, "memory_limit": "8 MiB"}, {"memory_limit": None}),
    "peer copies": ({"machine": SLOW_LINKS, "tile": 8192, **RESIDENT}, {"machine": replace(SLOW_LINKS, peer_gb_s=99)}),
    "use one device": ({"machine": SLOW_LINKS, "tile": 8192, **RESIDENT}, {"machine": jobs.machine(1, link_gb_s=2)}),
    "use a larger tile": ({"n": 1024, "tile": 256}, {"tile": 1024}),
    "use tile=12288": ({"n": 49152, "tile": 24576}, {"tile": 12288}),
    'use arithmetic="auto"': ({"n": 32768, "tile": 8192, "arithmetic": "native"}, {"arithmetic": "auto"}),
    "more or faster devices": ({"n": 32768, "tile": 8192}, {"machine": replace(H200, devices=H200.devices * 2)}),
}
"""The advice, the settings that get it, and the changes that follow it."""


@pytest.mark.parametrize("advice", CASES)
def test_following_the_advice_helps_and_ends_it(advice):
    settings, changes = CASES[advice]
    before, after = simulated(**settings), simulated(**settings | changes)
    assert advice in before.bottleneck
    assert after.makespan < 0.85 * before.makespan
    assert advice not in after.bottleneck or advice == "more or faster devices"


@pytest.mark.parametrize(
    ("settings", "misfit"),
    [
        ({"n": 8192, "machine": bg.Machine.bundled("h200x8"), **RESIDENT}, "Scheduler.put|pinned|memory_limit|tile"),
        ({"machine": jobs.machine(1, link_gb_s=2)}, "memory_limit|pinned|one job|device\\b|tile"),
        ({"machine": jobs.machine(1, link_gb_s=2, memory_gib=4)}, "Scheduler.put|memory_limit"),
        ({"n": 8192, "inputs": "host"}, "for out"),
        ({"n": 49152, "tile": 24576}, "devices"),
        ({"n": 8}, "tile|device|job,"),
    ],
)
def test_what_cannot_help_is_not_advised(settings, misfit):
    assert not re.search(misfit, simulated(**settings).bottleneck.partition(", so ")[2])


def test_a_loop_through_the_host_is_told_to_chain_its_ops(monkeypatch):
    monkeypatch.setattr(DeviceSet, "machine", lambda _: jobs.machine(1, link_gb_s=1e-9))
    x, y = np.eye(16), np.eye(16)
    with rig.scheduler() as scheduler:
        with scheduler.record() as independent:
            for _ in range(3):
                bg.gemm(x, x, out=y)
        with scheduler.record() as dependent:
            for _ in range(3):
                bg.gemm(x, x, out=y)
                x, y = y, x
        assert "chain the ops" in dependent.trace.bottleneck
        assert "chain the ops" not in independent.trace.bottleneck
