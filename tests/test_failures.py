"""A failing device ends a job in the right result or a DeviceError, never in a hang or a wrong answer."""

import threading
from itertools import count

import numpy as np
import pyopencl as cl
import pytest
from numpy.testing import assert_array_equal

import blasgraph as bg
from blasgraph import lazy
from blasgraph.kernels import KernelError
from blasgraph.scheduler.planning.planner import Planner
from blasgraph.scheduler.runtime import copies, device, engine, launcher, pool, staging
from tests import rig

pytestmark = [pytest.mark.filterwarnings("ignore:device .* failed"), pytest.mark.usefixtures("poisoned")]

RNG = np.random.default_rng(0)
A = np.tril(RNG.integers(-2, 3, (6, 6)), -1) + np.eye(6)  # whole numbers, so every result is exact
B = RNG.integers(-3, 4, (6, 9)).astype(float)
X = np.rint(np.linalg.solve(A, B))


class FailedEvent(cl.UserEvent):
    """A command that was accepted, and then failed. Its status is faked, as runtimes disagree on what follows."""

    def __init__(self, context):
        super().__init__(context)
        self.set_status(cl.command_execution_status.COMPLETE)

    def wait(self):
        raise cl.RuntimeError("injected failure in execution")


class Saboteur:
    """Makes the `turn`-th command of all fail, when it is enqueued or when it runs."""

    def __init__(self, monkeypatch, stage):
        self.turn, self.struck, self._stage, self._calls, self._lock = None, False, stage, count(), threading.Lock()
        launch, copy = launcher.Launcher.launch, copies.copy_with_host

        def failing_launch(launcher, index, command, wait_for):
            return (
                [self._strike(launcher.devices[command.device].context)]
                if self._due()
                else launch(launcher, index, command, wait_for)
            )

        def failing_copy(queue, *args, **kwargs):
            return self._strike(queue.context) if self._due() else copy(queue, *args, **kwargs)

        monkeypatch.setattr(launcher.Launcher, "launch", failing_launch)
        monkeypatch.setattr(copies, "copy_with_host", failing_copy)

    def arm(self, turn):
        self.turn, self.struck, self._calls = turn, False, count()

    def _due(self):
        with self._lock:
            return next(self._calls) == self.turn

    def _strike(self, context):
        self.struck = True
        if self._stage == "execution":
            return FailedEvent(context)
        raise (cl.MemoryError if self._stage == "allocation" else cl.RuntimeError)("injected failure")


def gemm(a, b):
    return lazy.gemm(a, b), A @ B


def accumulating_gemm(a, b):
    return lazy.gemm(a, b, beta=1, out=B.copy()), A @ B + B


def in_place_trsm(a, b):
    b = b.copy()
    return lazy.trsm(a, b, uplo="lower", out=b), X


def chained(a, b):
    return lazy.syrk(lazy.trsm(a, b, uplo="lower"), uplo="lower"), np.tril(X @ X.T)


@pytest.mark.parametrize("stage", ["enqueue", "execution", "allocation"])
@pytest.mark.parametrize("job", [gemm, accumulating_gemm, in_place_trsm, chained])
def test_a_failure_at_every_command_in_turn(monkeypatch, job, stage):
    saboteur = Saboteur(monkeypatch, stage)
    errors = []
    for turn in count():
        a, b = A.copy(), B.copy()
        op, wanted = job(a, b)
        with rig.scheduler(3, tile=3) as scheduler:
            saboteur.arm(turn)
            future = scheduler.submit(op)
            if error := future.exception(timeout=30):
                errors.append(error)
            else:
                assert_array_equal(future.result(), wanted)
            struck = saboteur.struck
            saboteur.arm(None)
            assert_array_equal(bg.gemm(a, b), A @ B)  # the inputs are intact, and the scheduler still works
        if not struck:
            break
    assert turn > 15
    if job in (gemm, chained):  # these read nothing that they write, so they can always be run again
        assert not errors
    elif stage != "execution":  # the first commands fail before anything is written
        assert len(errors) < turn
    for error in errors:
        assert isinstance(error, bg.DeviceError)
        assert all(words in str(error) for words in ("device", "step", "out was partly written"))


@pytest.mark.parametrize("stage", ["enqueue", "execution", "allocation"])
def test_resident_matrices_are_right_or_raise_after_any_failure(monkeypatch, stage):
    saboteur = Saboteur(monkeypatch, stage)
    outcomes = set()
    for turn in count():
        with rig.scheduler(2, tile=3, memory_limit=600) as scheduler:
            saboteur.arm(None)
            bystander, target = (bg.gemm(scheduler.put(A), B) for _ in range(2))
            saboteur.arm(turn)
            scheduler.submit(lazy.gemm(A, B[:, :6], beta=1, out=target[:, :6])).exception(timeout=30)
            struck = saboteur.struck
            saboteur.arm(None)
            for matrix, wanted in (bystander, A @ B), (target[:, 6:], A @ B[:, 6:]), (target[:, :6], 2 * A @ B[:, :6]):
                try:
                    values = matrix.get()
                except bg.DeviceError:
                    outcomes.add("lost")
                    matrix[:] = wanted
                    values = matrix.get()
                assert_array_equal(values, wanted)
        if not struck:
            break
    assert "lost" in outcomes


