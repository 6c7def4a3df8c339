"""The patterns that mix the rows of C, so that a chain is a stripe of columns."""

from collections.abc import Hashable, Iterator, Sequence

from blasgraph.decompose.cuts import Cuts, Shape, overlaid
from blasgraph.decompose.patterns.pattern import Operands, Parts, Pattern


class Stripes(Pattern):
    """It mixes the rows of C, so a chain is a stripe of columns. Every stripe reads all of the input."""

    can_be_anchored = is_pipeline = True

    def chains(self, step: Operands, blocks: Shape) -> int:
        return blocks[1]

    def chain_of(self, step: Operands) -> Hashable:
        return step.c.rect.top if step.c.transposed else step.c.rect.left

    def uses(self, blocks: Shape) -> int:
        return blocks[1]

    def shares(self, step: Operands, devices: int) -> Parts:
        return 1, devices

    def readers(self, step: Operands, devices: int) -> Sequence[Parts]:
        return (1, 1), (1, devices)

    def fractions_read(self, step: Operands, share: float) -> Sequence[float]:
        return (1.0,)

    def along_anchor(self, step: Operands, cuts: Cuts, seams: Cuts) -> Cuts:
        """A triangle that lies in stripes, as LU's factors do, takes a few steps for each and not one for each square.

        C then spans many squares in a step, so it must be no wider than one.
        """
        diagonal = overlaid([seams.m, seams.k])
        is_striped = 1 in (len(seams.m), len(seams.k)) and step.shape[1] <= max(diagonal)
        return seams if is_striped and cuts == (diagonal, seams.n, diagonal) else cuts

    def busiest_share(self, step: Operands, cells: Cuts, cuts: Cuts, devices: int) -> float:
        """Each step of a chain waits for the last. So the chains pass through the devices as through a pipeline."""
        side_by_side = min(devices, len(cells.n))
        chains, stages = len(cuts.n) / side_by_side, min(devices // side_by_side, len(cells.m))
        return (chains + stages - 1) / (chains * stages * side_by_side)


class Swaps(Stripes):
    """Any row of C may change places with any other, as a column of k pivots says. So a stripe is one tile."""

    has_whole_columns, can_be_anchored = True, False
    commands_per_upload, tiles_when_streaming = 1, 10

    def depth(self, step: Operands) -> int:
        return step.inputs[0].shape[0]

    def input_axes(self, step: Operands) -> Sequence[tuple[int, int]]:
        return ((2, 1),)

    def own_tiles(self, step: Operands) -> Iterator[Shape]:
        """All of its columns, half of them, a quarter, and so on down to one."""
        m, n, k = step.shape
        return ((m, -(-n >> halvings), k) for halvings in range(n.bit_length() + 1))

    def block(self, step: Operands, tile: Shape) -> Shape:
        m, n, k = step.shape
        return m, min(n, tile[1]), k

    def largest_tile(self, step: Operands, tile: Shape) -> int:
        return step.shape[0] * tile[1]

    def passed_over(self, shape: Shape) -> int:
        m, n, k = shape
        return min(m, 2 * k) * n


class Sweeps(Swaps):
    """Each of the input's k rows mixes all the rows of C."""

    def input_axes(self, step: Operands) -> Sequence[tuple[int, int]]:
        return ((2, 0),)
