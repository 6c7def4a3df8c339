"""What happened when, measured or predicted."""

import os
from collections.abc import Container, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

from blasgraph.scheduler.analysis.bottleneck import name_bottleneck
from blasgraph.scheduler.memory.commands import Command, CommandList, Compute, Release, Transfer, Wait
from blasgraph.scheduler.planning.planner import Schedule

if TYPE_CHECKING:
    from blasgraph.scheduler.analysis.plan import Plan


def node_of(command: Command, index: int) -> int | str:
    """A command's node in `plan.commands`."""
    return command.node if isinstance(command, Compute) else f"{command.kind} {index}"


class Span(NamedTuple):
    node: int | str
    """Its node in `plan.commands`, which for a step is also its node in `plan.graph`."""
    kind: str
    """A step's kind, or "upload", "download", "pack" or "copy"."""
    device: int
    start: float
    end: float
    queue: str
    nbytes: int
    """What it moved between host and device."""

    @property
    def is_step(self) -> bool:
        return isinstance(self.node, int)


class MemorySample(NamedTuple):
    """From `time` on, the device has `nbytes` allocated."""

    time: float
    device: int
    nbytes: int


@dataclass(frozen=True, eq=False, repr=False)
class Trace:
    """Times are in seconds from the start of the job's first command."""

    plan: "Plan"
    simulated: bool
    makespan: float
    bytes_uploaded: int
    bytes_downloaded: int
    peak_memory: list[int]
    spans: list[Span]
    memory: list[MemorySample]

    @classmethod
    def of(
        cls,
        plan: "Plan",
        schedule: Schedule,
        command_list: CommandList,
        times: Sequence[tuple[float, float]],
        *,
        simulated: bool,
        on_device: Container[int] = (),
        other_memory: Sequence[int] | None = None,
    ) -> "Trace":
        """`on_device` are the transfers that never left a device, and `other_memory` is held by other matrices."""
        spans = []
        for index, (command, (start, end)) in enumerate(zip(command_list.commands, times, strict=True)):
            kind, nbytes = command.kind, 0
            if isinstance(command, Compute):
                kind = schedule.graph.steps[command.node].kind.name
            elif isinstance(command, Transfer):
                kind, nbytes = ("copy", 0) if index in on_device else (kind, command.nbytes)
            elif isinstance(command, Release | Wait):
                continue
            spans.append(Span(node_of(command, index), kind, command.device, start, end, command.queue, nbytes))

        other_memory = other_memory or [0] * len(command_list.peak_memory)
        clocks = [0.0] * len(other_memory)
        memory = []
        for index, device, total in command_list.allocations if times else ():
            clocks[device] = max(clocks[device], times[min(index, len(times) - 1)][0])
            memory.append(MemorySample(clocks[device], device, total + other_memory[device]))
        return cls(
            plan,
            simulated,
            makespan=max((span.end for span in spans), default=0.0),
            bytes_uploaded=sum(span.nbytes for span in spans if span.kind == "upload"),
            bytes_downloaded=sum(span.nbytes for span in spans if span.kind == "download"),
            peak_memory=[peak + other for peak, other in zip(command_list.peak_memory, other_memory, strict=True)],
            spans=spans,
            memory=memory,
        )

    @cached_property
    def bottleneck(self) -> str:
        """One sentence on what limits the job, and what to do about it. It needs `plan.machine`."""
        return name_bottleneck(self)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a report (.html), the timeline (.svg) or Chrome trace events (.json)."""
        from blasgraph.scheduler.report.files import save_traces

        save_traces({"": self}, path)

    def __repr__(self) -> str:
        from blasgraph.scheduler.report.terminal import describe_trace

        return describe_trace(self)

    def _repr_html_(self) -> str:
        from blasgraph.scheduler.report.page import render_frame

        return render_frame({"": self})
