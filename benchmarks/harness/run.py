"""What a group's function is given: its cases, ways to time them, and a place for their figures."""

import itertools
import multiprocessing
import os
import pkgutil
import statistics
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from functools import cached_property

from catalogue import GROUPS

import blasgraph as bg
from harness import origin
from harness.bench import Blasgraph, Case, RandomOperands, Timer, Trial, parse_size
from harness.results import Row, label, matches

_LEAST_SHRUNK_SIDE = 64


def duration(seconds):
    if seconds >= 1:
        return f"{seconds:.2f} s"
    return f"{seconds * 1e3:.3g} ms" if seconds >= 1e-3 else f"{seconds * 1e6:.0f} µs"


def rate(gflops):
    """In TFLOP/s."""
    return format(gflops / 1e3, ".1f" if gflops >= 1e3 else ".3f" if gflops >= 10 else ".2g")


def ratio(value):
    return f"{value:.{2 if value < 10 else 1}f}"


def in_new_process(function, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


class Run:
    """One measuring of one group, in a process of its own, so that earlier groups leave no trace on its figures.

    A case is a dict. One that describes a call has the keys routine, precision, n (a side, or "MxNxK") and operands (a
    setting of `blasgraph bench`), and may have transposed (a keyword of the routine that is to be "T").
    """

    def __init__(self, name, options, commit, is_trial):
        self.shrink, self.repeats, self.with_peers = options.shrink, options.repeats, not options.no_peers
        self._name, self._options, self._commit, self._is_trial = name, options, commit, is_trial
        self._recorded, self._started, self._stack = [], time.monotonic(), ExitStack()

    def measure(self):
        group = GROUPS[self._name]
        if group.hardware == "cpu":
            os.environ["BLASGRAPH_DEVICES"] = "cpu"
        with self._stack:
            pkgutil.resolve_name(group.function)(self)
            hardware = self._describe(group.hardware)
        if not self._recorded:
            raise ValueError(f"no case of {self._name} was measured")
        return [
            Row(self._name, case, figures, self._commit, hardware, seconds, self._is_trial)
            for case, figures, seconds in self._recorded
        ]

    def cases(self, **axes):
        """Those combinations of the axes' values that `--only` allows. An axis is a list, or a single value."""
        lists = [values if isinstance(values, list) else [values] for values in axes.values()]
        cases = (dict(zip(axes, values, strict=True)) for values in itertools.product(*lists))
        return [case for case in cases if matches(case, self._options.only)]

    def calls(self, routine, n, operands, precision="float64", **axes):
        return self.cases(routine=routine, precision=precision, n=n, operands=operands, **axes)

    def side(self, n):
        """Shrunk, if that was asked for. An odd side stays odd."""
        return max(min(n, _LEAST_SHRUNK_SIDE), n // self.shrink | n % 2)

    def call_of(self, case):
        keywords = {case["transposed"]: "T"} if "transposed" in case else {}
        sides = [self.side(side) for side in parse_size(str(case["n"]))]
        return Case.of(case["routine"], case["precision"], sides, **keywords)

    @cached_property
    def ours(self):
        return self._stack.enter_context(self.variant())

    @cached_property
    def timer(self):
        device = origin.first_device(self.ours.scheduler)
        return Timer(device, repeats=self._options.repeats, seconds=self._options.seconds)

    @contextmanager
    def variant(self, **settings):
        """blasgraph as a contender, on a scheduler with these settings."""
        with closing(bg.Scheduler(**settings)) as scheduler:
            yield Blasgraph(scheduler)

    def draw_with(self, draw):
        """From here on, `draw(name, array)` fills the operands that are not pinned."""
        self.timer.ordinary, self.ours = RandomOperands(draw=draw), Blasgraph(self.ours.scheduler)

    def compare(self, case, peers=(), ours=None, blocks=(8192,)):
        """Time a call beside its peers, and record their rates. `blocks` are the sizes that cuBLASXt tries."""
        self.timer.block_sizes = blocks
        self.record_rates(case, self.timed(case, peers, ours))

    def timed(self, case, peers=(), ours=None):
        peers = peers if self.with_peers else ()
        return self.timer.compare(ours or self.ours, self.call_of(case), case["operands"], peers)

    def seconds(self, case, ours=None):
        return _checked(case, self.timed(case, ours=ours))

    def median(self, work):
        """The seconds of `work()`, after a warm-up. The caller checks its result."""
        return statistics.median(self.timer.times(Trial(work, work)))

    def predicted(self, scheduler, work, seconds):
        """A figure: the simulated time of the jobs that `work()` runs, over the `seconds` that it was measured at."""
        with scheduler.record() as recording:
            work()
        return {"Simulated over measured": recording.trace.plan.simulate().makespan / seconds}

    def plan(self, case, ours=None):
        """Of the call that `seconds` times."""
        ours, call = ours or self.ours, self.call_of(case)
        inputs, out = (ours.pinned if case["operands"] == "pinned" else self.timer.ordinary).operands(call)
        if case["operands"] == "resident":
            inputs = {name: bg.placeholder(x.shape, x.dtype, resident=True) for name, x in inputs.items()}
            out = bg.placeholder(out.shape, out.dtype, resident=True)
        return ours.scheduler.plan(getattr(bg.lazy, call.routine)(**inputs, **call.keywords, out=out))

    def record(self, case, figures, seconds=None):
        """A figure that is a float is a ratio, and one that is None is left out."""
        texts = {name: ratio(x) if isinstance(x, float) else str(x) for name, x in figures.items() if x is not None}
        self._recorded.append((case, texts, seconds))
        listed = ", ".join(f"{name} {text}" for name, text in texts.items())
        print(f"{time.monotonic() - self._started:4.0f} s  {label(case)}: {listed}", flush=True)

    def record_rates(self, case, result, more=None):
        seconds, rates = _checked(case, result), {}
        for one in result.measurements:
            if one.status != "ok":
                print(f"{one.name}: {one.status}, {one.note}")
            if one.status != "skipped":
                rates[one.name] = rate(result.gflops(one)) if one.status == "ok" else one.status
        self.record(case, rates | {"Ratio": result.ratio} | (more or {}), seconds)

    def record_times(self, case, ours, pytorch=None, more=None):
        theirs = {"PyTorch": duration(pytorch), "Ratio": pytorch / ours} if pytorch else {}
        self.record(case, {"blasgraph": duration(ours)} | theirs | (more or {}), ours)

    def _describe(self, hardware):
        if hardware == "devices":
            return origin.describe_devices(self.ours.scheduler)
        return origin.describe_cpu() if hardware == "cpu" else hardware


def _checked(case, result):
    """Our seconds. A wrong result fails the whole group."""
    if result.ours.status != "ok":
        raise AssertionError(f"{label(case)} is wrong: the relative error is {result.ours.error}")
    return result.ours.seconds
