"""What a failed job was to write cannot be read as if it had succeeded, whatever the timing."""

import _thread
import concurrent.futures
import gc
import threading
import time
import tracemalloc
import weakref
from contextlib import suppress

import numpy as np
import pyopencl as cl
import pytest
from numpy.testing import assert_array_equal

import blasgraph as bg
from blasgraph import lazy
from blasgraph.frontend.session.scheduler import engine_of
from blasgraph.scheduler.runtime.jobs.attempt import Attempt
from tests.support import rig

COMPLETE = cl.command_execution_status.COMPLETE
SIDE = 6
EYE, ONES, INDEFINITE = np.eye(SIDE), np.ones((SIDE, SIDE)), np.diag([1.0, -1, 1, 1, 1, 1])
SHIFT = np.roll(EYE, 1, axis=0)


@pytest.fixture(params=[{}, {"count": 3, "tile": 4}], ids=["unsplit", "split"])
def scheduler(request):
    with rig.scheduler(**request.param) as scheduler:
        yield scheduler


@pytest.fixture
def gate():
    return cl.UserEvent(rig.context(0))


def fail_into(scheduler, out, **keywords):
    return scheduler.submit(lazy.cholesky(INDEFINITE, uplo="lower", out=out), **keywords)


def settle(*jobs):
    """Wait, without looking at any error."""
    assert not concurrent.futures.wait(jobs, timeout=30).not_done


@pytest.mark.parametrize("has_failed_already", [False, True])
def test_a_job_that_never_ran_leaves_its_output_unreadable(scheduler, gate, has_failed_already):
    factor, y = scheduler.zeros(EYE.shape), scheduler.put(ONES)
    failing = fail_into(scheduler, factor, wait_for=[] if has_failed_already else [gate])
    settle(*[failing] * has_failed_already)
    scheduler.submit(lazy.trsm(factor, scheduler.put(ONES), uplo="lower", out=y))
    gate.set_status(COMPLETE)
    with pytest.raises(bg.DeviceError, match="not positive definite"):
        y.get()


def test_a_loop_with_pauses_ends_in_the_error(scheduler):
    step, x, y = (scheduler.put(EYE) for _ in range(3))
    fail_into(scheduler, step)
    for _ in range(10):
        settle(scheduler.submit(lazy.gemm(step, x, alpha=2, out=y)))
        x, y = y, x
    with pytest.raises(bg.DeviceError):
        x[0, 0]


def test_a_failed_event_loses_the_output_and_spares_those_who_read_it_before(scheduler, gate):
    y, later = scheduler.put(ONES), cl.UserEvent(rig.context(0))
    reader = scheduler.submit(lazy.gemm(EYE, y), wait_for=[later])
    scheduler.submit(lazy.gemm(EYE, EYE, out=y), wait_for=[gate])
    gate.set_status(-1)
    later.set_status(COMPLETE)
    assert_array_equal(reader.result().get(), ONES)
    with pytest.raises(bg.DeviceError, match="an event"):
        y.get()


def test_an_array_is_undefined_for_the_jobs_submitted_until_its_failure_is_seen(scheduler, gate):
    c = ONES.copy()
    failing = fail_into(scheduler, c)
    settle(failing)
    too_early = scheduler.submit(lazy.gemm(c[1:], EYE), wait_for=[gate])
    with pytest.raises(bg.DeviceError, match="depends on"):
        scheduler.put(c)
    c[:] = 2
    gate.set_status(COMPLETE)
    assert isinstance(too_early.exception(), bg.DeviceError)
    assert_array_equal(bg.gemm(c, EYE), 2 * ONES)


