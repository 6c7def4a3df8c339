"""Gaussian-process regression by a blocked Cholesky factorisation, in place on a matrix that stays on the devices.

blasgraph has no LAPACK, so the small diagonal blocks come to the host and are factorised by NumPy. All the other
work of the factorisation is `trsm` and `syrk` on slices of one `Matrix`.

    python examples/gaussian_process.py --points 40000 --block 1024
"""

import argparse
import time

import numpy as np

import blasgraph as bg

NOISE, LENGTH_SCALE, QUERIES = 0.1, 0.5, 200


def truth(x):
    return np.sin(3 * x) + 0.3 * x


def covariance(x, y):
    return np.exp(-0.5 * (np.subtract.outer(x, y) / LENGTH_SCALE) ** 2)


def cholesky(scheduler, a, block):
    """Overwrite the lower triangle of the Matrix `a` with L, where L Lᵀ = a."""
    updates = []
    for start in range(0, len(a), block):
        here, below = slice(start, start + block), slice(start + block, None)
        a[here, here] = np.linalg.cholesky(a[here, here].get())  # `get` waits for the jobs that write this block
        panel = bg.lazy.trsm(a[here, here], a[below, here], side="right", uplo="lower", trans="T", out=a[below, here])
        updates.append(scheduler.submit(bg.lazy.syrk(panel, uplo="lower", alpha=-1, beta=1, out=a[below, below])))
    for update in updates:
        update.result()


def predict(scheduler, factor, cross, y):
    """With V = L⁻¹ K* and z = L⁻¹ y, the mean is Vᵀz, and each variance is 1 less a squared column length of V."""
    v, z = bg.lazy.trsm(factor, cross, uplo="lower"), bg.lazy.trsm(factor, y, uplo="lower")
    v, z, mean = scheduler.run([v, z, bg.lazy.gemm(v, z, trans_a="T")])
    log_likelihood = -0.5 * z.norm() ** 2 - np.log(factor.diagonal()).sum() - 0.5 * len(y) * np.log(2 * np.pi)
    return mean.get(), np.sqrt(1 - v.norm(axis=0) ** 2), log_likelihood


def check(kernel, factor, errors):
    """L Lᵀ must act on a random vector as the kernel does, and the truth must lie within the error bars."""
    probe = np.random.default_rng(1).standard_normal(len(kernel))
    rebuilt = bg.trmm(factor, bg.trmm(factor, probe, uplo="lower", trans="T"), uplo="lower").get()
    residual = np.linalg.norm(rebuilt - kernel @ probe) / (np.linalg.norm(kernel) * np.linalg.norm(probe))
    print(f"relative residual {residual:.1e}; the worst prediction is {errors.max():.1f} standard deviations out")
    assert residual < 16 * np.finfo(float).eps
    assert 0.3 < errors.max() < 5


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--points", type=int, default=1500, help="observations, and so the side of the matrix")
    parser.add_argument("--block", type=int, default=256, help="side of the diagonal blocks")
    options = parser.parse_args()

    rng = np.random.default_rng(0)
    x, queries = rng.uniform(-3, 3, options.points), np.linspace(-3, 3, QUERIES)
    y = truth(x) + NOISE * rng.standard_normal(len(x))
    kernel = covariance(x, x)
    kernel[np.diag_indices(len(x))] += NOISE**2

    with bg.Scheduler() as scheduler:
        factor = scheduler.put(kernel)
        start = time.perf_counter()
        cholesky(scheduler, factor, options.block)
        mean, deviation, log_likelihood = predict(scheduler, factor, covariance(x, queries), y)
        print(f"fitted {len(x)} points in {time.perf_counter() - start:.2f} s, log likelihood {log_likelihood:.1f}")
        check(kernel, factor, np.abs(mean - truth(queries)) / deviation)


if __name__ == "__main__":
    main()
