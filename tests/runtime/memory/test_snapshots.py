"""The copy that `put` takes of a large array."""

import threading
from contextlib import closing

import numpy as np
import pytest

from blasgraph.scheduler.runtime.memory import snapshots
from blasgraph.scheduler.runtime.threads import WorkerPool

VALUES = np.random.default_rng(0).standard_normal((1001, 70))


@pytest.fixture
def copiers(monkeypatch):
    monkeypatch.setattr(snapshots, "LARGEST_CHUNK_BYTES", 8192)
    with closing(WorkerPool("copier", 3)) as pool:
        yield pool


@pytest.mark.parametrize("array", [VALUES, VALUES.T, VALUES[::-2], VALUES.reshape(1, -1), VALUES > 0])
def test_stripes_make_a_row_major_copy(copiers, array):
    copy = snapshots.snapshot(array, VALUES.dtype, copiers, 3)
    assert copy.flags.c_contiguous
    assert not np.shares_memory(copy, array)
    np.testing.assert_array_equal(copy, array.astype(float), strict=True)


def test_busy_copiers_are_not_waited_for(copiers):
    free = threading.Event()
    for _ in range(3):
        copiers.submit(free.wait)
    try:
        np.testing.assert_array_equal(snapshots.snapshot(VALUES, VALUES.dtype, copiers, 3), VALUES)
    finally:
        free.set()


def test_an_error_in_a_copier_reaches_the_caller(monkeypatch, copiers):
    monkeypatch.setattr(copiers, "submit", lambda chore: chore())
    with np.errstate(over="raise"), pytest.raises(FloatingPointError):
        snapshots.snapshot(VALUES * 1e300, np.dtype("float32"), copiers, 3)
