"""Every term of the estimate earns its place.

For each there is a call, and the division that the planner takes for it if that term is zero. The planner's own
choice must be clearly faster than that in simulation. A term for which no such call can be found should go.
That for blocks which straddle tiles shows only in the long chains of test_several_devices.py, and that
for the leaves of other kinds only in LU.
"""

from dataclasses import replace

import pytest

import blasgraph as bg
from blasgraph import lazy
from blasgraph.scheduler.analysis.simulator import simulate
from blasgraph.scheduler.analysis.trials import best_schedule
from blasgraph.scheduler.machines.machine import DeviceModel
from blasgraph.scheduler.memory.lowering import lower
from blasgraph.scheduler.plan_and_trace import planned_job_of
from blasgraph.scheduler.planning.cost.targets import Target
from blasgraph.scheduler.planning.cut.division import Division
from blasgraph.scheduler.planning.planner import Planner

MACHINES = {name: bg.Machine.bundled(name) for name in bg.Machine.bundled_names()}
MACHINES["peers"] = replace(MACHINES["h100x8"], peer_gb_s=350)
MACHINES["one root"] = replace(MACHINES["h200x8"], devices=MACHINES["h200x8"].devices[:4], host_link_gb_s=100)
CPU = DeviceModel(
    name="CPU", compute_units=2, memory_gib=32, link_gb_s=10, tflops={"float64": 0.06}, shares_host_memory=True
)
MACHINES["cpu"] = bg.Machine(devices=(CPU,), host_copy_gb_s=10)

CALLS = {
    "two maps": lambda matrix, n, k: 2 * lazy.array(matrix(n, k)) + matrix(n, k),
    "gemm": lambda matrix, n, k: lazy.gemm(matrix(n, k), matrix(k, n), out=matrix(n, n)),
    "syrk": lambda matrix, n, k: lazy.syrk(matrix(n, k), uplo="lower", out=matrix(n, n)),
    "syr2k": lambda matrix, n, k: lazy.syr2k(matrix(n, k), matrix(n, k), uplo="lower", out=matrix(n, n)),
    "trsm": lambda matrix, n, k: lazy.trsm(matrix(n, n), matrix(n, k), uplo="lower", out=matrix(n, k)),
    "cholesky": lambda matrix, n, k: lazy.cholesky(matrix(n, n), uplo="lower", out=matrix(n, n)),
    "two gemms": lambda matrix, n, k: lazy.gemm(*[lazy.gemm(matrix(n, k), matrix(k, n))] * 2),
}


def planner_and_program(call, n, k, location, machine, gib):
    """Every matrix of the call lies at `location`, and each device may use so many GiB."""
    machine, op = MACHINES[machine], CALLS[call](lambda *shape: bg.placeholder(shape), n, k)
    program = planned_job_of(bg.plan(op, machine, tile=max(n, k), arithmetic="native")).schedule.program
    layouts = [
        each if each.location == "temporary" else each._replace(location=location, frame=None)
        for each in program.layouts
    ]
    targets = [Target.modelled(device, gib and int(gib * 2**30), "native") for device in machine.devices]
    return Planner(machine, targets, "throughput", None), program._replace(layouts=tuple(layouts))


def simulated_seconds(planner, program, divisions):
    schedule = planner.schedule(program, [], divisions=divisions)
    return simulate(schedule, lower(schedule, {}), planner.machine).seconds


