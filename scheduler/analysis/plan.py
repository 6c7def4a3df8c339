"""A job's plan, open to inspection."""

import os
from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING

from blasgraph.decompose.step import Scalars
from blasgraph.decompose.view import Region
from blasgraph.scheduler.analysis.bounds import Bounds, find_bounds
from blasgraph.scheduler.analysis.simulator import simulate
from blasgraph.scheduler.analysis.trace import Trace, node_of
from blasgraph.scheduler.machines.machine import Machine
from blasgraph.scheduler.memory.commands import CommandList, Compute, Transfer
from blasgraph.scheduler.planning.planner import Schedule

if TYPE_CHECKING:
    import networkx as nx


class Plan:
    """The steps of a job, where they run, and the copies between them. Each part is worked out when first asked for."""

    def __init__(
        self, schedule: Schedule, scalars: Scalars, lower: Callable[[], CommandList], machine: Callable[[], Machine]
    ) -> None:
        self._schedule, self._scalars, self._lower, self._machine = schedule, scalars, lower, machine

    @cached_property
    def graph(self) -> "nx.DiGraph[int]":
        """The steps. Each node has `kind`, `shape`, `flops`, `alpha`, `beta`, `device`, `reads` and `writes`."""
        graph = self._schedule.graph.to_networkx(self._scalars)
        for node, device in enumerate(self._schedule.devices):
            graph.nodes[node]["device"] = device
        return graph

    @cached_property
    def commands(self) -> "nx.DiGraph[int | str]":
        """What the queues get, in order: the steps, under their nodes in `graph`, and the copies between them."""
        import networkx as nx

        commands = self._command_list.commands
        nodes = [node_of(command, index) for index, command in enumerate(commands)]
        graph: nx.DiGraph[int | str] = nx.DiGraph()
        for node, command in zip(nodes, commands, strict=True):
            kind = self._schedule.graph.steps[command.node].kind.name if isinstance(command, Compute) else command.kind
            graph.add_node(node, kind=kind, device=command.device, queue=command.queue)
            if isinstance(command, Transfer):
                region = Region.of(command.matrix, command.rect, command.dtype.itemsize)
                graph.add_node(node, region=region, nbytes=region.nbytes)
            graph.add_edges_from((nodes[earlier], node) for earlier in command.after)
        return graph

    @cached_property
    def machine(self) -> Machine:
        """The machine that it is for. A scheduler's is measured on first use."""
        return self._machine()

    @cached_property
    def bounds(self) -> Bounds:
        return find_bounds(self._schedule, self._command_list.commands, self.machine)

    @property
    def device_names(self) -> list[str]:
        return [target.model.name for target in self._schedule.targets]

    def equation(self, node: int) -> str:
        """What a step computes, such as `C[0:4, 0:4] = A[0:4, 4:8] B[4:8, 0:4] + C[0:4, 0:4]`."""
        return self._schedule.graph.steps[node].equation(self._scalars)

    def simulate(self) -> Trace:
        """Predict the run by playing the commands on the machine's model."""
        times = simulate(self._schedule, self._command_list, self.machine)
        return Trace.of(self, self._schedule, self._command_list, times, simulated=True)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a report of the simulated run (.html), or the graph of steps (.dot, .graphml)."""
        from blasgraph.scheduler.report.files import save_plan

        save_plan(self, path)

    def __repr__(self) -> str:
        from blasgraph.scheduler.report.terminal import describe_plan

        return describe_plan(self)

    def _repr_html_(self) -> str:
        return self.simulate()._repr_html_()

    @cached_property
    def _command_list(self) -> CommandList:
        return self._lower()
