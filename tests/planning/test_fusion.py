"""Maps join later maps and reductions, and the bits stay those of the separate calls."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import blasgraph as bg
from tests.support import rig

ROWS, COLS = 70, 1300


def shared_and_kept(lib, a, b):
    kept = a * b
    return kept, kept + a


def reduced_and_kept(lib, a, b):
    kept = a - 2 * b + a[:1]
    return kept.argmin(axis=0), kept


def in_place(lib, a, b):
    c = a + b
    c *= b
    c -= 1
    return (c,)


def overwritten_input(lib, a, b):
    before = a * 2
    a[:1] = b[:1]
    return (before + a,)


def swapped(lib, a, b):
    a += b
    b[...] = a - b
    return a, b


PROGRAMS = {  # and the steps that each takes
    "a sum of products": (lambda lib, a, b: [(a * b).sum(axis=0)], ["reduce"]),
    "a maximum with a broadcast row": (lambda lib, a, b: [abs(a - b[:1]).max(axis=1)], ["reduce"]),
    "a sum of part of a map": (lambda lib, a, b: [lib.exp(a)[3:, 5:900].T.sum(axis=1)], ["map", "reduce"]),
    "a sum of one column": (lambda lib, a, b: [(a[:, 3:4] * 2).sum(axis=0)], ["reduce"]),
    "a sum across the storage": (lambda lib, a, b: [(a.T * b.T).sum(axis=0)], ["map", "reduce"]),
    "a sum with no whole input": (lambda lib, a, b: [(a[:1] * b[:, :1]).sum(axis=0)], ["map", "reduce"]),
    "a broadcast map": (lambda lib, a, b: [a / lib.sqrt((a * a).sum(axis=0))], ["reduce", "map"]),
    "a result that is kept too": (shared_and_kept, ["map"]),
    "a sum of a map that is kept": (lambda lib, a, b: [(c := a * b)[:1], c.sum(axis=0)[None, :]], ["reduce"]),
    "unrelated maps": (lambda lib, a, b: [a + 1, b * 2], ["map", "map"]),
    "updates in place": (in_place, ["map"]),
    "an input that is overwritten": (overwritten_input, ["map", "map", "map"]),
    "inputs that are outputs": (swapped, ["map"]),
}


def operands(dtype):
    real, imaginary = np.random.default_rng(0).uniform(0.5, 1, (2, 2, ROWS, COLS))
    return (real + 1j * imaginary if dtype == "complex128" else real).astype(dtype)


def run(scheduler, program, dtype):
    a, b = map(scheduler.put, operands(dtype))
    with scheduler.record() as recording:
        results = program(bg.math, a, b)
    return [result.get() for result in results], [kind for _, kind in recording.trace.plan.graph.nodes(data="kind")]


@pytest.mark.gpu
@pytest.mark.parametrize("name", PROGRAMS)
def test_fused_steps_give_the_bits_of_separate_ones(name, monkeypatch):
    (program, wanted), dtype = PROGRAMS[name], "float32" if "sum" in name else "float64"
    monkeypatch.setattr("blasgraph.scheduler.runtime.jobs.tape._SECONDS", 100)
    with rig.scheduler() as scheduler:
        fused, kinds = run(scheduler, program, dtype)
    monkeypatch.setattr("blasgraph.scheduler.runtime.jobs.tape._STEPS", 1)
    with rig.scheduler() as scheduler:
        separate, _ = run(scheduler, program, dtype)
    assert kinds == wanted
    assert_array_equal(fused, separate)


@pytest.mark.parametrize("name", PROGRAMS)
def test_fused_steps_are_split_among_devices(name, monkeypatch, poisoned):
    program, dtype = PROGRAMS[name][0], "complex128" if "products" in name else "float64"
    monkeypatch.setattr("blasgraph.scheduler.runtime.jobs.tape._SECONDS", 100)
    with rig.scheduler(3, tile=500) as scheduler:
        results, _ = run(scheduler, program, dtype)
    assert_allclose(results, program(np, *operands(dtype)), rtol=COLS * np.finfo(float).eps)


@pytest.mark.parametrize("settings", [pytest.param({}, marks=pytest.mark.gpu), {"count": 3, "tile": 500}])
def test_a_reduction_stores_the_map_that_it_has_taken_in(settings, monkeypatch, poisoned):
    monkeypatch.setattr("blasgraph.scheduler.runtime.jobs.tape._SECONDS", 100)
    with rig.scheduler(**settings) as scheduler:
        results, kinds = run(scheduler, reduced_and_kept, "float64")
    assert set(kinds) == {"reduce"}
    for actual, wanted in zip(results, reduced_and_kept(np, *operands("float64")), strict=True):
        assert_array_equal(actual, wanted)


def test_values_that_were_overwritten_do_not_shape_a_reduction():
    def sums(a):
        scratch = a.copy()
        scratch[...] = a * a
        return scratch.T.sum(axis=1)

    values = np.arange(20.0).reshape(4, 5)
    with rig.scheduler() as scheduler:
        assert_array_equal(sums(scheduler.put(values)).get(), sums(values))


def test_a_callers_policy_places_each_result_that_is_kept():
    def by_rows(graph, machine):
        return {node: tile.rows.start // 4 % len(machine.devices) for node, (tile,) in graph.nodes(data="writes")}

    with rig.scheduler(2, policy=by_rows, tile=4) as scheduler:
        kept = scheduler.put(np.eye(8)) + 1
        doubled = kept * 2
        assert_array_equal([doubled.get(), kept.get()], [2 * np.eye(8) + 2, np.eye(8) + 1])
