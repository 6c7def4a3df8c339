"""Cholesky QR, done twice (Fukaya, Nakatsukasa, Yanagisawa and Yamamoto). It is all products, but it can break down.

R1 = cholesky(Aᴴ A) and Q1 = A R1⁻¹. The solve makes Q1 R1 = A to rounding, however poor R1 is. But Q1 loses its
orthogonality with the square of A's condition number. So the same is done to Q1, whose Gram matrix is also the check:
if that is near the identity, Q1 is well conditioned, and the second pass leaves only rounding errors.
"""

import numpy as np

from blasgraph import lazy
from blasgraph.decompose.view import DType
from blasgraph.frontend.matrix.matrix import Matrix
from blasgraph.frontend.matrix.op import Op
from blasgraph.frontend.session.scheduler import Scheduler
from blasgraph.linalg.common.ops import diagonal_added, gram_matrix

_FURTHEST_FROM_IDENTITY = 0.1
"""In the Frobenius norm. The second pass then multiplies its rounding errors by at most 1.1 / 0.9."""


def cholesky_qr(scheduler: Scheduler, a: Op, dtype: DType, *, with_q: bool) -> tuple[Matrix | None, Matrix] | None:
    """Q and R, or None unless the check proves them good."""
    n = a.shape[1]
    q, r = scheduler.zeros(a.shape, dtype), scheduler.zeros((n, n), dtype)
    try:
        scheduler.run([lazy.herk(a, uplo="upper", trans="C", out=r), lazy.cholesky(r, uplo="upper", out=r)])
    except np.linalg.LinAlgError:
        return None
    scheduler.run(lazy.trsm(r, a, uplo="upper", side="right", out=q))
    return (q if with_q else None, r) if second_pass(scheduler, q, r, with_q=with_q) else None


def second_pass(scheduler: Scheduler, q: Matrix, r: Matrix, *, with_q: bool = True) -> bool:
    """Makes `q` orthonormal in place, and keeps the product q r. It gives up unless `q` is nearly orthonormal."""
    gram = scheduler.zeros((len(r), len(r)), r.dtype)
    # The terms on the diagonal are all positive, so a product's running sum drifts there. A reduction's does not.
    summing, squares = gram_matrix(q, gram), (lazy.array(q).conj() * q).real.sum(axis=0)
    scheduler.run([summing, diagonal_added(squares - lazy.array(gram).diagonal(), gram)])
    identity = scheduler.eye(len(r), r.dtype)
    if not float((gram - identity).norm()) <= _FURTHEST_FROM_IDENTITY:
        return False
    factor = lazy.cholesky(gram, uplo="upper")
    ops = [lazy.trmm(factor, r, uplo="upper", out=r)]
    if with_q:  # this factor is well conditioned, so a product with its inverse is as good as a solve, and faster
        inverse = lazy.trsm(factor, identity, uplo="upper")
        ops.append(lazy.trmm(inverse, q, uplo="upper", side="right", out=q))
    scheduler.run(ops)
    return True