def test_a_device_whose_kernels_do_not_build_is_retired_with_a_warning(monkeypatch):
    load = device.load_kernels

    def failing_load(context, *args):
        if context == rig.context(1):
            raise KernelError("injected failure")
        return load(context, *args)

    monkeypatch.setattr(device, "load_kernels", failing_load)
    with rig.scheduler(2, tile=3) as scheduler, pytest.warns(RuntimeWarning, match="device 1 .* to build"):
        job = scheduler.submit(lazy.gemm(A, B))
    assert_array_equal(job.result(), A @ B)
    assert {span.device for span in job.trace.spans} == {0}
    with bg.Scheduler([rig.queue(1)]), pytest.raises(bg.DeviceError, match="no device is left"):
        bg.gemm(A, B)


def test_a_failed_build_leaves_resident_matrices_whole(monkeypatch):
    load = device.load_kernels

    def failing_load(context, handle, dtype):
        if context == rig.context(1) and dtype == np.float32:
            raise KernelError("injected failure")
        return load(context, handle, dtype)

    monkeypatch.setattr(device, "load_kernels", failing_load)
    with rig.scheduler(2, tile=3) as scheduler:
        matrix = bg.gemm(scheduler.put(A), B)
        assert_array_equal(bg.gemm(A.astype("f"), B.astype("f")), A @ B)
        assert_array_equal(bg.gemm(A, matrix).get(), A @ A @ B)


def test_a_budget_that_shrinks_while_a_job_is_planned_is_heeded(monkeypatch):
    saboteur, schedule, gate = Saboteur(monkeypatch, "allocation"), Planner.schedule, cl.UserEvent(rig.context(0))
    monkeypatch.setattr(engine, "_LASTING_SHORTAGE", 0)

    def overtaken(*args):
        monkeypatch.setattr(Planner, "schedule", schedule)
        stale = schedule(*args)
        saboteur.arm(0)
        gate.set_status(cl.command_execution_status.COMPLETE)
        first.result()
        return stale

    with rig.scheduler(tile=3) as scheduler:
        first = scheduler.submit(lazy.gemm(A, B), wait_for=[gate])
        monkeypatch.setattr(Planner, "schedule", overtaken)
        assert_array_equal(scheduler.submit(lazy.gemm(A[:4], B)).result(timeout=30), A[:4] @ B)


def test_staging_recovers_from_a_lack_of_host_memory(monkeypatch):
    def no_memory(ring):
        raise MemoryError

    strided = np.zeros((6, 18))[:, ::2]
    with rig.scheduler() as scheduler:
        with monkeypatch.context() as patch:
            patch.setattr(staging.Ring, "_allocate", no_memory)
            for _ in range(staging.COPIERS):
                assert isinstance(scheduler.submit(lazy.gemm(A, B, out=strided)).exception(), MemoryError)
        assert_array_equal(bg.gemm(A, B, out=strided), A @ B)


def test_a_failed_allocation_is_retried_with_a_smaller_budget(monkeypatch, recwarn):
    take = pool.BufferPool.take

    def scarce(self, nbytes, budget):
        if self.lent_bytes + nbytes > 60_000:
            raise cl.MemoryError("injected failure")
        return take(self, nbytes, budget)

    monkeypatch.setattr(pool.BufferPool, "take", scarce)
    ones = np.ones((70, 70))
    with rig.scheduler() as scheduler:
        job = scheduler.submit(lazy.gemm(ones, ones.copy()))
    assert (job.result() == 70).all()
    assert job.trace.peak_memory[0] <= 60_000
    assert not recwarn


def test_dependent_jobs_fail_and_queued_ones_move_to_the_other_devices(monkeypatch):
    saboteur = Saboteur(monkeypatch, "execution")
    gate, c = cl.UserEvent(rig.context(0)), B.copy()
    with bg.Scheduler([rig.queue(0)] * 2) as scheduler:
        saboteur.arm(3)  # the kernel, after three uploads
        failing = scheduler.submit(lazy.gemm(A, B, beta=1, out=c), wait_for=[gate])
        dependent = scheduler.submit(lazy.gemm(A, c))
        later = cl.UserEvent(rig.context(0))
        others = [scheduler.submit(lazy.gemm(A, B), wait_for=[later]) for _ in range(4)]
        gate.set_status(cl.command_execution_status.COMPLETE)
        errors = [job.exception(timeout=30) for job in (failing, dependent)]
        later.set_status(cl.command_execution_status.COMPLETE)
    assert all(isinstance(error, bg.DeviceError) for error in errors)
    for job in others:
        assert_array_equal(job.result(), A @ B)
