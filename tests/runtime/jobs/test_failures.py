"""A failing device ends a job in the right result or a DeviceError, never in a hang or a wrong answer."""

from itertools import count

import numpy as np
import pyopencl as cl
import pytest
from numpy.testing import assert_array_equal

import blasgraph as bg
from blasgraph import lazy
from blasgraph.frontend.session.scheduler import engine_of
from blasgraph.kernels.build.device_traits import is_cpu
from blasgraph.kernels.build.programs import KernelError
from tests.support import rig
from tests.support.faults import STAGES, Saboteur, driver_error, failing

pytestmark = [pytest.mark.filterwarnings("ignore:device .* failed"), pytest.mark.usefixtures("poisoned")]

RNG = np.random.default_rng(0)
A = np.tril(RNG.integers(-2, 3, (6, 6)), -1) + np.eye(6)  # whole numbers, so every result is exact
B = RNG.integers(-3, 4, (6, 9)).astype(float)
X = np.rint(np.linalg.solve(A, B))


def gemm(a, b):
    return lazy.gemm(a, b), A @ B


def accumulating_gemm(a, b):
    return lazy.gemm(a, b, beta=1, out=B.copy()), A @ B + B


def in_place_trsm(a, b):
    b = b.copy()
    return lazy.trsm(a, b, uplo="lower", out=b), X


def chained(a, b):
    return lazy.syrk(lazy.trsm(a, b, uplo="lower"), uplo="lower"), np.tril(X @ X.T)


@pytest.mark.parametrize("stage", STAGES)
@pytest.mark.parametrize("in_place", [0, 2], ids=["with copies", "partly in place"])
@pytest.mark.parametrize("job", [gemm, accumulating_gemm, in_place_trsm, chained])
@pytest.mark.gpu_cases(job=[accumulating_gemm], stage=["execution"], in_place=[0])
def test_a_failure_at_every_command_in_turn(job, stage, in_place):
    saboteur = Saboteur(stage)
    errors = []
    is_too_long = job is chained and not all(map(is_cpu, rig.devices(3)))  # each turn opens the GPU again
    for turn in count(step=7 if is_too_long else 1):
        a, b = A.copy(), B.copy()
        op, wanted = job(a, b)
        with saboteur, rig.scheduler(3, in_place, tile=3, arithmetic="native") as scheduler:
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
    assert turn > (5 if in_place else 15)
    if job in (gemm, chained):  # these read nothing that they write, so they can always be run again
        assert not errors
    elif stage != "execution" and not in_place:  # the first commands fail before anything is written
        assert len(errors) < turn
    for error in errors:
        assert isinstance(error, bg.DeviceError)
        assert all(words in str(error) for words in ("device", "step", "out was partly written"))


@pytest.mark.parametrize("stage", STAGES)
@pytest.mark.gpu_cases(stage=["enqueue"])
def test_a_failure_at_every_command_of_a_product_by_residues(stage, monkeypatch):
    monkeypatch.setenv("BLASGRAPH_FAMILY", "residue")
    saboteur = Saboteur(stage, "launch")
    for turn in count():
        with saboteur, rig.scheduler(2, arithmetic="auto") as scheduler:
            saboteur.arm(turn)
            job = scheduler.submit(lazy.gemm(A, B))
            assert_array_equal(job.result(), A @ B)
            assert job.trace.residue_share == 1
        if not saboteur.struck:
            break
    assert turn == 3


@pytest.mark.parametrize("stage", STAGES)
def test_resident_matrices_are_right_or_raise_after_any_failure(stage):
    saboteur = Saboteur(stage)
    outcomes = set()
    for turn in count():
        with saboteur, rig.scheduler(2, tile=3, memory_limit=600, arithmetic="native") as scheduler:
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


@pytest.mark.parametrize("device", [0, 1])
@pytest.mark.parametrize("stage", ["enqueue", "execution"])
@pytest.mark.gpu_cases(stage=["execution"], device=[1])
def test_a_failure_at_every_copy_of_an_exchange_in_turn(way, stage, device):
    """The devices' threads race, so one count for both could strike the same device at every turn."""
    saboteur, square = Saboteur(stage, "upload", "download", "copy", device=device), A[:4, :4] @ A[:4, :4].T
    outcomes = set()
    for turn in count():
        with saboteur, rig.scheduler(2, tile=2, **way) as scheduler:
            saboteur.arm(None)
            source = bg.gemm(scheduler.put(A[:4, :4]), A[:4, :4].T)
            bg.gemm(source[:2], source[2:].T)  # so that no copy of a test pattern takes a turn
            source = bg.gemm(source, np.eye(4))
            saboteur.arm(turn)
            job = scheduler.submit(lazy.gemm(source, source))
            error, struck = job.exception(timeout=30), saboteur.struck
            saboteur.arm(None)
            if error is None:
                assert_array_equal(job.result().get(), square @ square)
            else:  # half of the source was on the device that failed
                assert isinstance(error, bg.DeviceError)
                outcomes.add(str(error).split(" (")[0])
            assert_array_equal(bg.gemm(A, B), A @ B)
        if not struck:
            break
    assert outcomes == {f"device {device}"}


