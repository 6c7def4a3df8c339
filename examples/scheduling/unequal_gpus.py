"""One A100 and two V100s share a float64 product, under each policy.

Usage: python unequal_gpus.py [FOLDER]
"""

import sys
from pathlib import Path

import blasgraph as bg

folder = Path(sys.argv[1] if len(sys.argv) > 1 else ".")
folder.mkdir(parents=True, exist_ok=True)

a, b, c = (bg.placeholder((32768, 32768), "float64", pinned=True) for _ in range(3))
product = bg.lazy.gemm(a, b, out=c)
traces = {
    policy: bg.plan(product, bg.Machine.bundled("mixed"), policy=policy, tile=4096).simulate()
    for policy in ("compute-units", "throughput", "earliest-finish")
}

# A V100 has three quarters of an A100's compute units, but about a third of its float64 rate.
assert traces["throughput"].makespan < 0.8 * traces["compute-units"].makespan
assert traces["earliest-finish"].makespan < 0.8 * traces["compute-units"].makespan

comparison = bg.compare(traces)
print(comparison, traces["compute-units"].bottleneck, sep="\n")
comparison.save(folder / "unequal-gpus.svg")
comparison.save(folder / "unequal-gpus.html")
