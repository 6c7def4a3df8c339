"""The copy of an array that a new resident matrix starts from."""

from collections import deque
from concurrent.futures import Future
from contextlib import suppress
from contextvars import copy_context
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from blasgraph.decompose.view import DType
from blasgraph.scheduler.planning.cost.hardware import LARGEST_CHUNK_BYTES
from blasgraph.scheduler.runtime.threads import WorkerPool

_FEWEST_STRIPE_ROWS = 8
"""So that a column-major array is read in whole cache lines."""


def snapshot(array: NDArray[Any], dtype: DType, copiers: WorkerPool, count: int) -> NDArray[Any]:
    """A row-major copy. Up to `count` copiers help with a large one, but the caller never waits for a busy one."""
    if array.size * dtype.itemsize < 2 * LARGEST_CHUNK_BYTES:
        return np.array(array, dtype, order="C")
    copy = np.empty(array.shape, dtype)
    height = max(_FEWEST_STRIPE_ROWS, LARGEST_CHUNK_BYTES // copy[0].nbytes)
    tops = deque(range(0, len(array), height))

    def copy_stripes() -> None:
        with suppress(IndexError):
            while True:
                top = tops.popleft()
                copy[top : top + height] = array[top : top + height]

    def assist(done: Future[None]) -> None:
        if done.set_running_or_notify_cancel():
            try:
                copy_stripes()
                done.set_result(None)
            except BaseException as error:
                done.set_exception(error)

    helpers = [Future[None]() for _ in range(min(count, len(tops) - 1))]
    try:
        with suppress(RuntimeError):  # the system has no more threads
            for done in helpers:
                copiers.submit(partial(copy_context().run, assist, done))  # with the caller's `np.errstate`
        copy_stripes()
        for done in helpers:
            if not done.cancel():
                done.result()
    finally:
        tops.clear()
    return copy
