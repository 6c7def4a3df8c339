"""Several traces, side by side."""

import os
from collections.abc import Mapping
from dataclasses import dataclass

from blasgraph.scheduler.analysis.trace import Trace


@dataclass(frozen=True, eq=False, repr=False)
class Comparison:
    """Named traces on one time axis."""

    traces: Mapping[str, Trace]

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a report (.html), the timelines (.svg) or Chrome trace events (.json)."""
        from blasgraph.scheduler.report.files import save_traces

        save_traces(self.traces, path)

    def __repr__(self) -> str:
        from blasgraph.scheduler.report.terminal import describe_comparison

        return describe_comparison(self.traces)

    def _repr_html_(self) -> str:
        from blasgraph.scheduler.report.page import render_frame

        return render_frame(self.traces)


def compare(traces: Mapping[str, Trace]) -> Comparison:
    """Put traces, measured or simulated, on one time axis. Other keys than strings are named by `str`."""
    if not isinstance(traces, Mapping):
        raise TypeError(f"traces must be a mapping from name to Trace, not {type(traces).__name__}")
    for name, trace in traces.items():
        if not isinstance(trace, Trace):
            raise TypeError(
                f"traces[{name!r}] must be a Trace, as from plan.simulate() or job.trace, not {type(trace).__name__}"
            )
    named = {str(name): trace for name, trace in traces.items()}
    if not named:
        raise ValueError("traces is empty; give at least one, as in compare({'name': trace})")
    if len(named) < len(traces):
        raise ValueError("traces has two keys that print alike; give each trace its own name")
    return Comparison(named)
