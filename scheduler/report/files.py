"""Saving, in the format that a path's suffix names."""

import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TypeVar

from blasgraph.scheduler.analysis.plan import Plan
from blasgraph.scheduler.analysis.trace import Trace
from blasgraph.scheduler.drafts import replace_text
from blasgraph.scheduler.report.chrome import render_chrome
from blasgraph.scheduler.report.graph_formats import render_dot, render_graphml
from blasgraph.scheduler.report.page import render_page
from blasgraph.scheduler.report.svg import render_svg

_Subject = TypeVar("_Subject")

PLAN_FORMATS: dict[str, Callable[[Plan], str]] = {
    ".html": lambda plan: render_page({"": plan.simulate()}),
    ".dot": render_dot,
    ".graphml": render_graphml,
}
TRACE_FORMATS: dict[str, Callable[[Mapping[str, Trace]], str]] = {
    ".html": render_page,
    ".svg": render_svg,
    ".json": render_chrome,
}


def save_plan(plan: Plan, path: str | os.PathLike[str]) -> None:
    _save(plan, Path(path), PLAN_FORMATS)


def save_traces(traces: Mapping[str, Trace], path: str | os.PathLike[str]) -> None:
    _save(traces, Path(path), TRACE_FORMATS)


def _save(subject: _Subject, path: Path, formats: Mapping[str, Callable[[_Subject], str]]) -> None:
    render = formats.get(path.suffix.lower())
    if render is None:
        raise ValueError(f"path {str(path)!r} must end in one of {', '.join(formats)}")
    replace_text(path, render(subject))
