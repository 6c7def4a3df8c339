"""The patterns in which each part of C needs those before it."""

import math
from collections.abc import Hashable, Iterable, Iterator, Sequence
from itertools import count

from blasgraph.decompose.cuts import Shape
from blasgraph.decompose.patterns.pattern import Operands, Parts, Pattern, Placed, Priority
from blasgraph.decompose.patterns.stripes import Swaps

_HELD_SHARE = 0.7
"""Of the devices' memory, for a block of stripes. The rest is for the panels that pass by, and for packed factors."""


class Elimination(Swaps):
    """Stripes that are finished from left to right. Each has a panel, which updates all later stripes."""

    dealing, hops, tiles_per_doubling = "in turn", 0.5, 4  # a panel is half a stripe, on average

    def depth(self, step: Operands) -> int:
        return min(step.c.shape)

    def tied_axes(self, step: Operands) -> set[int]:
        return {1, 2}

    def block(self, step: Operands, tile: Shape) -> Shape:
        m, n, k = super().block(step, tile)
        return m, n, min(n, k)

    def chain_of(self, step: Operands) -> Hashable:
        """Right-hand sides have stripes too."""
        return step.c.matrix, super().chain_of(step)

    def readers(self, step: Operands, devices: int) -> Sequence[Parts]:
        return *[(1, 1)] * len(step.inputs), (1, devices)

    def receivers(self, devices: int) -> float:
        """All of them need the panels, and none the rest."""
        return (devices - 1) / 2

    def priorities(self, placed: Placed) -> Iterable[Priority]:
        """The devices hold a block of stripes at a time, and each earlier panel passes by it once.

        Within a block, the step that is furthest from the end goes first, so the next panel is factored while the rest
        is still being updated. One device finishes one stripe after the other instead, while the later ones go up.
        """
        first = placed.steps[0].c
        width = max(1, int(_HELD_SHARE * placed.memory) // first.nbytes)
        chains = {self.chain_of(step): step.c.matrix == first.matrix for step in placed.steps}
        full = sum(chains.values())  # the others are thin, and join the last block
        lacking = -full % width  # in the first block, which is the one that no earlier panel has to pass
        stripes, panel = dict(zip(chains, count(lacking))), lacking - 1
        for step, distance in zip(placed.steps, placed.distances, strict=True):
            panel += not step.inputs
            stripe = stripes[self.chain_of(step)]
            block = min(stripe, lacking + full - 1) // width
            yield block, min(panel, block * width), -distance if placed.devices > 1 else stripe


class Wavefront(Pattern):
    """A triangle that is finished from its first corner on, since each tile needs those before it."""

    dealing, hops, sample_blocks, tiles_per_doubling = "cyclically", 2, 3, 4

    def tied_axes(self, step: Operands) -> set[int]:
        return {0, 1, 2}

    def uses(self, blocks: Shape) -> int:
        return -(-blocks[0] // 2)

    def readers(self, step: Operands, devices: int) -> Sequence[Parts]:
        return (self.shares(step, devices),)

    def receivers(self, devices: int) -> float:
        """Those that hold a tile in its row or its column."""
        return min(devices - 1, 2 * math.sqrt(devices) - 1)

    def priorities(self, placed: Placed) -> Iterable[Priority]:
        """On several devices, the step that is furthest from the end goes first. So the next diagonal tile is
        finished while the rest is still being updated. One device has nobody to keep waiting. It finishes one column
        after the other, so that each tile goes up once, and can come down early.
        """
        if placed.devices > 1:
            return ((-distance,) for distance in placed.distances)
        return (tuple(sorted(step.c.rect[::2])) for step in placed.steps)


class Panel(Pattern):
    """Each column of C needs all its rows, and all the columns before it. So it is one chain, in the rule's order."""

    commands_per_upload = 1

    def depth(self, step: Operands) -> int:
        return step.c.shape[1]

    def tied_axes(self, step: Operands) -> set[int]:
        return {1, 2}

    def own_tiles(self, step: Operands) -> Iterator[Shape]:
        """All of its columns, half of them, a quarter, and so on down to one."""
        m, n, _ = step.shape
        return ((m, width, width) for width in (-(-n >> halvings) for halvings in range(n.bit_length() + 1)))

    def block(self, step: Operands, tile: Shape) -> Shape:
        return step.shape[0], *super().block(step, tile)[1:]

    def largest_tile(self, step: Operands, tile: Shape) -> int:
        return step.shape[0] * tile[1]

    def chains(self, step: Operands, blocks: Shape) -> int:
        return 1

    def chain_of(self, step: Operands) -> Hashable:
        return None

    def uses(self, blocks: Shape) -> int:
        return 1

    def shares(self, step: Operands, devices: int) -> Parts:
        return 1, 1

    def priorities(self, placed: Placed) -> Iterable[Priority]:
        return ((number,) for number in range(len(placed.steps)))


class Whole(Panel):
    """It is one step, whatever the tile. Its k counts the rows of its first further output, if it has one."""

    def depth(self, step: Operands) -> int:
        return step.other_outputs[0].shape[0] if step.other_outputs else step.c.shape[1]

    def tied_axes(self, step: Operands) -> set[int]:
        return set()

    def own_tiles(self, step: Operands) -> Iterator[Shape]:
        yield step.shape

    def block(self, step: Operands, tile: Shape) -> Shape:
        return step.shape
