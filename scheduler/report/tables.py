"""The summary tables, as rows of text for the terminal and the report alike. None needs a measured machine."""

from collections import Counter
from collections.abc import Mapping

from blasgraph.scheduler.analysis.plan import Plan
from blasgraph.scheduler.analysis.trace import Trace
from blasgraph.scheduler.analysis.usage import usage_by_device
from blasgraph.scheduler.report.wording import device_labels, format_flops, origin, percent, printable, rate
from blasgraph.scheduler.units import format_bytes, format_seconds

Rows = list[dict[str, str]]


def shares_table(plan: Plan) -> Rows:
    schedule = plan._schedule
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
        for device, label in enumerate(device_labels(plan))
    ]


def usage_table(trace: Trace) -> Rows:
    return [
        {
            "device": label,
            "steps": f"{usage.steps:,}",
            "busy": percent(usage.busy, trace.makespan),
            "uploaded": format_bytes(usage.uploaded),
            "downloaded": format_bytes(usage.downloaded),
            "peak memory": format_bytes(peak),
        }
        for label, usage, peak in zip(device_labels(trace.plan), usage_by_device(trace), trace.peak_memory, strict=True)
    ]


def comparison_table(traces: Mapping[str, Trace]) -> Rows:
    fastest = min(trace.makespan for trace in traces.values())
    return [
        {
            "trace": printable(name),
            "origin": origin(trace),
            "time": format_seconds(trace.makespan),
            "vs fastest": f"{trace.makespan / fastest:.2f}x" if fastest else "-",
            "rate": rate(trace),
            "uploaded": format_bytes(trace.bytes_uploaded),
            "downloaded": format_bytes(trace.bytes_downloaded),
        }
        for name, trace in traces.items()
    ]
