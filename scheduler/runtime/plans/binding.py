"""What the engine takes to run."""

from collections.abc import Sequence

from blasgraph.decompose.program import Program
from blasgraph.decompose.rewrites import sliding
from blasgraph.decompose.step import Scalars
from blasgraph.scheduler.runtime.storage.interface import Storage

Storages = Sequence[Storage | None]
"""One for each of a program's matrices. A temporary has none."""


class Binding:
    """A program together with its data."""

    without_call: "Binding | None" = None
    """If it is a segment in which a blocking call rides, that segment alone."""
    is_in_a_stream = False
    """It is a full segment behind another, so its caller is not about to wait."""

    def __init__(self, program: Program, scalars: Scalars, storages: Storages) -> None:
        """New results have no storage yet, so that a job holds no memory for them while it waits."""
        self.program, self.scalars, self.storages = program, scalars, storages

    def without_offsets(self, most_bytes: int) -> tuple[Program, sliding.Moves]:
        """Its program, as `sliding.without_offsets` gives it."""
        return sliding.without_offsets(self.program, most_bytes)

    def with_new_results(self) -> Storages:
        """The storages, with newly allocated results. Each attempt at the job calls this once."""
        return self.storages

    def finish(self) -> object:
        """The job's result. This is called before any later job can touch its host memory."""
        return None

    def __str__(self) -> str:
        """What it writes, in the caller's terms."""
        return ", ".join(request.signature.name for request in self.program.requests)
