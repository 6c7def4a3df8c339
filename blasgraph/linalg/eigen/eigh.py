"""`eigh` and `eigvalsh`."""

from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from blasgraph import lazy
from blasgraph.decompose.view import DType
from blasgraph.frontend.matrix.matrix import Matrix
from blasgraph.frontend.matrix.op import Op, as_op
from blasgraph.frontend.operands.shapes import square_side
from blasgraph.frontend.session.scheduler import Scheduler
from blasgraph.linalg.common.jobs import run_jobs
from blasgraph.linalg.common.operands import delivered, resident, scheduler_and_precision
from blasgraph.linalg.common.ops import copied, diagonal_added, filled
from blasgraph.linalg.common.scaling import normalised, unscaled_values
from blasgraph.linalg.eigen import band, sweeps, tridiagonal
from blasgraph.linalg.eigen.orthogonality import orthonormal


class EighResult(NamedTuple):
    eigenvalues: Any
    eigenvectors: Any


def eigh(a: Any, UPLO: str = "L") -> EighResult:
    """The ascending eigenvalues of a symmetric or Hermitian matrix, and its orthonormal eigenvectors as columns.

    UPLO: "L" reads only the lower triangle of `a`, and "U" only the upper one. The diagonal is taken as real.

    Raises `numpy.linalg.LinAlgError` if that triangle holds NaN or infinity.
    """
    return EighResult(*delivered(resident_eigh(a, UPLO), like=a))


def eigvalsh(a: Any, UPLO: str = "L") -> Any:
    """Only the eigenvalues of `eigh`, which take far less time and memory."""
    return delivered(resident_eigh(a, UPLO, with_vectors=False), like=a)[0]


def result_shapes(a: Any, uplo: str = "L") -> dict[str, tuple[int, ...]]:
    n = square_side("a", a)
    if not isinstance(uplo, str) or uplo.upper() not in ("L", "U", "LOWER", "UPPER"):
        raise ValueError(f"UPLO must be 'L' or 'U', not {uplo!r}")
    return {"eigenvalues": (n,), "eigenvectors": (n, n)}


def resident_eigh(a: Any, uplo: str = "L", dtype: DType | None = None, *, with_vectors: bool = True) -> list[Matrix]:
    """As `eigh`, but the results stay on the devices. `dtype` may ask for a higher precision than a's."""
    result_shapes(a, uplo)
    source = as_op("a", a)
    scheduler, dtype = scheduler_and_precision(source, dtype)
    real = np.finfo(dtype).dtype
    if not source.size:
        return [scheduler.zeros(0, real), scheduler.zeros((0, 0), dtype)][: 1 + with_vectors]

    work, exponent = normalised(scheduler, _lower_triangle(scheduler, source, dtype, is_lower=uplo[0] in "Ll"))
    work = band.padded(scheduler, work)
    banded, reflectors = band.to_band(scheduler, work, source.shape[0])
    diagonals, blocks = sweeps.to_tridiagonal(scheduler, banded, keeps_sweeps=with_vectors)
    values, vectors = tridiagonal.solve(scheduler, diagonals, with_vectors=with_vectors)
    eigenvalues = unscaled_values(scheduler, values, exponent, dtype)
    if vectors is None:
        return [eigenvalues]
    vectors = resident(scheduler, vectors, dtype)
    jobs = sweeps.transforming_back(vectors, blocks), band.transforming_back(scheduler, vectors, reflectors)
    run_jobs(scheduler, chain(*jobs))
    work.free()
    return [eigenvalues, orthonormal(scheduler, vectors)]


def _lower_triangle(scheduler: Scheduler, a: Op, dtype: DType, *, is_lower: bool) -> Matrix:
    """That of the Hermitian matrix which `a` stands for, with zeros above it."""
    work = scheduler.zeros(a.shape, dtype)
    a = a.astype(dtype) if a.dtype.kind in "bi" else a
    ops = [filled(work), copied(a if is_lower else a.T, work, lower=True)]
    if dtype.kind == "c":
        ops.append(diagonal_added(-1j * lazy.array(work).diagonal().imag, work))
        ops += [] if is_lower else [copied(lazy.array(work).conj(), work)]
    scheduler.run(ops)
    return work
