"""How much each device did in a trace."""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from blasgraph.scheduler.analysis.timeline import Span, Timeline, bytes_of

_LINK_QUEUES = ("upload", "download")


class Usage(NamedTuple):
    steps: int
    kernels: int
    """Steps, and the packing and copying on the device that they need."""
    busy: float
    """Seconds with a kernel running."""
    uploaded: int
    downloaded: int


def usage_by_device(timeline: Timeline) -> list[Usage]:
    spans: defaultdict[int, list[Span]] = defaultdict(list)
    for span in timeline.spans:
        spans[span.device].append(span)
    return [_usage(spans[device]) for device in range(len(timeline.peak_memory))]


def _usage(spans: list[Span]) -> Usage:
    kernels = [span for span in spans if span.queue not in _LINK_QUEUES]
    return Usage(
        steps=sum(span.is_step for span in kernels),
        kernels=len(kernels),
        busy=_covered((span.start, span.end) for span in kernels),
        uploaded=bytes_of("upload", spans),
        downloaded=bytes_of("download", spans),
    )


def _covered(intervals: Iterable[tuple[float, float]]) -> float:
    """Kernels on different queues overlap, so their durations cannot just be added."""
    total = reached = 0.0
    for start, end in sorted(intervals):
        total += max(0.0, end - max(start, reached))
        reached = max(reached, end)
    return total
