"""Counts the processes that PoCL aborts while they run a split gemm, syrk and trsm with cold caches.

python benchmarks/pocl_aborts.py --runs 30 --processes 16

Only a PoCL that was built with assertions can abort. Debian's and Ubuntu's are, and conda-forge's is not.
These runs meet the abort only by chance. tests/kernels/test_ranges.py forces the overlap that causes it.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

_DEVICE_COUNTS = 1, 8
_SIZE, _TILE = 1100, 400  # the tiles at the edges are smaller, so that each kernel is launched at several widths
_PATIENCE_SECONDS = 600


def run_routines(device_count: int) -> None:
    import numpy as np
    import pyopencl as cl

    import blasgraph as bg

    platform = next(platform for platform in cl.get_platforms() if platform.name == "Portable Computing Language")
    devices = platform.get_devices(cl.device_type.CPU)[:1]
    if device_count > 1:
        share = devices[0].max_compute_units // device_count
        devices = devices[0].create_sub_devices([cl.device_partition_property.EQUALLY, share])[:device_count]
    a, b = np.random.default_rng(0).uniform(-1, 1, (2, _SIZE, _SIZE))
    lower = np.tril(a) + _SIZE * np.eye(_SIZE)
    with bg.Scheduler(devices, tile=_TILE, policy="compute-units"):
        assert np.allclose(bg.gemm(a, b), a @ b)
        assert np.allclose(bg.syrk(a, uplo="lower"), np.tril(a @ a.T))
        assert np.allclose(lower @ bg.trsm(lower, b, uplo="lower"), b)


def outcome_in_new_process(device_count: int, threads: int) -> str:
    with tempfile.TemporaryDirectory() as cache:
        environment = os.environ | {
            "BLASGRAPH_CACHE_DIR": f"{cache}/blasgraph",
            "POCL_CACHE_DIR": f"{cache}/pocl",
            "POCL_MAX_PTHREAD_COUNT": str(threads),
            "OPENBLAS_NUM_THREADS": "1",
        }
        command = [sys.executable, __file__, "--child", str(device_count)]
        try:
            done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=_PATIENCE_SECONDS)
        except subprocess.TimeoutExpired:
            return "hung"
    if done.returncode == 0:
        return "passed"
    print(f"exit status {done.returncode}:", *done.stderr.splitlines()[-1:], flush=True)
    return "aborted" if done.returncode < 0 else "failed"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--runs", type=int, default=30, help="as one device, and as many again as eight sub-devices")
    parser.add_argument("--processes", type=int, default=os.cpu_count(), help="that run at once")
    parser.add_argument("--threads", type=int, default=16, help="of PoCL in each process; at least 8")
    parser.add_argument("--child", type=int, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.child:
        run_routines(options.child)
        return
    started = time.perf_counter()
    runs = _DEVICE_COUNTS * options.runs
    with ThreadPoolExecutor(options.processes) as pool:
        outcomes = list(pool.map(lambda count: outcome_in_new_process(count, options.threads), runs))
    for (count, outcome), times in sorted(Counter(zip(runs, outcomes, strict=True)).items()):
        print(f"as {count} device(s): {times} {outcome}")
    print(f"{outcomes.count('aborted')} aborts in {len(runs)} runs, {time.perf_counter() - started:.0f} s")
    raise SystemExit(set(outcomes) != {"passed"})


if __name__ == "__main__":
    main()
