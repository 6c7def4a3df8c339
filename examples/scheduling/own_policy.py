"""A policy is a function from the graph and the machine to a device for each step.

Usage: python own_policy.py [FOLDER]
"""

import sys
from pathlib import Path

import blasgraph as bg

folder = Path(sys.argv[1] if len(sys.argv) > 1 else ".")
folder.mkdir(parents=True, exist_ok=True)
TILE = 4096


def block_cyclic(graph, machine):
    """Deal the tiles of C out over a grid of devices that is two wide, as ScaLAPACK does."""
    grid_rows = len(machine.devices) // 2
    return {
        node: (tile.rows.start // TILE % grid_rows) * 2 + tile.cols.start // TILE % 2
        for node, (tile,) in graph.nodes(data="writes")
    }


def round_robin(graph, machine):
    """Deal out the steps themselves, so that a tile of C changes devices at every link of its chain."""
    return {node: node % len(machine.devices) for node in graph}


a, b, c = (bg.placeholder((4 * TILE, 4 * TILE), pinned=True) for _ in range(3))
product = bg.lazy.gemm(a, b, out=c)
traces = {
    policy.__name__: bg.plan(product, bg.Machine.bundled("a100x4"), policy=policy, tile=TILE).simulate()
    for policy in (block_cyclic, round_robin)
}

result_bytes = (4 * TILE) ** 2 * 8
assert traces["block_cyclic"].bytes_downloaded == result_bytes
assert traces["round_robin"].bytes_downloaded == 4 * result_bytes
assert traces["block_cyclic"].makespan < traces["round_robin"].makespan

comparison = bg.compare(traces)
print(comparison)
comparison.save(folder / "own-policy.svg")
comparison.save(folder / "own-policy.html")
