"""Which unfinished jobs use which memory."""

from collections.abc import Hashable, Sequence
from typing import Generic, TypeVar

from blasgraph.scheduler.runtime.extent import Extent
from blasgraph.scheduler.runtime.task import Claim

Owner = TypeVar("Owner", bound=Hashable)


class Claims(Generic[Owner]):
    """Only the last writer of an extent and the readers since are kept: they already follow all the others."""

    def __init__(self) -> None:
        self._writers: dict[Extent, Owner] = {}
        self._readers: dict[Extent, set[Owner]] = {}

    def conflicts(self, claims: Sequence[Claim]) -> dict[Owner, bool]:
        """The owners that these claims must follow, and for each whether they read what it writes."""
        earlier: dict[Owner, bool] = {}
        for claim in claims:
            mine = claim.extent
            for extent, writer in self._writers.items():
                if extent.low < mine.high and mine.overlaps(extent):
                    earlier[writer] = earlier.get(writer, False) or claim.reads
                elif _in_one_buffer(mine, extent):
                    earlier.setdefault(writer, False)
            for extent, readers in self._readers.items() if claim.writes else ():
                if _in_one_buffer(mine, extent) or (extent.low < mine.high and mine.overlaps(extent)):
                    earlier = dict.fromkeys(readers, False) | earlier
        return earlier

    def add(self, owner: Owner, claims: Sequence[Claim]) -> None:
        for claim in claims:
            if claim.writes:
                self._writers[claim.extent] = owner
                self._readers.pop(claim.extent, None)
            else:
                self._readers.setdefault(claim.extent, set()).add(owner)

    def remove(self, owner: Owner, claims: Sequence[Claim]) -> None:
        for claim in claims:
            if self._writers.get(claim.extent) is owner:
                del self._writers[claim.extent]
            if readers := self._readers.get(claim.extent):
                readers.discard(owner)
                if not readers:
                    del self._readers[claim.extent]


def _in_one_buffer(first: Extent, second: Extent) -> bool:
    """OpenCL lets no queue use a buffer while another writes it, not even a different part."""
    return first.space is not None and first.space == second.space
