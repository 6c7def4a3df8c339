"""What a call asks of a team of devices if it is cut by some tile: steps, commands and bytes, but no seconds."""

import math
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

from blasgraph.decompose.calls import Call
from blasgraph.decompose.cuts import Shape
from blasgraph.decompose.patterns.grids import Slices
from blasgraph.decompose.patterns.pattern import Parts
from blasgraph.decompose.program import Layout, Share, elements_by_device
from blasgraph.decompose.rect import Rect
from blasgraph.decompose.view import View
from blasgraph.scheduler.planning.cost.blocks import Blocks, count_dealt, even_size
from blasgraph.scheduler.planning.cost.hardware import is_staged
from blasgraph.scheduler.planning.cost.targets import Target, is_copied, moves_through_host, team_rates


class Traffic(NamedTuple):
    """Bytes between the host and one device."""

    uploaded: float = 0
    downloaded: float = 0
    staged: float = 0
    """What the host copies through pinned memory, for the whole team."""
    streams: bool = False
    """The inputs are too large for the device, so that some are uploaded more than once."""

    @property
    def carried(self) -> float:
        """In the link's busier direction."""
        return max(self.uploaded, self.downloaded)


class Flow(NamedTuple):
    """A matrix that lies in equal shares on the devices, and whose blocks several of them read."""

    nbytes: float
    blocks: float
    readers: float
    parts: float = 1
    """A block that straddles the tiles in which the matrix lies comes in so many."""
    awaited: float = 0
    """The bytes that must arrive before a device's first step."""
    holders: int = 1
    """The devices that have parts of it. They take part in the job even if they get no steps."""


