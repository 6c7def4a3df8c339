"""The three forms of the int8 multiply, and which of them a device can run."""

from typing import NamedTuple

import pyopencl as cl

from blasgraph.kernels.build.counters import Counters
from blasgraph.kernels.build.device_traits import AMPERE, HOPPER, compute_capability, has_float64
from blasgraph.kernels.build.integers import ceil_div
from blasgraph.kernels.build.launch import Argument, Launch
from blasgraph.kernels.build.programs import Compiler, Defines
from blasgraph.kernels.products.families import suitable_families

SQUARE = 128
BLOCK_ROWS, BLOCK_COLS = 128, 256


class Form(NamedTuple):
    """A kernel for the int8 multiply. It is launched with `groups_for_each_unit` work-groups of `items` each."""

    name: str
    items: int
    groups_for_each_unit: int

    @property
    def file(self) -> str:
        return f"int8_multiply_{self.name}.cl"

    def defines(self, device: cl.Device) -> Defines:
        """For its own kernel, and those that write its planes and read its sums."""
        has_int8_units = (compute_capability(device) or (0, 0)) >= AMPERE
        sizes = {"BLOCK_ROWS": BLOCK_ROWS, "BLOCK_COLS": BLOCK_COLS, "SQUARE": SQUARE}
        return {**sizes, "PORTABLE": int(not has_int8_units), "HOPPER": int(self is WGMMA)}


class Multiply:
    """The launcher of a form's kernel on one device."""

    def __init__(self, compiler: Compiler, form: Form, defines: Defines) -> None:
        self.kernel = compiler.kernel(form.file, "multiply", form.items, {**defines, "ITEMS": form.items})
        self._groups, self._counter = form.groups_for_each_unit * compiler.device.max_compute_units, Counters(1, 1)

    def launch(self, *arguments: Argument) -> Launch:
        return Launch(self.kernel, (self._groups, 1), (*arguments, self._counter))


WGMMA, MMA, PORTABLE = Form("wgmma", 288, 1), Form("mma", 256, 1), Form("portable", 64, 8)

HOSTING_FAMILIES = "tensor", "local-memory"
"""The native families that can compute the blocks that the guard refuses: a block is a whole number of their tiles."""


def count_blocks(m: int, n: int, *, triangle: bool) -> int:
    """As int8_blocks.cl numbers them, in pairs."""
    down = ceil_div(m, 2 * BLOCK_ROWS)
    return 2 * (down * (down + 1) // 2 if triangle else down * ceil_div(n, BLOCK_COLS))


def suitable_forms(device: cl.Device) -> list[Form]:
    """Best first. Rows are scaled in float64 in every precision, so a device without float64 has none."""
    if not has_float64(device) or not set(HOSTING_FAMILIES) & set(suitable_families(device)):
        return []
    capability = compute_capability(device) or (0, 0)
    suits = {WGMMA: capability == HOPPER, MMA: capability >= AMPERE, PORTABLE: True}
    return [form for form in suits if suits[form]]


def typical_tops_per_unit(device: cl.Device) -> float:
    """The best form's usual rate on one compute unit, for use until it is tuned. Zero without matrix units."""
    if suitable_forms(device)[:1] in ([], [PORTABLE]):
        return 0.0
    # The first is measured. The others are 0.7 of the data sheets' peaks for an A100 and an RTX 3090.
    return {HOPPER: 11.0, AMPERE: 4.0}.get(compute_capability(device) or (0, 0), 2.4)
