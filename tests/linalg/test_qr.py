import h5py
import numpy as np
import pyopencl.array as cl_array
import pytest
from scipy import linalg

import blasgraph as bg
from blasgraph.linalg.common import blocks
from blasgraph.linalg.orthogonal import reflectors, tree
from tests.support import rig


def random(m, n, dtype="float64"):
    real, imaginary = np.random.default_rng([m, n]).standard_normal((2, m, n))
    return (real + 1j * imaginary if np.dtype(dtype).kind == "c" else real).astype(dtype)


def conditioned(m, n, condition, dtype="float64"):
    u, v = (np.linalg.qr(random(rows, n, dtype)).Q for rows in (m, n))
    return (u * np.geomspace(1, 1 / condition, n) @ v).astype(dtype)


def errors(a, q, r):
    """The residual and the loss of orthogonality, in extended precision."""
    a, q, r = (np.asarray(x, np.clongdouble if np.iscomplexobj(q) else np.longdouble) for x in (a, q, r))
    size = abs(a).max(initial=0) or 1
    return np.array([np.linalg.norm((q @ r - a) / size), np.linalg.norm(q.conj().T @ q - np.eye(q.shape[1]))])


def check(a, q, r, mode="reduced"):
    lapacks = linalg.qr(a, mode="economic" if mode == "reduced" else "full")
    assert [(x.shape, x.dtype) for x in (q, r)] == [(x.shape, x.dtype) for x in lapacks]
    assert not np.tril(r, -1).any()
    assert np.array_equal(r.diagonal(), abs(r.diagonal()))
    assert (errors(a, q, r) <= 2 * errors(a, *lapacks) + 4 * np.finfo(q.dtype).eps).all()


def steps_of(recording):
    nodes = recording.trace.plan.graph.nodes
    return [nodes[int(span.node)] | {"device": span.device} for span in recording.trace.spans if span.is_step]


def panels_of(recording):
    return [step for step in steps_of(recording) if step["kind"] == "geqrt"]


@pytest.mark.usefixtures("scheduler", "poisoned")
@pytest.mark.parametrize(
    ("m", "n", "dtype"),
    [
        *((m, n, "float64") for m, n in [(1, 1), (1, 9), (9, 1), (150, 140), (140, 170), (90, 12)]),
        *((m, n, dtype) for m, n in [(25, 20), (70, 9)] for dtype in ["float32", "complex64", "complex128"]),
        (131, 133, "complex128"),
    ],
)
def test_all_modes_give_the_same_factors_within_twice_lapacks_errors(m, n, dtype):
    a = random(m, n, dtype)
    reduced, complete, r = (bg.linalg.qr(a, mode) for mode in ["reduced", "complete", "r"])
    check(a, reduced.Q, reduced.R)
    check(a, *complete, "complete")
    for other in r, complete.R[: len(r)]:
        np.testing.assert_allclose(other, reduced.R, rtol=0, atol=20 * max(m, n) * np.finfo(dtype).eps)


@pytest.mark.usefixtures("scheduler")
@pytest.mark.parametrize("shape", [(0, 0), (0, 3), (3, 0)])
def test_empty_matrices_give_what_numpy_gives(shape):
    a = np.empty(shape)
    for mode in "reduced", "complete":
        assert all(map(np.array_equal, bg.linalg.qr(a, mode), np.linalg.qr(a, mode)))
    assert bg.linalg.qr(a, "r").shape == np.linalg.qr(a, "r").shape


@pytest.mark.usefixtures("scheduler")
@pytest.mark.parametrize("zeros", [0, 6], ids=["short", "tall"])
@pytest.mark.parametrize("scale", [1e200, 1e-200, 1e-160])
def test_norms_neither_overflow_nor_underflow(scale, zeros):
    q, r = bg.linalg.qr(np.array([[3.0], [4.0]] + [[0.0]] * zeros) * scale)
    np.testing.assert_allclose(r, [[5 * scale]], rtol=1e-15)
    np.testing.assert_allclose(q[:2], [[0.6], [0.8]], rtol=1e-15)


HARD = {
    "a zero column": np.array([[0.0, 1], [0, 3], [0, 4]]),
    "zeros": np.zeros((40, 5)),
    "condition 1e14": conditioned(400, 25, 1e14),
    "rank 15": random(400, 15) @ random(15, 25),
    "graded rows": random(200, 10) * np.geomspace(1, 1e-300, 200)[:, None] ** 4,
}


