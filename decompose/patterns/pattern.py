"""What planning may ask about the steps of a call. Each kind has one pattern, which answers.

A *chain* is the steps that stay together on one device, so chains are what devices share out. Planning asks the
pattern about a call without splitting it, since it compares a hundred tiles before it settles on one.
"""

import math
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple, Protocol

from blasgraph.decompose.cuts import Cuts, Shape
from blasgraph.decompose.stacks import Stack
from blasgraph.decompose.view import View

Parts = tuple[int, int]
"""So many rows and columns of equal parts."""

Priority = tuple[float, ...]
"""The lower goes first."""


class Operands(Protocol):
    """What a pattern sees of a step."""

    @property
    def c(self) -> View: ...
    @property
    def inputs(self) -> tuple[View, ...]: ...
    @property
    def other_outputs(self) -> tuple[View, ...]: ...
    @property
    def stack(self) -> Stack | None: ...
    @property
    def shape(self) -> Shape: ...


class Placed(NamedTuple):
    """A call's steps once they have their devices. The planner works out each iterable only if it is read."""

    steps: Sequence[Operands]
    devices: int
    distances: Iterable[float]
    """For each step, the seconds of the longest path from its start to the end of the call."""
    for_reuse: Iterable[Priority]
    """The order in which each device uploads least, as its memory allows."""
    memory: int
    """The bytes that the devices may use together."""


@dataclass(frozen=True)
class Pattern:
    """Each tile of C is a chain, which reads its own part of the inputs. The other patterns say where they differ."""

    stays_with_data: bool = False
    """It does so little with each element that it runs wherever its largest operand lies."""
    covers_c: bool = True
    """It writes every tile that C stores."""

    multiplies = False
    """It adds the product of its two inputs to C. So they may be packed, and the terms of a sum may change places."""
    pointwise = False
    """Each element of C depends on the same element of the inputs."""
    can_be_anchored = False
    """It may be cut anywhere, and each step may run where its part of the largest operand lies."""
    is_pipeline = False
    """Along an anchor, each of its chains passes from device to device."""
    dealing = "in shares"
    """How its chains go to the devices. If they are finished from one corner on, it is "cyclically" or "in turn"."""
    has_whole_columns = False
    """Its tiles are stripes at the full height of C, whatever the tile's m."""
    tiles_when_streaming = 30
    """If a call does not fit on a device, the budget must hold this many of its tiles. With fewer, the block of C that
    stays on the device is small, and the factors are uploaded too often."""
    hops = 0.0
    """How often its critical path goes from one device to another, for each block along k."""
    commands_per_upload = 2
    """A tile that is uploaded may be packed too."""
    sample_blocks = 2
    """So many blocks along each axis make every kind of step that a larger call has."""
    tiles_per_doubling = 2
    """How many sizes of tile are worth comparing between one side and twice that."""

    def depth(self, step: Operands) -> int:
        """The k of its shape."""
        return step.inputs[0].shape[1] if step.inputs else step.c.shape[0]

    def input_axes(self, step: Operands) -> Sequence[tuple[int, int]]:
        """For each input, the axes (m, n, k as 0, 1, 2) along which its rows and its columns are cut."""
        return (0, 2), (2, 1)

    def operand_axes(self, step: Operands) -> Iterator[tuple[View, tuple[int, int]]]:
        """C and the inputs, each with its axes."""
        return zip((step.c, *step.inputs), ((0, 1), *self.input_axes(step)), strict=False)

    def tied_axes(self, step: Operands) -> set[int]:
        """The axes that must be cut alike, so that a diagonal runs through square tiles."""
        return next((set(axes) for view, axes in self.operand_axes(step) if view.structure != "general"), set())

    def own_tiles(self, step: Operands) -> Iterable[Shape]:
        """Tiles that suit it especially, besides the usual ones."""
        return ()

    def block(self, step: Operands, tile: Shape) -> Shape:
        """The shape of the full-sized steps that a tile makes."""
        m, n, k = map(min, step.shape, tile)
        return m, n, k

    def largest_tile(self, step: Operands, tile: Shape) -> int:
        """In elements, among the operands of one such step."""
        m, n, k = tile
        return max(m * n, m * k, k * n)

    def passed_over(self, shape: Shape) -> int:
        """The elements of one pass, for a kind without flops."""
        m, n, k = shape
        return m * max(n, k)

    def chains(self, step: Operands, blocks: Shape) -> int:
        m, n, _ = blocks
        return m * n if step.c.structure == "general" else m * (m + 1) // 2

    def chain_of(self, step: Operands) -> Hashable:
        """The same for all the steps of one chain. A mirror image is made where its original is."""
        mirrors = step.inputs and step.inputs[0].matrix == step.c.matrix and not step.shape[2]
        return step.inputs[0].rect if mirrors else step.c.rect

    def uses(self, blocks: Shape) -> int:
        """About how many steps read each tile of a factor."""
        return factor_uses(*blocks[:2])

    def shares(self, step: Operands, devices: int) -> Parts:
        """How equal devices share out C."""
        return even_grid(step.c.shape, devices)

    def readers(self, step: Operands, devices: int) -> Sequence[Parts]:
        """For the inputs and then the old C, the parts of which each device reads one. Empty if none has to travel."""
        return ()

    def fractions_read(self, step: Operands, share: float) -> Sequence[float]:
        """How much of each input a device reads if it has this share of the work."""
        return [share] * len(step.inputs)

    def receivers(self, devices: int) -> float:
        """How many other devices need each tile of C once it is finished."""
        return 0

    def partial_sums(self, devices: int) -> int:
        """The copies of C that one device receives from the others when they have finished."""
        return 0

    def along_anchor(self, step: Operands, cuts: Cuts, seams: Cuts) -> Cuts:
        """The cuts to split it by. `seams` are only those between the anchor's tiles, and may differ on tied axes."""
        return cuts

    def busiest_share(self, step: Operands, cells: Cuts, cuts: Cuts, devices: int) -> float:
        """The part of its work that it takes to finish, if each device runs the steps in its `cells` of the anchor."""
        is_mirrored = any(view.structure in ("symmetric", "hermitian") for view in step.inputs)
        uses = 2 if is_mirrored else 1  # of each block, by the devices that hold the stored triangle
        largest = math.prod(max(lengths) / sum(lengths) for lengths in cells if sum(lengths))
        return min(1.0, uses * largest * math.ceil(math.prod(map(len, cells)) / devices))

    def priorities(self, placed: Placed) -> Iterable[Priority]:
        """One for each step."""
        return placed.for_reuse


def factor_uses(rows: int, cols: int) -> int:
    """Of a product whose C has this many blocks. One factor's tiles are read `rows` times and the other's `cols`
    times, so it is their harmonic mean.
    """
    return 2 * rows * cols // (rows + cols)


@lru_cache(256)
def even_grid(shape: tuple[int, int], devices: int) -> Parts:
    """The equal shares that come closest to squares."""
    grids = [(rows, devices // rows) for rows in range(devices, 0, -1) if devices % rows == 0]
    return min(grids, key=lambda grid: shape[0] / grid[0] + shape[1] / grid[1])
