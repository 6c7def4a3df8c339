"""Small calls that recur are replayed, and must not be told from jobs except by their speed."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyopencl as cl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

import blasgraph as bg
from blasgraph.scheduler.runtime.recording import Recording
from tests import rig
from tests.reference import PRECISIONS
from tests.test_routines import ROUTINES, check_call

A, B = np.random.default_rng(0).integers(-3, 4, (2, 6, 6)).astype(float)
ENOUGH = 5


@pytest.fixture
def plays(monkeypatch):
    played, play = [], Recording.play

    def counted(recording):
        played.append(recording.device.index)
        play(recording)

    monkeypatch.setattr(Recording, "play", counted)
    return played


@pytest.fixture(scope="module")
def shared():
    with rig.scheduler(2) as scheduler:
        yield scheduler


@pytest.mark.parametrize("routine", ROUTINES)
@settings(max_examples=25)
@given(
    dtype=st.sampled_from(PRECISIONS),
    sizes=st.tuples(*[st.sampled_from([0, 1, 2, 7, 33, 90])] * 3),
    seed=st.integers(0, 2**32),
)
def test_each_repeat_is_right_for_its_own_data(shared, routine, dtype, sizes, seed):
    data = np.random.default_rng(seed)
    with shared.use():
        for _ in range(ENOUGH):
            same = np.random.default_rng(seed)
            check_call(routine, dtype, sizes, lambda choices, same=same: choices[same.integers(len(choices))], data)


@pytest.mark.parametrize("routine", ROUTINES)
def test_a_replay_gives_the_bits_of_a_job_in_a_new_array(routine, plays):
    operands = np.random.default_rng(0).random((1 if routine in ("syrk", "herk") else 2, 20, 40)).view(complex)
    flags = {} if routine == "gemm" else {"uplo": "L"}
    with rig.scheduler():
        results = [getattr(bg, routine)(*operands, alpha=0.3, **flags) for _ in range(ENOUGH)]
    assert plays
    assert all(result.tobytes() == results[0].tobytes() for result in results)
    assert not np.shares_memory(results[-1], results[-2])


def test_out_may_overlap_the_inputs_although_it_did_not_when_recorded(plays):
    with rig.scheduler():
        for _ in range(ENOUGH):
            bg.gemm(A, B, beta=1, out=np.zeros((6, 6)))
        plays.clear()
        c = A.copy()
        assert_array_equal(bg.gemm(c, c, beta=1, out=c), A @ A + A)
    assert plays


def test_arguments_that_only_look_the_same_are_not_replayed():
    out = np.empty((6, 6))
    with rig.scheduler():
        for alpha in range(ENOUGH):
            assert_array_equal(bg.gemm(A, B, alpha=np.array(alpha)), alpha * A @ B)
            assert_array_equal(bg.gemm(A, B, alpha=2, out=out), 2 * A @ B)
        assert_array_equal(bg.gemm(A, B, beta=2, out=out), 5 * A @ B)
        with pytest.raises(TypeError, match="alpha is complex"):
            bg.gemm(A, B, alpha=2 + 0j, out=out)
        with pytest.raises(TypeError, match="masked"):
            bg.gemm(np.ma.array(A), B, alpha=2, out=out)
        out.flags.writeable = False
        for _ in range(ENOUGH):
            with pytest.raises(ValueError, match="out is read-only"):
                bg.gemm(A, B, alpha=2, out=out)


def test_a_repeat_waits_for_an_earlier_job_on_its_memory():
    c, gate = np.zeros((6, 6)), cl.UserEvent(rig.context(0))
    with rig.scheduler() as scheduler:
        for _ in range(ENOUGH):
            bg.gemm(c, B)
        scheduler.submit(bg.lazy.gemm(A, B, out=c), wait_for=[gate])
        threading.Timer(0.05, gate.set_status, [cl.command_execution_status.COMPLETE]).start()
        assert_array_equal(bg.gemm(c, B), A @ B @ B)


def test_threads_that_add_to_one_array_lose_nothing(plays):
    c = np.zeros((6, 6))

    def add(_):
        with scheduler.use():
            bg.gemm(A, B, beta=1, out=c)

    with rig.scheduler(2) as scheduler, ThreadPoolExecutor(4) as pool:
        list(map(add, range(ENOUGH)))
        list(pool.map(add, range(200)))
    assert plays
    assert_array_equal(c, (ENOUGH + 200) * A @ B)


@pytest.mark.parametrize("error", [cl.RuntimeError("injected failure"), KeyboardInterrupt()])
def test_a_replay_that_is_cut_short_writes_nothing(monkeypatch, error):
    c, play = np.zeros((6, 6)), Recording.play

    def fail(recording):
        monkeypatch.undo()
        play(recording)
        raise error

    with rig.scheduler():
        for _ in range(ENOUGH):
            bg.gemm(A, B, beta=1, out=c)
        monkeypatch.setattr(Recording, "play", fail)
        if isinstance(error, KeyboardInterrupt):
            with pytest.raises(KeyboardInterrupt):
                bg.gemm(A, B, beta=1, out=c)
        for _ in range(ENOUGH):
            bg.gemm(A, B, beta=1, out=c)
    assert Recording.play is play
    assert_array_equal(c, 2 * ENOUGH * A @ B)


@pytest.mark.parametrize("setting", [{"memory_limit": "1 MiB"}, {"policy": lambda graph, _: dict.fromkeys(graph, 0)}])
def test_a_memory_limit_and_a_policy_function_hold_for_every_call(plays, setting):
    with rig.scheduler(**setting):
        for _ in range(ENOUGH):
            assert_array_equal(bg.gemm(A, B), A @ B)
    assert not plays


def test_a_closed_scheduler_replays_nothing():
    with rig.scheduler() as scheduler:
        for _ in range(ENOUGH):
            bg.gemm(A, B)
        scheduler.close()
        with pytest.raises(RuntimeError, match="closed"):
            bg.gemm(A, B)
