"""Linear systems as graphs of ops: LU, the swaps of the right-hand sides, and two triangular solves."""

from typing import Any, NamedTuple

import numpy as np

from blasgraph.decompose.view import DType
from blasgraph.frontend.matrix.op import Op, as_op, make_op
from blasgraph.frontend.operands.arrays import as_operand, as_output
from blasgraph.frontend.operands.precision import routine_precision

_THIN = 64
"""Right-hand sides with this many rows for each column are no more than a twentieth of the work."""


class Factors(NamedTuple):
    """Of P a = L U. Each is an op or any other operand."""

    lu: Any
    pivots: Any


def common_precision(out: Any, **operands: Any) -> DType:
    """That in which one routine on all these operands would compute."""
    dtypes = {name: as_operand(name, value).form.dtype for name, value in operands.items()}
    return routine_precision(dtypes, None if out is None else as_output(out).form.dtype)


def factor_ops(a: Any, dtype: DType, out: Any = None, *, refuses_singular: bool = False) -> Factors:
    """Run by itself, the op `lu` gives both the factors and the pivots."""
    lu = make_op("lu_factor", (a,), out, (dtype, refuses_singular))
    return Factors(lu, lu._further_result())


def solution_op(factors: Factors, b: Any, trans: str, out: Any) -> Op:
    """inverse(op(a)) b. The solves keep their sums short, as LU does, or they would set the residual."""
    (lu, pivots), dtype = factors, common_precision(out, lu=factors.lu, b=b)
    solving = dtype, trans
    if trans == "N":
        return make_op("lu_solve", (lu, make_op("swap", (b, pivots), None, (dtype, False))), out, solving)
    return make_op("swap", (make_op("lu_solve", (lu, b), None, solving), pivots), out, (dtype, True))


def system_op(a: Any, b: Any, out: Any) -> Op:
    """inverse(a) b. The job fails if a pivot is zero."""
    dtype, (rows, cols) = common_precision(out, a=a, b=b), as_operand("b", b).form.matrix_shape
    if not 0 < cols * _THIN <= rows:
        return solution_op(factor_ops(a, dtype, refuses_singular=True), b, "N", out)
    upper = make_op("eliminate", (a, b), None, (dtype,))
    return make_op("u_solve", (upper, upper._further_result()), out, (dtype, True))


def inverse_op(factors: Factors, out: Any) -> Op:
    """inverse(U) inverse(L) P, which is a solve for the identity. With P last, L's solve can skip the zeros."""
    (lu, pivots), dtype = factors, factors.lu.dtype
    numbers = as_op("numbers", np.arange(lu.shape[0]).astype(dtype))  # any precision holds them exactly
    inverse_of_l = make_op("invert_l", (lu, (numbers[:, None] == numbers).astype(dtype)), None)
    permuted = make_op("swap", (inverse_of_l.T, pivots), None, (dtype, True)).T
    return make_op("u_solve", (lu, permuted), out, (dtype, False))
