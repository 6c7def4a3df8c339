"""The calls with which `blasgraph check` tries a device."""

from collections.abc import Iterator
from contextlib import ExitStack, closing
from typing import Any, NamedTuple

import pyopencl as cl

import blasgraph
from blasgraph.bench.case import HERMITIAN, Case, Size, parameters_of
from blasgraph.bench.checked import CheckedCase


class _Variant(NamedTuple):
    size: Size
    opened: int
    """How often the device is opened."""
    tile: int | None
    flipped: bool
    """Every flag is away from its default."""


# The large variants, and their tiles, are large enough for every device to pack its factors.
_VARIANTS = {
    "small": _Variant((37, 29, 21), 1, None, flipped=False),
    "small, split": _Variant((37, 29, 21), 2, 16, flipped=True),
    "large": _Variant((523, 491, 467), 1, None, flipped=True),
    "large, split": _Variant((715, 691, 667), 2, 384, flipped=False),
}


class SelfTest:
    def __init__(self, device: cl.Device) -> None:
        self._stack = ExitStack()
        self._schedulers = {
            name: self._stack.enter_context(
                closing(blasgraph.Scheduler([device] * variant.opened, policy="compute-units", tile=variant.tile))
            )
            for name, variant in _VARIANTS.items()
        }

    def family(self, dtype: str) -> str | None:
        return self._schedulers["large"].kernel_families(dtype)[0]

    def problems(self, routine: str, dtype: str) -> Iterator[str]:
        for name, variant in _VARIANTS.items():
            checked = CheckedCase(Case.of(routine, dtype, variant.size, **_keywords(routine, dtype, variant.flipped)))
            try:
                self._schedulers[name].run(checked.op)
            except blasgraph.DeviceError as error:
                yield f"{name}: {error}"
                continue
            if not (verdict := checked.verdict()).passed:
                yield f"{name}: the error is {verdict.error:.1e}, over {verdict.tolerance:.1e}"

    def close(self) -> None:
        self._stack.close()


def _keywords(routine: str, dtype: str, flipped: bool) -> dict[str, Any]:
    if not flipped:
        return {}
    trans = "T" if routine.startswith("syr") else "C"
    alpha = 0.5 - 2j if "complex" in dtype and routine != "herk" else -1.5
    beta = 0.25 + 1j if "complex" in dtype and routine not in HERMITIAN else 0.75
    flags = {"uplo": "upper", "side": "right", "trans": trans, "trans_a": "C", "trans_b": "T", "unit_diagonal": True}
    keywords = flags | {"alpha": alpha, "beta": beta}
    return {name: value for name, value in keywords.items() if name in parameters_of(routine)}
