"""The report: one HTML file that needs nothing else."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from blasgraph.scheduler.analysis.trace import Trace
from blasgraph.scheduler.report.palette import CRITICAL, device_colour
from blasgraph.scheduler.report.payload import encode_payload
from blasgraph.scheduler.report.tables import comparison_table, usage_table
from blasgraph.scheduler.report.templating import render
from blasgraph.scheduler.report.wording import headline, origin, percent, printable, rate
from blasgraph.scheduler.units import format_bytes, format_seconds


class _Bar(NamedTuple):
    label: str
    text: str
    fraction: float
    is_bound: bool


def render_page(traces: Mapping[str, Trace]) -> str:
    return render(
        "report.html",
        runs=[_summary(name, trace) for name, trace in traces.items()],
        comparison=comparison_table(traces) if len(traces) > 1 else [],
        payload=encode_payload(traces),
        device_colour=device_colour,
        critical_colour=CRITICAL,
    )


def render_frame(traces: Mapping[str, Trace]) -> str:
    """The report in a frame of its own, so that several in one notebook share no names or styles."""
    return render("frame.html", page=render_page(traces))


def _summary(name: str, trace: Trace) -> dict[str, Any]:
    plan, bounds = trace.plan, trace.plan.bounds
    limits = {
        "compute": bounds.compute,
        "links": bounds.link,
        "host copy": bounds.host_copy,
        "critical path": bounds.critical_path,
    }
    times = {f"{origin(trace)} time": trace.makespan} | limits
    uploads = {"uploaded": trace.bytes_uploaded, "each element once": bounds.bytes_uploaded}
    downloads = {"downloaded": trace.bytes_downloaded, "each result once": bounds.bytes_downloaded}
    most_bytes = max(trace.bytes_uploaded, trace.bytes_downloaded)
    verdict, _, advice = trace.bottleneck.partition(":")
    return {
        "name": printable(name),
        "origin": origin(trace),
        "headline": headline(plan),
        "source": printable(plan.machine.source),
        "verdict": verdict,
        "advice": advice,
        "figures": {
            f"{origin(trace)} time": format_seconds(trace.makespan),
            "rate": rate(trace),
            "of the full rate": percent(bounds.ideal, trace.makespan),
            "uploaded": format_bytes(trace.bytes_uploaded),
            "downloaded": format_bytes(trace.bytes_downloaded),
            "peak device memory": format_bytes(max(trace.peak_memory, default=0)),
        },
        "bars": [
            _bars(times, max(times.values()), format_seconds),
            _bars(uploads, most_bytes, format_bytes),
            _bars(downloads, most_bytes, format_bytes),
        ],
        "beats_bounds": trace.makespan < max(limits.values()),
        "devices": usage_table(trace),
    }


def _bars(amounts: Mapping[str, float], full: float, describe: Callable[[float], str]) -> list[_Bar]:
    """The first amount is the job's own, and the others are its lower bounds."""
    return [
        _Bar(label, describe(amount) if amount else "none", amount / full if full else 0.0, is_bound=index > 0)
        for index, (label, amount) in enumerate(amounts.items())
    ]