def test_an_exchange_that_lacks_memory_loses_nothing(way):
    saboteur, square = Saboteur("allocation", "upload", "download", "copy"), A[:4, :4] @ A[:4, :4].T
    with saboteur, rig.scheduler(2, tile=2, **way) as scheduler:
        for turn in count():
            saboteur.arm(None)
            source = bg.gemm(
                bg.gemm(scheduler.put(A[:4, :4]), np.eye(4)), bg.gemm(scheduler.put(np.eye(4)), A[:4, :4].T)
            )
            saboteur.arm(turn)
            product, struck = bg.gemm(source, source), saboteur.struck
            saboteur.arm(None)
            assert_array_equal(product.get(), square @ square)
            assert_array_equal(source.get(), square)
            if not struck:
                break
    assert turn > 3


def test_a_device_whose_kernels_do_not_build_is_retired_with_a_warning():
    with failing("build", KernelError("injected failure"), lambda operation: operation.arguments[0] == rig.context(1)):
        with rig.scheduler(2, tile=3) as scheduler, pytest.warns(RuntimeWarning, match="device 1 .* to build"):
            job = scheduler.submit(lazy.gemm(A, B))
        assert_array_equal(job.result(), A @ B)
        assert {span.device for span in job.trace.spans} == {0}
        with bg.Scheduler([rig.queue(1)]), pytest.raises(bg.DeviceError, match="no device is left"):
            bg.gemm(A, B)


def test_a_failed_build_leaves_resident_matrices_whole():
    def is_float32_on_the_second(operation):
        return operation.device.index == 1 and operation.arguments[2] == np.float32

    with failing("build", KernelError("injected"), is_float32_on_the_second), rig.scheduler(2, tile=3) as scheduler:
        matrix = bg.gemm(scheduler.put(A), B)
        assert_array_equal(bg.gemm(A.astype("f"), B.astype("f")), A @ B)
        assert_array_equal(bg.gemm(A, matrix).get(), A @ A @ B)


@pytest.mark.parametrize("tile", [None, 2])
@pytest.mark.gpu
def test_staging_recovers_from_a_lack_of_host_memory(tile):
    strided = np.zeros((6, 18))[:, ::2]
    with rig.scheduler(tile=tile) as scheduler:
        with failing("pin", MemoryError()):
            for _ in range(engine_of(scheduler).resources.staging.copier_count):
                assert isinstance(scheduler.submit(lazy.gemm(A, B, out=strided)).exception(), MemoryError)
        assert_array_equal(bg.gemm(A, B, out=strided), A @ B)


@pytest.mark.usefixtures("no_forced_family")
@pytest.mark.gpu
def test_a_failed_allocation_shrinks_that_job_and_no_later_one(recwarn):
    def is_too_much(operation):
        return rig.pools(scheduler)[0].lent_bytes + operation.arguments[0] > 60_000

    ones = np.ones((70, 70))
    with rig.scheduler() as scheduler:
        with failing("allocate", cl.MemoryError("injected failure"), is_too_much):
            shrunk = scheduler.submit(lazy.gemm(ones, ones.copy()))
            assert (shrunk.result() == 70).all()
        later = scheduler.submit(lazy.gemm(ones, ones.copy()))
    assert shrunk.trace.peak_memory[0] <= 60_000 < later.trace.peak_memory[0]
    assert not recwarn


@pytest.mark.parametrize("operation", ["build", "allocate", "upload", "launch"])
@pytest.mark.parametrize("status", ["OUT_OF_RESOURCES", "OUT_OF_HOST_MEMORY", "MEM_OBJECT_ALLOCATION_FAILURE"])
@pytest.mark.gpu_cases(status=["OUT_OF_RESOURCES"])
def test_a_full_device_fails_the_job_and_serves_the_next(operation, status, recwarn):
    with rig.scheduler() as scheduler:
        with failing(operation, driver_error(status)), pytest.raises(bg.DeviceError, match=status):
            bg.gemm(A, B)
        assert_array_equal(scheduler.run(lazy.gemm(A, B)), A @ B)
    assert not recwarn


@pytest.mark.parametrize("operation", ["build", "launch"])
@pytest.mark.gpu
def test_a_job_goes_round_a_full_device_and_the_next_uses_it(operation):
    with rig.scheduler(2, tile=3) as scheduler:
        with failing(operation, driver_error("OUT_OF_RESOURCES"), lambda operation: operation.device.index == 0):
            first = scheduler.submit(lazy.gemm(A, B))
            assert_array_equal(first.result(), A @ B)
        second = scheduler.submit(lazy.gemm(A, B))
    assert [{span.device for span in job.trace.spans} for job in (first, second)] == [{1}, {0, 1}]


@pytest.mark.gpu
def test_dependent_jobs_fail_and_queued_ones_move_to_the_other_devices():
    gate, c = cl.UserEvent(rig.context(0)), B.copy()
    writes_c = "launch" if is_cpu(rig.queue(0).device) else "download"  # after an earlier fault the job could run again
    with Saboteur("execution", writes_c) as saboteur, bg.Scheduler([rig.queue(0)] * 2) as scheduler:
        saboteur.arm(0)
        failed = scheduler.submit(lazy.gemm(A, B, beta=1, out=c), wait_for=[gate])
        dependent = scheduler.submit(lazy.gemm(A, c))
        later = cl.UserEvent(rig.context(0))
        others = [scheduler.submit(lazy.gemm(A, B), wait_for=[later]) for _ in range(4)]
        gate.set_status(cl.command_execution_status.COMPLETE)
        errors = [job.exception(timeout=30) for job in (failed, dependent)]
        later.set_status(cl.command_execution_status.COMPLETE)
    assert all(isinstance(error, bg.DeviceError) for error in errors)
    for job in others:
        assert_array_equal(job.result(), A @ B)
