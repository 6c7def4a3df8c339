"""The data that the report's scripts draw from. templates/model.js reads it."""

import base64
import gzip
import json
from collections.abc import Mapping
from typing import Any

from blasgraph.decompose.view import View
from blasgraph.scheduler.analysis.planned import PlannedJob, node_of
from blasgraph.scheduler.analysis.timeline import Timeline
from blasgraph.scheduler.memory.commands import Command, Pack, Transfer
from blasgraph.scheduler.report.lanes import lanes_of
from blasgraph.scheduler.report.palette import device_colour, kind_colour
from blasgraph.scheduler.report.wording import device_labels, origin, printable


class _Tiles(dict[tuple[str, int, int, int, int], int]):
    """Numbers each rectangle of a matrix, since thousands of steps share a few."""

    def number(self, holder: View | Transfer) -> int:
        return self.setdefault((holder.matrix, *holder.rect), len(self))


def encode_payload(timelines: Mapping[str, Timeline]) -> str:
    """Compressed JSON, in base 64: a tenth of the size, and no name in it can end a script element."""
    runs = [_run(name, timeline) for name, timeline in timelines.items()]
    text = json.dumps(runs, separators=(",", ":"))
    return base64.b64encode(gzip.compress(text.encode(), compresslevel=4, mtime=0)).decode()


def _run(name: str, timeline: Timeline) -> dict[str, Any]:
    planned, tiles = timeline.planned, _Tiles()
    steps, lanes = _steps(planned, tiles), _lanes(timeline, tiles)
    labels = device_labels(planned)
    memory: list[list[tuple[int, int]]] = [[] for _ in labels]
    for time, device, nbytes in timeline.memory:
        memory[device].append((_nanoseconds(time), nbytes))
    return {
        "name": printable(name),
        "origin": origin(timeline),
        "makespan": _nanoseconds(timeline.makespan),
        "devices": [
            {"label": label, "colour": device_colour(device), "memory": memory[device]}
            for device, label in enumerate(labels)
        ],
        "kinds": {kind: kind_colour(kind) for kind in sorted({span.kind for span in timeline.spans})},
        "matrices": {matrix: info.shape for matrix, info in planned.schedule.matrices.items()},
        "tiles": list(tiles),
        "steps": steps,
        "critical": planned.bounds.critical_nodes,
        "lanes": lanes,
    }


def _steps(planned: PlannedJob, tiles: _Tiles) -> dict[str, Any]:
    """Columns, by node."""
    graph = planned.schedule.graph
    return {
        "kind": [step.kind.name for step in graph.steps],
        "device": planned.schedule.devices,
        "flops": [step.flops for step in graph.steps],
        "equation": [planned.equation(node) for node in range(len(graph.steps))],
        "reads": [[tiles.number(view) for view in step.reads] for step in graph.steps],
        "writes": [tiles.number(step.c) for step in graph.steps],
        "before": graph.predecessors,
    }


def _lanes(timeline: Timeline, tiles: _Tiles) -> list[dict[str, Any]]:
    """Each lane's spans as columns. A span has a step's node, or else the tile that it moves; -1 stands for none."""
    commands = timeline.planned.command_list.commands
    by_node = {node_of(command, index): command for index, command in enumerate(commands)}
    return [
        {
            "device": device,
            "queue": queue,
            "start": [_nanoseconds(span.start) for span in spans],
            "duration": [_nanoseconds(span.end - span.start) for span in spans],
            "kind": [span.kind for span in spans],
            "node": [span.node if span.is_step else -1 for span in spans],
            "tile": [_moved_tile(by_node[span.node], tiles) for span in spans],
            "bytes": [span.nbytes for span in spans],
        }
        for device, queue, spans in lanes_of(timeline)
    ]


def _moved_tile(command: Command, tiles: _Tiles) -> int:
    if isinstance(command, Transfer):
        return tiles.number(command)
    return tiles.number(command.view) if isinstance(command, Pack) else -1


def _nanoseconds(seconds: float) -> int:
    return round(seconds * 1e9)
