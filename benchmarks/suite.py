"""The measurements behind docs/performance.md, each beside its target.

python benchmarks/suite.py host resident -o results.jsonl    # run groups, and append a JSON line for each case
python benchmarks/suite.py sweeps --seconds 0.1              # the groups that sweep sizes, with a new alpha each call
python benchmarks/suite.py all --shrink 32                   # a quick trial on a CPU
python benchmarks/suite.py --report results.jsonl --plots docs/pictures    # Markdown tables and SVG plots
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import time
import traceback
from collections import defaultdict
from contextlib import closing, contextmanager
from functools import cached_property
from pathlib import Path
from unittest import mock

from loops import NewAlpha, bare_launch, compare_chains

import blasgraph as bg
from blasgraph.bench.case import HERMITIAN, Case
from blasgraph.bench.chart import bar_chart
from blasgraph.bench.ours import Blasgraph
from blasgraph.bench.results import CaseResult
from blasgraph.bench.timer import Timer
from blasgraph.frontend.scheduler import engine_of
from blasgraph.scheduler.runtime.devices.discovery import select_devices
from blasgraph.scheduler.units import GiB, format_bytes, format_seconds

MAIN = "gemm", "syrk", "trsm"
REAL = "gemm", "symm", "syrk", "syr2k", "trmm", "trsm"
HOST_PEERS = "pytorch", "cublasxt"


class Suite:
    """Runs cases and records them. A case that two groups need is timed once."""

    def __init__(self, options):
        self.options, self.group = options, ""
        self.timer = Timer(select_devices(options.devices)[0], repeats=options.repeats, seconds=options.seconds)
        self.ours = Blasgraph(bg.Scheduler(options.devices))
        self.failed = []
        self._started, self._timed, self._variant = time.monotonic(), {}, ""

    @cached_property
    def machine(self):
        """Cached rates may date from a time when the host was busy."""
        engine_of(self.ours.scheduler).devices.machine(afresh=True)
        return self.ours.scheduler.machine

    def case(self, routine, size, dtype="float64", **keywords):
        sides = size if isinstance(size, tuple) else (size,) * 3
        shrunk = [max(min(side, 64), side // self.options.shrink | side % 2) for side in sides]
        return Case.of(routine, dtype, shrunk, **keywords)

    def compare(self, case, setting, peers, at_least=None, ours=None, blocks=()):
        self.timer.block_sizes = self.options.blocks or blocks
        result = self.timer.compare(ours or self.ours, case, setting, () if self.options.no_peers else peers)
        label = result.label + (self._variant if ours else "")
        if ours is None and result.ours.status == "ok":
            self._timed[repr(case), setting] = result.ours.seconds
        parts = [f"{one.name} {result.outcome(one)} {one.note}".strip() for one in result.measurements]
        parts[0] += f" ({format_seconds(result.ours.seconds)})"
        return self._record_result(result, label, at_least, ours, ", ".join(parts))

    def sweep(self, case, setting, peer, at_least=None, ours=None):
        """Like `compare`, but with a new alpha in each of our calls. The peer's alpha is 1, its cheapest."""
        contender = NewAlpha(ours or self.ours)
        result = self.timer.compare(contender, case, setting, () if self.options.no_peers or not peer else [peer])
        return self.record_briefly(case, result, at_least, ours)

    def record_briefly(self, case, result, at_least, ours=None):
        """A sweep has many cases, so each prints only its size and times."""
        transposed = "".join(f" {name}" for name in case.keywords if name.startswith("trans"))
        times = [
            format_seconds(one.seconds) if one.status == "ok" else f"{one.name} {one.status} {one.note}"
            for one in result.measurements
        ]
        shown = f"{case.routine} {case.size}{transposed}"
        return self._record_result(result, result.label + transposed, at_least, ours, " vs ".join(times), shown)

    def seconds(self, case, setting, ours=None):
        known = self._timed.get((repr(case), setting)) if ours is None else None
        return known or self.compare(case, setting, (), ours=ours)

    def figure(self, label, value, at_least=None, at_most=None, detail=""):
        record = {"label": label, "value": value, "at_least": at_least, "at_most": at_most, "detail": detail}
        self._record(record, None, detail)

    @contextmanager
    def variant(self, **settings):
        self._variant = "".join(f", {name} {value}" for name, value in settings.items())
        with closing(bg.Scheduler(**{"devices": self.options.devices} | settings)) as scheduler:
            yield Blasgraph(scheduler)

    def child(self, program):
        """The number that a new process prints."""
        environment = os.environ | {"BLASGRAPH_DEVICES": self.options.devices or os.getenv("BLASGRAPH_DEVICES", "")}
        return float(subprocess.check_output([sys.executable, "-c", program], env=environment))

    def _record_result(self, result, label, at_least, ours, detail, shown=None):
        """Returns our seconds, or NaN if our answer was wrong."""
        record = result.to_json() | {"label": label, "value": result.ratio, "at_least": at_least}
        self._record(record, ours, detail, shown)
        if result.ours.status == "ok":
            return result.ours.seconds
        self.failed.append(label)
        return float("nan")

    def _record(self, record, ours, detail, shown=None):
        devices = " + ".join(device.name for device in (ours or self.ours).scheduler.devices)
        elapsed = time.monotonic() - self._started
        print(f"{elapsed:4.0f}s {shown or record['label']}: {detail} {against_target(record)}", flush=True)
        if self.options.output:
            with self.options.output.open("a", encoding="utf-8") as file:
                print(json.dumps({"group": self.group, "devices": devices} | record), file=file)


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
    """Real operands that stay on the device"""
    targets = {("gemm", "float64"): 0.9, ("gemm", "float32"): 1.05, ("trsm", "float64"): 1}
    for dtype in dtypes:
        for routine in REAL + (HERMITIAN if "complex" in dtype else ()):
            suite.compare(suite.case(routine, 8192, dtype), "resident", ["cublas"], targets.get((routine, dtype), 0.85))


