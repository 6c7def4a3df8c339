"""OpenCL drivers do not survive a fork: a child that calls into one hangs."""

import os

from blasgraph.scheduler.errors import DeviceError

_first_user: int | None = None


def is_forked() -> bool:
    return _first_user is not None and _first_user != os.getpid()


def claim_opencl() -> None:
    """Call before touching OpenCL. Raises in a child that was forked after its parent did so."""
    global _first_user
    if is_forked():
        raise DeviceError(
            "OpenCL cannot be used in a process forked from one that has used it; "
            "start processes with spawn, as in multiprocessing.get_context('spawn')"
        )
    if _first_user is None:
        _first_user = os.getpid()
