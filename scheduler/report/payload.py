"""The data that the report's scripts draw from. templates/model.js reads it."""

import base64
import gzip
import json
from collections.abc import Mapping
from typing import Any

from blasgraph.decompose.view import View
from blasgraph.scheduler.analysis.plan import Plan
from blasgraph.scheduler.analysis.trace import Trace, node_of
from blasgraph.scheduler.memory.commands import Command, Pack, Transfer
from blasgraph.scheduler.report.lanes import lanes_of
from blasgraph.scheduler.report.palette import device_colour, kind_colour
from blasgraph.scheduler.report.wording import device_labels, origin, printable


class _Tiles(dict[tuple[str, int, int, int, int], int]):
    """Numbers each rectangle of a matrix, since thousands of steps share a few."""

    def number(self, holder: View | Transfer) -> int:
        return self.setdefault((holder.matrix, *holder.rect), len(self))


def encode_payload(traces: Mapping[str, Trace]) -> str:
    """Compressed JSON, in base 64: a tenth of the size, and no name in it can end a script element."""
    runs = [_run(name, trace) for name, trace in traces.items()]
    text = json.dumps(runs, separators=(",", ":"))
    return base64.b64encode(gzip.compress(text.encode(), compresslevel=4, mtime=0)).decode()


def _run(name: str, trace: Trace) -> dict[str, Any]:
    plan, tiles = trace.plan, _Tiles()
    steps, lanes = _steps(plan, tiles), _lanes(trace, tiles)
    labels = device_labels(plan)
    memory: list[list[tuple[int, int]]] = [[] for _ in labels]
    for time, device, nbytes in trace.memory:
        memory[device].append((_nanoseconds(time), nbytes))
    return {
        "name": printable(name),
        "origin": origin(trace),
        "makespan": _nanoseconds(trace.makespan),
        "devices": [
            {"label": label, "colour": device_colour(device), "memory": memory[device]}
            for device, label in enumerate(labels)
        ],
        "kinds": {kind: kind_colour(kind) for kind in sorted({span.kind for span in trace.spans})},
        "matrices": {matrix: info.shape for matrix, info in plan._schedule.matrices.items()},
        "tiles": list(tiles),
        "steps": steps,
        "critical": plan.bounds.critical_nodes,
        "lanes": lanes,
    }


def _steps(plan: Plan, tiles: _Tiles) -> dict[str, Any]:
    """Columns, by node."""
    graph = plan._schedule.graph
    return {
        "kind": [step.kind.name for step in graph.steps],
        "device": plan._schedule.devices,
        "flops": [step.flops for step in graph.steps],
        "equation": [plan.equation(node) for node in range(len(graph.steps))],
        "reads": [[tiles.number(view) for view in step.reads] for step in graph.steps],
        "writes": [tiles.number(step.c) for step in graph.steps],
        "before": graph.predecessors,
    }


def _lanes(trace: Trace, tiles: _Tiles) -> list[dict[str, Any]]:
    """Each lane's spans as columns. A span has a step's node, or else the tile that it moves; -1 stands for none."""
    commands = {node_of(command, index): command for index, command in enumerate(trace.plan._command_list.commands)}
    return [
        {
            "device": device,
            "queue": queue,
            "start": [_nanoseconds(span.start) for span in spans],
            "duration": [_nanoseconds(span.end - span.start) for span in spans],
            "kind": [span.kind for span in spans],
            "node": [span.node if span.is_step else -1 for span in spans],
            "tile": [_moved_tile(commands[span.node], tiles) for span in spans],
            "bytes": [span.nbytes for span in spans],
        }
        for device, queue, spans in lanes_of(trace)
    ]


def _moved_tile(command: Command, tiles: _Tiles) -> int:
    if isinstance(command, Transfer):
        return tiles.number(command)
    return tiles.number(command.view) if isinstance(command, Pack) else -1


def _nanoseconds(seconds: float) -> int:
    return round(seconds * 1e9)
