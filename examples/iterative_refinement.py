"""A positive definite system solved to float64 accuracy from a float32 factor.

The factorisation is nearly all the work, and in float32 it is faster and takes half the memory. Each pass then computes
the residual r = b - A x in float64, solves A d = r with that factor, and adds d to x. This converges while the
condition number is well below 1e7, the inverse of float32's epsilon.

    python examples/iterative_refinement.py --size 30000
"""

import argparse
import time

import numpy as np

import blasgraph as bg

MAX_PASSES = 30


def solve(a, b):
    """Solve a x = b, where all three are on the devices. Only norms come to the host."""
    factor = bg.cholesky(a.astype("float32"), uplo="lower")
    tolerance = np.finfo(float).eps * a.norm()
    x, residual = 0, b
    for number in range(1, MAX_PASSES + 1):
        correction = bg.cho_solve(factor, residual.astype("float32"), uplo="lower")
        x = x + correction.astype("float64")
        residual = b - a @ x
        size = residual.norm()
        print(f"pass {number}: |b - A x| = {size:.1e}")
        if size <= tolerance * x.norm():
            return x
    raise ArithmeticError(f"no convergence in {MAX_PASSES} passes; factor this matrix in float64")


def check(a, b, x):
    """Check the backward error with NumPy."""
    backward_error = np.linalg.norm(b - a @ x) / (np.linalg.norm(a) * np.linalg.norm(x))
    assert backward_error < 4 * np.finfo(float).eps
    print(f"the backward error is {backward_error:.1e}, as good as a float64 factor gives")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--size", type=int, default=500, help="side of the matrix")
    n = parser.parse_args().size

    rng = np.random.default_rng(0)
    with bg.Scheduler() as scheduler:
        root, b = scheduler.put(rng.standard_normal((n, n))), scheduler.put(rng.standard_normal(n))
        a = root @ root.T / n
        a.add_diagonal(1e-3)  # its condition number is about 4000
        scheduler.wait()
        start = time.perf_counter()
        x = solve(a, b).get()
        print(f"solved in {time.perf_counter() - start:.2f} s")
        check(a.get(), b.get(), x)


if __name__ == "__main__":
    main()
