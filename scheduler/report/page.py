"""The report: one HTML file that needs nothing else."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from blasgraph.scheduler.analysis.bottleneck import name_bottleneck
from blasgraph.scheduler.analysis.timeline import Timeline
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


def render_page(timelines: Mapping[str, Timeline]) -> str:
    return render(
        "report.html",
        runs=[_summary(name, timeline) for name, timeline in timelines.items()],
        comparison=comparison_table(timelines) if len(timelines) > 1 else [],
        payload=encode_payload(timelines),
        device_colour=device_colour,
        critical_colour=CRITICAL,
    )


def render_frame(timelines: Mapping[str, Timeline]) -> str:
    """The report in a frame of its own, so that several in one notebook share no names or styles."""
    return render("frame.html", page=render_page(timelines))


def _summary(name: str, timeline: Timeline) -> dict[str, Any]:
    planned, bounds = timeline.planned, timeline.planned.bounds
    limits = {
        "compute": bounds.compute,
        "links": bounds.link,
        "host copy": bounds.host_copy,
        "critical path": bounds.critical_path,
    }
    times = {f"{origin(timeline)} time": timeline.makespan} | limits
    uploads = {"uploaded": timeline.bytes_uploaded, "each element once": bounds.bytes_uploaded}
    downloads = {"downloaded": timeline.bytes_downloaded, "each result once": bounds.bytes_downloaded}
    most_bytes = max(timeline.bytes_uploaded, timeline.bytes_downloaded)
    limit, _, advice = name_bottleneck(timeline).partition(":")
    return {
        "name": printable(name),
        "origin": origin(timeline),
        "headline": headline(planned),
        "source": printable(planned.machine.source),
        "limit": limit,
        "advice": advice,
        "figures": {
            f"{origin(timeline)} time": format_seconds(timeline.makespan),
            "rate": rate(timeline),
            "of the full rate": percent(bounds.ideal, timeline.makespan),
            "uploaded": format_bytes(timeline.bytes_uploaded),
            "downloaded": format_bytes(timeline.bytes_downloaded),
            "peak device memory": format_bytes(max(timeline.peak_memory, default=0)),
        },
        "bars": [
            _bars(times, max(times.values()), format_seconds),
            _bars(uploads, most_bytes, format_bytes),
            _bars(downloads, most_bytes, format_bytes),
        ],
        "beats_bounds": timeline.makespan < max(limits.values()),
        "devices": usage_table(timeline),
    }


def _bars(amounts: Mapping[str, float], full: float, describe: Callable[[float], str]) -> list[_Bar]:
    """The first amount is the job's own, and the others are its lower bounds."""
    return [
        _Bar(label, describe(amount) if amount else "none", amount / full if full else 0.0, is_bound=index > 0)
        for index, (label, amount) in enumerate(amounts.items())
    ]
