"""Labels that every format shares."""

from collections import Counter

from blasgraph.scheduler.analysis.planned import PlannedJob
from blasgraph.scheduler.analysis.timeline import Timeline
from blasgraph.scheduler.units import counted, format_flops, format_seconds


def printable(text: str) -> str:
    """Spell out control characters, which XML forbids and terminals obey."""
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)


def percent(part: float, whole: float) -> str:
    return f"{part / whole:.0%}" if whole else "-"


def rate(timeline: Timeline) -> str:
    return format_flops(timeline.planned.flops / timeline.makespan, "FLOP/s") if timeline.makespan else "-"


def time_and_rate(timeline: Timeline) -> str:
    return f"{format_seconds(timeline.makespan)}, {rate(timeline)}"


def origin(timeline: Timeline) -> str:
    return "simulated" if timeline.simulated else "measured"


def device_labels(planned: PlannedJob) -> list[str]:
    return [f"{index}: {printable(name)}" for index, name in enumerate(planned.device_names)]


def headline(planned: PlannedJob) -> str:
    """Such as "20 steps (12 gemm, 8 trsm) on 2 of 4 devices"."""
    schedule = planned.schedule
    kinds = Counter(step.kind.name for step in schedule.graph.steps)
    if not kinds:
        return "0 steps"
    if len(kinds) == 1:
        steps = counted(kinds.total(), f"{next(iter(kinds))} step")
    else:
        steps = f"{kinds.total():,} steps ({', '.join(f'{count:,} {kind}' for kind, count in kinds.most_common())})"
    some = f"{len(schedule.team)} of " if len(schedule.team) < len(schedule.targets) else ""
    return f"{steps} on {some}{counted(len(schedule.targets), 'device')}"
