"""CholeskyQR2: the QR factorisation of a tall matrix that stays on disk.

One pass is R₁ = chol(AᵀA), Q₁ = A R₁⁻¹. Q₁ is orthonormal only to within ε times the square of A's condition number,
so a second pass factors Q₁ = Q₂ R₂, and then A = Q₂ (R₂ R₁). blasgraph streams the memory-mapped files through the
devices, so they may be larger than any memory.

    python examples/cholesky_qr2.py --rows 4000000 --cols 1024 --folder /big/disk
"""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np
from numpy.lib.format import open_memmap

import blasgraph as bg

CONDITION = 1e5
BATCH = 16384  # rows that the program itself holds at a time


def write_test_matrix(path, rows, cols):
    rng = np.random.default_rng(0)
    rotation, _ = np.linalg.qr(rng.standard_normal((cols, cols)))
    mixing = np.geomspace(1, 1 / CONDITION, cols)[:, None] * rotation
    a = open_memmap(path, "w+", np.float64, (rows, cols))
    for start in range(0, rows, BATCH):
        batch = a[start : start + BATCH]
        bg.gemm(rng.standard_normal(batch.shape), mixing, out=batch)
    a.flush()


def cholesky_qr2(scheduler, a, q):
    """Write the orthonormal factor to `q`, and return the upper triangular one."""
    a = bg.lazy.array(a)
    r1 = bg.lazy.cholesky(a.T @ a, uplo="upper")
    q1 = bg.lazy.trsm(r1, a, side="right", uplo="upper", out=q)
    r2 = bg.lazy.cholesky(q1.T @ q1, uplo="upper")
    q2 = bg.lazy.trsm(r2, q1, side="right", uplo="upper", out=q)

    _, r = scheduler.run([q2, r2 @ r1])  # one job, so as much of A and Q as fits stays on the devices
    return r


def check(a, q, r):
    """Check QᵀQ = I and Q R = A with NumPy, a batch of rows at a time."""
    gram, error, size = np.zeros_like(r), 0.0, 0.0
    for start in range(0, len(a), BATCH):
        a_batch, q_batch = a[start : start + BATCH], q[start : start + BATCH]
        gram += q_batch.T @ q_batch
        error = np.hypot(error, np.linalg.norm(q_batch @ r - a_batch))
        size = np.hypot(size, np.linalg.norm(a_batch))
    orthogonality, residual = np.abs(gram - np.eye(len(r))).max(), error / size
    print(f"max |Q'Q - I| = {orthogonality:.1e}, |QR - A| / |A| = {residual:.1e}")
    bound = np.finfo(float).eps * (len(r) + np.sqrt(len(a)))
    assert orthogonality < bound
    assert residual < bound


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rows", type=int, default=50_000)
    parser.add_argument("--cols", type=int, default=128)
    parser.add_argument("--folder", help="where the two temporary files go")
    parser.add_argument("--memory-limit", help="for each device, such as '32 MiB'")
    options = parser.parse_args()
    if not 0 < 2 * options.cols <= options.rows:
        parser.error("the matrix must be tall: --rows at least twice --cols, and both positive")

    with (
        tempfile.TemporaryDirectory(dir=options.folder) as folder,
        bg.Scheduler(memory_limit=options.memory_limit) as scheduler,
    ):
        write_test_matrix(Path(folder, "a.npy"), options.rows, options.cols)
        a = np.load(Path(folder, "a.npy"), mmap_mode="r")
        q = open_memmap(Path(folder, "q.npy"), "w+", a.dtype, a.shape)
        start = time.perf_counter()
        r = cholesky_qr2(scheduler, a, q)
        print(f"factorised {options.rows} x {options.cols} in {time.perf_counter() - start:.2f} s")
        check(a, q, r)
        del a, q  # Windows cannot delete a mapped file


if __name__ == "__main__":
    main()
