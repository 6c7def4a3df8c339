"""The cases that suite.py runs, and their targets. A group's docstring is its title."""

import os
import statistics
import time
from unittest import mock

from algebra import ALGEBRA_GROUPS
from cholesky import cholesky, cholesky_residuals
from loops import bare_launch, compare_chains
from residue_groups import RESIDUE_GROUPS
from several_devices import opened_twice, sub_devices
from stacks import stacks

from blasgraph.bench.case import HERMITIAN
from blasgraph.scheduler.runtime.devices.discovery import select_devices
from blasgraph.scheduler.units import GiB, format_bytes, format_seconds

MAIN = "gemm", "syrk", "trsm"
REAL = "gemm", "symm", "syrk", "syr2k", "trmm", "trsm"
HOST_PEERS = "pytorch", "cublasxt"


def host(suite):
    """Ordinary arrays in and out"""
    for routine in MAIN:
        suite.compare(suite.case(routine, 16384), "ordinary", HOST_PEERS, 4 if routine == "gemm" else 3, blocks=[8192])
    suite.compare(suite.case("gemm", 16384, "float32"), "ordinary", HOST_PEERS, 2, blocks=[8192])


def ragged(suite):
    """Ordinary arrays of a size that no tile divides"""
    for dtype, target in ("float64", 3), ("float32", 2):
        suite.compare(suite.case("gemm", 16002, dtype), "ordinary", HOST_PEERS, target, blocks=[8192])


def new(suite):
    """Into a new array"""
    case = suite.case("gemm", 16384)
    existing, fresh = suite.seconds(case, "ordinary"), suite.compare(case, "new", ["pytorch"])
    suite.figure("speed into a new array over speed into an existing one", existing / fresh, 0.85)


def routines(suite):
    """The other real routines, on ordinary arrays"""
    for routine in "symm", "syr2k", "trmm":
        suite.compare(suite.case(routine, 16384), "ordinary", ["cublasxt"], 3, blocks=[8192])
    suite.compare(suite.case("gemmt", 16384), "ordinary", ["pytorch"])


def hermitian(suite):
    """The Hermitian routines, on ordinary arrays"""
    for routine in HERMITIAN:
        suite.compare(suite.case(routine, 16384, "complex128"), "ordinary", ["cublasxt"], 3, blocks=[8192])


def medium(suite):
    """Medium sizes, on ordinary arrays"""
    for size in 4096, 2048:
        for routine in MAIN:
            suite.compare(suite.case(routine, size), "ordinary", ["pytorch"], 1)


def tiny(suite):
    """A small product, host to host"""
    suite.compare(suite.case("gemm", 64), "ordinary", ["pytorch"], 1 / 1.5)


def pinned(suite):
    """Pinned arrays in and out"""
    for routine in MAIN:
        target = 1.1 if routine == "gemm" else 1.4
        suite.compare(suite.case(routine, 16384), "pinned", HOST_PEERS, target, blocks=[8192, 4096, 2048])


def resident(suite, dtypes=("float64", "float32")):
    """Real operands that stay on the device, in native arithmetic"""
    targets = {("gemm", "float64"): 0.9, ("gemm", "float32"): 1.05, ("trsm", "float64"): 1}
    with suite.variant(arithmetic="native") as native:
        for dtype in dtypes:
            for routine in REAL + (HERMITIAN if "complex" in dtype else ()):
                target = targets.get((routine, dtype), 0.85)
                suite.compare(suite.case(routine, 8192, dtype), "resident", ["cublas"], target, native)


def resident_complex(suite):
    """Complex operands that stay on the device, in native arithmetic"""
    resident(suite, ("complex128", "complex64"))


def cliffs(suite):
    """Sizes next to a power of two, and other multiples of 1024, in native arithmetic"""
    rates = {}
    with suite.variant(arithmetic="native") as native:
        for size in 9216, 8193, 8192, 8191, 7168:
            case = suite.case("gemm", size)
            rates[size] = case.flops / suite.seconds(case, "resident", native)
    suite.figure("slowest size over fastest", min(rates.values()) / max(rates.values()), 0.9)