def test_seeing_a_failure_does_not_vouch_for_the_arrays_of_its_dependants(scheduler):
    factor, y = ONES.copy(), ONES.copy()
    failing = fail_into(scheduler, factor)
    settle(scheduler.submit(lazy.trsm(factor, EYE, uplo="lower", out=y)))
    assert "overwrote" not in str(failing.exception())
    reader = scheduler.submit(lazy.gemm(y, EYE))
    settle(reader)
    with pytest.raises(bg.DeviceError, match="depends on"):
        scheduler.wait()
    assert isinstance(reader.exception(), bg.DeviceError)


def test_a_second_look_at_an_error_harms_no_later_job(scheduler, gate):
    c, unrelated = ONES.copy(), scheduler.submit(lazy.gemm(EYE, EYE), wait_for=[gate])
    failing = fail_into(scheduler, c)
    assert failing.exception()
    c[:] = EYE
    later = scheduler.submit(lazy.gemm(c, c), wait_for=[gate])
    assert failing.exception()
    gate.set_status(COMPLETE)
    assert_array_equal(later.result(), unrelated.result())


def test_ctrl_c_in_wait_loses_the_outputs_of_jobs_that_had_not_started(scheduler, gate):
    x = scheduler.put(ONES)
    scheduler.submit(lazy.gemm(EYE, x, beta=1, out=x), wait_for=[gate])
    threading.Timer(0.2, _thread.interrupt_main).start()
    with pytest.raises(KeyboardInterrupt):
        scheduler.wait()
    gate.set_status(COMPLETE)
    with pytest.raises(bg.DeviceError, match="interrupted"):
        x.get()
    scheduler.wait()


def test_a_call_that_ctrl_c_has_stopped_keeps_no_operand_alive(scheduler):
    c = ONES.copy()
    with rig.before(["download"], lambda _: _thread.interrupt_main()), suppress(KeyboardInterrupt):
        scheduler.run([lazy.gemm(EYE, SHIFT, out=c), lazy.gemm(c, c)])
    c = weakref.ref(c)
    gc.collect()
    assert c() is None


def test_a_job_that_overwrites_an_undefined_array_mends_it(scheduler):
    c = ONES.copy()
    fail_into(scheduler, c)
    scheduler.submit(lazy.gemm(EYE, SHIFT, out=c))
    assert_array_equal(bg.gemm(c, EYE), SHIFT)


def test_operators_wait_for_a_segment_that_has_nothing_left_to_do(monkeypatch):
    finish, is_finishing = Attempt.finish, threading.Event()

    def finish_slowly(attempt):
        if attempt.job.unwritten and not is_finishing.is_set():
            is_finishing.set()
            time.sleep(0.05)
        finish(attempt)

    monkeypatch.setattr(Attempt, "finish", finish_slowly)
    with rig.scheduler() as scheduler:
        x = scheduler.zeros(EYE.shape)
        with pytest.raises(np.linalg.LinAlgError):
            bg.cholesky(x, uplo="lower", out=x)
        y = x + 1
        engine_of(scheduler).tape.flush()
        assert is_finishing.wait(30)
        with pytest.raises(bg.DeviceError, match="positive definite"):
            (y + 1).get()


def test_a_long_chain_after_a_failure_has_one_short_message_and_flat_memory():
    with rig.scheduler() as scheduler:
        x = scheduler.zeros(EYE.shape)
        fail_into(scheduler, x)
        sizes = []
        tracemalloc.start()
        for _ in range(3):
            for _ in range(200):
                x = x + x
            with pytest.raises(bg.DeviceError, match="minor of order 2") as caught:
                x.get()
            sizes.append(tracemalloc.get_traced_memory()[0])
        tracemalloc.stop()
    assert len(str(caught.value)) < 300
    assert isinstance(caught.value.__cause__, np.linalg.LinAlgError)
    assert sizes[2] - sizes[1] < 500_000


def test_a_factorisation_in_place_says_that_it_overwrote_the_matrix(scheduler):
    k = scheduler.put(INDEFINITE)
    with pytest.raises(np.linalg.LinAlgError, match="factorisation overwrote"):
        bg.cholesky(k, uplo="lower", out=k)
    with pytest.raises(bg.DeviceError, match="factorisation overwrote") as caught:
        k.get()
    assert "device" not in str(caught.value)


