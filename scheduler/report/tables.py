"""The summary tables, as rows of text for the terminal and the report alike. None needs a measured machine."""

from collections import Counter
from collections.abc import Mapping

from blasgraph.scheduler.analysis.planned import PlannedJob
from blasgraph.scheduler.analysis.timeline import Timeline
from blasgraph.scheduler.analysis.usage import usage_by_device
from blasgraph.scheduler.report.wording import device_labels, origin, percent, printable, rate
from blasgraph.scheduler.units import format_bytes, format_flops, format_seconds

Rows = list[dict[str, str]]


def shares_table(planned: PlannedJob) -> Rows:
    schedule = planned.schedule
    steps = Counter(schedule.devices)
    flops: Counter[int] = Counter()
    for step, device in zip(schedule.graph.steps, schedule.devices, strict=True):
        flops[device] += step.flops
    total = flops.total()
    return [
        {
            "device": label,
            "steps": f"{steps[device]:,}",
            "work": format_flops(flops[device]),
            "share": percent(flops[device], total),
        }
        for device, label in enumerate(device_labels(planned))
    ]


def usage_table(timeline: Timeline) -> Rows:
    labels = device_labels(timeline.planned)
    return [
        {
            "device": label,
            "steps": f"{usage.steps:,}",
            "busy": percent(usage.busy, timeline.makespan),
            "uploaded": format_bytes(usage.uploaded),
            "downloaded": format_bytes(usage.downloaded),
            "peak memory": format_bytes(peak),
        }
        for label, usage, peak in zip(labels, usage_by_device(timeline), timeline.peak_memory, strict=True)
    ]


def comparison_table(timelines: Mapping[str, Timeline]) -> Rows:
    fastest = min(timeline.makespan for timeline in timelines.values())
    return [
        {
            "trace": printable(name),
            "origin": origin(timeline),
            "time": format_seconds(timeline.makespan),
            "vs fastest": f"{timeline.makespan / fastest:.2f}x" if fastest else "-",
            "rate": rate(timeline),
            "uploaded": format_bytes(timeline.bytes_uploaded),
            "downloaded": format_bytes(timeline.bytes_downloaded),
        }
        for name, timeline in timelines.items()
    ]