def shapes(suite):
    """Thin, tall and smaller shapes, on the device"""
    suite.compare(suite.case("gemm", (16384, 16384, 256)), "resident", ["cublas"], 0.7)
    suite.compare(suite.case("syrk", (512, 512, 1_000_000), trans="T"), "resident", ["cublas"], 0.7)
    for size in 4096, 2048, (8192, 1, 8192):
        for routine in "trmm", "trsm":
            suite.compare(suite.case(routine, size), "resident", ["cublas"])


def local_memory(suite):
    """The local-memory kernel family, forced, in native arithmetic"""
    with mock.patch.dict(os.environ, BLASGRAPH_FAMILY="local-memory"), suite.variant(arithmetic="native") as ours:
        for dtype, target in ("float64", 1.5), ("float32", 1.2):
            suite.compare(suite.case("gemm", 8192, dtype), "resident", ["clblast"], target, ours)


def with_cpu(suite):
    """The CPU added as a device"""
    case = suite.case("gemm", 16384)
    alone = suite.seconds(case, "ordinary")
    with suite.variant(devices="all") as ours:
        suite.figure("time with the CPU over time without", suite.seconds(case, "ordinary", ours) / alone, at_most=1.05)


def out_of_core(suite):
    """Under a memory limit of 6 GiB"""
    case = suite.case("gemm", 32768)
    unlimited = suite.seconds(case, "ordinary")
    with suite.variant(memory_limit=format_bytes(6 * GiB / suite.options.shrink**2)) as ours:
        suite.figure(
            "speed under the limit over speed without", unlimited / suite.seconds(case, "ordinary", ours), 0.75
        )


def host_memory(suite):
    """Host memory beyond the operands, with the driver's"""
    program = f"""
import blasgraph as bg
from blasgraph.bench.case import Case
from blasgraph.bench.data import RandomOperands, overwrite
import resource
inputs, out = RandomOperands().operands(Case.of("gemm", "float64", ({suite.case("gemm", 16384).n},) * 3))
overwrite(out, 0)
def in_use():
    return int(open("/proc/self/statm").read().split()[1]) * resource.getpagesize()
before = peak = in_use()
with bg.Scheduler() as scheduler:
    job = scheduler.submit(bg.lazy.gemm(**inputs, out=out))
    while True:
        peak = max(peak, in_use())
        try:
            job.result(0.005)
            break
        except TimeoutError:
            pass
    print(max(peak, in_use()) - before)
"""
    suite.figure("extra host memory in GiB", suite.child(program) / GiB, at_most=1)


def start(suite):
    """A new process, with warm caches"""
    program = "import blasgraph, numpy, time; blasgraph.gemm(numpy.eye(512), numpy.eye(512)); print(time.time())"
    suite.child(program)
    began = time.time()
    suite.figure("seconds to the first result", suite.child(program) - began, at_most=1.5)


def prediction(suite):
    """Simulated time over measured time, at sizes on which no constant was fitted"""
    machine = suite.machine
    suite.figure("measured host copy in GB/s", machine.host_copy_gb_s)
    suite.figure("measured link in GB/s", machine.devices[0].link_gb_s)
    for size in 19000, 10500:
        for setting in "ordinary", "pinned", "resident":
            for routine in *MAIN, "cholesky":
                case = suite.case(routine, size)
                simulated = suite.plan(case, setting).simulate().makespan
                suite.prediction(f"{routine} {case.size} {setting}", simulated, suite.seconds(case, setting), 0.15)


def cpu(suite):
    """On the CPU, host to host"""
    with suite.variant(devices="cpu") as ours:
        for routine in "gemm", "syrk", "trmm", "trsm":
            suite.compare(suite.case(routine, 3000), "ordinary", ["numpy"], 0.85, ours)


def target_at(size, targets):
    """A target holds from its size up to the next target's, so that a dip between the two is a miss."""
    return max((ratio for smallest, ratio in targets.items() if size >= smallest), default=None)


