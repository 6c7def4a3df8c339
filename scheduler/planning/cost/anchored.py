"""The estimate of a call whose largest operand stays where it is, and whose steps run on its tiles."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from blasgraph.decompose.calls import Call
from blasgraph.decompose.cuts import Cuts
from blasgraph.decompose.program import Layout
from blasgraph.decompose.view import View
from blasgraph.scheduler.machines.machine import Machine
from blasgraph.scheduler.planning.cost import hardware
from blasgraph.scheduler.planning.cost.arithmetic import NATIVE, packed_factors
from blasgraph.scheduler.planning.cost.blocks import Blocks
from blasgraph.scheduler.planning.cost.targets import Target, is_copied

_HOPS_PER_CELL = 1.5
"""The cell that joins two on the diagonal lies with one of them about half of the time."""

_COMMANDS_PER_BLOCK = 8
"""In a pipeline, a block of C is fetched, passed on, finished, and sent to those that update others with it."""

_PACKED_COLUMNS = 256
"""With fewer, an update reads its factors as they are."""


class _Phase(NamedTuple):
    """Copies to or from the busiest device."""

    seconds: float = 0
    exposed: float = 0
    """Those of the first block or the last, which no step overlaps."""
    commands: float = 0


class _Passage(NamedTuple):
    """One chain's way through a triangle."""

    exposed: float
    """The share of its updates that the steps on the diagonal wait for."""
    hops: float
    """The exchanges that they wait for."""
    share_of_c: float
    """What each exchange carries."""
    received: float
    """The exchanges that reach the busiest device."""
    commands: float


