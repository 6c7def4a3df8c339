"""`qr`, and the choice among its methods."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from blasgraph import lazy, math
from blasgraph.decompose.view import DType
from blasgraph.frontend.matrix.matrix import Matrix
from blasgraph.frontend.matrix.op import Op
from blasgraph.frontend.operands.shapes import matrix_shape
from blasgraph.frontend.session.scheduler import Scheduler
from blasgraph.linalg.common.blocks import TALL
from blasgraph.linalg.common.operands import delivered, rereadable, scheduler_and_precision
from blasgraph.linalg.common.ops import copied, diagonal_added, filled
from blasgraph.linalg.common.scaling import excess_exponents, sizes_of, times_power_of_two
from blasgraph.linalg.common.streaming import reduced_by_blocks
from blasgraph.linalg.orthogonal import reflectors, tree
from blasgraph.linalg.orthogonal.cholesky_qr import cholesky_qr, second_pass
from blasgraph.linalg.orthogonal.stirring import most_repeats, stirred, stirring

_MODES = "reduced", "complete", "r"

_FEW_REPEATS = 16
"""So many equal elements in a column need no stirring. So a sparse matrix keeps its zeros."""

_Factors = tuple[Matrix | None, Matrix]
"""Q and R. There is no Q if it is to have no columns."""

_Method = Callable[[Scheduler, Matrix, int], tuple[list[Op], _Factors]]
"""Takes a matrix that it may overwrite, and the number of Q's columns. The ops have yet to run."""


class QRResult(NamedTuple):
    Q: Any
    R: Any


def qr(a: Any, mode: str = "reduced") -> Any:
    """Q and R of a = Q R, where Q has orthonormal columns and R is upper triangular, with no negative diagonal element.

    mode: for an m by n matrix and k = min(m, n), "reduced" gives Q as m by k, and "complete" as m by m. "r" gives only
        R, and reads a tall matrix in blocks of rows, so that a file of any length needs little memory.
    """
    results = delivered(resident_qr(a, mode), like=a)
    return results[0] if mode == "r" else QRResult(*results)


def result_shapes(a: Any, mode: str = "reduced") -> dict[str, tuple[int, int]]:
    m, n = matrix_shape("a", a)
    if not isinstance(mode, str) or mode not in _MODES:
        raise ValueError(f"mode must be 'reduced', 'complete' or 'r', not {mode!r}")
    k = m if mode == "complete" else min(m, n)
    return {"r": (k, n)} if mode == "r" else {"q": (m, k), "r": (k, n)}


def resident_qr(a: Any, mode: str = "reduced", dtype: DType | None = None) -> list[Matrix]:
    """As `qr`, but the results stay on the devices. `dtype` may ask for a higher precision than a's."""
    shapes = result_shapes(a, mode)
    scheduler, dtype = scheduler_and_precision(a, dtype)
    source = rereadable(scheduler, a, dtype)
    m, n = source.shape
    if not source.size:
        zeros = [scheduler.zeros(shape, dtype) for shape in shapes.values()]
        return [scheduler.eye(m, dtype), zeros[1]] if mode == "complete" else zeros
    is_tall, q_cols = m >= TALL * n and mode != "complete", 0 if mode == "r" else shapes["q"][1]
    if is_tall and mode == "r" and not isinstance(source, Matrix):
        return [*reduced_by_blocks(scheduler, [source], dtype, lambda block: resident_qr(block, "r"))]
    factors = cholesky_qr(scheduler, lazy.array(source), dtype, with_q=q_cols > 0) if is_tall else None
    q, r = factors or _by_reflectors(scheduler, source, dtype, q_cols, _by_tree if is_tall else _by_panels)
    return [r] if q is None else [q, r]


def _by_reflectors(scheduler: Scheduler, a: Matrix | Op, dtype: DType, q_cols: int, method: _Method) -> _Factors:
    """The method works on a copy. Columns near the ends of the range are scaled, and many equal elements stirred."""
    work, sizes = scheduler.zeros(a.shape, dtype), np.empty(a.shape[1], np.finfo(dtype).dtype)
    copying, largest = copied(a, work), sizes_of(work).max(axis=0)
    *_, repeats = scheduler.run([copying, copied(largest, sizes), most_repeats(work, largest)])
    exponents = excess_exponents(sizes, dtype)
    work = times_power_of_two(work, -exponents)
    needs_stirring = repeats > _FEW_REPEATS and np.isfinite(sizes).all()
    reflector = stirring(scheduler, lazy.array(work).norm(axis=1), dtype) if needs_stirring else None
    if reflector:
        scheduler.run(stirred(reflector, work))
    (ops, (q, r)), k = method(scheduler, work, q_cols), min(a.shape)
    if q is not None and reflector:
        ops.append(stirred(reflector, q))
    scheduler.run([*ops, copied(lazy.array(r).diagonal(), diagonal := np.empty(k, dtype))])
    is_singular = diagonal.real.min() < np.finfo(dtype).eps * diagonal.real.max()
    if q is not None and is_singular:  # equal columns leave reflectors that are nearly equal, whose errors add up
        second_pass(scheduler, q[:, :k], r[:k])
    return q, times_power_of_two(r, exponents)


def _by_panels(scheduler: Scheduler, work: Matrix, q_cols: int) -> tuple[list[Op], _Factors]:
    (m, n), k, dtype = work.shape, min(work.shape), work.dtype
    ops, panels, r = reflectors.factor(scheduler, lazy.array(work), work, reflectors.panel_width(k))
    signs, q = scheduler.zeros(max(k, q_cols), dtype), scheduler.zeros((m, q_cols), dtype)
    padded = scheduler.zeros((q_cols, n), dtype) if q_cols > k else r
    ops += [filled(signs, 1), *_without_negative_diagonal(r, padded[:k], signs[:k])]
    if q_cols:
        ops += [filled(q), diagonal_added(signs, q[:q_cols]), *reflectors.expand(panels, q, q_cols)]
    return ops, (q if q_cols else None, padded)


def _by_tree(scheduler: Scheduler, work: Matrix, q_cols: int) -> tuple[list[Op], _Factors]:
    ops, levels, r = tree.factor(scheduler, work)
    signs, q = scheduler.zeros(len(r), r.dtype), None
    ops += _without_negative_diagonal(r, r, signs)
    if q_cols:
        top = scheduler.zeros(r.shape, r.dtype)
        ops.append(diagonal_added(signs, top))
        expanding, q = tree.expand(scheduler, levels, top)
        ops += expanding
    return ops, (q, r)


def _without_negative_diagonal(r: Matrix, out: Matrix, signs: Matrix) -> list[Op]:
    """Rows change sign, so that all methods give the same factors. Q's columns must then take the `signs` too."""
    finding = copied(math.where(lazy.array(r).diagonal().real < 0, -1, 1), signs)
    return [finding, copied(lazy.array(signs)[:, None] * r + 0, out)]  # adding zero turns -0 into 0
