"""A job on its way through the dispatcher."""

from dataclasses import dataclass, field

import pyopencl as cl

from blasgraph.scheduler.runtime.fleet import CachedPlan
from blasgraph.scheduler.runtime.job import Job
from blasgraph.scheduler.runtime.resident import Resident
from blasgraph.scheduler.runtime.task import Task


@dataclass(eq=False)
class Ticket:
    job: Job
    task: Task
    plan: CachedPlan
    traced: bool
    gates: list[cl.Event] = field(default_factory=list)
    """The caller's events that are not complete yet."""
    waiting_for: int = 0
    successors: dict["Ticket", bool] = field(default_factory=dict)
    """Later jobs that must follow it, and whether they read what it writes."""
    held: frozenset[int] = frozenset()
    """The devices that it has to itself while it runs."""
    backlog: dict[int, float] = field(default_factory=dict)
    started: bool = False
    void: bool = False
    """It will never run, and stays only to keep its successors behind its predecessors."""
    budgets: dict[int, int] = field(default_factory=dict)
    """Smaller budgets, for devices on which an allocation has failed."""
    failed_allocations: int = 0
    partly_written: bool = False

    def devices_needed(self) -> frozenset[int]:
        needed = self.plan.schedule.team
        for claim in self.task.claims:
            home = self.task.homes[claim.matrix]
            if isinstance(home, Resident):
                needed = needed.union(home.devices_needed(claim.writes))
        return needed