class AnchoredEstimate(NamedTuple):
    call: Call
    cells: Cuts
    """The cuts between the parts that lie on different devices."""
    seams: Cuts
    """Those between its tiles, which on tied axes may differ."""
    travelling: Sequence[View]
    """The operands that do not lie with the largest."""
    team: Sequence[Target]
    matrices: Mapping[str, Layout]
    machine: Machine
    has_threads: bool

    def seconds(self, cuts: Cuts) -> float:
        """The devices get the small operands, compute, and join their sums. The slowest of these sets the pace."""
        if self._is_pipeline:
            return max(self._pipeline(cuts))
        computing, steps, launches = self._computing(cuts)
        feeding, joining = self._feeding(cuts), self._joining(cuts)
        one_step = computing / max(1, steps * self._busiest_share(cuts))
        command = self._command_seconds()
        return max(
            feeding.exposed + computing + joining.exposed,
            feeding.seconds + one_step + joining.exposed,
            feeding.exposed + one_step + joining.seconds,
            command * (launches + feeding.commands) + max(one_step + joining.exposed, command * joining.commands),
        )

    def rank(self, cuts: Cuts) -> float:
        """By this, cuts are compared. Among several devices, finer ones overlap less than `seconds` hopes for, since
        the host waits between the commands of an exchange. So the commands count once more.
        """
        if self._devices == 1:
            return self.seconds(cuts)
        if self._is_pipeline:
            devices, host = self._pipeline(cuts)
            return max(devices, host) + host / 2
        commands = self._computing(cuts)[2] + self._feeding(cuts).commands + self._joining(cuts).commands
        return self.seconds(cuts) + commands * self._command_seconds()

    @property
    def _devices(self) -> int:
        return min(len(self.team), math.prod(map(len, self.cells)))

    @property
    def _slowest(self) -> Target:
        precision = self.call.steps[0].precision
        return min(self.team, key=lambda target: target.model.rate(precision))

    @property
    def _is_pipeline(self) -> bool:
        step = self.call.steps[0]
        return self._devices > 1 and step.kind.pattern.is_pipeline and step.inputs[0] not in self.travelling

    def _pipeline(self, cuts: Cuts) -> tuple[float, float]:
        """The devices' seconds and the host's, if each chain passes along the cells on a triangle's diagonal.

        The first chain takes its whole path. Each further one adds the time of one device, or of its link.
        """
        step, passes, chains = self.call.steps[0], len(self.call.steps), len(cuts.n)
        own, *_, updates = Blocks.of(step, cuts.largest).census
        diagonal, updating = (tally.steps * self._slowest.seconds(tally.work) / chains for tally in (own, updates))
        is_striped = step.kind.pattern.along_anchor(step, cuts, self.seams) != cuts
        passage = self._through_stripes(cuts) if is_striped else self._through_squares(cuts)
        command, hop_bytes = self._command_seconds(), passage.share_of_c * step.c.nbytes / chains
        hop = self._exchange_seconds(hop_bytes, 1) + self._lag(hop_bytes) + 3 * command
        first = self._feeding(cuts).exposed + diagonal + passage.exposed * updating + passage.hops * hop
        further = max((diagonal + updating) / min(len(self.cells.m), self._devices), passage.received * hop)
        host = chains * passage.commands * command + own.steps * hardware.launching_seconds(own.work)
        return passes * (first + (chains - 1) * further), passes * host

    def _through_stripes(self, cuts: Cuts) -> _Passage:
        """All that is left of C goes from stripe to stripe, and nothing overlaps."""
        cells = len(self.cells.m)
        return _Passage(1, cells - 1, 0.5, cells / self._devices, _COMMANDS_PER_BLOCK * len(cuts.m))

    def _through_squares(self, cuts: Cuts) -> _Passage:
        """A cell's first step waits only for the last block of the cell before, so more blocks expose less."""
        blocks, cells = len(cuts.m), len(self.cells.m)
        parts, updates = blocks / cells, blocks * (blocks - 1) / 2
        within, between = blocks * (parts - 1) / 2, (cells - 1) * parts * (parts + 1) / 2
        packs = updates / 2 if sum(cuts.n) >= _PACKED_COLUMNS else 0
        return _Passage(
            exposed=(within + between) / max(1, updates),
            hops=_HOPS_PER_CELL * (cells - 1),
            share_of_c=1 / blocks,
            received=blocks / min(len(self.seams.m), len(self.seams.k)),
            commands=_COMMANDS_PER_BLOCK * blocks + updates + packs,
        )

    def _command_seconds(self) -> float:
        stays = all(self.matrices[view.matrix].stays_on_devices for view in self.travelling)
        is_lone = stays and not self.has_threads and hardware.shares_one_thread([target.model for target in self.team])
        return hardware.LONE_DISPATCH_SECONDS if is_lone else hardware.DISPATCH_SECONDS

    def _busiest_share(self, cuts: Cuts) -> float:
        step = self.call.steps[0]
        return step.kind.pattern.busiest_share(step, self.cells, cuts, self._devices)

    def _computing(self, cuts: Cuts) -> tuple[float, float, float]:
        """The busiest device's seconds, the steps of all, and their commands, which include packing."""
        parts = [Blocks.of(step, cuts.largest) for step in self.call.steps]
        work, slowest = parts[0].work, self._slowest
        seconds = sum(tally.steps * slowest.seconds(tally.work) for part in parts for tally in part.census)
        steps = sum(part.steps for part in parts) * math.prod(map(len, cuts)) / math.prod(parts[0].counts)
        packs = 0.0
        if packed := packed_factors(NATIVE.typical_footprint(work.precision), work):
            packs = steps / work.uses * (1 if work.one_factor else 2)
            seconds += packs * hardware.memory_seconds(slowest.model, sum(packed)) if self._devices > 1 else 0
        return seconds * self._busiest_share(cuts), steps, steps + packs

    def _feeding(self, cuts: Cuts) -> _Phase:
        step, lead, total = self.call.steps[0], self.team[0], _Phase()
        for view, axes in step.kind.pattern.operand_axes(step):
            from_host = is_copied(view, self.matrices, lead)
            if view in self.travelling and (from_host or (self._devices > 1 and view is not step.c)):
                blocks, cells = (math.prod(len(each[axis]) for axis in axes) for each in (cuts, self.cells))
                nbytes = view.nbytes / min(cells, self._devices)
                seconds = self._exchange_seconds(nbytes, blocks / cells)
                if from_host:
                    seconds = max(seconds, hardware.staging_seconds(self.machine.host_copy_gb_s, view.nbytes))
                exposed = seconds * cells / blocks + self._lag(view.nbytes / blocks)
                commands = blocks * max(2, self._devices / cells)
                total = _Phase(total.seconds + seconds, total.exposed + exposed, total.commands + commands)
        return total

    def parts_to_join(self, cuts: Cuts) -> int:
        """Into how many bands of rows C is best cut for its joins, if the products leave it whole."""

        def seconds(parts: int) -> float:
            joining = self._joining_in(cuts, parts)
            return joining.exposed + joining.commands * self._command_seconds()

        is_whole = len(cuts.m) == len(cuts.n) == 1 and len(self.cells.k) > 1
        return min(range(1, min(len(self.cells.k), cuts.m[0]) + 1), key=seconds) if is_whole else 1

    def _joining(self, cuts: Cuts) -> _Phase:
        parts = self.parts_to_join(cuts)
        joining = self._joining_in(cuts, parts)
        return joining if parts == 1 else joining._replace(exposed=max(joining.seconds, joining.exposed))

    def _joining_in(self, cuts: Cuts, parts: int) -> _Phase:
        """Each block of C has its own device, which receives a sum from each other cell along K."""
        others, c = len(self.cells.k) - 1, self.call.steps[0].c
        if not others:
            return _Phase()
        is_full, rows = c.structure == "general", len(cuts.m) * parts
        block = cuts.largest[0] * cuts.largest[1] * c.dtype.itemsize / (parts if is_full else parts**2)
        blocks = rows * len(cuts.n) if is_full else rows * (rows + 1) // 2
        one = self._exchange_seconds(block, 1)
        rounds = math.ceil(blocks / self._devices)
        sent = blocks * others / self._devices
        return _Phase(max(others * rounds, sent) * one, others * one + self._lag(block), 3 * others * blocks)

    def _exchange_seconds(self, nbytes: float, tiles: float) -> float:
        narrowest = min((target.model for target in self.team), key=lambda model: model.link_gb_s)
        return hardware.exchange_seconds(self.machine, narrowest, nbytes, tiles)

    def _lag(self, nbytes: float) -> float:
        """A receiver starts when the sender has passed on one chunk."""
        chunk = hardware.exchange_chunk_bytes(direct=False)
        return 0.0 if self.machine.peer_gb_s else self._exchange_seconds(min(nbytes, chunk), 0)
