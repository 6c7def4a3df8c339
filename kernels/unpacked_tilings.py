"""The tilings of the tensor family's unpacked kernels, and a model of their speed that chooses among them."""

from typing import NamedTuple

from blasgraph.kernels.recipe import Recipe, Tiling, ceil_div


class Rated(NamedTuple):
    """A tiling, and the clock cycles that one of its work-groups takes."""

    tiling: Tiling
    alone: float  # for each term, when it has a compute unit to itself
    sharing: float  # for each term, of the time of a compute unit that has several
    ends: float  # to fill its ring and to store its sums

    def cycles(self, groups: int, terms: int, compute_units: int) -> float:
        """Until the busiest compute unit is done."""
        most = ceil_div(groups, compute_units)
        return terms * max(self.alone, most * self.sharing) + most * self.ends

    def staircase_cycles(self, groups: int, longest: int, compute_units: int) -> float:
        """For sums that shrink from `longest` terms to none. The short ones fill most gaps, so there are no rounds."""
        mean = (longest + self.tiling.rows) / 2
        return groups / compute_units * (mean * self.sharing + self.ends) + _UNEVENNESS * longest * self.alone


# Fitted on an H100 and an H200, in float64. Small tiles lose more on lines that are not aligned, so they are rated a
# little slow. The first needs the most registers, and up to 216 of the 227 KiB of local memory that a group can have.
_HOPPER_PRODUCTS = (
    Rated(Tiling(128, 128, 32, 8, 8, stages=3), 132, 132, 13000),
    Rated(Tiling(128, 64, 16, 8, 8, stages=3), 79, 68, 6000),
    Rated(Tiling(64, 64, 32, 4, 8, stages=3), 40, 37, 3000),
    Rated(Tiling(64, 32, 32, 4, 4, stages=3), 28, 26, 1500),
    Rated(Tiling(32, 32, 32, 2, 4, stages=4), 20, 16, 500),
    Rated(Tiling(64, 16, 32, 2, 4, stages=3), 30, 17, 500),
)

# These fit the 48 KiB of local memory that every NVIDIA GPU allows.
_MODEST_PRODUCTS = (
    Rated(Tiling(64, 64, 16, 4, 8, stages=2), 130, 130, 1500),
    Rated(Tiling(32, 32, 16, 2, 4, stages=4), 40, 40, 500),
    Rated(Tiling(64, 16, 16, 2, 4, stages=3), 42, 42, 500),
)

# Narrowest first. They fit 48 KiB too.
SOLVES = (
    Tiling(64, 16, 16, 2, 4, stages=3, residents=2),
    Tiling(64, 32, 16, 2, 8, stages=3, residents=2),
    Tiling(64, 64, 16, 4, 8, stages=2, residents=2),
)

_UNEVENNESS = 0.25  # the share of a staircase's longest tile by which the busiest compute unit ends late
_LAUNCH_CYCLES = 20_000  # the host's time for one more launch
_LAYER_CYCLES = 300  # the slices of an element are added one after the other
_BYTES_PER_CYCLE = 1000  # of the device's memory


def tilings_of(recipe: Recipe) -> tuple[Rated, ...]:
    if recipe.family != "tensor" or not recipe.packing:
        return ()
    return _HOPPER_PRODUCTS if recipe.packing.hopper else _MODEST_PRODUCTS


def summing_cycles(slices: int, slice_bytes: int) -> float:
    """What it costs to cut k into slices, whose results are written out and then summed by a second launch."""
    return 0 if slices == 1 else _LAUNCH_CYCLES + slices * (_LAYER_CYCLES + 2 * slice_bytes / _BYTES_PER_CYCLE)
