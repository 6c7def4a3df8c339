"""Has the kernel map a new array's pages before results arrive for it.

Left to the downloads, each tile's rows fault in pages all over the array, and threads collide on the same ones.
"""

import ctypes
import mmap
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

from numpy.typing import NDArray

from blasgraph.scheduler.units import MiB

_MADV_POPULATE_WRITE = 23  # leaves the contents alone, so it may race with the downloads; old kernels just refuse it
_PIECE_BYTES = 8 * MiB
_LEAST_BYTES = 32 * MiB
_THREADS = 4


def prefault_chores(array: NDArray[Any], stopped: Callable[[], bool]) -> list[Callable[[], None]]:
    """Chores to run side by side. They go through the array from its start, as downloads tend to."""
    if sys.platform != "linux" or array.nbytes < _LEAST_BYTES:
        return []
    return [partial(_populate, array, thread, stopped) for thread in range(_THREADS)]


def _populate(array: NDArray[Any], thread: int, stopped: Callable[[], bool]) -> None:
    madvise = ctypes.CDLL(None).madvise  # unlike mmap.madvise, this lets go of the GIL
    madvise.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int
    low = array.ctypes.data // mmap.PAGESIZE * mmap.PAGESIZE
    high = array.ctypes.data + array.nbytes
    for start in range((low // _PIECE_BYTES + thread) * _PIECE_BYTES, high, _THREADS * _PIECE_BYTES):
        first, end = max(start, low), min(start + _PIECE_BYTES, high)
        if stopped() or madvise(first, end - first, _MADV_POPULATE_WRITE):
            return
