"""Whether a call ends sooner on the devices than in the program's own BLAS."""

import math
from collections import Counter
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass, field

import numpy as np

from blasgraph.decompose.kinds.products import GEMM
from blasgraph.decompose.view import DType
from blasgraph.preload.server import host
from blasgraph.preload.server.arguments import PRECISIONS, Arguments
from blasgraph.preload.table import Routine
from blasgraph.scheduler.machines.machine import Machine, real_precision
from blasgraph.scheduler.planning.cost import hardware
from blasgraph.scheduler.runtime.storage.extent import Extent

SMALLEST_SIDE = 256
"""Smaller products are never offered: one core finishes them in about the time that an empty call takes the server."""

_CALL_SECONDS = 1e-3
"""The fixed cost of a call that is taken: the connection, the checks and the planning."""

_MARGIN = 1.5
"""A call is taken only if the devices should be this many times as fast, because the estimates are rough."""

_LAPACK_SLOWDOWN = 4
"""LAPACK's calls are offered as if the host were this much slower at them. To offer smaller ones would delay them."""

_BACKUP_GB_S = 5
"""One thread's copy into new pages."""

_PAGE_BYTES = 4096


@dataclass(frozen=True)
class GainModel:
    machine: Machine
    host_flops: Mapping[str, float]
    """The flops that the program's BLAS does in a second of a large product, for "float32" and "float64"."""
    _offers: Counter[Hashable] = field(default_factory=Counter)

    def gains(self, call: Arguments) -> bool:
        """No routine is faster on the host than a product. So it is timed there only if that leaves a doubt."""
        self._offers[shape := (call.routine.name, *call.flags.values(), *call.sides.values())] += 1
        needed = _MARGIN * self.device_seconds(call, self._offers[shape])
        if needed < self._host_seconds(call.multiply_adds, call.dtype):
            return True
        return call.routine.is_lapack and needed < math.inf and needed < host.lapack_seconds(call)

    def device_seconds(self, call: Arguments, repeats: int = 1) -> float:
        """Copy and compute times are added: they hardly overlap where the decision is close.

        A program that has made such a call `repeats` times is likely to make as many more, which share its plans.
        """
        effort, n = call.routine.effort, call.sizes["n"]
        order = min(call.sizes.get("m", n), n)
        working = effort.seconds + effort.seconds_per_column * order
        working += (effort.planning + effort.planning_per_column * order) / repeats
        multiply_adds = effort.work * call.multiply_adds + effort.cubes * order**3
        working += self._product_seconds(multiply_adds, call.dtype, is_shared=not working)
        working *= effort.with_vectors if call.wants_vectors else 1
        up = effort.uploads * bytes_to_copy(matrix.storage.extent for matrix in call.matrices.values())
        down = sum(region.nbytes for region in call.overwritten)  # these travel twice, and wait for their backup
        until_writing = max(self._copy_seconds(up) + working, down / (_BACKUP_GB_S * 1e9))
        return _CALL_SECONDS + until_writing + self._copy_seconds(down)

    def least_multiply_adds(self, routine: Routine) -> float:
        """The work of the smallest square product that gains. No other shape gains sooner, since it moves more data."""
        dtype, slowdown = PRECISIONS[routine.prefix], _LAPACK_SLOWDOWN if routine.is_lapack else 1

        def gains(n: float) -> bool:
            seconds = _CALL_SECONDS + self._copy_seconds(3 * n**2 * dtype.itemsize) + self._product_seconds(n**3, dtype)
            return _MARGIN * seconds < slowdown * self._host_seconds(n**3, dtype)

        return next((n**3 for n in np.geomspace(SMALLEST_SIDE, 2**17, 100).tolist() if gains(n)), math.inf)

    def _host_seconds(self, multiply_adds: float, dtype: DType) -> float:
        return multiply_adds * GEMM.flops((1, 1, 1), dtype) / self.host_flops[real_precision(dtype)]

    def _product_seconds(self, multiply_adds: float, dtype: DType, *, is_shared: bool = True) -> float:
        rates = [device.rate(dtype) for device in self.machine.devices]
        rate = sum(rates) if is_shared else max(rates)
        return multiply_adds * GEMM.flops((1, 1, 1), dtype) / rate if rate else math.inf

    def _copy_seconds(self, nbytes: float) -> float:
        copy_rate = self.machine.host_copy_gb_s
        return (
            hardware.staging_seconds(copy_rate, nbytes)
            + hardware.lone_chunk_seconds(copy_rate, int(nbytes))
            + min(hardware.link_seconds(device, nbytes) for device in self.machine.devices)
        )


def bytes_to_copy(extents: Iterable[Extent]) -> int:
    """Linux copies between processes page by page. So a short row with a gap after it counts as a whole page."""
    total = 0
    for extent in extents:
        rows, row_bytes = extent.shape[0], extent.shape[1] * extent.itemsize
        total += rows * (max(row_bytes, _PAGE_BYTES) if extent.strides[0] > row_bytes else row_bytes)
    return total