def resident_complex(suite):
    """Complex operands that stay on the device"""
    resident(suite, ("complex128", "complex64"))


def cliffs(suite):
    """Sizes next to a power of two, and other multiples of 1024"""
    rates = {}
    for size in 9216, 8193, 8192, 8191, 7168:
        case = suite.case("gemm", size)
        rates[size] = case.flops / suite.seconds(case, "resident")
    suite.figure("slowest size over fastest", min(rates.values()) / max(rates.values()), 0.9)


def shapes(suite):
    """Thin, tall and smaller shapes, on the device"""
    suite.compare(suite.case("gemm", (16384, 16384, 256)), "resident", ["cublas"], 0.7)
    suite.compare(suite.case("syrk", (512, 512, 1_000_000), trans="T"), "resident", ["cublas"], 0.7)
    for size in 4096, 2048, (8192, 1, 8192):
        for routine in "trmm", "trsm":
            suite.compare(suite.case(routine, size), "resident", ["cublas"])


def local_memory(suite):
    """The local-memory kernel family, forced"""
    with mock.patch.dict(os.environ, BLASGRAPH_FAMILY="local-memory"), suite.variant() as ours:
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


def prediction(suite, sizes=(16384, 8192)):
    """Simulated time over measured time"""
    machine = suite.machine
    suite.figure("measured host copy in GB/s", machine.host_copy_gb_s)
    suite.figure("measured link in GB/s", machine.devices[0].link_gb_s)
    for size in sizes:
        for setting in "ordinary", "pinned":
            for routine in MAIN:
                case = suite.case(routine, size)
                measured = suite.seconds(case, setting)
                inputs, out = (suite.ours.pinned if setting == "pinned" else suite.timer.ordinary).operands(case)
                op = getattr(bg.lazy, routine)(**inputs, **case.keywords, out=out)
                simulated = suite.ours.scheduler.plan(op).simulate().makespan
                detail = f"simulated {format_seconds(simulated)}, measured {format_seconds(measured)}"
                suite.figure(f"{routine} {case.size} {setting}", simulated / measured, 0.8, 1.2, detail)


def prediction_large(suite):
    """Simulated time over measured time, at the largest size"""
    prediction(suite, [32768])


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
        *(local_memory, with_cpu, out_of_core, host_memory, start, prediction, prediction_large, cpu),
        *(*SWEEPS, overhead),
    )
}


