"""Runs a sequence of jobs whose results the host does not need."""

from collections.abc import Iterable, Sequence

from blasgraph.frontend.matrix.op import Op
from blasgraph.frontend.session.scheduler import Scheduler


def run_jobs(scheduler: Scheduler, jobs: Iterable[Sequence[Op]]) -> None:
    """Each is made and planned while the one before it runs."""
    running = None
    for ops in jobs:
        earlier, running = running, scheduler.submit(ops)
        if earlier:
            earlier.result()
    if running:
        running.result()
