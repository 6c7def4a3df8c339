"""The report: one HTML file that needs nothing else."""

from collections.abc import Mapping

from blasgraph.scheduler.analysis.trace import Trace
from blasgraph.scheduler.report.svg import render_svg
from blasgraph.scheduler.report.templating import render


def render_page(traces: Mapping[str, Trace]) -> str:
    return render("report.html", traces=traces, timeline=render_svg(traces))


def render_frame(traces: Mapping[str, Trace]) -> str:
    """The report in a frame of its own, so that several in one notebook share no names or styles."""
    return render("frame.html", page=render_page(traces))
