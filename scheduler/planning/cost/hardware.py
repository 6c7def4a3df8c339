"""The cost model: how long things take on a modelled device. Tile choice, placement and the simulator share it."""

import math
from collections.abc import Sequence

from blasgraph.decompose.program import Layout
from blasgraph.decompose.step import Work
from blasgraph.scheduler.machines.machine import DeviceModel, Machine
from blasgraph.scheduler.units import MiB

DISPATCH_SECONDS = 130e-6
"""Host time to enqueue one command, where several threads do that and take turns at the GIL.
A copy of one chunk takes a little over half of this, and most tiles are several."""

LONE_DISPATCH_SECONDS = 32e-6
"""The same where one thread serves all devices. It is the mean of the next two, in a loop of thin products."""

POLLED_LAUNCH_SECONDS, POLLED_CHUNK_SECONDS = 18e-6, 44e-6
"""That thread's time for a launch, and for one end of one chunk of an exchange."""

FAST_STEP_DISPATCH_SECONDS = 55e-6
"""What a step in a fast arithmetic adds for its further kernels."""

DIRECT_DISPATCH_SECONDS = 45e-6
"""What a direct exchange adds to a chunk at each end, for its mailboxes and for CUDA's copy."""

AHEAD_SECONDS, AHEAD_COMMANDS = 0.2, 256
"""How far the host may run ahead of a device. What is enqueued cannot be stopped."""

LAUNCH_SECONDS = 5e-6
"""Device time to start a kernel or a copy."""

_BYTES_PER_FLOP = 0.05
"""Memory bandwidth over peak arithmetic rate. It is about this on GPUs and CPUs alike, so machine files omit it."""

_LINK_RAMP_BYTES = 4 * MiB
"""Each copy moves this much at half the link's rate. On an H100, that fits tiles of 40 to 400 MiB within a job."""

LARGEST_CHUNK_BYTES = 16 * MiB

_CHUNK_OVERHEAD = MiB // 2
"""Handing a chunk over takes about as long as one thread needs to copy this much."""

_THREADS_FOR_FULL_RATE, _FASTEST_THREAD_GB_S = 6, 8
"""A host that stages faster than these together does so with more threads, not with faster ones."""

EXCHANGE_RING_BYTES = 256 * MiB
"""A device that sends may be this far ahead of the slowest one that receives."""

_FEWEST_SLOTS = 2

_LITTLE_BESIDE_EXCHANGES = 1 / 16
"""Copies of the host's arrays need no threads of their own if they are this small a part, as LU's pivots are."""


def shares_one_thread(team: Sequence[DeviceModel], copied: float = 0, exchanged: float = 0) -> bool:
    """Whether one thread serves these devices, in a job that copies so many bytes to and from the host's arrays.

    That thread keeps asking each device how far it has come, which would take a core from a CPU's kernels.
    """
    is_little = copied <= min(LARGEST_CHUNK_BYTES, _LITTLE_BESIDE_EXCHANGES * exchanged)
    return is_little and (len(team) <= 1 or not any(device.shares_host_memory for device in team))


def launching_seconds(work: Work) -> float:
    """Host time for a step's leaves, beyond that of any command. It is about half of the device's."""
    return _leaf_seconds(work) / 2


def _leaf_seconds(work: Work) -> float:
    (m, n, _), cost = work.shape, work.kind.cost
    return m * cost.seconds_per_row + n * cost.seconds_per_column


def native_rate(device: DeviceModel, work: Work) -> float:
    """Flops per second of the native products within a step."""
    return device.rate(work.precision) * work.kind.cost.share_of_rate[device.shares_host_memory]


def step_seconds(device: DeviceModel, work: Work) -> float:
    """In native arithmetic."""
    (m, n, k), cost, flops, itemsize = work.shape, work.kind.cost, work.flops, work.precision.itemsize
    touched = (m * n if flops else work.kind.pattern.passed_over(work.shape)) * cost.passes
    arithmetic = flops * (1 + cost.diagonal_rows[device.shares_host_memory] / max(1, m)) / native_rate(device, work)
    if flops:  # a thin product has too little arithmetic to hide the reading of its larger factor
        arithmetic = max(arithmetic, _pass_seconds(device, max(m, n) * k * itemsize))
    return arithmetic + _leaf_seconds(work) + memory_seconds(device, touched * itemsize)


def memory_seconds(device: DeviceModel, nbytes: float) -> float:
    """One pass over `nbytes` of device memory."""
    return LAUNCH_SECONDS + _pass_seconds(device, nbytes)


def _pass_seconds(device: DeviceModel, nbytes: float) -> float:
    return nbytes / (_BYTES_PER_FLOP * max(device.tflops.values()) * 1e12)


def is_staged(layout: Layout, device: DeviceModel) -> bool:
    """Whether the host has to copy a matrix's tiles on their way to and from a device."""
    return layout.location not in ("pinned", "device") and not device.shares_host_memory


def staging_seconds(host_copy_gb_s: float, nbytes: float, tiles: float = 1) -> float:
    return tiles * DISPATCH_SECONDS + nbytes / (host_copy_gb_s * 1e9)


def chunk_bytes(bytes_moved: int) -> int:
    """What one thread stages at a time. The first and last chunk overlap nothing, and each chunk has to be
    handed over, so the two losses are least at the geometric mean of that overhead and all the bytes.
    """
    return min(LARGEST_CHUNK_BYTES, max(_CHUNK_OVERHEAD, math.isqrt(_CHUNK_OVERHEAD * bytes_moved)))


def lone_chunk_seconds(host_copy_gb_s: float, bytes_moved: int) -> float:
    thread_gb_s = min(host_copy_gb_s / _THREADS_FOR_FULL_RATE, _FASTEST_THREAD_GB_S)
    return min(bytes_moved / 2, chunk_bytes(bytes_moved)) / (thread_gb_s * 1e9)


def link_seconds(device: DeviceModel, nbytes: float, tiles: float = 1) -> float:
    return LAUNCH_SECONDS + (nbytes + min(nbytes, tiles * _LINK_RAMP_BYTES)) / (device.link_gb_s * 1e9)


def exchange_chunk_bytes(*, direct: bool) -> int:
    """A chunk must take long enough to repay the host's calls for it, so the faster way has the larger ones."""
    return EXCHANGE_RING_BYTES // (_FEWEST_SLOTS if direct else 8)


def exchange_seconds(machine: Machine, device: DeviceModel, nbytes: float, tiles: float = 1) -> float:
    """For a device to receive from others."""
    if machine.peer_gb_s is None:
        return link_seconds(device, nbytes, tiles)
    return LAUNCH_SECONDS + nbytes / (machine.peer_gb_s * 1e9)


def all_links_seconds(machine: Machine, nbytes: float) -> float:
    """For all the links together, up and down."""
    return 0.0 if machine.host_link_gb_s is None else nbytes / (machine.host_link_gb_s * 1e9)
