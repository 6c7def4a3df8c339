"""The pure road from a program to a schedule: split, place, order."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from blasgraph.decompose.calls import Call, resolve
from blasgraph.decompose.graph import TaskGraph
from blasgraph.decompose.program import Layout, Program, Share
from blasgraph.decompose.rewrites.fusion import fuse
from blasgraph.decompose.rewrites.sliding import Moves
from blasgraph.decompose.step import Scalars
from blasgraph.decompose.view import DType, View
from blasgraph.scheduler.errors import NoDeviceError
from blasgraph.scheduler.limits import MAX_STEPS
from blasgraph.scheduler.machines.machine import DeviceModel, Machine
from blasgraph.scheduler.planning.cost.blocks import Blocks, count_steps
from blasgraph.scheduler.planning.cost.hardware import LARGEST_CHUNK_BYTES
from blasgraph.scheduler.planning.cost.targets import Target
from blasgraph.scheduler.planning.cut.anchoring import outgrows_its_inputs
from blasgraph.scheduler.planning.cut.division import Division, Team
from blasgraph.scheduler.planning.cut.spreads import Spread
from blasgraph.scheduler.planning.cut.tiling import Tiler
from blasgraph.scheduler.planning.order.priorities import order_steps
from blasgraph.scheduler.planning.place import policies
from blasgraph.scheduler.planning.place.groups import StepGroup, add_call
from blasgraph.scheduler.planning.place.locality import Locality, homes, spread_evenly
from blasgraph.scheduler.units import GiB, format_bytes

_FEWEST_FLOPS_TO_GAIN, FEWEST_SECONDS_TO_GAIN = 10**8, 50e-6
"""A fast arithmetic's extra launches outlast so few flops on the slowest GPU, and so short a time on any."""


@dataclass(frozen=True, eq=False)
class Schedule:
    """Steps, each with a device and a turn. It holds no data, so many jobs can share it."""

    program: Program
    matrices: dict[str, Layout]
    """First the program's, in order, and then the temporaries."""
    graph: TaskGraph
    devices: list[int]
    order: list[int]
    targets: Sequence[Target]
    least_memory: int
    """The bytes that its largest step needs."""
    alternatives: tuple[int, ...]
    """If it runs on one device, all the devices that could take it instead."""
    divisions: Sequence[Division]
    """One for each call."""
    policy: str
    """The name of the policy that placed the steps."""
    own_tile: int | None
    """The caller's, if the choice was not left to the planner."""

    @cached_property
    def seconds(self) -> float:
        """A rough estimate."""
        return sum(division.seconds for division in self.divisions)

    def placed(self, moves: Moves) -> "Schedule":
        """With its slices where they lie in one job, for that job's plan and trace."""
        if not moves:
            return self
        steps = [step.with_views(lambda view: view.placed(moves)) for step in self.graph.steps]
        return replace(self, graph=self.graph.with_steps(steps))

    def moved_to(self, device: int) -> "Schedule":
        """All of it on another device, which is like the one that it has."""
        devices = [device] * len(self.devices)
        divisions = [division._replace(team=(device,)) for division in self.divisions]
        least_memory = _check_memory(self.graph, devices, self.targets, tile=None)  # builds that device's kernels
        return replace(self, devices=devices, divisions=divisions, least_memory=least_memory, alternatives=(device,))

    @cached_property
    def team(self) -> frozenset[int]:
        return frozenset(self.devices)


