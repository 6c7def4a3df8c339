"""A large resident matrix stays where it is, on eight modelled GPUs and on one."""

from collections import Counter
from itertools import combinations_with_replacement

import pytest

import blasgraph as bg
from blasgraph import lazy
from blasgraph.scheduler.planning.place.shares import Piece, deal_cyclically
from tests.planning.test_several_devices import bytes_of

ONE, EIGHT, NVLINK = map(bg.Machine.bundled, ("h100", "h100x8", "h100x8-nvlink"))


def resident(*shape):
    return lazy.array(bg.placeholder(shape, resident=True))


def normal_passes(rows, cols, vectors, passes):
    a, x = resident(rows, cols), resident(cols, vectors)
    for _ in range(passes):
        x = a.T @ (a @ x)
    return x


def speedup(op, machine):
    alone, shared = (bg.plan(op, each).simulate().makespan for each in (ONE, machine))
    return alone / shared


@pytest.mark.parametrize(
    ("shape", "machine", "least"),
    [((60000, 60000, 64), EIGHT, 2.5), ((60000, 60000, 64), NVLINK, 3.7), ((400_000, 8000, 16), EIGHT, 4)],
)
def test_eight_gpus_speed_up_a_loop_of_thin_products(shape, machine, least):
    assert speedup(normal_passes(*shape, passes=10), machine) >= least


@pytest.mark.parametrize("width", [700, 2100, 3300, 4700])
@pytest.mark.parametrize("wide", [False, True])
def test_eight_gpus_speed_up_a_gram_matrix_of_any_width(width, wide):
    length = 30 * 10**9 // 8 // width
    a = resident(width, length).T if wide else resident(length, width)
    assert speedup(a.T @ a, EIGHT) >= 6


THIN_WORK = {
    "from the left": lambda a: resident(20, 50000) @ a,
    "a slice": lambda a: a[7000:41000, 100:] @ resident(49900, 20),
    "through a map": lambda a: bg.math.tanh(a).T @ (a * a).sum(axis=1, keepdims=True),
    "an update": lambda a: a - resident(50000, 20) @ resident(20, 50000),
    "symm": lambda a: lazy.symm(a, resident(50000, 20), uplo="upper"),
    "cho_solve": lambda a: lazy.cho_solve(a, resident(50000, 20), uplo="lower"),
}


@pytest.mark.parametrize("work", THIN_WORK)
def test_only_the_thin_operands_travel(work):
    plan = bg.plan(THIN_WORK[work](resident(50000, 50000)), EIGHT)
    assert bytes_of("receive", plan) < 8 * 50000**2 / 100


@pytest.mark.parametrize(
    "op",
    [normal_passes(80000, 80000, 64, passes=2), lazy.cholesky(resident(65536, 65536), uplo="lower")],
    ids=["thin products", "cholesky"],
)
def test_a_matrix_that_fits_on_one_gpu_never_goes_to_the_host(op):
    assert bytes_of("download", bg.plan(op, ONE)) == 0


def test_tiles_are_tried_in_simulation_where_resident_matrices_overfill_one_gpu():
    a, out = (bg.placeholder((65536, 65536), resident=True) for _ in range(2))
    op = lazy.cholesky(a, uplo="lower", out=out)
    default, *plain = (bg.plan(op, ONE, tile=tile).simulate().makespan for tile in (None, 4096, 8192))
    assert default < 1.1 * min(plain)


def test_a_solve_with_factors_that_lie_in_stripes_takes_few_steps_for_each():
    graph = bg.plan(lazy.solve(resident(30000, 30000), resident(30000, 4)), EIGHT).graph
    steps = [step for _, step in graph.nodes(data=True)]
    stripes = sum(step["kind"] == "getrf" for step in steps)
    substitutions = [step for step in steps if len(step["writes"][0].cols) <= 4]
    assert stripes >= 16
    assert len(substitutions) < stripes**2 / 2


def test_a_wide_solve_passes_through_the_triangles_devices_as_a_pipeline():
    assert speedup(lazy.trmm(resident(21000, 21000), resident(21000, 4200), uplo="lower"), EIGHT) > 1.1


def two_sided_updates(n, width=64, passes=6):
    """A blocked loop, in which the matrix's own columns are the thin operands."""
    a, ops = bg.placeholder((n, n), resident=True), []
    for first in range(width, (passes + 1) * width, width):
        rest, columns = a[first:, first:], 2 * lazy.array(a[first:, first - width : first])
        ops.append(lazy.syr2k(columns, lazy.symm(rest, columns, uplo="lower"), uplo="lower", beta=1, out=rest))
    return ops


def test_a_few_columns_of_a_large_matrix_travel_as_cheaply_as_a_thin_one():
    assert speedup(two_sided_updates(40000), EIGHT) > 1.3


def test_a_matrix_is_not_gathered_for_readers_of_its_other_slices():
    assert bytes_of("receive", bg.plan(two_sided_updates(24000), NVLINK)) < 8 * 24000**2 / 4


def test_a_small_matrix_that_a_loop_keeps_reading_is_gathered_once():
    plan = bg.plan(normal_passes(3000, 3000, 4, passes=50), EIGHT)
    assert len({device for _, device in plan.graph.nodes(data="device")}) == 1


@pytest.mark.parametrize(("machine", "least"), [(EIGHT, 2.6), (NVLINK, 3.5)])
def test_eight_gpus_speed_up_cholesky(machine, least):
    assert speedup(lazy.cholesky(resident(49152, 49152), uplo="lower"), machine) >= least


@pytest.mark.parametrize(("devices", "readers"), [(2, 2), (5, 3), (7, 3), (8, 4), (16, 5)])
def test_few_devices_read_each_row_of_a_triangle_and_all_get_even_shares(devices, readers):
    pieces = [Piece(row, col, 1, 1, 1 + col) for col, row in combinations_with_replacement(range(4 * devices), 2)]
    owners, loads = deal_cyclically(pieces, dict.fromkeys(range(devices), 1.0)), Counter()
    for piece, owner in zip(pieces, owners, strict=True):
        loads[owner] += piece.work
    for row in range(4 * devices):
        assert len({owner for piece, owner in zip(pieces, owners, strict=True) if row in piece[:2]}) <= readers
    assert max(loads.values()) < 1.2 * loads.total() / devices


@pytest.mark.parametrize(("n", "columns"), [(64000, 8), (44000, 200), (32000, 1200), (21000, 3000)])
def test_eight_gpus_pass_a_solve_along_the_triangle_faster_than_one_solves_it(n, columns):
    assert speedup(lazy.cho_solve(resident(n, n), resident(n, columns), uplo="lower"), EIGHT) > 1.05


def test_a_solve_after_lu_leaves_the_stripes_where_they_are():
    assert speedup(lazy.solve(resident(24000, 24000), resident(24000, 16)), EIGHT) > 1.1


def test_the_calls_of_an_inverse_are_tried_with_one_tile():
    op = lazy.inv(resident(16384, 16384))
    default, plain = (bg.plan(op, NVLINK, tile=tile).simulate().makespan for tile in (None, 4096))
    assert default < 1.1 * plain


def test_a_matrix_and_its_transpose_meet_once_in_a_loop():
    x = resident(25000, 25000)
    for _ in range(6):
        x = x + x.T
    assert bg.plan(x, EIGHT).simulate().bytes_relayed < 0.4 * 8 * 25000**2
