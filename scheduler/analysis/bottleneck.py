"""One plain sentence on what limits a job, and what to do about it."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from blasgraph.scheduler.analysis.usage import Usage, usage_by_device
from blasgraph.scheduler.planning import cost
from blasgraph.scheduler.units import format_seconds

if TYPE_CHECKING:
    from blasgraph.scheduler.analysis.trace import Trace

_DOMINANT = 0.5
"""A resource that is needed for less of the job than this does not explain its time."""

_UNEVEN = 1.25
"""The busiest device's work over a fair share, from which the shares count as uneven."""

_TINY_STEP_SECONDS = 200e-6
"""Less arithmetic than this does not repay a step's fixed costs."""

_RESIDENT = "keep matrices on the devices (Scheduler.put)"


def name_bottleneck(trace: "Trace") -> str:
    usages = usage_by_device(trace)
    steps = sum(usage.steps for usage in usages)
    if not steps:
        return "Nothing limits this job: it has no steps."
    bounds = trace.plan.bounds
    needs = {
        "kernels": max(usage.busy for usage in usages),
        "host copy": bounds.host_copy,
        "link": bounds.link,
        "dispatch": sum(usage.kernels for usage in usages) * cost.DISPATCH_SECONDS,
    }
    limit = max(needs, key=needs.__getitem__)
    explained = needs[limit] >= _DOMINANT * trace.makespan
    tiny = bounds.compute / max(usage.steps for usage in usages) < _TINY_STEP_SECONDS
    # The planner leaves devices idle when the host could not feed them, which makes the rest look compute-bound.
    starved = limit == "kernels" and bounds.host_copy > bounds.ideal and not all(usage.steps for usage in usages)

    if limit == "host copy" or (starved and not tiny):
        return (
            f"The host copy limits this job: staging ordinary arrays takes {_of(bounds.host_copy, trace)}, "
            f"so use pinned arrays (Scheduler.empty_pinned) or resident matrices (Scheduler.put)."
        )
    if limit == "link" and explained:
        return (
            f"The links limit this job: the busiest one needs {_of(bounds.link, trace)}, "
            f"so {_RESIDENT}, chain ops in one job, or raise memory_limit if tiles are sent twice."
        )
    if limit == "dispatch" or (tiny and bounds.compute < _DOMINANT * trace.makespan and limit != "link"):
        return _overhead(trace, steps, max(usage.steps for usage in usages))
    if not explained:
        return (
            f"Waiting limits this job: even the busiest device runs kernels for only {_of(needs['kernels'], trace)}, "
            f"so {_RESIDENT}, or let copies overlap kernels with a smaller tile or more ops in one job."
        )
    return _arithmetic(trace, usages)


def _overhead(trace: "Trace", steps: int, most_steps: int) -> str:
    arithmetic = trace.plan.bounds.compute
    if steps == 1:
        return (
            "Fixed costs limit this job: its one step is too small to repay dispatch and copies, "
            "so submit larger matrices or more ops at once."
        )
    return (
        f"Per-step dispatch limits this job: its {steps:,} steps are tiny, with about "
        f"{format_seconds(arithmetic / most_steps)} of arithmetic each, so use a larger tile or larger matrices."
    )


def _arithmetic(trace: "Trace", usages: Sequence[Usage]) -> str:
    """Why kernels take as long as they do."""
    bounds = trace.plan.bounds
    uneven = bounds.compute > _UNEVEN * bounds.ideal
    if bounds.critical_path > _UNEVEN * bounds.ideal and _UNEVEN * bounds.critical_path > bounds.compute:
        return (
            f"The critical path limits this job: its longest chain of steps takes {_of(bounds.critical_path, trace)}, "
            "so use a smaller tile, or submit independent ops with it to fill the idle devices."
        )
    if uneven:
        busiest = max(range(len(usages)), key=lambda device: usages[device].busy)
        return (
            f"Uneven shares limit this job: device {busiest} computes for {_of(usages[busiest].busy, trace)} while "
            'others run out of work, so try a smaller tile, or the "throughput" or "earliest-finish" policy.'
        )
    return (
        f"Compute limits this job: the busiest device runs kernels for {_of(max(u.busy for u in usages), trace)}, "
        "so it takes more or faster devices to shorten it much."
    )


def _of(seconds: float, trace: "Trace") -> str:
    """Rates are themselves measured, so a real run can beat a time that is worked out from them."""
    total = format_seconds(trace.makespan)
    return (
        f"{format_seconds(seconds)} of the {total}" if seconds < 0.995 * trace.makespan else f"about all of the {total}"
    )
