"""A short blocking call that reads a held-back result *rides* in that result's segment, which saves a job and a wait.

The job is still a segment: Ctrl-C does not stop it, and it keeps its errors for `Scheduler.wait`. If an input is lost
or one of the call's checks fails, the call is dropped and then runs by itself, where it fails as any call does.
That is safe because a call rides only if it changes nothing that exists before it.
"""

from collections.abc import Hashable
from functools import cached_property

from blasgraph.decompose.program import Program
from blasgraph.decompose.rewrites.sliding import Moves
from blasgraph.scheduler.runtime.jobs.segments import Patterns, Segment
from blasgraph.scheduler.runtime.plans.binding import Binding, Storages
from blasgraph.scheduler.runtime.plans.cache import CachedPlan
from blasgraph.scheduler.units import MiB

_MOST_FETCHED_BYTES = MiB


def can_ride(plan: CachedPlan) -> bool:
    """Whether a call only reads whole resident matrices, and makes new ones or fetches a small one."""
    program = plan.schedule.program
    for signature, matrices, windows in program.requests:
        for matrix, (rect, _) in zip(matrices, windows, strict=True):
            layout = program.layouts[matrix]
            if not layout.stays_on_devices or (layout.resident and rect.shape != layout.shape):
                return False
            if signature.fetches and rect.size * layout.dtype.itemsize > _MOST_FETCHED_BYTES:
                return False
    existing = [use for use in plan.uses.residents if not program.layouts[use.matrix].blank]
    return not program.slides and all(use.read and not use.written for use in existing)


class Ride(Binding):
    """A segment, and a call at its end."""

    without_call: Segment
    has_arrived = False
    """Whether the call has run, and has given `result`."""
    result: object = None

    def __init__(self, segment: Segment, call: Binding, patterns: Patterns) -> None:
        self.without_call, self._call, self._patterns = segment, call, patterns
        self.scalars = (*segment.scalars, *call.scalars)
        self.storages = storages = list(segment.storages)
        self._numbers: list[int] = []
        """Those of the call's matrices in the whole program."""
        for storage in call.storages:
            if storage and storage in storages:
                self._numbers.append(storages.index(storage))
            else:
                self._numbers.append(len(storages))
                storages.append(storage)

    @cached_property
    def program(self) -> Program:  # type: ignore[override]
        return self._joined(self.without_call.program, self._call.program)

    def without_offsets(self, most_bytes: int) -> tuple[Program, Moves]:
        first, moves = self.without_call.without_offsets(most_bytes)
        last, more = self._call.without_offsets(most_bytes)
        key: Hashable = first, last, *self._numbers
        return self._patterns.get(key) or self._patterns.add(key, self._joined(first, last)), moves + more

    def with_new_results(self) -> Storages:
        storages = list(self.storages)
        for number, storage in zip(self._numbers, self._call.with_new_results(), strict=True):
            storages[number] = storage
        return storages

    def finish(self) -> None:
        self.result, self.has_arrived = self._call.finish(), True

    def _joined(self, first: Program, last: Program) -> Program:
        numbers = self._numbers
        requests = [one._replace(matrices=tuple([numbers[each] for each in one.matrices])) for one in last.requests]
        layouts = [layout for number, layout in zip(numbers, last.layouts, strict=True) if number >= len(first.layouts)]
        return first._replace(requests=(*first.requests, *requests), layouts=(*first.layouts, *layouts))