def test_wait_raises_each_failure_that_nobody_has_seen_once_and_in_order(scheduler, gate):
    fail_into(scheduler, factor := scheduler.zeros(EYE.shape))
    scheduler.submit(lazy.gemm(factor, EYE))
    seen = fail_into(scheduler, None)
    scheduler.submit(lazy.cholesky(-EYE, uplo="lower"))
    assert scheduler.submit(lazy.gemm(EYE, EYE), wait_for=[gate]).cancel()
    gate.set_status(COMPLETE)
    assert seen.exception()
    for order in 2, 1:
        with pytest.raises(np.linalg.LinAlgError, match=f"order {order}"):
            scheduler.wait()
    scheduler.wait()
    scheduler.submit(lazy.gemm(factor, EYE, out=ONES.copy()))
    with pytest.raises(bg.DeviceError, match="depends on"):
        scheduler.wait()


class Program:
    """Random jobs on four matrices, beside a model in which NaN stands for what was lost."""

    def __init__(self, scheduler, rng):
        self.scheduler, self.rng, self.shift = scheduler, rng, scheduler.put(SHIFT)
        self.models = list(rng.integers(-9, 9, (4, SIDE, SIDE)).astype(float))
        self.matrices = [scheduler.put(model) for model in self.models]

    def product(self, source, target, wait_for=None):
        beta = self.rng.integers(2)
        op = lazy.gemm(self.shift, self.matrices[source], beta=beta, out=self.matrices[target])
        result = SHIFT @ self.models[source] + (self.models[target] if beta else 0)
        return self.scheduler.submit(op, wait_for), result

    def submit(self, source, target):
        _, self.models[target] = self.product(source, target)

    def operate(self, source, target):
        self.matrices[target] = self.matrices[source].T + 1
        self.models[target] = self.models[source].T + 1

    def update(self, source, target):
        self.matrices[target] -= self.matrices[source]
        self.models[target] = self.models[target] - self.models[source]

    def assign(self, _, target):
        self.matrices[target][:] = self.models[target] = SHIFT

    def fail(self, _, target):
        fail_into(self.scheduler, self.matrices[target])
        self.models[target] = ONES * np.nan

    def fail_an_event(self, source, target):
        self.product(source, target, [gate := cl.UserEvent(rig.context(0))])
        gate.set_status(-1)
        self.models[target] = ONES * np.nan

    def cancel(self, source, target):
        job, _ = self.product(source, target, [gate := cl.UserEvent(rig.context(0))])
        other = (target + 1) % 4
        reader, _ = self.product(target, other)
        self.operate(other, other)
        assert job.cancel()
        assert reader.cancelled()
        gate.set_status(COMPLETE)
        self.models[other] = ONES * np.nan  # the operator's result has no value that it could fall back to

    def read(self, source, _):
        if np.isnan(self.models[source]).any():
            with pytest.raises(bg.DeviceError):
                self.matrices[source].get()
        else:
            assert_array_equal(self.matrices[source].get(), self.models[source])


@pytest.mark.parametrize("seed", range(4))
def test_a_random_program_raises_exactly_where_it_reads_what_a_failure_has_lost(scheduler, seed):
    rng = np.random.default_rng(seed)
    program = Program(scheduler, rng)
    usual = [program.submit, program.operate, program.update, program.assign, program.read]
    actions = [*usual * 3, program.fail, program.fail_an_event, program.cancel]
    for _ in range(120):
        actions[rng.integers(len(actions))](*rng.integers(4, size=2))
        time.sleep(rng.choice([0, 0, 0.003]) * rng.random())
    with suppress(bg.DeviceError, np.linalg.LinAlgError):
        scheduler.wait()
    for index in range(4):
        program.read(index, None)