@pytest.mark.usefixtures("scheduler")
@pytest.mark.parametrize("name", HARD)
def test_hard_matrices(name):
    check(HARD[name], *bg.linalg.qr(HARD[name]))


REPEATING = {
    "a tall constant": np.full((1600, 200), 0.1, "float32"),
    "ones below a larger row": np.vstack([np.full(300, 2.0), np.ones((900, 300))]),
    "alternating rows": np.tile([[0.3], [0.7]], (450, 300)),
    "equal columns": np.tile(random(800, 1), 100),
}


@pytest.mark.usefixtures("scheduler")
@pytest.mark.parametrize("name", REPEATING)
def test_the_errors_of_equal_elements_do_not_add_up(name):
    a = REPEATING[name]
    (q, r), epsilon = (x.astype(float) for x in bg.linalg.qr(a)), np.finfo(a.dtype).eps
    assert np.linalg.norm(q @ r - a) < 25 * epsilon * np.linalg.norm(a)
    assert np.linalg.norm(q.T @ q - np.eye(len(r))) < 6 * epsilon * np.sqrt(len(r))


@pytest.mark.usefixtures("scheduler")
def test_a_small_constant_matrix_is_stirred_too():
    a = np.ones((64, 64))
    q, r = bg.linalg.qr(a)
    assert np.linalg.norm(q @ r - a) < 8 * np.finfo(float).eps * np.linalg.norm(a)


@pytest.mark.usefixtures("scheduler")
def test_a_triangle_and_a_permutation_are_factored_exactly():
    for a in np.triu(np.ones((70, 70))), np.eye(70)[::-1]:
        q, r = bg.linalg.qr(a)
        assert np.array_equal(q @ r, a)


@pytest.mark.usefixtures("scheduler")
def test_stirring_keeps_small_rows_accurate():
    a = np.vstack([1e100 * random(5, 30), np.ones((95, 30))])
    q, r = bg.linalg.qr(a)
    assert (abs(q @ r - a).max(axis=1) < 1000 * np.finfo(float).eps * abs(a).max(axis=1)).all()


@pytest.mark.usefixtures("scheduler")
@pytest.mark.parametrize("scale", [2.0**-1064, 2.0**1020, np.array([2.0**1020, 2.0**-1064])], ids=str)
def test_q_does_not_depend_on_the_columns_scales(scale):
    a = np.array([[1.0, 3], [5, 7], [9, 12]])
    (q, r), wanted = bg.linalg.qr(a * scale), bg.linalg.qr(a)
    np.testing.assert_allclose(q, wanted.Q, rtol=0, atol=20 * np.finfo(float).eps)
    np.testing.assert_allclose(r, wanted.R * scale, rtol=1e-14, atol=5e-324)


@pytest.mark.parametrize("condition", [1, 1e6, 2e8, 4e8, 8e8, 1e10])
def test_cholesky_qr_is_taken_only_where_its_check_passes(scheduler, condition):
    """Just beyond 1e8, Cholesky's factorisation may succeed and yet be useless."""
    a = conditioned(300, 12, condition)
    with scheduler.record() as recording:
        check(a, *bg.linalg.qr(a))
    assert bool(panels_of(recording)) == (condition > 1e6)
    scheduler.wait()  # a breakdown is no failure of the caller's


@pytest.mark.usefixtures("scheduler")
@pytest.mark.parametrize("rows", [6, 60])
@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_nan_and_infinity_show_in_the_result(bad, rows):
    a = random(rows, 5)
    a[3, 2] = bad
    assert not np.isfinite(bg.linalg.qr(a).R).all()


def test_every_kind_of_operand_gets_its_kind_of_result(scheduler):
    whole = np.arange(60).reshape(20, 3) ** 2 % 17
    a = whole.astype(float)
    for given in whole.tolist(), np.asfortranarray(a), a.astype(">f8"), bg.lazy.array(a / 2) * 2:
        check(a, *bg.linalg.qr(given))
    for given in scheduler.put(a.T).T, scheduler.put(whole, "int64"), scheduler.put(np.pad(a, 1))[1:-1, 1:-1]:
        q, r = bg.linalg.qr(given)
        check(a, q.get(), r.get())
        assert np.array_equal(given.get(), a)
    q, r = bg.linalg.qr(cl_array.to_device(rig.queue(0), a))
    check(a, q.get(), r.get())


