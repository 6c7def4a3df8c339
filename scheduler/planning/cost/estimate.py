"""A closed-form estimate of a call's duration. It only has to rank tiles and teams as the simulator would.

A call is a pipeline of resources: the host enqueues commands and stages tiles, links and exchanges carry them, and
devices compute. Each resource has a method here, which gives the call's time if that resource sets the pace: its own
work, and what that cannot overlap. The slowest one counts.

The weights are fitted to the simulator. For each term, test_estimate.py has a call that is planned worse without it.
"""

import math

from blasgraph.scheduler.machines.machine import Machine
from blasgraph.scheduler.planning.cost import hardware
from blasgraph.scheduler.planning.cost.load import Load
from blasgraph.scheduler.planning.cost.targets import Target

WAKING_SECONDS = 300e-6
"""The time to wake the threads of one more device."""

_DISPATCH_NEVER_HIDDEN, _POLLING_NEVER_HIDDEN = 0.1, 0.6
"""This share of the time to enqueue delays the call whichever resource is slowest. It is larger where one thread serves
several devices, since each command then waits behind those of the others."""


class Estimate:
    def __init__(self, load: Load, machine: Machine, calls: int, has_threads: bool) -> None:
        """For one of a job's `calls`. A job `has_threads` if it copies much of the host's arrays, in any call."""
        self._load, self._machine, self._calls, self._lead = load, machine, calls, load.team[0]
        self._traffic = load.traffic(load.share)
        flows = load.flows() if len(load.team) > 1 else []
        self._flows = [flow for flow in flows if flow.readers > 1]
        self._packs = sum(flow.blocks * flow.readers for flow in flows) if self._flows else 0

        alone = sum(tally.steps * self._lead.seconds(tally.work) for tally in load.census)
        self._one_step = alone / load.steps
        self._computing = alone * load.busiest_share() + self._packing_seconds()
        self._copying, self._staging = self._copying_seconds(), self._staging_seconds()
        self._receiving, self._first_exchange = self._receiving_seconds()
        self._is_lone = not has_threads and self._needs_no_threads()
        self._enqueueing = self._enqueueing_seconds()
        self._last_download = hardware.link_seconds(self._lead.model, min(self._traffic.downloaded, load.c_tile_bytes))
        self._launching = self._launching_seconds()

    def seconds(self) -> float:
        resources = self.processors, self.critical_path, self.links, self.exchanges, self.host_copy, self.dispatch
        return max(resource() for resource in resources) + self.start_and_end()

    def processors(self) -> float:
        """The busiest device's kernels, and its waits for the first tiles and the last."""
        load, traffic, model = self._load, self._traffic, self._lead.model
        feeding = max(self._copying, self._staging)
        first_tiles = feeding * min(1.0, 2 * load.tile_bytes / max(1.0, traffic.uploaded))
        # The first tiles to arrive feed too few steps to keep the device busy, until a square of C is under way. If
        # the factors stream, they sweep a whole block of C from the start, so there is no such ramp.
        ramp = 0.0 if traffic.streams else min(feeding, self._computing) / math.sqrt(max(1, load.dealt[0]))
        waits = max(first_tiles, ramp, self._first_exchange) + self._last_download
        if model.shares_host_memory:  # a copy takes one of the cores, even if it overlaps a step
            other_way = min(traffic.uploaded, traffic.downloaded)
            copies = self._copying + hardware.link_seconds(model, other_way, traffic.carried / load.tile_bytes)
            waits += (copies + self._receiving - waits) / model.compute_units
        return self._computing + waits

    def critical_path(self) -> float:
        """The steps that wait for each other on several devices, and the tiles that travel between them."""
        load = self._load
        if len(load.team) == 1:
            return 0.0
        path = sum(tally.critical * self._lead.seconds(tally.work) for tally in load.census if tally.critical)
        hops = load.pattern.hops * load.step.shape[2] / max(1, load.blocks.work.shape[2])
        path += hops * hardware.exchange_seconds(self._machine, self._lead.model, load.c_tile_bytes)
        idle = 1 - 1 / len(load.team) if self._is_lone else 1.0
        return max(path, self._computing + idle * path / 2)  # the team is short of work at its start and its end

    def links(self) -> float:
        """Uploads or downloads, and then the steps that the last of them feed."""
        last_steps = min(3, self._load.steps) * self._one_step
        return self._copying + last_steps + self._last_download if self._traffic.carried else 0.0

    def exchanges(self) -> float:
        """Receiving tiles from other devices. A relay shares the links with the uploads."""
        relayed = 0.0 if self._machine.peer_gb_s else self._copying
        return self._receiving + relayed + self._first_exchange + self._one_step

    def host_copy(self) -> float:
        """Staging ordinary arrays."""
        return self._staging + self._launching + self._one_step

    def dispatch(self) -> float:
        """Python, which enqueues for one device at a time."""
        # In a chain of resident calls, the host enqueues the next call while this one's last steps run. So the job
        # waits for such steps only once, at its end.
        last_step = self._one_step / self._calls if self._flows else self._one_step
        return self._enqueueing + self._launching + last_step + self._last_download

    def start_and_end(self) -> float:
        """What overlaps nothing."""
        load, devices = self._load, len(self._load.team)
        waking = WAKING_SECONDS * max(0, devices - max([1, *(flow.holders for flow in self._flows)]))
        takes_turns = self._is_lone and load.pattern.hops  # its leaves follow each other anyway
        late_starts = 0.0 if takes_turns else (devices - 1) * hardware.launching_seconds(load.blocks.work)
        gathered = load.gathered_bytes()
        gathering = hardware.exchange_seconds(self._machine, self._lead.model, gathered) if gathered else 0.0
        never_hidden = _POLLING_NEVER_HIDDEN if self._is_lone and devices > 1 else _DISPATCH_NEVER_HIDDEN
        return waking + late_starts + gathering + never_hidden * self._enqueueing

    def _packing_seconds(self) -> float:
        """Each device packs all that it reads, so long thin shares cost more."""
        packed = sum(flow.nbytes * flow.readers for flow in self._flows) / len(self._load.team)
        return hardware.memory_seconds(self._lead.model, 2 * packed) if packed else 0.0

    def _copying_seconds(self) -> float:
        """On the lead's link, on the narrowest one that has work, or on all of them together."""
        load, traffic = self._load, self._traffic

        def on_link(target: Target, carried: float) -> float:
            return hardware.link_seconds(target.model, carried, carried / load.tile_bytes)

        seconds = on_link(self._lead, traffic.carried)
        working = ((target, count) for target, count in zip(load.team, load.dealt, strict=True) if count)
        narrowest, chains = min(working, key=lambda pair: pair[0].model.link_gb_s)
        if narrowest.model.link_gb_s < self._lead.model.link_gb_s:
            seconds = max(seconds, on_link(narrowest, load.traffic(chains / load.chains).carried))
        return max(
            seconds, hardware.all_links_seconds(self._machine, (traffic.uploaded + traffic.downloaded) / load.share)
        )

    def _staging_seconds(self) -> float:
        staged = self._traffic.staged
        return hardware.staging_seconds(self._machine.host_copy_gb_s, staged, staged / self._load.tile_bytes)

    def _receiving_seconds(self) -> tuple[float, float]:
        """For which the busiest device receives, and for which it waits before it can compute."""
        load, machine, flows, devices = self._load, self._machine, self._flows, len(self._load.team)
        if not flows:
            return 0.0, 0.0
        received = sum(flow.nbytes * (flow.readers - 1) for flow in flows) / devices
        tiles = sum(flow.blocks * flow.parts * (flow.readers - 1) for flow in flows) / devices
        seconds = max(hardware.exchange_seconds(machine, target.model, received, tiles) for target in load.team)
        if machine.peer_gb_s is None:
            seconds = max(
                seconds, hardware.all_links_seconds(machine, sum(flow.nbytes * flow.readers for flow in flows))
            )
        first = seconds * min(1.0, sum(flow.awaited for flow in flows) / received)
        first = max(0.0, first - load.local_share(flows) * self._computing)
        if self._calls > 1 and load.blocks.counts[2] > 1:  # sums can start on what the last call finished first
            first /= max(1, load.dealt[0])
        uneven = max(1.0, load.share * devices)  # a device with more tiles needs more factors
        return seconds * uneven, first

    def _needs_no_threads(self) -> bool:
        copied = (self._traffic.uploaded + self._traffic.downloaded) / self._load.share
        models = [target.model for target in self._load.team]
        return hardware.shares_one_thread(models, copied, sum(flow.nbytes for flow in self._flows))

    def _enqueueing_seconds(self) -> float:
        load, traffic, is_lone = self._load, self._traffic, self._is_lone
        copied = load.pattern.commands_per_upload * traffic.uploaded + traffic.downloaded
        copies = copied / load.share / load.tile_bytes
        exchanges = sum(flow.blocks * flow.parts * flow.readers for flow in self._flows)  # one sends, the rest receive
        each = hardware.LONE_DISPATCH_SECONDS if is_lone else hardware.DISPATCH_SECONDS
        for_mailboxes = hardware.DIRECT_DISPATCH_SECONDS if is_lone and self._machine.peer_gb_s else 0.0
        return each * (load.steps + copies + exchanges + self._packs) + for_mailboxes * exchanges

    def _launching_seconds(self) -> float:
        """The host's time for leaves. Those of the last step are launched while it runs."""
        own, *others = self._load.blocks.census
        seconds = hardware.launching_seconds(own.work) * (self._load.blocks.own_steps - 1)
        if len(self._load.team) > 1:  # on one device, the other kinds' launches hide behind its products
            seconds += sum(tally.steps * hardware.launching_seconds(tally.work) for tally in others)
        return seconds
