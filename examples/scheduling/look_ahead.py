"""What look-ahead does to Cholesky's timeline. Two policies place every step alike, and differ only in priorities.

Usage: python look_ahead.py [FOLDER]
"""

import sys
from dataclasses import replace
from pathlib import Path

import networkx as nx

import blasgraph as bg

folder = Path(sys.argv[1] if len(sys.argv) > 1 else ".")
folder.mkdir(parents=True, exist_ok=True)
TILE, TILES = 4096, 12


def device_of(step):
    """Whole columns of tiles are dealt out in turn."""
    (tile,) = step["writes"]
    return tile.cols.start // TILE % 4


def panel_by_panel(graph, machine):
    """The textbook's order: factor a column of tiles, update all the rest with it, and only then go on to the next."""
    return {node: (device_of(step), step["reads"][0].cols.start) for node, step in graph.nodes(data=True)}


def look_ahead(graph, machine):
    """The step with the most flops still to follow it goes first. So the next column is factored while the other
    devices still update with this one.
    """
    to_the_end = {}
    for node in reversed(list(nx.topological_sort(graph))):
        to_the_end[node] = graph.nodes[node]["flops"] + max(map(to_the_end.get, graph.successors(node)), default=0)
    return {node: (device_of(step), -to_the_end[node]) for node, step in graph.nodes(data=True)}


eight = bg.Machine.bundled("h100x8")
four = replace(eight, devices=eight.devices[:4], peer_gb_s=350)  # an assumed rate for NVLink
a = bg.placeholder((TILES * TILE, TILES * TILE), resident=True)
factor = bg.lazy.cholesky(a, uplo="lower", out=a)
traces = {
    policy.__name__: bg.plan(factor, four, policy=policy, tile=TILE, arithmetic="native").simulate()
    for policy in (panel_by_panel, look_ahead)
}

comparison = bg.compare(traces)
print(comparison)
assert traces["look_ahead"].makespan < 0.95 * traces["panel_by_panel"].makespan
comparison.save(folder / "look-ahead.svg")
comparison.save(folder / "look-ahead.html")