def chains(suite):
    """Dependent resident products, submitted without waiting, against PyTorch"""
    targets = {1000: 0.4, 2000: 0.8, 4000: 0.95}
    squares = 500, 750, 1000, 1201, 1536, 2000, 2305, 3000, 4000, 4801, 6000
    shapes = [(n, target_at(n, targets)) for n in squares] + [((3000, 500, 3000), None), ((700, 5001, 700), None)]
    for size, at_least in shapes:
        case = suite.case("gemm", size)
        result = compare_chains(suite.timer, suite.ours.scheduler, case, with_pytorch=not suite.options.no_peers)
        suite.record_briefly(case, result, at_least)


def blocking(suite):
    """Blocking resident products, against PyTorch"""
    targets = {500: 0.25, 2000: 0.7, 3000: 0.85}
    for size in 300, 500, 640, 777, 1000, 1281, 1536, 1777, 2000, 2049, 2305, 2700, 3000, 3333, 4097, 5000, 6000:
        suite.sweep(suite.case("gemm", size), "resident", "pytorch", target_at(size, targets))
    for size in (4000, 500, 2000), (300, 5000, 1001), (3000, 3000, 200), (500, 500, 20000):
        suite.sweep(suite.case("gemm", size), "resident", "pytorch")


def thin(suite):
    """A large resident matrix times a few vectors, against PyTorch"""
    side = 20000
    for trans, counts in ({}, (1, 3, 16, 33, 64)), ({"trans_a": "T"}, (1, 7, 16, 64)):
        for count in counts:
            suite.sweep(suite.case("gemm", (side, count, side), **trans), "resident", "pytorch", 0.6)
    for trans, counts in ({}, (1, 16, 47, 64)), ({"trans_b": "T"}, (1, 16, 64)):
        for count in counts:
            suite.sweep(suite.case("gemm", (count, side, side), **trans), "resident", "pytorch", 0.6)


def triangular(suite):
    """Resident trmm and trsm, against cuBLAS"""
    for size in 1024, 1500, 2048, 2501, 3072, 4096, 5555, 8192:
        for routine in "trmm", "trsm":
            suite.sweep(suite.case(routine, size), "resident", "cublas", target_at(size, {2048: 0.8}))
    for size in (4096, 700, 4096), (1500, 6000, 1500):
        for routine in "trmm", "trsm":
            suite.sweep(suite.case(routine, size), "resident", "cublas")


def small(suite):
    """Small and medium sizes on ordinary arrays, against PyTorch"""
    for size in 64, 129, 300, 500, 700, 851, 1000, 1201, 1500, 2048, 3000:
        for routine in MAIN:
            suite.sweep(suite.case(routine, size), "ordinary", "pytorch", target_at(size, {64: 0.7, 700: 1}))
    for size in (2000, 300, 1000), (700, 3001, 700):
        suite.sweep(suite.case("gemm", size), "ordinary", "pytorch")


def overhead(suite):
    """On the CPU, a tiny blocking resident product against a bare kernel launch with a wait"""
    launch = statistics.median(suite.timer.times(bare_launch(select_devices("cpu")[0])))
    with suite.variant(devices="cpu") as ours:
        for size in 4, 16:
            job = suite.sweep(suite.case("gemm", size), "resident", None, ours=ours)
            detail = f"{format_seconds(job)} vs {format_seconds(launch)}"
            suite.figure(f"bare launches that gemm {size} costs", job / launch, at_most=5, detail=detail)


SWEEPS = chains, blocking, thin, triangular, small
GROUPS = {
    group.__name__.replace("_", "-"): group
    for group in (
        *(host, ragged, new, routines, hermitian, medium, tiny, pinned, resident, resident_complex, cliffs, shapes),
        *(cholesky, cholesky_residuals, stacks, local_memory, with_cpu, out_of_core, host_memory, start, prediction),
        *(cpu, *SWEEPS, overhead, *RESIDUE_GROUPS, *ALGEBRA_GROUPS, opened_twice, sub_devices),
    )
}
