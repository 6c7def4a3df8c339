"""Calls that are cut along their largest operand give NumPy's values, and leave that operand where it is."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import blasgraph as bg
from blasgraph.scheduler.memory.commands import Copy, Transfer
from blasgraph.scheduler.planning.cost import hardware
from blasgraph.scheduler.planning.cut import anchoring, tiling
from blasgraph.scheduler.planning.place import locality
from blasgraph.scheduler.runtime.jobs.attempt import Attempt
from tests.frontend.matrix.test_programs import Twins
from tests.runtime.jobs.test_tape import random_program
from tests.support import rig

pytestmark = pytest.mark.usefixtures("no_forced_family")


@pytest.fixture
def always_anchored(monkeypatch):
    """Small matrices are planned as huge ones are: commands cost nothing beside them, and moving them is ruinous."""
    for module in tiling, locality:
        monkeypatch.setattr(module, "SHORT_SECONDS", 0)
    for module in hardware, locality:
        monkeypatch.setattr(module, "LONE_DISPATCH_SECONDS", 1e-12)
    monkeypatch.setattr(tiling, "_SHORT_SECONDS_IF_SPREAD", 0)
    monkeypatch.setattr(anchoring.Anchoring, "moving_seconds", lambda *_: np.inf)
    monkeypatch.setattr(anchoring.Anchoring, "gathered", lambda *_: None)


@pytest.fixture
def copies(monkeypatch):
    """The commands that have moved data, in all jobs."""
    commands, issue = [], Attempt.issue

    def noting(attempt, variant, *others):
        commands.extend(each for each in variant.prepared.commands if isinstance(each, Transfer | Copy))
        return issue(attempt, variant, *others)

    monkeypatch.setattr(Attempt, "issue", noting)
    return commands


def integers(*shape):
    return np.random.default_rng(sum(shape)).integers(-3, 4, shape).astype(float)


def thin_work(lib, a, x, y):
    """Products in both transpositions, on either side and of a slice, with maps and reductions between."""
    b = lib.maximum(a, -1) * 2
    a -= y[:, :1] @ x[:, :1].T
    a[7] = 1
    products = b @ x, a.T @ y, y.T @ b, x.T @ a.T, a[5:-9, 3:] @ x[3:]
    return *products, b.sum(axis=0), a.max(axis=1), a.argmin(axis=0), a.copy()[[3, 50, 3]]


@pytest.mark.usefixtures("always_anchored", "jittery")
@pytest.mark.parametrize(("devices", "limit"), [(4, None), (3, None), (1, 800_000)])
@pytest.mark.parametrize("computed", [False, True])
@pytest.mark.gpu_cases(devices=[4])
def test_a_large_matrix_stays_where_it_is(devices, limit, computed, copies):
    values = integers(200, 140), integers(140, 2), integers(200, 2)
    with rig.scheduler(devices, memory_limit=limit) as scheduler:
        a, x, y = map(scheduler.put, values)
        a = a + 0 if computed else a
        (a @ x).get()
        copies.clear()
        results = thin_work(bg.math, a, x, y)
        scheduler.wait()
        assert sum(copy.rect.size for copy in copies) < values[0].size / 2
        for result, wanted in zip(results, thin_work(np, *values), strict=True):
            assert_array_equal(result.get(), wanted)


@pytest.mark.usefixtures("always_anchored", "jittery")
@pytest.mark.parametrize("wide", [False, True])
@pytest.mark.parametrize("sides", [(4, 5, 3), (12,)], ids=["cut", "cut only to be joined"])
def test_the_devices_take_turns_to_join_the_blocks_of_a_gram_matrix(wide, sides, copies, monkeypatch):
    monkeypatch.setattr(anchoring, "_finer_cuts", lambda step, cuts, _: [cuts._replace(m=sides, n=sides)])
    monkeypatch.setattr(anchoring.AnchoredEstimate, "parts_to_join", lambda _, cuts: 3 // len(cuts.m))
    values, old = integers(900, 12), integers(12, 12)
    with rig.scheduler(3) as scheduler:
        a, c = scheduler.put(values.T).T if wide else scheduler.put(values), scheduler.put(old)
        assert_array_equal((a.T @ a).get(), values.T @ values)
        assert len({copy.device for copy in copies if copy.kind == "receive"}) == 3
        bg.syrk(a.T, uplo="upper", alpha=2, beta=-1, out=c)
        assert_array_equal(c.get(), np.triu(2 * values.T @ values - old) + np.tril(old, -1))
    assert sum(copy.rect.size for copy in copies) < 1.2 * values.size


@pytest.mark.usefixtures("always_anchored", "jittery")
@pytest.mark.parametrize("grid", [(2, 2), (1, 4), (4, 1)], ids=["squares", "columns", "rows"])
def test_a_triangle_stays_where_it_is(grid, copies, monkeypatch):
    monkeypatch.setattr(locality, "even_grid", lambda *_: grid)
    lower, b = np.tril(integers(90, 90), -1) / 90 + np.eye(90), integers(90, 2)
    with rig.scheduler(4) as scheduler:
        a, x = scheduler.put(lower) + 0, scheduler.put(b)
        scheduler.wait()
        copies.clear()
        wanted = {
            bg.trmm: lower @ b,
            bg.symm: (lower + np.tril(lower, -1).T) @ b,
            bg.trsm: np.linalg.solve(lower, b),
            bg.cho_solve: np.linalg.solve(lower @ lower.T, b),
        }
        for routine, values in wanted.items():
            assert_allclose(routine(a, x, uplo="lower").get(), values, rtol=0, atol=1e3 * np.finfo(float).eps)
    assert sum(copy.rect.size for copy in copies) < lower.size / 2


def test_a_matrix_that_fills_one_device_is_used_in_the_tiles_that_it_has(copies):
    left, right, x = integers(300, 40), integers(40, 300), integers(300, 2)
    with rig.scheduler(memory_limit=8 * 300 * 300 * 3 // 2) as scheduler:
        a, thin = scheduler.put(left) @ scheduler.put(right), scheduler.put(x)
        scheduler.wait()
        copies.clear()
        a *= 2
        assert_array_equal((a.T @ (a @ thin)).get(), 4 * right.T @ (left.T @ (left @ (right @ x))))
    assert sum(copy.rect.size for copy in copies) < 300 * 300 / 10


@pytest.mark.usefixtures("always_anchored", "jittery")
@pytest.mark.parametrize("seed", range(8))
def test_random_programs_give_numpys_values(seed):
    rng = np.random.default_rng(seed)
    policy, limit = ["compute-units", "earliest-finish"][seed % 2], [None, None, 12_000][seed % 3]
    with rig.scheduler(1 + (seed + 2) % 4, policy=policy, memory_limit=limit) as scheduler:
        twins = Twins(scheduler, rng, chosen=[0, 2, 2, 4])
        for _ in range(14):
            twins.pick([twins.add_op] * 5 + [twins.submit, twins.assign, twins.look])()
        twins.finish(limit)
        values = random_program(seed, bg.math, scheduler.put)
    assert_allclose(values, random_program(seed, np, np.array), rtol=0, atol=1e6 * np.finfo(float).eps)