# The case, and then for each of its calls the tile and the number of devices.
WITHOUT = {
    "processors": (
        ("two gemms", 12000, 12000, "computed", "peers", None),
        ((4096, 4096, 4096), 1),
        ((4096, 4096, 4096), 1),
    ),
    "first tiles": (("syr2k", 3000, 3000, "host", "peers", None), ((3000, 3000, 3000), 1)),
    "ramp": (("trsm", 12000, 8192, "pinned", "one root", None), ((3072, 2816, 3072), 2)),
    "no ramp if streaming": (("trsm", 16384, 5000, "host", "a100x4", 1), ((1536, 1792, 1536), 2)),
    "copies on a CPU": (("trsm", 3000, 256, "host", "cpu", None), ((1536, 256, 1536), 1)),
    "last download": (("cholesky", 1500, 1500, "host", "peers", None), ((1500, 1500, 1500), 1)),
    "launching leaves": (("trsm", 20000, 20000, "device", "peers", None), ((5120, 1280, 5120), 8)),
    "critical steps": (("cholesky", 6000, 6000, "computed", "rtx4090x2", None), ((1536, 1536, 1536), 2)),
    "critical hops": (("cholesky", 12000, 12000, "device", "a100x4", None), ((2432, 2432, 2432), 3)),
    "critical path alone": (("cholesky", 12000, 12000, "device", "a100x4", None), ((2432, 2432, 2432), 4)),
    "half the critical path": (("cholesky", 16384, 16384, "pinned", "h100x8", None), ((2816, 2816, 2816), 2)),
    "links": (("syrk", 16384, 16384, "pinned", "peers", None), ((4096, 4096, 4096), 5)),
    "steps after the last upload": (("syrk", 16384, 16384, "pinned", "peers", None), ((5504, 5504, 5504), 6)),
    "narrowest link": (("gemm", 3000, 1000, "pinned", "mixed", None), ((1536, 1536, 1000), 3)),
    "all links": (("syrk", 12000, 1000, "pinned", "one root", None), ((3072, 3072, 1000), 4)),
    "exchanges": (("gemm", 10000, 32768, "spread", "one root", None), ((5120, 5120, 2560), 4)),
    "uploads beside the relay": (
        ("two gemms", 8192, 1000, "pinned", "h100x8", None),
        ((2816, 2816, 1000), 3),
        ((4096, 4096, 4096), 4),
    ),
    "all links for the relay": (("gemm", 10000, 32768, "spread", "one root", None), ((5120, 5120, 2560), 4)),
    "first exchange": (
        ("two gemms", 20000, 1500, "spread", "a100x4", None),
        ((10112, 5056, 1500), 4),
        ((10112, 5056, 20000), 4),
    ),
    "local share": (("gemm", 4096, 4096, "spread", "one root", None), ((4096, 4096, 2048), 2)),
    "early sums in a chain": (
        ("two gemms", 5000, 1000, "spread", "a100x4", None),
        ((2560, 2560, 1000), 4),
        ((2560, 5000, 2560), 2),
    ),
    "uneven exchanges": (("gemm", 12000, 20000, "spread", "h100x8", None), ((4096, 4096, 4096), 8)),
    "packing what is received": (("trsm", 12000, 8192, "spread", "mixed", None), ((6000, 1024, 6000), 2)),
    "host copy": (("syrk", 6000, 1500, "host", "mixed", None), ((1024, 1024, 1500), 2)),
    "dispatch": (("trsm", 8192, 256, "spread", "rtx4090x2", None), ((8192, 256, 8192), 1)),
    "last step of a chain": (
        ("two gemms", 5000, 5000, "computed", "peers", None),
        ((5000, 5000, 2560), 2),
        ((2560, 5000, 2560), 2),
    ),
    "commands for steps": (
        ("two gemms", 6000, 256, "host", "rtx4090x2", 0.25),
        ((768, 768, 256), 2),
        ((1024, 1024, 1024), 2),
    ),
    "commands for copies": (("syr2k", 5000, 256, "host", "rtx4090x2", None), ((768, 768, 256), 2)),
    "commands for exchanges": (("cholesky", 6000, 6000, "spread", "rtx4090x2", 0.25), ((768, 768, 768), 2)),
    "commands for packs": (("syrk", 8192, 8192, "spread", "a100x4", None), ((1664, 1664, 1664), 4)),
    "dispatch never hidden": (("syr2k", 5000, 256, "host", "rtx4090x2", None), ((1024, 1024, 256), 2)),
    "commands behind others": (("syrk", 8192, 1500, "spread", "a100x4", None), ((1408, 1408, 1408), 4)),
    "mailboxes": (("trsm", 12000, 16384, "spread", "peers", None), ((6000, 3328, 6000), 5)),
    "few devices": (("cholesky", 20000, 5000, "computed", "peers", None), ((2944, 2944, 2944), 5)),
    "waking": (("gemm", 4096, 4096, "spread", "peers", None), ((4096, 4096, 1408), 3)),
    "holders are awake": (("syrk", 12000, 1000, "spread", "h100x8", None), ((12000, 12000, 1000), 1)),
    "late starts": (("cholesky", 20000, 20000, "pinned", "peers", None), ((4096, 4096, 4096), 4)),
    "full tiles of resident products": (("syrk", 32768, 20000, "spread", "h100x8", 8), ((4096, 4096, 4096), 6)),
    "second pass": (("syr2k", 8192, 8192, "host", "mixed", None), ((1664, 1664, 1664), 3)),
    "uploads again": (("gemm", 2048, 5000, "computed", "a100x4", 0.125), ((512, 512, 512), 1)),
    "the other triangle": (("syrk", 12000, 256, "pinned", "rtx4090x2", 1), ((1024, 1024, 256), 2)),
    "diagonal tiles move whole": (("cholesky", 2048, 2048, "host", "rtx4090x2", None), ((2048, 2048, 2048), 1)),
    "device arrays": (("two gemms", 1500, 1500, "device", "h100x8", 0.125), ((500, 768, 500), 3), ((512, 512, 512), 1)),
    "finished tiles passed on": (("cholesky", 12000, 12000, "device", "one root", 1), ((1792, 1792, 1792), 3)),
    "partial sums": (
        ("two gemms", 12000, 12000, "computed", "peers", None),
        ((12000, 12000, 1536), 8),
        ((12000, 12000, 1536), 8),
    ),
    "gathering from one device": (("gemm", 3000, 5000, "computed", "peers", None), ((3000, 3000, 2560), 2)),
    "unequal bands": (("cholesky", 12000, 1000, "spread", "mixed", None), ((3072, 3072, 3072), 3)),
    "gathering from other shares": (("gemm", 10000, 32768, "spread", "one root", None), ((5120, 10000, 5120), 2)),
}


@pytest.mark.parametrize("term", WITHOUT)
def test_a_call_is_planned_worse_without_the_term(term):
    case, *others = WITHOUT[term]
    planner, program = planner_and_program(*case)
    misled = [Division(tile, tuple(range(devices)), 0) for tile, devices in others]
    assert 1.03 * simulated_seconds(planner, program, ()) < simulated_seconds(planner, program, misled)


def test_maps_that_are_fused_into_one_call_get_their_trials():
    planner, program = planner_and_program("two maps", 18914, 18914, "pinned", "h100x8", None)
    tried = best_schedule(planner, program, []).divisions
    assert 1.03 * simulated_seconds(planner, program, tried) < simulated_seconds(planner, program, ())
