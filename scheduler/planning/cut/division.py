"""How a call is divided: where it is cut, and which devices share its steps."""

from itertools import accumulate, pairwise
from typing import NamedTuple

from blasgraph.decompose.cuts import Cuts, Shape
from blasgraph.decompose.step import Step
from blasgraph.decompose.view import View

Team = tuple[int, ...]
"""The devices that share a call, fastest first."""


class Anchor(NamedTuple):
    """A call's largest operand, which stays where it is, and the cuts that follow its tiles."""

    view: View
    cells: Cuts
    """The cuts between the anchor's parts on different devices."""
    cuts: Cuts
    """Those of the steps, which include the others."""
    seams: tuple[tuple[Step, Cuts], ...]
    """For each of the call's steps, only the cuts between the anchor's tiles."""
    joined: Cuts
    """Those of the steps that join the cells' sums. Finer ones spread a lone block of C over the devices."""

    @property
    def terms_by_cell(self) -> list[slice]:
        """Which blocks along K lie in each cell."""
        ends = list(accumulate(self.cuts.k, initial=0))
        return [slice(*span) for span in pairwise(map(ends.index, accumulate(self.cells.k, initial=0)))]


class Division(NamedTuple):
    """One way to divide a call, and its estimated time."""

    tile: Shape
    team: Team
    seconds: float
    anchor: Anchor | None = None
    """Given if its steps follow the tiles of an operand. The `tile` then only bounds their size."""

    def cuts(self, step: Step) -> Cuts:
        """For one of the call's steps or stages."""
        if not self.anchor:
            return step.cuts(self.tile)
        axes = zip(self.anchor.cuts, step.shape, strict=True)
        cuts = Cuts(*(lengths if sum(lengths) == length else (length,) for lengths, length in axes))
        return step.kind.pattern.along_anchor(step, cuts, dict(self.anchor.seams).get(step, cuts))
