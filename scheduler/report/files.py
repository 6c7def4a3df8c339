"""Saving, in the format that a path's suffix names."""

import os
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TypeVar

from blasgraph.scheduler.analysis.plan import Plan
from blasgraph.scheduler.analysis.trace import Trace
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
    """The file is written aside and then renamed, so a failure leaves an old one as it was."""
    render = formats.get(path.suffix.lower())
    if render is None:
        raise ValueError(f"path {str(path)!r} must end in one of {', '.join(formats)}")
    target = path.resolve()  # a symbolic link stays one
    try:
        with tempfile.TemporaryDirectory(dir=target.parent, prefix=".writing-") as directory:
            draft = Path(directory, target.name)
            draft.write_text(render(subject), encoding="utf-8")
            draft.replace(target)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None  # the draft's name would only puzzle
