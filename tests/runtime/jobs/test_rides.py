"""A short blocking call shares the job of the operators that make its input, and a program cannot tell."""

import sys
from itertools import count

import numpy as np
import pyopencl as cl
import pytest
from numpy.testing import assert_array_equal

import blasgraph as bg
from blasgraph import lazy
from blasgraph.scheduler.runtime.plans.cache import Plans
from tests.support import rig
from tests.support.faults import STAGES, Saboteur

SIDE = 6
VALUES = np.random.default_rng(0).uniform(-1, 1, (SIDE, SIDE))
EYE = np.eye(SIDE)

CALLS = {
    "sum": lambda x: (x * 2).sum(),
    "get": lambda x: (x * 2).T.get(),
    "element": lambda x: (x * 2)[1, 2],
    "cholesky": lambda x: bg.cholesky(x @ x.T + 1, uplo="lower"),
    "graph": lambda x: bg.gemm(lazy.trmm(x + 1, x, uplo="lower"), x),
}


def jobs_of(scheduler, work, *arguments):
    with scheduler.record() as recording:
        result = work(*arguments)
    return len(recording.trace.jobs), np.asarray(result)


@pytest.fixture(autouse=True)
def _every_call_is_short(monkeypatch):
    monkeypatch.setattr("blasgraph.scheduler.runtime.jobs.tape._LONG_SECONDS", 1.0)


@pytest.mark.gpu
@pytest.mark.parametrize("call", CALLS)
def test_a_repeated_call_takes_one_job_with_its_operators_and_keeps_its_bits(call):
    with rig.scheduler() as scheduler:
        x = scheduler.put(VALUES)
        (first_jobs, first), (jobs, second) = (jobs_of(scheduler, CALLS[call], x) for _ in range(2))
    assert (first_jobs, jobs) == (2, 1)
    assert_array_equal(first, second)


@pytest.mark.gpu
def test_a_failed_check_is_the_calls_alone():
    with rig.scheduler() as scheduler:
        x = scheduler.put(EYE)
        for _ in range(2):
            x *= 2
            bg.cholesky(x + 0, uplo="lower")
        x *= -1
        y = x + 0
        with pytest.raises(np.linalg.LinAlgError, match="order 1"):
            bg.cholesky(y, uplo="lower")
        scheduler.wait()
        assert_array_equal(x.get(), -4 * EYE)
        assert_array_equal(y.get(), -4 * EYE)


def test_a_lost_input_fails_only_what_reads_it():
    with rig.scheduler() as scheduler:
        good, bad = scheduler.put(EYE), scheduler.put(-EYE)
        (good + 1).get()
        with pytest.raises(np.linalg.LinAlgError):
            bg.cholesky(bad, uplo="lower", out=bad)
        lost = bad + 1
        assert_array_equal((good + 1).get(), EYE + 1)
        kept = good * 3
        with pytest.raises(bg.DeviceError, match="positive definite"):
            (lost + 1).get()
        assert_array_equal(kept.get(), 3 * EYE)


def test_a_call_does_not_wait_for_operators_that_it_does_not_read():
    with rig.scheduler() as scheduler:
        free, gated, gate = scheduler.put(EYE) + 1, scheduler.put(EYE), cl.UserEvent(rig.context(0))
        free.get()
        scheduler.submit(lazy.gemm(EYE, VALUES, out=gated), wait_for=[gate])
        later = gated + 1
        assert_array_equal(free.get(), EYE + 1)
        gate.set_status(cl.command_execution_status.COMPLETE)
        assert_array_equal(later.get(), VALUES + 1)


@pytest.mark.filterwarnings("ignore:device .* failed")
@pytest.mark.parametrize("stage", STAGES)
def test_another_device_takes_over_at_any_command(stage):
    saboteur = Saboteur(stage)
    for turn in count():
        with saboteur, rig.scheduler(2) as scheduler:
            x = scheduler.put(EYE)
            saboteur.arm(None)
            (x * 2).sum()
            saboteur.arm(turn)
            assert (x * 3).sum() == 3 * SIDE
            scheduler.wait()
        if not saboteur.struck:
            break
    assert turn > 2


def test_a_ride_that_finds_its_input_lost_and_no_device_left_fails():
    program = """
    import threading, numpy as np, pyopencl as cl, blasgraph as bg
    from blasgraph import lazy
    from blasgraph.scheduler.runtime.jobs import tape
    from tests.support import faults, rig
    tape._LONG_SECONDS = 1.0
    with rig.scheduler() as s:
        x, y, gate = s.put(np.eye(2)) + 1, s.put(np.eye(2)) + 1, cl.UserEvent(rig.context(0))
        bg.gemm(x + 1, y)
        s.submit(lazy.gemm(np.eye(2), np.eye(2), beta=1, out=x), wait_for=[gate])
        threading.Timer(0.1, gate.set_status, [cl.command_execution_status.COMPLETE]).start()
        with faults.failing("launch", cl.RuntimeError("injected")):
            try:
                bg.gemm(x + 1, y)
            except bg.DeviceError:
                print("failed")
    """
    assert rig.run_python(program, timeout=30) == "failed\n"


def test_ctrl_c_ends_the_wait_and_spares_the_operators():
    program = """
    import os, signal, threading, numpy as np, pyopencl as cl
    from blasgraph import lazy
    from tests.support import rig
    with rig.scheduler() as s:
        x, gate = s.put(np.ones((2, 2))), cl.UserEvent(rig.context(0))
        (x + 1).get()
        s.submit(lazy.gemm(np.eye(2), np.eye(2), out=x), wait_for=[gate])
        y = x + 1
        try:
            threading.Timer(0.1, os.kill, [os.getpid(), signal.SIGINT]).start()
            y.get()
        except KeyboardInterrupt:
            gate.set_status(cl.command_execution_status.COMPLETE)
        print(y.sum())
    """
    assert rig.run_python(program, timeout=30) == "6.0\n"


def test_reading_each_element_in_turn_needs_no_new_plans():
    made = []
    with rig.scheduler() as scheduler:
        v = scheduler.put(VALUES[0])
        for _ in range(2):
            (v + 1)[0]
        sys.setprofile(lambda frame, event, _: frame.f_code is Plans.make.__code__ and made.append(event))
        found = [(v + 1)[index] for index in range(SIDE)]
        sys.setprofile(None)
    assert_array_equal(found, VALUES[0] + 1)
    assert not made


def test_after_a_wait_a_long_product_starts_at_once_and_later_ones_share_a_job(monkeypatch):
    monkeypatch.setattr("blasgraph.scheduler.runtime.jobs.tape._LONG_SECONDS", 0.0)
    with rig.scheduler() as scheduler:
        x = scheduler.put(EYE)
        for _ in range(2):
            with scheduler.record() as recording:
                y = (x + 1) @ x @ x @ x
            assert [len(job.calls) for job in recording.trace.jobs] == [2, 2]
            assert_array_equal(y.get(), EYE + 1)
