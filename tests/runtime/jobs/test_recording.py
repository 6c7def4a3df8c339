"""`Scheduler.wait` and `Scheduler.record`."""

import gc
import signal
import threading
import weakref
from concurrent.futures import CancelledError

import networkx as nx
import numpy as np
import pyopencl as cl
import pytest

import blasgraph as bg
from blasgraph.scheduler.runtime.devices.device_set import DeviceSet
from tests.support import rig
from tests.support.faults import failing

X = np.eye(16) + 1 / 16


def opens_soon(gate):
    threading.Timer(0.05, gate.set_status, [cl.command_execution_status.COMPLETE]).start()
    return gate


def test_wait_returns_when_every_job_has_ended():
    with rig.scheduler(2) as scheduler:
        scheduler.wait()
        x = scheduler.put(X)
        gate = opens_soon(cl.UserEvent(rig.context(0)))
        jobs = [scheduler.submit(bg.lazy.gemm(x, x, alpha=0.25, out=x), wait_for=[gate]) for _ in range(20)]
        jobs.append(scheduler.submit(bg.lazy.gemm(X, X), wait_for=[gate]))
        scheduler.wait()
        assert all(job.done() for job in jobs)
    scheduler.wait()


def test_wait_includes_jobs_in_flight():
    with rig.scheduler() as scheduler:
        x, y = scheduler.put(X), scheduler.zeros(X.shape)
        scheduler.submit(bg.lazy.gemm(x, x, out=y)).result()
        scheduler.submit(bg.lazy.gemm(x, x, out=y)).result()
        gate = cl.UserEvent(rig.context(0))
        with rig.before(["launch"], lambda launch: cl.enqueue_barrier(launch.arguments[0], wait_for=[gate])):
            job = scheduler.submit(bg.lazy.gemm(x, x, out=y))
        opens_soon(gate)
        scheduler.wait()
        assert job.done()


def test_wait_ignores_later_jobs_and_raises_a_jobs_failure():
    with rig.scheduler() as scheduler, failing("upload", OSError("unreadable")):
        first, never = cl.UserEvent(rig.context(0)), cl.UserEvent(rig.context(0))
        job, later = scheduler.submit(bg.lazy.gemm(X, X), wait_for=[first]), []

        def go_on():
            later.append(scheduler.submit(bg.lazy.gemm(X, X), wait_for=[never]))
            first.set_status(cl.command_execution_status.COMPLETE)

        threading.Timer(0.5, go_on).start()
        with pytest.raises(OSError, match="unreadable"):
            scheduler.wait()
        assert later[0].cancel()
        assert isinstance(job.exception(0), OSError)


@pytest.mark.skipif(not hasattr(signal, "pthread_kill"), reason="needs POSIX signals")
def test_ctrl_c_in_wait_stops_the_jobs():
    with rig.scheduler() as scheduler:
        job = scheduler.submit(bg.lazy.gemm(X, X), wait_for=[cl.UserEvent(rig.context(0))])
        threading.Timer(0.5, signal.pthread_kill, [threading.get_ident(), signal.SIGINT]).start()
        with pytest.raises(KeyboardInterrupt):
            scheduler.wait()
        with pytest.raises(CancelledError):
            job.result(0)