def test_a_matrix_brings_its_own_scheduler():
    scheduler, a = rig.scheduler(), random(6, 4)
    check(a, *(x.get() for x in bg.linalg.qr(scheduler.put(a))))
    scheduler.close()


def test_bad_arguments_are_refused():
    with pytest.raises(ValueError, match="mode must be"):
        bg.linalg.qr(np.eye(2), "raw")
    for shape in (3,), (2, 3, 3):
        with pytest.raises(np.linalg.LinAlgError):
            bg.linalg.qr(np.ones(shape))


@pytest.mark.usefixtures("jittery")
def test_a_tall_matrix_is_shared_by_rows(monkeypatch):
    monkeypatch.setattr(tree, "_LEAST_SHARED_ELEMENTS", 1)
    a = conditioned(601, 10, 1e14)
    with rig.scheduler(3, tile=201) as scheduler, scheduler.record() as recording:
        check(a, *bg.linalg.qr(a))
    assert {step["device"] for step in panels_of(recording) if step["shape"][0] >= 199} == {0, 1, 2}
    assert recording.trace.plan.simulate().spans


@pytest.mark.usefixtures("poisoned")
@pytest.mark.parametrize(
    ("devices", "settings"), [(3, {"tile": 16}), (1, {"memory_limit": 16_000}), (2, {"memory_limit": 16_000})]
)
@pytest.mark.parametrize(
    "a", [random(27, 22), conditioned(350, 6, 1e14), random(350, 6)], ids=["square", "tree", "tall"]
)
def test_small_tiles_and_little_memory(a, devices, settings):
    with rig.scheduler(devices, **settings) as scheduler, scheduler.record() as recording:
        check(a, *bg.linalg.qr(a))
    assert max(recording.trace.peak_memory) <= settings.get("memory_limit", np.inf)
    assert all(step["shape"][1] <= settings.get("tile", np.inf) for step in panels_of(recording))


@pytest.mark.parametrize("condition", [10, 1e14])
def test_r_streams_from_a_file_in_flat_memory(tmp_path, monkeypatch, condition):
    monkeypatch.setattr(blocks, "block_bytes", lambda _: 200 * 8 * 8)
    a = conditioned(1400, 8, condition)
    with h5py.File(tmp_path / "a.h5", "w") as file, rig.scheduler() as scheduler, scheduler.record() as recording:
        r = bg.linalg.qr(file.create_dataset("a", data=a), "r")
    assert max(max(step["shape"]) for step in steps_of(recording)) == 200
    assert a.nbytes <= recording.trace.bytes_uploaded < 1.1 * a.nbytes
    np.testing.assert_allclose(linalg.svdvals(r), linalg.svdvals(a), rtol=0, atol=8 * np.finfo(float).eps)


@pytest.mark.parametrize(("m", "n", "dtype"), [(30, 21, "complex128"), (14, 20, "float64")])
def test_reflectors_go_to_lapacks_format_and_back(scheduler, m, n, dtype):
    a, k = random(m, n, dtype), min(m, n)
    a[1:, 0], a[0, 0] = 0, 1  # a tau of zero
    factored = reflectors.factor(scheduler, bg.lazy.array(a), scheduler.zeros(a.shape, dtype), 8)
    packed, tau = scheduler.zeros((m, n), dtype), scheduler.zeros(k, dtype)
    scheduler.run(factored.ops + reflectors.to_lapack(factored, packed, tau))
    (lapacks, taus), _ = linalg.qr(a, mode="raw")
    ops, panels = reflectors.from_lapack(scheduler, lapacks, taus, 8)
    q = scheduler.put(np.eye(m, k), dtype)
    scheduler.run(ops + reflectors.expand(panels, q, k))
    for ours, theirs in (packed, lapacks), (tau, taus), (q, linalg.qr(a, mode="economic")[0]):
        np.testing.assert_allclose(ours.get(), theirs, rtol=0, atol=20 * m * np.finfo(dtype).eps)


@pytest.mark.gpu
@pytest.mark.usefixtures("scheduler")
@pytest.mark.parametrize(
    "a", [random(256, 256), random(2048, 32), conditioned(2048, 64, 1e14)], ids=["square", "tall", "hard"]
)
def test_each_method_with_the_devices_own_kernels(a):
    check(a, *bg.linalg.qr(a))
