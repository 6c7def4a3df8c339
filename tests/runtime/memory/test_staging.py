"""How ordinary arrays pass through pinned memory."""

import threading

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import blasgraph as bg
from blasgraph.frontend.session.scheduler import engine_of
from tests.support import rig
from tests.support.faults import Saboteur, failing

pytestmark = pytest.mark.gpu


def integers(*shape):
    return np.random.default_rng(0).integers(-3, 4, shape)


def test_a_split_job_streams_chunks_of_any_type_and_strides():
    a, b = integers(1500, 700).astype(np.int32), integers(700, 1100).astype(">f8")
    out = np.empty((1500, 1100))[::-1]
    with rig.scheduler(2, tile=800):
        assert_array_equal(bg.gemm(a, b, out=out), a @ b)


def test_threads_share_the_copying_for_a_lone_step_and_only_the_caller_calls_the_driver():
    a, out = integers(901, 601).astype(float), np.full((901, 901), 7.0)
    threads = {"read": set(), "write": set(), "upload": set(), "download": set()}
    with rig.scheduler(tile=1000), rig.before(threads, lambda it: threads[it.name].add(threading.current_thread())):
        bg.syrk(a, uplo="upper", out=out)
    assert_array_equal(out, np.where(np.tri(901, k=-1, dtype=bool), 7, a @ a.T))
    assert threads["upload"] == threads["download"] == {threading.current_thread()}
    assert min(len(threads["read"]), len(threads["write"])) > 1


def test_a_copier_that_fails_keeps_the_result_from_out():
    a, out = integers(750, 750).astype(float), np.zeros((750, 750))
    caller = threading.current_thread()
    with rig.scheduler(tile=1000):
        in_copiers = failing("read", OSError("lost"), lambda _: threading.current_thread() is not caller)
        with in_copiers, pytest.raises(OSError, match="lost"):
            bg.gemm(a, a, out=out)
        assert not out.any()
        assert_array_equal(bg.gemm(a, a, out=out), a @ a)


def staged_by_driver():
    scheduler = rig.scheduler()
    engine_of(scheduler).devices.members[0].stages_small_copies = True
    return scheduler


def test_a_driver_that_stages_well_gets_the_small_plain_arrays_only():
    a, wide, reads = integers(20, 30).astype(float), integers(30, 50).astype(float), []
    with staged_by_driver() as scheduler, rig.before(["read", "write"], lambda it: reads.append(it.arguments[0].shape)):
        assert_array_equal(bg.gemm(a, wide), a @ wide)
        assert_array_equal((scheduler.put(wide)[2:9] + 1).get(), wide[2:9] + 1)
        assert not reads
        assert_array_equal(bg.gemm(a, wide[:, :7]), a @ wide[:, :7])
        assert_array_equal(bg.gemm(a.astype(">f8"), wide), a @ wide)
        assert_array_equal(bg.syrk(a, uplo="lower", out=np.ones((20, 20))), np.where(np.tri(20), a @ a.T, 1))
    assert reads == [(30, 7), (20, 30), (20, 20)]


@pytest.mark.filterwarnings("ignore:device .* failed")
def test_a_kernel_that_fails_keeps_the_driver_from_writing_out():
    out, saboteur = np.ones((4, 4)), Saboteur("execution", "launch")
    saboteur.arm(0)
    with staged_by_driver(), saboteur, pytest.raises(bg.DeviceError, match="out was not written"):
        bg.gemm(np.eye(4), np.eye(4), out=out)
    assert (out == 1).all()


def test_a_single_long_row_is_cut_too():
    row = integers(1, 600_000).astype(float)
    with rig.scheduler(tile=600_000):
        assert_array_equal(bg.gemm([[2.0]], row), 2 * row)
