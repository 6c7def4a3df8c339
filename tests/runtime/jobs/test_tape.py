"""Operators are held back and run together, and a program cannot tell."""

import concurrent.futures
import sys
import threading
import tracemalloc
from contextlib import nullcontext, suppress
from itertools import count

import numpy as np
import pyopencl as cl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import blasgraph as bg
from blasgraph import lazy
from blasgraph.frontend.session.scheduler import engine_of
from blasgraph.scheduler.runtime.execute import executor
from blasgraph.scheduler.runtime.jobs.intake import Intake
from blasgraph.scheduler.runtime.jobs.tape import Tape
from tests.support import rig
from tests.support.faults import failing

SIDE = 12
ONES = np.ones((SIDE, SIDE))
COMPLETE = cl.command_execution_status.COMPLETE


def part(x, top, left=0, rows=4, cols=SIDE):
    return x[top % (SIDE - rows + 1) :][:rows, left % (SIDE - cols + 1) :][:, :cols]


def update_rows(lib, x, y, number):
    rows = part(x, number)
    rows -= lib.tanh(part(y, 3 * number))
    return x


def assign_block(lib, x, y, number):
    part(x, number, 2 * number, 5, 3)[...] = part(y.T, number + 1, number, 5, 3) * 0.5
    return x


def fill_column(lib, x, y, number):
    x[:, number % SIDE] = 0.25
    return x


def average_with_transpose(lib, x, y, number):
    x += y.T
    x *= 0.5
    return x


def shared_term(lib, x, y, number):
    difference = x - y
    return lib.tanh(difference * difference + difference)


def two_results(lib, x, y, number):
    kept = lib.tanh(x + y)
    return (kept * 0.5) @ kept.T / SIDE


def normalised(lib, x, y, number):
    return x / lib.sqrt((x * y - x[number]).max(axis=0, keepdims=True) ** 2 + 1)


STATEMENTS = [
    two_results,
    normalised,
    lambda lib, x, y, number: lib.tanh(x @ y),
    lambda lib, x, y, number: lib.tanh(x.T @ x),
    lambda lib, x, y, number: (x - y) * 0.5,
    lambda lib, x, y, number: (x - y.mean(axis=0)) * 0.5,
    lambda lib, x, y, number: x / ((y * y).sum(axis=1, keepdims=True) + 1),
    lambda lib, x, y, number: lib.tanh(part(x, number).T @ part(y, number + 5)),
    lambda lib, x, y, number: x / (1 + abs(y[number % SIDE, 3])),
    update_rows,
    assign_block,
    fill_column,
    average_with_transpose,
    shared_term,
]


def random_program(seed, lib, put, after_each=lambda: None):
    """Some passes of a random loop on three variables. Gives their last values."""
    rng = np.random.default_rng(seed)
    variables = [put(rng.uniform(-1, 1, (SIDE, SIDE))) for _ in range(3)]
    body = [(STATEMENTS[rng.integers(len(STATEMENTS))], *rng.integers(3, size=2)) for _ in range(7)]
    for number in range(6):
        for statement, target, other in body:
            variables[target] = statement(lib, variables[target], variables[other], number)
            after_each()
    return [np.asarray(variable) for variable in variables]


@pytest.mark.gpu
@pytest.mark.parametrize("seed", range(6))
def test_a_random_loop_has_the_same_bits_however_it_is_cut(seed, monkeypatch):
    with rig.poisoned_buffers() if seed % 2 else nullcontext(), rig.scheduler() as scheduler:
        together = random_program(seed, bg.math, scheduler.put)
    monkeypatch.setattr("blasgraph.scheduler.runtime.jobs.tape._STEPS", 1)
    with rig.scheduler() as scheduler:
        alone = random_program(seed, bg.math, scheduler.put, scheduler.wait)
    assert_array_equal(together, alone)
    assert_allclose(together, random_program(seed, np, np.array), rtol=0, atol=1e6 * np.finfo(float).eps)


