"""Many mixed jobs from many threads on one scheduler: every result is checked, and the process's memory watched.

python benchmarks/soak.py --devices gpu,gpu --jobs 100000
"""

import argparse
import resource
import time
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np

import blasgraph as bg

_STAGES = 10
_USUAL_SIDES = (7, 19), (24, 5)


class Report(NamedTuple):
    jobs: int
    wrong: int
    peak_mib: list[int]
    """The process's peak memory after each tenth of the jobs."""


def soak(scheduler: bg.Scheduler, jobs: int, threads: int) -> Report:
    each = -(-jobs // (_STAGES * threads))
    wrong, peaks = 0, []
    with ThreadPoolExecutor(threads) as pool:
        for stage in range(_STAGES):
            seeds = range(stage * threads, (stage + 1) * threads)
            wrong += sum(pool.map(lambda seed: _count_wrong(scheduler, np.random.default_rng(seed), each), seeds))
            peaks.append(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024)
    return Report(each * threads * _STAGES, wrong, peaks)


def _count_wrong(scheduler: bg.Scheduler, rng: np.random.Generator, jobs: int) -> int:
    with scheduler.use():
        return sum(not np.array_equal(*_one_job(scheduler, rng)) for _ in range(jobs))


def _sides(rng: np.random.Generator) -> tuple[int, int]:
    """Mostly shapes that come again, whose plans the threads share. The rest keep the plan cache turning over."""
    chance = rng.random()
    if chance > 0.1:
        return _USUAL_SIDES[rng.integers(len(_USUAL_SIDES))]
    m, n = rng.integers(1, 350 if chance < 0.002 else 40, 2)
    return m, n


def _one_job(scheduler: bg.Scheduler, rng: np.random.Generator) -> tuple[Any, Any]:
    """blasgraph's answer and NumPy's. The data are small whole numbers, so both are exact."""
    dtype = "fdFD"[rng.integers(4)]
    m, n = _sides(rng)
    a, b = rng.integers(-3, 4, (m, m)).astype(dtype), rng.integers(-3, 4, (m, n)).astype(dtype)
    match rng.integers(7):
        case 0:
            alpha = rng.integers(1000)
            return bg.gemm(a, b, alpha=alpha), int(alpha) * (a @ b)
        case 1:
            return scheduler.submit(bg.lazy.syrk(b, uplo="upper")).result(), np.triu(b @ b.T)
        case 2:
            product = (np.tril(a, -1) + np.eye(m, dtype=dtype)) @ b
            return bg.trsm(a, product, uplo="lower", unit_diagonal=True, out=product), b
        case 3:
            return scheduler.run(bg.lazy.gemm(a, bg.lazy.trmm(a, b, uplo="upper"))), a @ np.triu(a) @ b
        case 4:
            return bg.gemm(scheduler.put(a), b).get(), a @ b
        case 5:
            return bg.gemm(a[::-1], b, beta=1, out=b.copy()[::-1]), (a @ b + b)[::-1]
    return bg.symm(a, b, uplo="lower"), (np.tril(a) + np.tril(a, -1).T) @ b


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--devices")
    parser.add_argument("--jobs", type=int, default=100_000)
    parser.add_argument("--threads", type=int, default=8)
    parser.add_argument("--tile", type=int)
    options = parser.parse_args()
    started = time.perf_counter()
    with bg.Scheduler(options.devices, tile=options.tile) as scheduler:
        report = soak(scheduler, options.jobs, options.threads)
    print(f"{report.jobs} jobs in {time.perf_counter() - started:.0f} s, {report.wrong} wrong")
    print("peak memory in MiB after each tenth:", *report.peak_mib)
    raise SystemExit(bool(report.wrong))


if __name__ == "__main__":
    main()
