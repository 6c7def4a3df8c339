"""TRSM and SYR2K split into small copies of themselves on the diagonal, and GEMMs everywhere else.

Usage: python splits.py [FOLDER]
"""

import sys
from collections import Counter
from pathlib import Path

import blasgraph as bg

folder = Path(sys.argv[1] if len(sys.argv) > 1 else ".")
folder.mkdir(parents=True, exist_ok=True)
machine = bg.Machine.bundled("h200")

triangle, b = bg.placeholder((12288, 12288)), bg.placeholder((12288, 4096))
trsm = bg.plan(bg.lazy.trsm(triangle, b, uplo="lower", out=b), machine, tile=4096)
assert Counter(kind for _, kind in trsm.graph.nodes(data="kind")) == {"trsm": 3, "gemm": 3}

x, y = bg.placeholder((8192, 4096)), bg.placeholder((8192, 4096))
syr2k = bg.plan(bg.lazy.syr2k(x, y, uplo="lower"), machine, tile=4096)
assert Counter(kind for _, kind in syr2k.graph.nodes(data="kind")) == {"syrk": 4, "gemm": 2}

for name, plan in {"trsm": trsm, "syr2k": syr2k}.items():
    print(plan, *map(plan.equation, plan.graph), sep="\n", end="\n\n")
    plan.save(folder / f"{name}-split.dot")
    plan.save(folder / f"{name}-split.html")
