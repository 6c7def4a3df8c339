"""Memory-mapped .npy files, so that matrices need not fit in memory."""

import errno
import math
import os
import shutil
import stat
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib.format import MAGIC_PREFIX, open_memmap

from blasgraph.decompose.view import DType
from blasgraph.scheduler.units import format_bytes

Mapped = np.memmap[Any, Any]

_OTHER_FORMATS = {
    b"PK": "is a .npz or zip archive; save each array in a file of its own with numpy.save",
    b"\x80": "is a pickle, which could run code when read; save the array with numpy.save",
}
_NUMPYS_COMPLAINTS = {
    "Python objects": "holds pickled Python objects, which could run code when read; save a numeric array",
    "greater than file size": "is truncated: it holds less data than its header says",
    "EOF: reading": "is truncated inside its header",
}


def load_array(path: Path) -> Mapped:
    if not stat.S_ISREG(path.stat().st_mode):
        raise ValueError(f"{path} is not a regular file, so it cannot be memory-mapped")
    try:
        with np.errstate(over="ignore"):  # an absurd shape is refused below, and needs no warning besides
            array: Mapped = open_memmap(path, "r")
    except OSError:
        raise
    except Exception as error:  # a damaged header can raise almost anything, from the tokenizer up
        raise ValueError(f"{path} {_diagnose(path, error)}") from None
    return array


def _diagnose(path: Path, error: Exception) -> str:
    with path.open("rb") as file:
        start = file.read(len(MAGIC_PREFIX))
    if not start:
        return "is empty"
    if not MAGIC_PREFIX.startswith(start):
        text = "is not a .npy file; if it is text, convert it with numpy.loadtxt and numpy.save"
        return next((cause for magic, cause in _OTHER_FORMATS.items() if start.startswith(magic)), text)
    damaged = f"has a damaged header: {error!s:.200}"
    return next((cause for words, cause in _NUMPYS_COMPLAINTS.items() if words in str(error)), damaged)


def create_array(path: Path, shape: tuple[int, ...], dtype: DType) -> Mapped:
    """Zeros. The space is claimed now, since a write to a mapping kills the process if the disk is full."""
    needed, free = math.prod(shape) * dtype.itemsize, shutil.disk_usage(path.parent).free
    if needed > free:
        raise OSError(
            errno.ENOSPC, f"the result needs {format_bytes(needed)}, and its disk has {format_bytes(free)} free"
        )
    array: Mapped = open_memmap(path, "w+", dtype, shape)
    if hasattr(os, "posix_fallocate"):
        with path.open("r+b") as file:
            os.posix_fallocate(file.fileno(), 0, path.stat().st_size)
    return array
