"""Timelines as a still picture, whose size does not grow with the number of steps."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping
from itertools import groupby
from typing import Any

from blasgraph.scheduler.analysis.trace import Span, Trace
from blasgraph.scheduler.report.lanes import lanes_of
from blasgraph.scheduler.report.palette import kind_colour
from blasgraph.scheduler.report.templating import render
from blasgraph.scheduler.report.wording import device_labels, origin, printable, rate
from blasgraph.scheduler.units import format_seconds

_LEFT, _PLOT_WIDTH = 170, 700
_AXIS_HEIGHT, _TITLE_HEIGHT, _DEVICE_GAP = 24, 26, 4
_LABEL_LETTERS = 16
_FEW_LANES = 24
"""Up to this many lanes are tall enough to be named."""
_THIN = 4
"""Spans of fewer pixels than this join their neighbours."""


def render_svg(traces: Mapping[str, Trace]) -> str:
    longest = max(trace.makespan for trace in traces.values()) or 1.0
    scale = _PLOT_WIDTH / longest
    lanes = {name: lanes_of(trace) for name, trace in traces.items()}
    roomy = sum(map(len, lanes.values())) <= _FEW_LANES
    lane_height = 14 if roomy else 4
    paths: defaultdict[str, list[str]] = defaultdict(list)
    titles, devices, queues = [], [], []
    y = _AXIS_HEIGHT
    for name, trace in traces.items():
        y += _TITLE_HEIGHT
        facts = f"{format_seconds(trace.makespan)}, {rate(trace)} ({origin(trace)})"
        titles.append({"y": y - 8, "name": printable(name), "facts": facts})
        labels = device_labels(trace.plan)
        for device, own in groupby(lanes[name], key=lambda lane: lane.device):
            top = y
            for lane in own:
                queues.append({"y": y + lane_height - 4, "name": lane.queue})
                for kind, left, right in _bars(lane.spans, scale):
                    paths[kind].append(f"M{_LEFT + left:.1f} {y + lane_height / 2:g}h{_visible(right - left):.1f}")
                y += lane_height
            devices.append({"y": top, "height": y - top, "name": _shortened(labels[device])})
            y += _DEVICE_GAP
    return render(
        "timeline.svg",
        left=_LEFT,
        plot_width=_PLOT_WIDTH,
        bottom=y,
        bar_height=lane_height - (2 if roomy else 0.5),
        ticks=_ticks(longest, scale),
        titles=titles,
        devices=devices,
        queues=queues if roomy else [],
        kinds=[{"name": kind, "colour": kind_colour(kind), "path": "".join(paths[kind])} for kind in sorted(paths)],
    )


def _bars(spans: list[Span], scale: float) -> Iterator[tuple[str, float, float]]:
    """Each bar's kind, and its ends in pixels."""
    bars: defaultdict[str, list[list[float]]] = defaultdict(list)
    for span in spans:
        left, right, alike = span.start * scale, span.end * scale, bars[span.kind]
        if alike and right - left < _THIN and left - alike[-1][1] < 1:
            alike[-1][1] = max(alike[-1][1], right)
        else:
            alike.append([left, right])
    return ((kind, left, right) for kind, alike in bars.items() for left, right in alike)


def _visible(width: float) -> float:
    """Wide bars leave a hairline before the next, and thin ones do not vanish."""
    return width - 0.7 if width >= _THIN else max(width, 0.5)


def _ticks(longest: float, scale: float) -> list[dict[str, Any]]:
    decade = 10.0 ** math.floor(math.log10(longest / 8))
    stride = next(decade * factor for factor in (1, 2, 5, 10) if decade * factor >= longest / 8)
    unit, size = ("s", 1.0) if longest >= 1 else ("ms", 1e-3) if longest >= 1e-3 else ("µs", 1e-6)
    times = [index * stride for index in range(int(longest / stride) + 1)]
    return [{"x": round(_LEFT + time * scale, 1), "label": f"{time / size:g} {unit}"} for time in times]


def _shortened(label: str) -> str:
    return label if len(label) <= _LABEL_LETTERS else f"{label[: _LABEL_LETTERS - 1]}…"
