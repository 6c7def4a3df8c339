from dataclasses import replace

import numpy as np
import pytest

from blasgraph.kernels.build.device_traits import is_gpu
from blasgraph.kernels.factor.householder_leaves import HouseholderLeaves
from blasgraph.kernels.factor.householder_shapes import HouseholderShapes
from tests.kernels.conftest import forced_kernels, rigs
from tests.kernels.rig import Rig

rig = rigs("vector float64", "direct-in-groups float32", "direct-in-groups complex128", "tensor-unpacked float64")

on_a_gpu = pytest.mark.gpu_cases(rig=[["direct-in-groups", "float32"], ["direct-in-groups", "complex128"]])


def check_panel(rig, values, order="C"):
    """Each column of the residual is measured by that column's own size."""
    m, n = values.shape
    v, r, t = rig.output(values, order), rig.output(np.full((n, n), np.nan)), rig.output(np.full((n, n), np.nan), "F")
    rig.geqrt(v.block, r.block, t.block)
    sizes = np.maximum(abs(v.value).max(axis=0), np.finfo(rig.dtype).tiny * np.sqrt(m))
    a, (v, r, t) = v.value / sizes, (rig.result(each).astype(complex) for each in (v, r, t))
    assert np.array_equal(np.triu(v[:n]), np.eye(n))
    assert not np.tril(r, -1).any()
    assert not np.tril(t, -1).any()
    assert not r.diagonal().imag.any()
    q, bound = np.eye(m, n) - v @ t @ v[:n].conj().T, 4 * np.sqrt(n + 4) * rig.epsilon
    assert abs(q.conj().T @ q - np.eye(n)).max() <= bound
    assert (np.linalg.norm(q @ (r / sizes) - a, axis=0) <= bound * np.maximum(1, np.linalg.norm(a, axis=0))).all()


@on_a_gpu
@pytest.mark.parametrize(("m", "n", "order"), [(1, 1, "C"), (33, 33, "C"), (300, 70, "C"), (4500, 9, "F")])
def test_a_panel_is_factored(rig, m, n, order):
    check_panel(rig, rig.values(m, n), order)


@on_a_gpu
def test_no_sum_leaves_the_range(rig):
    limits, values = np.finfo(rig.dtype), rig.values(2500, 6)
    values[:, :2] = (values[:, :2] + 3) * (limits.max / 1000)
    values[:, 2] *= limits.tiny
    values[:, 3] *= limits.tiny * limits.eps * 100
    values[:, 4] *= np.geomspace(float(limits.tiny), float(limits.max) / 1000, 2500)
    check_panel(rig, values[:, [2, 0, 1, 3, 4, 5]])
    check_panel(rig, values[::-1, [4, 3, 5]])


@on_a_gpu
def test_columns_that_vanish_get_true_reflectors(rig):
    values = np.ones((200, 31))
    values[:, 0] = 0
    check_panel(rig, values)


@pytest.mark.gpu
def test_a_failed_meeting_gives_the_same_bits_and_spoils_no_later_one(queue):
    """A CPU may lack the cores for all groups, so there any meeting may fail."""
    kernels, is_on_a_gpu = forced_kernels("tensor-unpacked", np.dtype("float64")), is_gpu(queue.device)
    shapes = HouseholderShapes(kernels.footprint if is_on_a_gpu else replace(kernels.footprint, compute_units=8))
    rig, leaves = Rig(queue, kernels, np.dtype("float64")), HouseholderLeaves(kernels.compiler, shapes)
    values, outcomes = rig.values(8000 if is_on_a_gpu else 300, 9), set()
    for leaves.patience in 0, 1 << 20 if is_on_a_gpu else 9, 1:
        v, r, t = map(rig.output, (values, np.zeros((9, 9)), np.zeros((9, 9))))
        (launch,) = leaves.factor(v.block, r.block, t.block, rig.garbage(shapes.scratch_bytes(*values.shape)))
        rig.run([launch])
        outcomes.add(b"".join(rig.result(each).tobytes() for each in (v, r, t)))
    assert len(outcomes) == 1
    np.testing.assert_allclose(rig.result(r), np.linalg.qr(values, "r"), atol=100 * rig.epsilon * len(values) ** 0.5)


@on_a_gpu
def test_a_long_list_of_launches_gives_events_only_at_its_ends(rig):
    y = rig.output(np.ones((1, 1)))
    assert len(rig.run(rig.kernels.scale(0, None, 2, y.block) * 100)) == 2
    assert rig.result(y) == 2.0**100
