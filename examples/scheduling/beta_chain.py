"""A product that is split along K becomes a chain, and only its first link applies beta.

Usage: python beta_chain.py [FOLDER]
"""

import sys
from pathlib import Path

import networkx as nx

import blasgraph as bg

folder = Path(sys.argv[1] if len(sys.argv) > 1 else ".")
folder.mkdir(parents=True, exist_ok=True)

a, b, c = bg.placeholder((8192, 12288)), bg.placeholder((12288, 4096)), bg.placeholder((8192, 4096))
plan = bg.plan(bg.lazy.gemm(a, b, alpha=2, beta=0.5, out=c), bg.Machine.bundled("h200"), tile=4096)

chains = [list(nx.topological_sort(plan.graph.subgraph(nodes))) for nodes in nx.weakly_connected_components(plan.graph)]
assert len(chains) == 2, "each tile of C has a chain of its own"
for chain in chains:
    assert [plan.graph.nodes[node]["beta"] for node in chain] == [0.5, 1, 1]
    print(*map(plan.equation, chain), sep="\n", end="\n\n")

plan.save(folder / "beta-chain.dot")
plan.save(folder / "beta-chain.html")