class Load:
    """The team's first device, its lead, is its fastest."""

    def __init__(self, call: Call, tile: Shape, team: Sequence[Target], matrices: Mapping[str, Layout]) -> None:
        self.call, self.step, self.team, self._matrices = call, call.steps[0], team, matrices
        parts = [Blocks.of(step, tile) for step in call.steps]
        self.blocks, self.steps = parts[0], sum(part.steps for part in parts)
        self.census = [tally for part in parts for tally in part.census]
        self.pattern = Slices() if self.blocks.shares_depth(len(team)) else self.step.kind.pattern
        self.chains = self.pattern.chains(self.step, self.blocks.counts)
        self._rates = team_rates(team, self.blocks.work)
        self.dealt = count_dealt(self.chains, self._rates)
        self.share = max(1, self.dealt[0]) / self.chains
        """The lead's part of the work."""
        block, self._itemsize = self.blocks.work.shape, self.blocks.work.precision.itemsize
        self.c_tile_bytes = self._itemsize * block[0] * block[1]
        self.tile_bytes = self._itemsize * self.step.kind.pattern.largest_tile(self.step, block)

    def busiest_share(self) -> float:
        """The busiest device's time, as a share of the time that the lead would take alone."""
        rates, (down, across, _) = self._rates, self.blocks.counts
        counts, share_of_one = self.dealt, 1 / self.chains
        is_product = len(rates) > 1 and self.pattern.multiplies
        if is_product and not moves_through_host(self.call, self._matrices, self.team[0]):
            # With resident factors a device has so few tiles that their sizes matter, and it may get only full ones.
            # A triangle is counted in half tiles, since those on its diagonal are halves.
            fewest = 1 if self.step.c.structure == "general" else 2
            quotas = (math.ceil(down * across * rate / sum(rates) - 0.05) for rate in rates)
            counts = [quota and max(quota, fewest) for quota in quotas]
            share_of_one = self.c_tile_bytes / self.step.c.nbytes
        return share_of_one * max(count * rates[0] / rate for count, rate in zip(counts, rates, strict=True))

    def traffic(self, share: float) -> Traffic:
        """That of a device with this share of the work."""
        step, lead, matrices = self.step, self.team[0], self._matrices
        fractions = [*self.pattern.fractions_read(step, share), share]
        wanted = dict(zip(step.reads, fractions, strict=False))
        for later in self.call.steps[1:]:  # syr2k reads each factor a second time, the other way round
            wanted |= zip(later.inputs, fractions if later.kind == step.kind else [share], strict=False)
        inputs = {view[:2]: self._as_uploaded(view) for view in wanted if self._is_uploaded(view)}
        outputs = [view for view in step.outputs if is_copied(view, matrices, lead)]
        uploaded = sum(
            self._moved_bytes(view) * min(1.0, sum(part for other, part in wanted.items() if other[:2] == key))
            for key, view in inputs.items()
        )
        if streams := sum(self._moved_bytes(view) * part for view, part in wanted.items()) > lead.budget:
            # With a square block of C in half the budget, each uploaded element serves one flop for each of its rows.
            side = math.sqrt(lead.budget / self._itemsize / 2)
            itemsize = max((view.dtype.itemsize for view in inputs.values()), default=self._itemsize)
            uploaded = max(uploaded, share * step.flops * itemsize / side)
        if outputs and step.c.structure != "general" and not step.c_in and matrices[step.c.matrix].location == "pinned":
            uploaded += share * self._itemsize * step.shape[0] * self.blocks.work.shape[0]  # to keep the other triangle
        staged = [view for view in (*inputs.values(), *outputs) if is_staged(matrices[view.matrix], lead.model)]
        downloaded = share * sum(map(self._moved_bytes, outputs))
        return Traffic(uploaded, downloaded, sum(map(self._moved_bytes, staged)), streams)

    def flows(self) -> list[Flow]:
        """The inputs that earlier calls computed, taken to lie in tiles like this call's; and what it passes on."""
        step, devices, (m, n, k), flows = self.step, len(self.team), self.blocks.work.shape, []
        readers = self.pattern.readers(step, devices)
        for view, (rows, cols), (side, other_side) in zip(step.inputs, readers, ((m, n), (n, m)), strict=False):
            layout = self._matrices[view.matrix]
            if layout.location in ("computed", "spread", "temporary"):
                nbytes, block = len(self.call.passes) * view.nbytes, side * k * view.dtype.itemsize
                parts = 1 + k / other_side if other_side % k else 1
                # A blank matrix has no shares yet, since an earlier call of the same job computes it.
                holders = devices if layout.blank else len({share.device for share in layout.shares})
                flows.append(Flow(nbytes, nbytes / block, devices // (rows * cols), parts, block, holders))
        if receivers := self.pattern.receivers(devices):
            finished = step.c.nbytes / (1 if step.c.structure == "general" else 2)
            parts = 4 if self.pattern.has_whole_columns else 1  # a panel is half a stripe, and its pivots travel apart
            flows.append(Flow(finished, finished / self.c_tile_bytes, 1 + receivers, parts))
        return flows

    def local_share(self, flows: Sequence[Flow]) -> float:
        """The part of its arithmetic for which every device needs nothing from the others.

        Among more than two it hides little, since they receive each tile together, and so wait for each other.
        """
        if [flow.readers for flow in flows] != [2] or self.step.c.structure != "general":
            return 0.0
        return 0.5 if self.blocks.work.shape[2] <= even_size(self.step.shape[2], 2, self.team[0].model) else 0.0

    def gathered_bytes(self) -> float:
        """What a device receives before its first step if inputs do not lie in equal shares, and after its last."""
        devices = min(len(self.team), self.chains)
        readers = zip(self.step.reads, self.pattern.readers(self.step, devices), strict=False)
        lacking = {view[:2]: self._lacking(view, parts, devices) * view.dtype.itemsize for view, parts in readers}
        partial_sums = self.pattern.partial_sums(devices) * len(self.call.passes) * self.blocks.chains
        return sum(lacking.values()) + partial_sums * self.c_tile_bytes

    def _lacking(self, view: View, parts: Parts, devices: int) -> float:
        """Elements of one device's equal part. If the matrix lies on one device, that sends all the others' in turn."""
        part, layout = view.rect.size / devices, self._matrices[view.matrix]
        if not layout.shares:
            return (devices - 1) * part if layout.location == "computed" and not layout.blank else 0.0
        if devices in parts and self.chains % devices:  # unequal bands cannot lie where equal shares do
            return part
        rows, cols = parts[::-1] if view.transposed else parts
        (height, width), (top, _, left, _) = view.rect.shape, view.rect
        first = Rect(top, top + height // rows, left, left + width // cols)
        return max(0.0, part - _most_on_one_device(layout.shares, first))

    def _is_uploaded(self, view: View) -> bool:
        reaches_others = len(self.team) > 1 and self._matrices[view.matrix].location == "device"
        return reaches_others or is_copied(view, self._matrices, self.team[0])

    def _as_uploaded(self, view: View) -> View:
        return view._replace(dtype=self.team[0].uploaded_dtype(self._matrices[view.matrix], view.dtype))

    def _moved_bytes(self, view: View) -> float:
        """A triangle is half a square, but the tiles on its diagonal move whole."""
        if view.structure == "general":
            return view.nbytes
        return view.nbytes * (1 + min(1, self.blocks.work.shape[0] / view.shape[0])) / 2


@lru_cache(256)
def _most_on_one_device(shares: tuple[Share, ...], rect: Rect) -> int:
    return max(elements_by_device(shares, rect).values(), default=0)
