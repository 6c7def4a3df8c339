"""One plain sentence on what limits a job, and what to do about it."""

from collections.abc import Sequence

from blasgraph.scheduler.analysis.timeline import Timeline
from blasgraph.scheduler.analysis.usage import Usage, usage_by_device
from blasgraph.scheduler.planning import cost
from blasgraph.scheduler.units import format_seconds

_DOMINANT = 0.5
"""A resource that is needed for less of the job than this does not explain its time."""

_NEARLY_ALL = 0.85
"""A device that computes for less of the job than this also waits for something."""

_UNEVEN = 1.25
"""The busiest device's work over a fair share, from which the shares count as uneven."""

_TINY_STEP_SECONDS = 200e-6
"""Less arithmetic than this does not repay a step's fixed costs."""

_RESIDENT = "keep matrices on the devices (Scheduler.put)"


def name_bottleneck(timeline: Timeline) -> str:
    usages = usage_by_device(timeline)
    steps = sum(usage.steps for usage in usages)
    if not steps:
        return "Nothing limits this job: it has no steps."
    bounds, total = timeline.planned.bounds, timeline.makespan
    needs = {
        "kernels": max(usage.busy for usage in usages),
        "host copy": bounds.host_copy,
        "link": bounds.link,
        "dispatch": sum(usage.kernels for usage in usages) * cost.DISPATCH_SECONDS,
    }
    greatest = max(needs, key=needs.__getitem__)
    if greatest == "kernels" and needs["kernels"] < _NEARLY_ALL * total:
        copies = max("host copy", "link", key=needs.__getitem__)
        greatest = copies if needs[copies] > bounds.compute else greatest
    limit = greatest if needs[greatest] >= _DOMINANT * total else None
    step_seconds = bounds.compute / max(usage.steps for usage in usages)
    tiny = step_seconds < _TINY_STEP_SECONDS and bounds.compute < _DOMINANT * total
    # The planner leaves devices idle when the host could not feed them, which makes the rest look compute-bound.
    starved = bounds.host_copy > bounds.ideal and not all(usage.steps for usage in usages)

    if limit == "host copy" or (limit == "kernels" and starved and not tiny):
        return (
            f"The host copy limits this job: staging ordinary arrays takes {_of(bounds.host_copy, total)}, "
            "so use pinned arrays (Scheduler.empty_pinned), for out too, or resident matrices (Scheduler.put)."
        )
    if limit == "link":
        return (
            f"The links limit this job: the busiest one needs {_of(bounds.link, total)}, "
            f"so {_RESIDENT}, chain ops in one job, or raise memory_limit if it forces tiles out."
        )
    if limit == "dispatch" or tiny:
        return _overhead(steps, step_seconds)
    return _waiting(timeline, needs["kernels"]) if limit is None else _arithmetic(timeline, usages)


def _waiting(timeline: Timeline, busy: float) -> str:
    again = "" if timeline.simulated else "run it again if it had to build kernels, "
    return (
        f"Waiting limits this job: even the busiest device runs kernels for only {_of(busy, timeline.makespan)}, "
        f"so {again}{_RESIDENT}, keep dependent steps on one device, or overlap copies with a smaller tile."
    )


def _overhead(steps: int, step_seconds: float) -> str:
    if steps == 1:
        return (
            "Fixed costs limit this job: its one step is too small to repay dispatch and copies, "
            "so submit larger matrices or more ops at once."
        )
    each = f"about {format_seconds(step_seconds)}" if step_seconds >= 1e-6 else "under a microsecond"
    return (
        f"Per-step dispatch limits this job: its {steps:,} steps are too small to keep the devices busy, "
        f"with {each} of arithmetic each, so use a larger tile or larger matrices."
    )


def _arithmetic(timeline: Timeline, usages: Sequence[Usage]) -> str:
    """Why kernels take as long as they do."""
    bounds, total = timeline.planned.bounds, timeline.makespan
    busiest = max(range(len(usages)), key=lambda device: usages[device].busy)
    if bounds.critical_path > _UNEVEN * bounds.ideal and _UNEVEN * bounds.critical_path > bounds.compute:
        return (
            f"The critical path limits this job: its longest chain of steps takes {_of(bounds.critical_path, total)}, "
            "so use a smaller tile, or submit independent ops with it to fill the idle devices."
        )
    if bounds.compute > _UNEVEN * bounds.ideal:
        return (
            f"Uneven shares limit this job: device {busiest} computes for {_of(usages[busiest].busy, total)} while "
            'others run out of work, so try another tile, or a policy that weighs speed, such as "earliest-finish".'
        )
    if usages[busiest].busy < _NEARLY_ALL * total:
        return _waiting(timeline, usages[busiest].busy)
    return (
        f"Compute limits this job: the busiest device runs kernels for {_of(usages[busiest].busy, total)}, "
        "so the way to go faster is more or faster devices."
    )


def _of(seconds: float, total: float) -> str:
    """Rates are themselves measured, so a real run can beat a time that is worked out from them."""
    part = format_seconds(seconds) if seconds < 0.995 * total else "about all"
    return f"{part} of the {format_seconds(total)}"