@pytest.mark.parametrize(("count", "tile"), [(1, None), (2, 8)])
def test_a_recording_is_one_trace_of_the_jobs_in_its_block(count, tile):
    with rig.scheduler(count, tile=tile) as scheduler:
        bg.gemm(X, X)
        with scheduler.record() as recording:
            gate = opens_soon(cl.UserEvent(rig.context(0)))
            jobs = [scheduler.submit(bg.lazy.gemm(X, X, alpha=2), wait_for=[gate])]
            scheduler.submit(bg.lazy.gemm(X, X, alpha=2))  # nobody keeps its future
            bg.gemm(X, X, alpha=3)
        assert jobs[0].done()
        bg.gemm(X, X)
        one, trace = jobs[0].trace, recording.trace
    assert not trace.simulated
    assert (trace.bytes_uploaded, trace.bytes_downloaded) == (3 * one.bytes_uploaded, 3 * one.bytes_downloaded)
    assert trace.peak_memory == one.peak_memory
    assert len({span.node for span in trace.spans}) == 3 * len(one.spans)
    assert {span.node for span in trace.spans if span.is_step} == set(trace.plan.graph)
    assert sorted(alpha for _, alpha in trace.plan.graph.nodes(data="alpha")).count(3) == len(one.plan.graph)
    assert all(0 <= span.start <= span.end <= trace.makespan for span in trace.spans)


def test_a_recorded_chain_is_one_graph_that_can_be_simulated_and_saved(monkeypatch, tmp_path):
    monkeypatch.setattr(DeviceSet, "machine", lambda _: rig.machine(1, 1))
    with rig.scheduler(2, tile=8) as scheduler:
        x = scheduler.put(X)
        with scheduler.record() as recording:
            for _ in range(3):
                x = bg.gemm(x, x)
            result = x.get()
    np.testing.assert_allclose(result, np.linalg.matrix_power(X, 8))
    plan = recording.trace.plan
    assert plan.equation(8).startswith("C.1[0:8, 0:8] = C.0[")
    assert len(nx.dag_longest_path(plan.graph)) == 6
    assert nx.is_directed_acyclic_graph(plan.commands)
    for trace in recording.trace, plan.simulate():
        spans = {span.node: span for span in trace.spans}
        assert all(spans[before].start <= spans[after].start for before, after in plan.graph.edges)
        assert "limit" in trace.bottleneck
        for suffix in "html", "svg", "json":
            trace.save(tmp_path / f"loop.{suffix}")


def test_the_residue_share_covers_every_job(monkeypatch):
    monkeypatch.setenv("BLASGRAPH_FAMILY", "residue")
    with rig.scheduler() as scheduler, scheduler.record() as recording:
        for operand in X, X * np.nan, X, X:
            bg.gemm(operand, operand)
    assert recording.trace.residue_share == 0.75


def test_a_recording_keeps_no_operand_or_result_alive():
    with rig.scheduler() as scheduler, scheduler.record():
        operand = X.copy()
        arrays = weakref.ref(operand), weakref.ref(bg.gemm(operand, operand))
        del operand
        gc.collect()
        assert [array() for array in arrays] == [None, None]


def test_recordings_nest_and_take_other_threads_jobs():
    with rig.scheduler() as scheduler, scheduler.record() as outer:
        bg.gemm(X, X)
        with scheduler.record() as inner:
            thread = threading.Thread(target=scheduler.run, args=[bg.lazy.gemm(X, X)])
            thread.start()
            thread.join()
        with pytest.raises(RuntimeError, match="after the with block"):
            _ = outer.trace
    assert (len(outer.trace.plan.graph), len(inner.trace.plan.graph)) == (2, 1)


def test_failed_jobs_are_left_out():
    with rig.scheduler() as scheduler, scheduler.record() as recording, failing("upload", OSError("unreadable")):
        assert scheduler.submit(bg.lazy.gemm(X, X)).exception()
    assert (recording.trace.makespan, recording.trace.spans, recording.trace.gaps) == (0, [], [])
    assert "0 steps" in str(recording.trace)


def test_an_exception_leaves_the_block_without_waiting():
    with rig.scheduler() as scheduler:
        gate = cl.UserEvent(rig.context(0))
        with pytest.raises(ZeroDivisionError), scheduler.record() as recording:  # noqa: PT012
            scheduler.submit(bg.lazy.gemm(X, X), wait_for=[gate])
            raise ZeroDivisionError
        opens_soon(gate)
        assert len(recording.trace.plan.graph) == 1
    with pytest.raises(RuntimeError, match="closed"):
        scheduler.record()