@dataclass(frozen=True)
class Planner:
    machine: Machine
    targets: Sequence[Target]
    """One for each of the machine's devices."""
    policy: policies.Policy
    tile: int | None

    @cached_property
    def native(self) -> "Planner":
        return replace(self, targets=[replace(target, arithmetic="native") for target in self.targets])

    @cached_property
    def unbuilt(self) -> "Planner":
        """Its schedules can be simulated without building a fast arithmetic's kernels, but must not be run."""
        return replace(self, targets=[replace(target, footprint=target.unbuilt_footprint) for target in self.targets])

    @cached_property
    def unlike_targets(self) -> list[Target]:
        """One of each group of equal devices."""
        return [self.targets[device] for device in dict.fromkeys(self._first_alike)]

    def has_choice_of_arithmetic(self, program: Program) -> bool:
        """False if no device has a fast one, or if every call is too small."""
        return any(
            flops > FEWEST_SECONDS_TO_GAIN * target.model.rate(precision) and target.offers(precision)
            for request in program.requests
            for precision, flops in request.signature.flops
            if flops >= _FEWEST_FLOPS_TO_GAIN
            for target in self.unlike_targets
        )

    def calls_of(self, program: Program) -> tuple[list[Call], dict[str, Layout]]:
        calls, matrices = resolve(program)
        calls = fuse(calls, matrices, one_result=callable(self.policy))  # a caller's policy may place each result
        for name, layout in matrices.items():
            if layout.location == "spread":
                matrices[name] = layout._replace(shares=spread_evenly(layout, self.targets, self.tile))
            elif layout.location == "pinned":
                _check_host_memory(name, layout, self.machine)
        return calls, matrices

    def divide(self, program: Program, only: int | None) -> list[Division]:
        """For each call, the tile and the team that are estimated to be the fastest."""
        return self._divide(*self.calls_of(program), only)

    def schedule(
        self, program: Program, scalars: Scalars, only: int | None = None, divisions: Sequence[Division] = ()
    ) -> Schedule:
        """Plan the program on all the devices, or on `only` one. Scalars matter only to a caller's own policy.

        Without `divisions`, each call gets the one that is estimated to be the fastest.
        """
        calls, matrices = self.calls_of(program)
        tiler = self._tiler(matrices, calls)
        divisions = divisions or self._divide(calls, matrices, only)
        _check_step_count(calls, divisions)

        graph = TaskGraph()
        groups: list[StepGroup] = []
        alternatives = set() if callable(self.policy) else set(range(len(self.targets)))
        for call, division in zip(calls, divisions, strict=True):
            added = add_call(graph, call, division, self._weighed, matrices)
            if len(added) == 1 and _needs_one_device(call, division):
                added = [added[0]._replace(team=self._hosts(call, division, tiler, only), movable=True)]
            alternatives &= set(added[0].team if added[0].movable else ())
            groups += added

        placement = self._place(graph, groups, matrices, scalars)
        if placement.steps != graph.steps:
            graph = graph.with_steps(placement.steps)
        return Schedule(
            program,
            matrices,
            graph,
            placement.devices,
            order_steps(graph, groups, placement, self.targets, self.machine),
            self.targets,
            least_memory=_check_memory(graph, placement.devices, self.targets, self.tile),
            alternatives=tuple(sorted(alternatives)) if len(set(placement.devices)) == 1 else (),
            divisions=divisions,
            policy=self.policy if isinstance(self.policy, str) else getattr(self.policy, "__name__", "a function"),
            own_tile=self.tile,
        )

    def can_move(self, schedule: Schedule, device: int) -> bool:
        """Whether it cuts no call, and runs on one device that equals this one. Planning anew would gain nothing."""
        is_uncut, alike = len(schedule.order) == len(schedule.divisions), self._first_alike
        return is_uncut and device in schedule.alternatives and alike[device] == alike[schedule.devices[0]]

    def rivals(self, calls: Sequence[Call], schedule: Schedule, only: int | None) -> list[list[Division]]:
        """Other divisions for a schedule's calls, likeliest first. A caller's own tile or policy has none."""
        if self.tile is not None or callable(self.policy):
            return []
        tiler, (ranked, *others) = (
            self._tiler(schedule.matrices, calls),
            {self._capable_devices(call, only) for call in calls},
        )
        if len(calls) == 1:
            spreads = self._spreads(schedule.matrices)
            return [[rival] for rival in tiler.rivals(calls[0], ranked, spreads, schedule.divisions[0])]
        return [] if others else list(tiler.common_rivals(calls, ranked, schedule.divisions))

    def _divide(self, calls: Sequence[Call], matrices: dict[str, Layout], only: int | None) -> list[Division]:
        tiler, whole_team = self._tiler(matrices, calls), callable(self.policy)
        spreads = self._spreads(matrices)
        divisions = []
        for call in calls:
            step = call.steps[0]
            results = [c for c in step.outputs if _replaces_on_devices(c, matrices[c.matrix])]
            if len(self.targets) > 1 and step.c in results and outgrows_its_inputs(step):
                spreads[step.c.matrix] = Spread.of(self._shares_or_homes(matrices[step.c.matrix]))
            division = tiler.choose(call, self._capable_devices(call, only), spreads, whole_team=whole_team)
            for c in results:
                rows, cols, depths = division.cuts(step)
                cols = cols if c.shape[1] == step.shape[1] else depths  # what a reduction stores on its way
                spreads[c.matrix] = Spread.of_result(c, rows, cols, division.team)
            divisions.append(division)
        return divisions

    def _spreads(self, matrices: dict[str, Layout]) -> dict[str, Spread]:
        return {
            name: Spread.of(self._shares_or_homes(layout) if layout.location == "stored" else layout.shares)
            for name, layout in matrices.items()
            if layout.resident
        }

    def _shares_or_homes(self, layout: Layout) -> tuple[Share, ...]:
        return layout.shares or (homes(layout, self._weighed) if len(self.targets) > 1 else ())

    def _tiler(self, matrices: dict[str, Layout], calls: Sequence[Call]) -> Tiler:
        readers = Counter([view[:2] for call in calls for view in call.steps[0].reads] if len(calls) > 1 else ())
        has_threads = len(self.targets) > 1 and _bytes_outside(matrices) > LARGEST_CHUNK_BYTES
        return Tiler(self._weighed, matrices, self.machine, self.tile, len(calls), readers, has_threads)

    @cached_property
    def _weighed(self) -> Sequence[Target]:
        """The devices as the policy sees them."""
        return _weigh_by_compute_units(self.targets) if self.policy == "compute-units" else self.targets

    @cached_property
    def _first_alike(self) -> list[int]:
        """For each device, the first one that would give the same answers."""
        traits = [(target.model, target.budget, target.largest_buffer) for target in self.targets]
        return list(map(traits.index, traits))

    @cached_property
    def _rankings(self) -> dict[tuple[DType, int | None], Team]:
        return {}

    def _capable_devices(self, call: Call, only: int | None) -> Team:
        """Those that support its precision, the fastest first."""
        dtype = call.steps[0].precision
        if (dtype, only) not in self._rankings:
            offered = range(len(self.targets)) if only is None else [only]
            rates = {device: rate for device in offered if (rate := self._weighed[device].model.rate(dtype))}
            if not rates:
                raise NoDeviceError(
                    f"none of the devices supports {dtype}; use another precision or choose other devices"
                )
            self._rankings[dtype, only] = tuple(sorted(rates, key=lambda device: -rates[device]))
        return self._rankings[dtype, only]

    def _hosts(self, call: Call, division: Division, tiler: Tiler, only: int | None) -> Team:
        """The devices, in order, of which any could run a call that needs only one."""
        devices, alike = self._capable_devices(call, only), self._first_alike
        if len(devices) == 1:
            return devices
        roomy = {first for first in {alike[device] for device in devices} if tiler.fits(call, division.tile, first)}
        return tuple([device for device in sorted(devices) if alike[device] in roomy]) or division.team

    def _place(
        self, graph: TaskGraph, groups: list[StepGroup], matrices: dict[str, Layout], scalars: Scalars
    ) -> policies.Placement:
        if callable(self.policy):
            assignment = self.policy(graph.to_networkx(scalars), self.machine)
            return policies.check_assignment(assignment, graph, self.targets)
        if len(self.targets) == 1:
            return policies.Placement([0] * len(graph.steps), graph.steps)
        anchors = {group.anchor: matrices[group.anchor] for group in groups if group.anchor}
        at_home = {name: layout._replace(shares=self._shares_or_homes(layout)) for name, layout in anchors.items()}
        locality = Locality(matrices | at_home)
        if self.policy == "earliest-finish":
            return policies.place_by_earliest_finish(graph, groups, self._weighed, locality)
        return policies.place_in_proportion(graph, groups, self._weighed, locality)


