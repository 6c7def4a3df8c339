"""Least squares on a Dask cluster, for a tall matrix that no worker ever holds whole.

It solves the normal equations AᵀA x = Aᵀb: with AᵀA = L Lᵀ, x = L⁻ᵀ L⁻¹ Aᵀb. For several machines, give `Client` the
address of their scheduler instead.

    python examples/dask_cluster.py --rows 2000000 --cols 4096 --chunk 16384 --workers 1 --devices gpu
"""

import argparse

import dask.array as da
import numpy as np
from distributed import Client, LocalCluster

import blasgraph.dask as bgd


def least_squares(a, b):
    factor = bgd.cholesky(bgd.syrk(a, trans="T", uplo="lower"), uplo="lower")
    y = bgd.trsm(factor, bgd.gemm(a, b, trans_a="T"), uplo="lower")
    x = bgd.trsm(factor, y, uplo="lower", trans="T")
    return x.compute()  # as one graph, so both products share each chunk of A


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rows", type=int, default=40_000)
    parser.add_argument("--cols", type=int, default=200)
    parser.add_argument("--chunk", type=int, default=4000, help="the longest side of a chunk")
    parser.add_argument("--workers", type=int, default=2, help="worker processes")
    parser.add_argument("--devices", help="BLASGRAPH_DEVICES for each worker")
    options = parser.parse_args()
    if not 0 < 2 * options.cols <= options.rows:
        parser.error("the matrix must be tall: --rows at least twice --cols, and both positive")

    cluster = LocalCluster(
        n_workers=options.workers,
        threads_per_worker=1,
        env={"BLASGRAPH_DEVICES": options.devices} if options.devices else {},
        scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},  # loopback only
    )
    with cluster, Client(cluster):
        a = da.random.default_rng(0).standard_normal((options.rows, options.cols), chunks=options.chunk)
        weights = np.random.default_rng(1).uniform(-1, 1, options.cols)
        found = least_squares(a, (a * weights).sum(axis=1))

    error = np.abs(found - weights).max()
    print(f"recovered {options.cols} weights from {options.rows} rows, to within {error:.1e}")
    assert error < 16 * np.finfo(float).eps * np.sqrt(options.rows)


if __name__ == "__main__":
    main()
