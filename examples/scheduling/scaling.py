"""One product on 1, 2, 4 and 8 H200s. Pinned arrays scale; ordinary ones stop at the host copy.

Usage: python scaling.py [FOLDER]
"""

import sys
from dataclasses import replace
from pathlib import Path

import blasgraph as bg

folder = Path(sys.argv[1] if len(sys.argv) > 1 else ".")
folder.mkdir(parents=True, exist_ok=True)
eight = bg.Machine.bundled("h200x8")

traces = {}
for memory in ("pinned", "ordinary"):
    a, b, c = (bg.placeholder((32768, 32768), "float64", pinned=memory == "pinned") for _ in range(3))
    for count in (1, 2, 4, 8):
        machine = replace(eight, devices=eight.devices[:count])
        traces[f"{memory}, {count} x H200"] = bg.plan(bg.lazy.gemm(a, b, out=c), machine).simulate()

assert traces["pinned, 1 x H200"].makespan > 5 * traces["pinned, 8 x H200"].makespan
assert traces["ordinary, 1 x H200"].makespan < 3 * traces["ordinary, 8 x H200"].makespan
assert "host copy" in traces["ordinary, 8 x H200"].bottleneck

comparison = bg.compare(traces)
print(comparison, traces["ordinary, 8 x H200"].bottleneck, sep="\n")
comparison.save(folder / "scaling.svg")
comparison.save(folder / "scaling.html")