def target(record):
    low, high = record.get("at_least"), record.get("at_most")
    return f"{low:.3g} to {high:.3g}" if low and high else f"≥ {low:.3g}" if low else f"≤ {high:.3g}" if high else ""


def judged(record):
    value = record["value"]
    if value is None:
        return ""
    met = (record.get("at_least") or 0) <= value <= (record.get("at_most") or float("inf"))
    return f"{value:.2f}" if met else f"{value:.2f} (missed)"


def against_target(record):
    return f"| {judged(record)} {target(record) and 'target'} {target(record)}" if judged(record) else ""


def report(paths, plots):
    """A later line replaces an earlier one for the same case."""
    groups = defaultdict(dict)
    for path in paths:
        for record in map(json.loads, path.read_text(encoding="utf-8").splitlines()):
            groups[record["group"]][record["label"]] = record
    for name, labelled in groups.items():
        records = list(labelled.values())
        title = GROUPS[name].__doc__
        print(f"## {title}\n\n{records[0]['devices']}; `python benchmarks/suite.py {name}`\n")
        timed = [(record, CaseResult.from_json(record)) for record in records if "measurements" in record]
        names = list(dict.fromkeys(one.name for _, result in timed for one in result.measurements))
        rows = []
        for record, result in timed:
            outcomes = {one.name: result.outcome(one) for one in result.measurements}
            rows.append([record["label"], *(outcomes.get(name, "") for name in names), judged(record), target(record)])
        print_table(["Case", *names, "Ratio", "Target"], rows)
        figures = [record for record in records if "measurements" not in record]
        print_table(
            ["", "Times", "Result", "Target"], [[f["label"], f["detail"], judged(f), target(f)] for f in figures]
        )
        if plots and len(names) > 1:
            plots.mkdir(parents=True, exist_ok=True)
            chart = bar_chart([result for _, result in timed], f"{title}: {records[0]['devices']}")
            (plots / f"{name}.svg").write_text(chart, encoding="utf-8")


def print_table(header, rows):
    used = [index for index in range(len(header)) if any(row[index] for row in rows)]
    if used:
        for row in header, ["---"] * len(header), *rows:
            print(f"| {' | '.join(row[index] for index in used)} |")
        print()


def main():
    listing = "groups:\n" + "\n".join(f"  {name:18}{group.__doc__}" for name, group in GROUPS.items())
    parser = argparse.ArgumentParser(description=__doc__, epilog=listing, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("groups", nargs="*", metavar="GROUP", help="run in this order; also all, or sweeps")
    parser.add_argument("-o", "--output", type=Path, help="append JSON lines to this file")
    parser.add_argument("--devices")
    parser.add_argument("--shrink", type=int, default=1, help="divide every side by this")
    parser.add_argument("--seconds", type=float, default=0.2, help="repeat for this long, and at least three times")
    parser.add_argument("--repeats", type=int, help="repeat exactly this often instead")
    parser.add_argument("--blocks", type=int, nargs="+", help="cuBLASXt's block sizes")
    parser.add_argument("--no-peers", action="store_true")
    parser.add_argument("--report", type=Path, nargs="+", metavar="FILE", help="print saved lines as Markdown")
    parser.add_argument("--plots", type=Path, metavar="FOLDER", help="with --report, write a plot for each group")
    options = parser.parse_args()
    if options.report:
        return report(options.report, options.plots)
    several = {"all": list(GROUPS), "sweeps": [group.__name__ for group in SWEEPS]}
    names = [name for given in options.groups for name in several.get(given, [given])]
    if not names or set(names) - set(GROUPS):
        parser.error(f"name groups from: {', '.join(GROUPS)}")

    suite = Suite(options)
    print(suite.ours.scheduler)
    for suite.group in names:
        print(f"# {suite.group}: {GROUPS[suite.group].__doc__}", flush=True)
        try:
            GROUPS[suite.group](suite)
        except Exception:
            traceback.print_exc()
            suite.failed.append(suite.group)
    return f"failed: {', '.join(suite.failed)}" if suite.failed else None


if __name__ == "__main__":
    sys.exit(main())