@pytest.mark.gpu
@pytest.mark.parametrize("settings", [{}, {"count": 3}, {"count": 3, "tile": 6}], ids=str)
def test_random_loops_in_several_threads_beside_failures_give_numpys_values(settings):
    def beside_failures(seed):
        def fail():
            lost = scheduler.zeros((2, 2))
            scheduler.submit(lazy.cholesky(lost, uplo="lower", out=lost))
            results.append(lost + 1)

        return random_program(seed, bg.math, scheduler.put, fail if seed == 0 else lambda: None)

    results = []
    with rig.scheduler(**settings) as scheduler, concurrent.futures.ThreadPoolExecutor(3) as pool:
        for seed, values in enumerate(pool.map(beside_failures, range(3))):
            assert_allclose(values, random_program(seed, np, np.array), rtol=0, atol=1e6 * np.finfo(float).eps)
        for result in results:
            with pytest.raises(bg.DeviceError, match="not positive definite"):
                result.get()


def test_an_index_out_of_range_concerns_no_other_thread(monkeypatch):
    def cut_after_another_thread(tape):
        reads.append(pool.submit(lambda: (x + 1).get()))
        concurrent.futures.wait(reads)
        cut(tape)

    reads, cut = [], Tape._cut
    with rig.scheduler() as scheduler, concurrent.futures.ThreadPoolExecutor(1) as pool:
        x, rows = scheduler.put(ONES), scheduler.put([SIDE], "int64")
        monkeypatch.setattr(Tape, "_cut", cut_after_another_thread)
        with pytest.raises(IndexError):
            x[rows].get()
        assert_array_equal([read.result() for read in reads], [ONES + 1] * 2)


def test_a_thread_sees_its_operators_while_another_is_submitting_them(monkeypatch):
    def enter_after_a_read(intake, job):
        reads.append(pool.submit(x.get))
        concurrent.futures.wait(reads, timeout=0.2)  # it must not get through
        enter(intake, job)

    reads, enter = [], Intake.enter
    with rig.scheduler() as scheduler, concurrent.futures.ThreadPoolExecutor(1) as pool:
        x = scheduler.put(ONES)
        x.get()
        x += 1
        monkeypatch.setattr(Intake, "enter", enter_after_a_read)
        scheduler.wait()
        assert_array_equal(reads[0].result(), 2)


def descend(a, b, x, passes):
    for _ in range(passes):
        y = x - 0.01 * (a.T @ (a @ x - b))
        x = bg.math.maximum(y - 0.01, 0) + bg.math.minimum(y + 0.01, 0)
    return x


@pytest.mark.usefixtures("no_forced_family")
def test_an_operator_in_a_steady_loop_takes_at_most_twenty_python_calls():
    calls = []
    with rig.scheduler() as scheduler:
        a, b = scheduler.put(np.eye(SIDE)), scheduler.put(ONES[:, :4])
        for profile in None, None, lambda frame, event, _: calls.append(event):
            threading.setprofile(profile)
            sys.setprofile(profile)
            descend(a, b, b, 100)
            scheduler.wait()
        sys.setprofile(None)
        threading.setprofile(None)
    assert calls.count("call") <= 20 * 1000


@pytest.mark.usefixtures("no_forced_family")
def test_a_recording_shows_each_step_of_its_own_operators():
    with rig.scheduler() as scheduler:
        a, b = scheduler.put(np.eye(SIDE)), scheduler.put(ONES[:, :4])
        x = descend(a, b, b, 1)
        with scheduler.record() as recording:
            x = descend(a, b, x, 3)
        descend(a, b, x, 1)
    assert [kind for _, kind in recording.trace.plan.graph.nodes(data="kind")] == ["gemm", "map", "gemm", "map"] * 3


@pytest.mark.gpu
@pytest.mark.parametrize("cols", [SIDE, SIDE - 1])
def test_slices_at_new_offsets_share_one_plan_and_are_traced_where_they_lie(cols):
    values = np.random.default_rng(0).integers(-9, 9, (40, cols)).astype(float)
    with rig.scheduler() as scheduler:
        m, jobs = scheduler.put(values), []
        for top in range(1, 30):
            jobs.append(scheduler.submit(lazy.syrk(m[top : top + 5, 1 + top % 3 :][:, :6], uplo="full")))
        for top, job in enumerate(jobs, 1):
            block = values[top : top + 5, 1 + top % 3 :][:, :6]
            assert_array_equal(job.result().get(), block @ block.T)
            assert job.trace.plan.graph.nodes[0]["reads"][0].rows == range(top, top + 5)
    assert len({id(job.plan._planned.command_list) for job in jobs[1:]}) == 1


