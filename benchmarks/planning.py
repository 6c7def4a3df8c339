"""What planning and simulating cost for each step, at a small and a large graph. It needs no device.

python benchmarks/planning.py
"""

import gc
import time
import tracemalloc

import blasgraph as bg

TILE = 1024


def plan_and_simulate(tiles: int) -> tuple[int, object]:
    a, b = (bg.placeholder((tiles * TILE, tiles * TILE), pinned=True) for _ in range(2))
    plan = bg.plan(bg.lazy.gemm(a, b), bg.Machine.bundled("h200x8"), tile=TILE)
    trace = plan.simulate()
    return len(plan.graph), trace


def main() -> None:
    for tiles, repeats in (8, 15), (63, 1):
        seconds = []
        for _ in range(repeats):
            gc.collect()
            started = time.process_time()
            steps, _ = plan_and_simulate(tiles)
            seconds.append(time.process_time() - started)
        del _
        tracemalloc.start()
        plan_and_simulate(tiles)
        _, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        median = sorted(seconds)[repeats // 2]
        print(f"{steps:>7} steps: {median / steps * 1e6:.0f} µs and {peak / steps / 1e3:.1f} kB a step")


if __name__ == "__main__":
    main()