def _bytes_outside(matrices: dict[str, Layout]) -> int:
    outside = (layout for layout in matrices.values() if not layout.stays_on_devices)
    return sum(layout.shape[0] * layout.shape[1] * layout.dtype.itemsize for layout in outside)


def _replaces_on_devices(output: View, layout: Layout) -> bool:
    return layout.stays_on_devices and output.rect.shape == layout.shape


def _needs_one_device(call: Call, division: Division) -> bool:
    return len(division.team) == 1 or (not division.anchor and Blocks.of(call.steps[0], division.tile).chains == 1)


def _check_memory(graph: TaskGraph, placement: Sequence[int], targets: Sequence[Target], tile: int | None) -> int:
    needed = dict.fromkeys(placement, 0)
    for step, device in zip(graph.steps, placement, strict=True):
        needed[device] = max(needed[device], targets[device].needs(step).total)
    least = max(needed.values(), default=0)
    for device, need in needed.items():
        if need > (budget := targets[device].budget):
            advice = "" if tile is None else ", or a smaller tile"
            raise ValueError(
                f"memory_limit is too small: one step needs at least {least} bytes ({format_bytes(least)}), "
                f"and device {device} may use {format_bytes(budget)}; give it that much{advice}"
            )
    return least


def _weigh_by_compute_units(targets: Sequence[Target]) -> list[Target]:
    """The devices as they would be if every compute unit were as fast as those of the fastest device."""
    fastest = max((target.model for target in targets), key=lambda model: max(model.tflops.values(), default=0))
    per_unit = max(fastest.tflops.values(), default=0) / fastest.compute_units

    def weighed(model: DeviceModel) -> DeviceModel:
        int8_tops = fastest.int8_tops / fastest.compute_units * model.compute_units
        return replace(model, tflops=dict.fromkeys(model.tflops, per_unit * model.compute_units), int8_tops=int8_tops)

    return [replace(target, model=weighed(target.model), true_model=target.model) for target in targets]


def _check_host_memory(name: str, layout: Layout, machine: Machine) -> None:
    nbytes = layout.shape[0] * layout.shape[1] * layout.dtype.itemsize
    if machine.host_memory_gib is not None and nbytes > machine.host_memory_gib * GiB:
        raise ValueError(
            f"{name} cannot be pinned: it takes {format_bytes(nbytes)}, and the machine's host has "
            f"{format_bytes(machine.host_memory_gib * GiB)} of memory; plan it as an ordinary array, which may be "
            "a memory map, or raise host_memory_gib in the machine file"
        )


def _check_step_count(calls: Sequence[Call], divisions: Sequence[Division]) -> None:
    count = sum([count_steps(call, division.tile) for call, division in zip(calls, divisions, strict=True)])
    if count > MAX_STEPS:
        raise ValueError(
            f"the job would have {count:,} steps, and a graph may have {MAX_STEPS:,}; "
            "use a larger tile or memory_limit, or submit it in parts"
        )
