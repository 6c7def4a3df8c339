"""A trace's spans, sorted into the lanes of a timeline."""

from collections import defaultdict
from typing import NamedTuple

from blasgraph.scheduler.analysis.timeline import Span, Timeline
from blasgraph.scheduler.memory.commands import QUEUES


class Lane(NamedTuple):
    device: int
    queue: str
    spans: list[Span]


def lanes_of(timeline: Timeline) -> list[Lane]:
    """One for each queue that was used, by device, from upload to download.

    Staged transfers overlap, so each is shown from where the one before it ends. Perfetto would drop it otherwise.
    """
    spans: defaultdict[tuple[int, int], list[Span]] = defaultdict(list)
    for span in sorted(timeline.spans, key=lambda span: span.start):
        lane = spans[span.device, QUEUES.index(span.queue)]
        if lane and span.start < (reached := lane[-1].end):
            span = span._replace(start=reached, end=max(reached, span.end))
        lane.append(span)
    return [Lane(device, QUEUES[queue], spans[device, queue]) for device, queue in sorted(spans)]
