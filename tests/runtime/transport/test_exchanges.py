"""Tiles pass between real devices by each of the three ways."""

import gc
import signal
import threading
from itertools import count

import numpy as np
import pyopencl as cl
import pytest
from numpy.testing import assert_array_equal

import blasgraph as bg
from blasgraph import lazy
from blasgraph.scheduler.memory import lanes
from blasgraph.scheduler.planning.cost import hardware
from blasgraph.scheduler.runtime.devices.cuda import bridge as cuda_bridge
from tests.support import rig
from tests.support.reference import assert_close, expected, random_matrix

pytestmark = pytest.mark.usefixtures("jittery")

X = np.random.default_rng(0).integers(-1, 2, (12, 12)).astype(float)
"""Whole numbers, so that its powers are exact."""


def spread(scheduler, values=X):
    """A matrix that the devices have computed, and the host has no copy of."""
    return bg.gemm(scheduler.put(values), np.eye(values.shape[1], dtype=values.dtype))


def square(scheduler):
    """The trace of a product for which the devices must exchange tiles."""
    x = spread(scheduler)
    job = scheduler.submit(lazy.gemm(x, x))
    assert_array_equal(job.result().get(), X @ X)
    return job.trace


@pytest.mark.gpu
def test_a_tile_leaves_its_device_once_and_the_host_copies_nothing(way, request):
    def one_tile_each(graph, machine):
        return {node: tile.rows.start // 3 + tile.cols.start // 6 for node, (tile,) in graph.nodes(data="writes")}

    copied = []
    with rig.scheduler(4, tile=6, policy=one_tile_each, **way) as scheduler:
        x = spread(scheduler)
        with rig.before(("read", "write"), copied.append):
            job = scheduler.submit(lazy.gemm(x, x))
            trace = job.trace
        assert_array_equal(job.result().get(), X @ X)
    moved = trace.bytes_downloaded, trace.bytes_uploaded, trace.bytes_exchanged
    # Each device has one tile of four, and needs the other one of its row and of its column.
    assert moved == ((X.nbytes, 2 * X.nbytes, 0) if "relay" in request.node.name else (0, 0, 2 * X.nbytes))
    assert not copied


@pytest.mark.parametrize("dtype", ["float32", "complex128"])
@pytest.mark.gpu_cases(dtype=["float32"])
def test_devices_may_want_different_parts_of_what_was_sent(way, dtype):
    values = X.astype(dtype)
    with rig.scheduler(3, tile=5, **way) as scheduler:
        x = spread(scheduler, values)
        assert_array_equal(bg.gemm(x[1:, 2:9], x[3:10, :11]).get(), values[1:, 2:9] @ values[3:10, :11])


@pytest.mark.parametrize(
    ("routine", "shapes", "flags"),
    [
        ("gemm", [(12, 12), (12, 12)], {"beta": -0.5}),
        ("hemm", [(12, 12), (12, 12)], {"uplo": "upper", "beta": 2j}),
        ("her2k", [(12, 12), (12, 12)], {"uplo": "lower", "alpha": 1 + 2j, "beta": 0.5}),
        ("her2k", [(2, 24), (2, 24)], {"uplo": "full", "alpha": 1 + 2j}),  # K is shared out, into partial sums
    ],
)
def test_a_sum_is_right_in_whichever_order_its_terms_are_at_hand(routine, shapes, flags):
    rng = np.random.default_rng(0)
    a, b, c = (random_matrix(rng, shape, "complex128") for shape in (*shapes, (shapes[0][0],) * 2))
    with rig.scheduler(3, tile=4) as scheduler:
        # The two factors lie on the devices in different shares.
        factors = spread(scheduler, a), spread(scheduler, np.hstack([b[:, :12], b]))[:, 12:]
        result = getattr(bg, routine)(*factors, out=c.copy(), **flags)
    assert_close(result, expected(routine, a, b, out=c, **flags), 2 * a.shape[1])


@pytest.mark.gpu
def test_a_loop_that_is_submitted_at_once_starts_each_sum_with_the_tiles_at_hand():
    gate = cl.UserEvent(rig.context(0))
    with rig.scheduler(2, tile=6, one_context=True) as scheduler:  # so that the two are equally fast
        x, y = scheduler.put(X), scheduler.zeros(X.shape)
        scheduler.submit(lazy.gemm(x, x, out=y), wait_for=[gate])
        job = scheduler.submit(lazy.gemm(y, y, out=x))  # planned before y lies anywhere
        gate.set_status(cl.command_execution_status.COMPLETE)
        assert_array_equal(x.get(), np.linalg.matrix_power(X, 4))
    first_terms = [step for step in job.trace.plan.graph.nodes.values() if step["beta"] == 0]
    assert {step["device"] for step in first_terms} == {0, 1}
    assert all(factor.rows == step["writes"][0].rows for step in first_terms for factor in step["reads"])


def test_a_job_gets_the_same_devices_whether_or_not_its_operand_was_ready_when_it_was_submitted():
    values, gate = np.ones((6000, 600)), cl.UserEvent(rig.context(0))
    with rig.scheduler(2, one_context=True) as scheduler:
        identity, vector = scheduler.eye(600), scheduler.put(values[0])
        scheduler.submit(lazy.gemm(np.eye(600), np.eye(600), out=identity), wait_for=[gate])
        tall = scheduler.put(values) @ identity
        early = scheduler.submit(lazy.gemm(tall, vector))
        gate.set_status(cl.command_execution_status.COMPLETE)
        assert_array_equal(early.result().get(), values @ values[0])
        late = scheduler.submit(lazy.gemm(tall, vector))
        used = [{span.device for span in job.trace.spans if span.is_step} for job in (early, late)]
        assert len(used[0]) == len(used[1])


def test_the_order_of_a_sum_does_not_depend_on_which_copies_are_left():
    values = np.random.default_rng(1).random(X.shape)
    with rig.scheduler(3, tile=4) as scheduler:
        x = spread(scheduler, values)
        first, second = bg.gemm(x, x).get(), bg.gemm(x, x).get()
        x.get()
        assert first.tobytes() == second.tobytes() == bg.gemm(x, x).get().tobytes()


@pytest.mark.gpu
def test_an_interrupted_exchange_leaves_its_matrix_whole(way):
    copies = count()

    def interrupt(operation):
        if next(copies) == 3:
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    with rig.scheduler(3, tile=4, **way) as scheduler:
        square(scheduler)
        x = spread(scheduler)
        with rig.before(("upload", "download", "copy"), interrupt), pytest.raises(KeyboardInterrupt):
            bg.gemm(x, x)
        assert_array_equal(bg.gemm(x, x).get(), X @ X)


@pytest.mark.gpu
def test_one_nvidia_gpu_opened_twice_exchanges_by_peer_copies_if_told_to(caplog, monkeypatch):
    monkeypatch.setenv("BLASGRAPH_EXCHANGE", "direct")
    first, second = rig.devices(2)
    if first != second or not (cuda_bridge.can_import_memory(first) and cuda_bridge.is_installed()):
        pytest.skip("it needs an NVIDIA GPU and CUDA's bindings")
    with rig.scheduler(2, tile=6) as scheduler:
        assert square(scheduler).bytes_exchanged
        assert square(scheduler).bytes_exchanged
    assert not caplog.text


@pytest.fixture
def larger_tiles_go_directly(cuda, monkeypatch):
    monkeypatch.setenv("BLASGRAPH_EXCHANGE", "auto")
    monkeypatch.setattr(lanes, "_HIDDEN", 0)
    for cost in "LONE_DISPATCH_SECONDS", "DIRECT_DISPATCH_SECONDS":
        monkeypatch.setattr(hardware, cost, 0)
    monkeypatch.setattr(lanes, "_outlasts_the_mailboxes", lambda schedule, send: send.rect.size > 10)


@pytest.mark.usefixtures("larger_tiles_go_directly")
def test_one_job_may_exchange_in_two_ways():
    with rig.scheduler(3, tile=5) as scheduler:
        trace = square(scheduler)
    assert trace.bytes_exchanged > trace.bytes_relayed > 0


@pytest.mark.usefixtures("larger_tiles_go_directly")
def test_contexts_on_one_gpu_take_the_relay(monkeypatch):
    monkeypatch.setattr(cuda_bridge, "uuid_of", lambda handle: bytes(16))
    with rig.scheduler(2, tile=6) as scheduler:
        assert not square(scheduler).bytes_exchanged


def test_small_tiles_are_relayed_with_no_call_of_cuda(cuda, monkeypatch):
    monkeypatch.setenv("BLASGRAPH_EXCHANGE", "auto")
    with rig.scheduler(2, tile=6) as scheduler:
        assert square(scheduler).bytes_relayed
    assert not cuda.calls["cuMemCreate"]


@pytest.mark.gpu
def test_one_thread_carries_tiles_that_are_larger_than_a_ring(way):
    threads = set()
    with rig.scheduler(3, tile=6, **way) as scheduler:
        x = spread(scheduler)
        with rig.before(("launch", "upload", "download", "copy"), lambda _: threads.add(threading.get_ident())):
            product = bg.gemm(x, x)
        assert_array_equal(product.get(), X @ X)
    assert len(threads) == 1


def test_an_unknown_way_is_refused(monkeypatch):
    monkeypatch.setenv("BLASGRAPH_EXCHANGE", "nvlink")
    with pytest.raises(ValueError, match="BLASGRAPH_EXCHANGE"):
        rig.scheduler(2)


@pytest.mark.parametrize("closed", [True, False], ids=["closed", "dropped"])
def test_cuda_gets_back_all_that_a_scheduler_took(cuda, closed):
    scheduler = rig.scheduler(2, tile=6)
    assert square(scheduler).bytes_exchanged
    assert cuda.held["allocations"]
    if closed:
        scheduler.close()
    else:
        del scheduler
        gc.collect()
    assert not any(cuda.held.values())


@pytest.mark.parametrize(
    "call",
    [
        *("cuInit", "cuCtxCreate", "cuStreamCreate", "cuMemCreate", "cuMemMap", "cuMemSetAccess", "cuMemcpyDtoDAsync"),
        *("lookup", "import", "acquire", None),
    ],
)
def test_if_cuda_fails_or_damages_the_pattern_tiles_are_relayed(cuda, call, caplog):
    cuda.fails, cuda.delivers = (lambda name: name == call), call is not None
    with rig.scheduler(2, tile=6) as scheduler:
        assert not square(scheduler).bytes_exchanged
        assert not square(scheduler).bytes_exchanged
    assert caplog.text.count("peer copies failed") == 1
    assert not any(cuda.held.values())


def test_gpus_that_are_not_peers_relay_without_a_warning(cuda, caplog):
    cuda.are_peers = False
    with rig.scheduler(2, tile=6) as scheduler:
        assert not square(scheduler).bytes_exchanged
    assert not caplog.text


def test_a_peer_copy_that_fails_in_a_job_fails_neither_the_job_nor_a_device(cuda, recwarn):
    with rig.scheduler(2, tile=6) as scheduler:
        assert square(scheduler).bytes_exchanged
        cuda.fails = lambda name: name == "cuStreamSynchronize"
        square(scheduler)
        assert not square(scheduler).bytes_exchanged
    assert not recwarn