def test_no_piece_of_a_slice_is_planned_as_aligned_unless_it_is():
    """A GPU's wide loads count on that. Here the tiles of the other factor cut the slice at odd columns."""
    with rig.scheduler(memory_limit="4 MiB") as scheduler:
        tiled, sliced = scheduler.zeros((1024, 180)), scheduler.zeros((40, 1024))
        tiled += 1
        sliced += 1
        job = scheduler.submit(lazy.gemm(tiled[3:1004].T, sliced[:, 2:1003].T))
        assert_array_equal(job.result().get(), 1001)
    steps, moves = job._submission.plan.schedule.graph.steps, job._submission.moves
    pieces = {(view.rect.left, view.placed(moves).rect.left) for step in steps for view in step.inputs}
    assert any(actual % 2 for _, actual in pieces)
    assert all(planned % 2 or actual % 2 == 0 for planned, actual in pieces)


def test_numpys_narrow_scalars_are_held_back_too():
    with rig.scheduler() as scheduler:
        m = scheduler.put(ONES)
        with scheduler.record() as recording:
            result = m * np.int32(2) + np.float16(0.5) - np.uint8(1)
        assert [kind for _, kind in recording.trace.plan.graph.nodes(data="kind")] == ["map"]
        assert_array_equal(result.get(), 1.5 * ONES)


def test_a_failure_loses_only_the_slice_that_it_was_to_write():
    with rig.scheduler() as scheduler:
        m = scheduler.put(-ONES)
        with pytest.raises(np.linalg.LinAlgError):
            bg.cholesky(m[4:8, 4:8], uplo="lower", out=m[4:8, 4:8])
        assert (m[:4] * 2).sum() == -8 * SIDE
        with pytest.raises(bg.DeviceError):
            (m[7] * 2).get()


def test_a_segment_may_assign_to_a_lost_part_and_then_read_across_it():
    program = """
    import contextlib, numpy as np
    from tests.support import rig
    with rig.scheduler() as s:
        m, wrong = s.put(np.ones((4, 4))), s.put([7], "int64")
        m[:1] = m[wrong]
        with contextlib.suppress(IndexError):
            s.wait()
        m[0] = 3
        print((m * 2).sum())
    """
    assert rig.run_python(program, timeout=30) == "48.0\n"


def test_memory_is_flat_over_a_long_loop():
    sizes = []
    with rig.scheduler() as scheduler:
        x = scheduler.put(ONES)
        tracemalloc.start()
        for _ in range(3):
            for _ in range(5000):
                x = x + 1
            sizes.append(tracemalloc.get_traced_memory()[0] + rig.pools(scheduler)[0].lent_bytes)
        tracemalloc.stop()
        assert x[0, 0] == 15001
    assert sizes[2] < sizes[0] + 1_000_000


@pytest.mark.gpu
@pytest.mark.filterwarnings("ignore:device .* failed")
@pytest.mark.parametrize("fails", [False, True])
def test_a_stream_of_segments_goes_in_bulk_and_a_failure_leaves_no_queue_stuck(fails, monkeypatch):
    bulks, in_bulk, shift = [], executor.in_bulk, np.roll(np.eye(SIDE), 1, axis=0)
    monkeypatch.setattr(executor, "in_bulk", lambda queue: bulks.append(queue) or in_bulk(queue))
    monkeypatch.setattr("blasgraph.scheduler.runtime.jobs.tape._SECONDS", 100)
    launches = count()
    failure = failing("launch", cl.RuntimeError("injected"), lambda _: fails and bulks and next(launches) == 5)
    with rig.scheduler() as scheduler, failure:
        engine_of(scheduler).devices.members[0].takes_launches_in_bulk = True
        a = x = scheduler.put(shift)
        with pytest.raises(bg.DeviceError) if fails else nullcontext():
            for _ in range(50 * SIDE):
                x = a @ x
            assert_array_equal(x.get(), shift)
        with suppress(bg.DeviceError):
            scheduler.wait()
    assert bulks


def test_a_long_operator_starts_at_once():
    launched = threading.Event()
    with rig.scheduler(memory_limit="16 MiB") as scheduler, rig.before(["launch"], lambda _: launched.set()):
        _ = scheduler.zeros((4, 4)) + 1
        assert not launched.wait(0.05)
        _ = scheduler.zeros((512, 512)) + 1
        assert launched.wait(30)


