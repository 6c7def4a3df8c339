"""Times the cases of suite.py, and records each beside its target."""

import json
import os
import subprocess
import sys
import time
from contextlib import closing, contextmanager
from functools import cached_property

from loops import NewAlpha
from tables import against_target

import blasgraph as bg
from blasgraph.bench.case import Case
from blasgraph.bench.data import RandomOperands
from blasgraph.bench.ours import Blasgraph
from blasgraph.bench.timer import Timer
from blasgraph.frontend.scheduler import engine_of
from blasgraph.scheduler.runtime.devices.discovery import select_devices
from blasgraph.scheduler.units import format_seconds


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

    def plan(self, case, setting, ours=None):
        """Of the call that `seconds` times."""
        ours = ours or self.ours
        inputs, out = (ours.pinned if setting == "pinned" else self.timer.ordinary).operands(case)
        if setting == "resident":
            inputs = {name: bg.placeholder(x.shape, x.dtype, resident=True) for name, x in inputs.items()}
            out = bg.placeholder(out.shape, out.dtype, resident=True)
        return ours.scheduler.plan(getattr(bg.lazy, case.routine)(**inputs, **case.keywords, out=out))

    def prediction(self, label, simulated, measured, tolerance):
        detail = f"simulated {format_seconds(simulated)}, measured {format_seconds(measured)}"
        self.figure(label, simulated / measured, 1 - tolerance, 1 + tolerance, detail)

    def figure(self, label, value, at_least=None, at_most=None, detail=""):
        record = {"label": label, "value": value, "at_least": at_least, "at_most": at_most, "detail": detail}
        self._record(record, None, detail)

    @contextmanager
    def variant(self, **settings):
        self._variant = "".join(f", {name} {value}" for name, value in settings.items())
        with closing(bg.Scheduler(**{"devices": self.options.devices} | settings)) as scheduler:
            yield Blasgraph(scheduler)

    @contextmanager
    def drawing(self, draw):
        """Within the block, `draw(name, array)` fills the operands that are not pinned."""
        usual = self.timer.ordinary, self.ours, self._timed
        self.timer.ordinary, self.ours, self._timed = RandomOperands(draw=draw), Blasgraph(self.ours.scheduler), {}
        try:
            yield
        finally:
            self.timer.ordinary, self.ours, self._timed = usual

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
