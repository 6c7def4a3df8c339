"""When idle device buffers are reused, and when they are freed."""

import gc
import signal

import numpy as np
import pytest

from blasgraph.scheduler.runtime.memory import pool
from blasgraph.scheduler.runtime.memory.resident import Resident
from tests.support import rig


@pytest.mark.parametrize(("seconds", "is_kept"), [(0.1, True), (10, False)])
def test_a_large_idle_buffer_outlasts_a_quick_pass_of_a_loop_but_not_a_slow_one(monkeypatch, seconds, is_kept):
    monkeypatch.setattr(pool, "monotonic", lambda: 0)
    with rig.scheduler(memory_limit="8 MiB") as scheduler:
        large, small = scheduler.put(np.ones((300, 300))), scheduler.put(np.ones((2, 2)))
        (large + 1).sum()
        small.sum()  # a job takes back the buffers of dead matrices
        monkeypatch.setattr(pool, "monotonic", lambda: seconds)
        for _ in range(10):
            small.sum()
        assert (rig.pools(scheduler)[0].idle_bytes >= 300 * 300 * 8) == is_kept


@pytest.mark.parametrize(
    ("owner", "name", "work"),
    [
        (Resident, "open", lambda scheduler, a: (b := a + 1, scheduler.wait(), b)),
        (pool.BufferPool, "give_back", lambda scheduler, a: scheduler.zeros(2)),
    ],
    ids=["a matrix is adopted", "a dead one is collected"],
)
def test_ctrl_c_leaves_no_bytes_counted_as_lent(monkeypatch, owner, name, work):
    proceed = getattr(owner, name)

    def interrupted(*arguments):
        monkeypatch.undo()
        if name == "open":
            proceed(*arguments)
        signal.raise_signal(signal.SIGINT)
        if name != "open":
            proceed(*arguments)

    with rig.scheduler() as scheduler:
        a = scheduler.put(np.ones((30, 30)))
        dead = a + 2
        scheduler.wait()
        del dead
        monkeypatch.setattr(owner, name, interrupted)
        with pytest.raises(KeyboardInterrupt) as caught:
            work(scheduler, a)
        scheduler.wait()
        del a, caught
        gc.collect()
        scheduler.zeros(2)
        assert rig.pools(scheduler)[0].lent_bytes == 0
