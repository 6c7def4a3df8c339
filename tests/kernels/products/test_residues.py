"""Each form of the int8 multiply that the device can run, behind each native family, among canaries."""

import functools

import numpy as np
import pyopencl as cl
import pytest

from blasgraph.kernels.build.programs import Compiler
from blasgraph.kernels.int8.forms import MMA, PORTABLE, WGMMA, suitable_forms
from blasgraph.kernels.products.families import recipes, suitable_families
from blasgraph.kernels.residues.family import ResidueFamily
from tests.kernels.conftest import open_context
from tests.kernels.factor.test_cholesky import check_potrf
from tests.kernels.factor.test_triangular import check_trmm, check_trsm, well_conditioned
from tests.kernels.products.test_products import check_product, check_shape_and_orders
from tests.kernels.rig import ResidueRig, stored_mask

pytestmark = pytest.mark.gpu


@functools.cache
def residue_family(form, host, dtype):
    context, dtype = open_context(), np.dtype(dtype)
    device = context.devices[0]
    has_stand_ins = host == "tensor" and device.type & cl.device_type.CPU
    if form not in suitable_forms(device) or not (host in suitable_families(device) or has_stand_ins):
        pytest.skip(f"{device.name} cannot run {form.name} before {host}")
    return ResidueFamily(Compiler(context, device, dtype), recipes(device, dtype, host)[0], form)


@pytest.fixture(
    params=[
        *((WGMMA, "tensor", dtype) for dtype in ("float32", "float64", "complex64", "complex128")),
        *((MMA, "tensor", "float64"), (MMA, "local-memory", "complex64")),
        *((PORTABLE, "tensor", "float64"), (PORTABLE, "local-memory", "complex64")),
    ],
    ids=lambda param: "-".join((param[0].name, *param[1:])),
)
def rig(request, queue):
    return ResidueRig(queue, residue_family(*request.param), np.dtype(request.param[2]))


def test_ragged_shapes_in_every_order(rig):
    for m, n, k, orders in [
        (1, 1, 70, ("C", "C", "C")),
        (37, 3, 700, ("C", "F", "F")),
        (129, 257, 129, ("F", "F", "aligned")),
        (260, 131, 100, ("F", "C", "C")),
        (3, 2, 17000, ("C", "C", "C")),
    ]:
        check_shape_and_orders(rig, m, n, k, orders)
        assert rig.accepted == m * n * k


@pytest.mark.parametrize("refused", range(4))
def test_one_slice_of_a_long_sum_is_refused(rig, refused):
    length = 12416
    values, large = rig.values(3, 4 * length), np.arange(4 * length) == refused * length + 5
    values[:, large] *= 1e20  # it meets only zeros
    a, b = rig.input(values), rig.input(rig.values(4 * length, 2) * ~large[:, None], "F")
    check_product(rig, 2, a, b, -1, rig.output(rig.values(3, 2)))
    assert rig.accepted == 3 * 2 * 3 * length


def test_a_long_sum_into_one_triangle(rig):
    a, b = rig.input(rig.values(3, 33000)), rig.input(rig.values(33000, 3))
    for beta in 0, -2:
        check_product(rig, 2, a, b, beta, rig.output(rig.values(3, 3), structure="hermitian"))


@pytest.mark.parametrize("order", ["C", "F"])
def test_a_hermitian_factor_is_read_from_one_triangle(rig, order):
    a = rig.input(rig.values(290, 290), order, structure="hermitian")
    check_product(rig, 2, a, rig.input(rig.values(290, 9)), -1, rig.output(rig.values(290, 9)))
    assert rig.accepted == 290 * 290 * 9


@pytest.mark.parametrize("lower", [True, False])
def test_one_triangle_of_c_with_some_blocks_refused(rig, lower):
    values = rig.values(300, 60)
    values[140, 1:] *= 1e-20  # with the next line, its sums are tiny beside its first term
    a, b = rig.input(values), rig.input(rig.values(60, 300) * (np.arange(60)[:, None] > 0))
    c = rig.output(rig.values(300, 300), structure="hermitian", lower=lower)
    check_product(rig, 2, a, b, -1, c)
    assert (
        60 * np.delete(stored_mask(c.block), np.s_[128:256], 0).sum() <= rig.accepted < 60 * stored_mask(c.block).sum()
    )


def test_more_blocks_than_work_groups(rig):
    if rig.kernels.form is PORTABLE:
        pytest.skip("it would take a minute")
    a, b = rig.input(rig.values(2400, 300)), rig.input(rig.values(300, 2400))
    for flags in {}, {"structure": "triangular"}, {"structure": "triangular", "lower": False}:
        c = rig.output(rig.values(2400, 2400), **flags)
        check_product(rig, 1, a, b, 1, c)
        assert rig.accepted == 300 * stored_mask(c.block).sum()


def test_long_jobs_that_keep_pace_leave_their_counter_ready(rig):
    if rig.kernels.form is not WGMMA:
        pytest.skip("only that form keeps pace")
    a, b = rig.input(rig.values(1300, 3100)), rig.input(rig.values(3100, 700))
    check_product(rig, 1, a, b, 0, rig.output(rig.values(1300, 700)))
    begun = np.ones(1, np.uint32)
    cl.enqueue_copy(rig.queue, begun, rig.kernels._multiply._counter.of(rig.queue))
    assert begun[0] == 0


@pytest.mark.parametrize(("lower", "order"), [(True, "F"), (False, "C")])
def test_the_updates_inside_trsm_and_trmm(rig, lower, order):
    for check in check_trsm, check_trmm:
        a = rig.input(well_conditioned(rig, 410), structure="triangular", lower=lower, conjugated=True)
        check(rig, a, rig.output(rig.values(410, 21), order))
        assert rig.accepted == 21 * (256 * 154 + 128 * 128 + 128 * 26)


def test_the_products_of_a_factorisations_first_halvings_go_by_residues(rig):
    for order in "C", "F":
        check_potrf(rig, 390, order)
        assert rig.accepted > 0.3 * 390**3 / 6