def test_an_operator_that_cannot_be_planned_raises_at_once_and_alone():
    with rig.scheduler(tile=64, memory_limit=5000) as scheduler:
        small = scheduler.zeros((2, 2)) + 1
        with pytest.raises(ValueError, match="memory_limit"):
            scheduler.zeros((64, 64)) + 1
        assert (small.get() == 1).all()


@pytest.mark.parametrize("how", ["fails", "is cancelled"])
def test_a_segment_loses_only_what_depends_on_the_job_before_it(how):
    with rig.scheduler() as scheduler:
        bad, good, gate = scheduler.put(-ONES), scheduler.put(ONES), cl.UserEvent(rig.context(0))
        job = scheduler.submit(lazy.cholesky(bad, uplo="lower", out=bad), wait_for=[gate])
        before, dependent = good * 2, (bad + 1) * good
        good[:2] += dependent[:2]
        mended = dependent + 1
        mended[:] = before
        after = mended + good[2]
        assert how == "fails" or job.cancel()
        gate.set_status(COMPLETE)
        for matrix, wanted in (before, 2), (good[2:], 1), (mended, 2), (after, 3):
            assert (matrix.get() == wanted).all()
        for matrix in dependent, good:
            with pytest.raises(bg.DeviceError, match="cancelled" if how != "fails" else "positive definite"):
                matrix.get()
        scheduler.wait()


@pytest.mark.gpu
def test_a_lack_of_memory_shows_before_a_segment_overwrites_its_input(monkeypatch):
    """The driver finds memory for a buffer only when that is first used, and the first time it has none."""
    migrate, shortages = cl.enqueue_migrate_mem_objects, [cl.MemoryError("injected failure")]

    def use(*_):
        if shortages:
            raise shortages.pop()

    with rig.scheduler() as scheduler:
        x = scheduler.put(ONES) + 1
        scheduler.wait()
        monkeypatch.setattr(cl, "enqueue_migrate_mem_objects", lambda *given: use() or migrate(*given))
        with rig.before(["launch"], use):
            x += 1
            y = x[:5] @ x
            assert (y.get() == 9 * SIDE).all()
        assert (x.get() == 3).all()
    assert not shortages


def test_a_matrix_may_be_freed_while_operators_on_it_are_held_back():
    with rig.scheduler() as scheduler:
        x = scheduler.put(ONES)
        y = x + 1
        z = y * 3
        x.free()
        y.free()
        assert (z.get() == 6).all()
        with pytest.raises(ValueError, match="after free"):
            y + 1
    with pytest.raises(RuntimeError, match="closed"):
        z + 1


def test_operators_do_not_wait_for_an_event_that_their_caller_has_yet_to_set():
    with rig.scheduler() as scheduler:
        x, gate = scheduler.put(ONES), cl.UserEvent(rig.context(0))
        scheduler.submit(lazy.gemm(np.eye(SIDE), ONES, out=x), wait_for=[gate])
        for _ in range(3000):
            x = x + 1
        gate.set_status(COMPLETE)
        assert x[0, 0] == 3001


def test_ctrl_c_at_any_moment_of_a_loop_leaves_whole_operators():
    program = """
    import os, signal, threading, numpy as np
    from tests.support import rig
    with rig.scheduler() as s:
        x, y = s.zeros((4, 4)), s.zeros((4, 4))
        for attempt in range(40):
            try:
                threading.Timer(0.002 + attempt * 1e-4, os.kill, [os.getpid(), signal.SIGINT]).start()
                while True:
                    x += 1
                    y = x * 2
            except KeyboardInterrupt:
                assert 2 * x[0, 0] - y[3, 3] in (0, 2)
                y = x * 2
        print(x[0, 0] > 0)
    """
    assert rig.run_python(program) == "True\n"


def test_large_operators_are_cut_where_none_could_be_fused(monkeypatch):
    monkeypatch.setattr("blasgraph.scheduler.runtime.jobs.tape._SECONDS", 100)
    with rig.scheduler(memory_limit=16 * 8 * 100 * 100 * 4) as scheduler:  # each operator fills half a segment or more
        x = scheduler.put(np.eye(100))
        with scheduler.record() as recording:
            for _ in range(3):
                peaks = (abs(x @ x - x) * 2 + x).max(axis=0)
        assert [kind for _, kind in recording.trace.plan.graph.nodes(data="kind")] == ["gemm", "reduce"] * 3
        assert_array_equal(peaks.get(), 1)
