"""An arithmetic is a way to multiply. This is all that planning knows of one: its seconds and its footprint."""

import math
from dataclasses import dataclass
from typing import Literal, NamedTuple, Protocol

from blasgraph.decompose.step import Work
from blasgraph.decompose.view import DType
from blasgraph.scheduler.machines.machine import DeviceModel
from blasgraph.scheduler.planning.cost import hardware

Side = Literal["left", "right"]


class Footprint(Protocol):
    """The memory that one arithmetic's kernels need beyond the tiles, in one precision."""

    @property
    def sides_alike(self) -> bool: ...
    def packs(self, work: Work) -> bool: ...
    def packed_bytes(self, side: Side, extent: int, depth: int) -> int: ...
    def scratch_bytes(self, work: Work) -> int: ...


def packed_factors(footprint: Footprint, work: Work) -> tuple[int, ...]:
    """The bytes of each packed factor. Empty if the step reads its inputs as they are."""
    if not (work.kind.multiplies and footprint.packs(work)):
        return ()
    m, n, k = work.shape
    return footprint.packed_bytes("left", m, k), footprint.packed_bytes("right", n, k)


class Arithmetic:
    """The device's own arithmetic. A faster one overrides what differs.

    A step's `levels` say how many of the levels of its kind's `products` go by the arithmetic.
    """

    name = "native"
    """The kernels are loaded by this name."""
    is_guarded = False
    """Its kernels may refuse parts of a product, and report the multiply-adds that they accept."""
    takes_bytes = False
    """It serves only steps with byte factors, and packs those as they are stored, so that nothing widens them."""
    reads_tiles = False
    """Its steps need their factors as they lie in their tiles, as well as packed."""
    runs_alone = False
    """Its multiply is far slower if it starts while other kernels run, so its packing and steps share one queue."""
    room_for_factors = 1.0
    """All of a call's packed factors are kept only if they fit in this much of the budget."""

    def rate(self, device: DeviceModel, precision: DType) -> float:
        """Flops per second that no step can beat. Zero if the device lacks what it takes."""
        return device.rate(precision)

    def seconds(self, device: DeviceModel, work: Work, levels: int, sharers: float = math.inf) -> float:
        """So many steps share what packing each factor takes beyond the native way. Infinity leaves that out."""
        return hardware.step_seconds(device, work)

    def packing_seconds(self, device: DeviceModel, side: Side, elements: int, precision: DType) -> float:
        return hardware.memory_seconds(device, 2 * elements * precision.itemsize)

    def typical_footprint(self, precision: DType) -> Footprint:
        """Stands in for the kernels of a device that is only a model, and for a real one's until they are built."""
        return _TypicalFootprint(precision)

    def levels_that_gain(self, device: DeviceModel, work: Work, native: Footprint) -> int:
        """Zero if the step had better stay native."""
        return 0

    def all_levels(self, work: Work) -> int:
        """As many as its kernels can take, however slow that is."""
        return 0


NATIVE = Arithmetic()


class Method(NamedTuple):
    """How one step multiplies."""

    arithmetic: Arithmetic = NATIVE
    levels: int = 0

    def flops(self, work: Work) -> int:
        """Those that leave native arithmetic."""
        products = work.kind.cost.products
        return sum(product.flops << level for level in range(self.levels) for product in products(work, level))


@dataclass(frozen=True)
class _TypicalFootprint:
    precision: DType
    sides_alike = True

    def packs(self, work: Work) -> bool:
        return min(work.shape[:2]) >= 256

    def packed_bytes(self, side: Side, extent: int, depth: int) -> int:
        return extent * depth * self.precision.itemsize

    def scratch_bytes(self, work: Work) -> int:
        return work.kind.cost.scratch(*work.shape) * self.precision.itemsize
