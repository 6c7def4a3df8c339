"""What a tile makes of a call: its blocks, chains and steps, counted without splitting the whole call.

A tile is the (m, n, k) shape of a full-sized step. A chain is the steps that write one tile of C, or for a triangular
routine one stripe of columns. A chain's steps run in order on one device, so chains are what devices share out.
"""

from blasgraph.decompose.calls import Call
from blasgraph.decompose.cuts import Cuts, cut
from blasgraph.decompose.step import Shape, Step


def cuts_for(step: Step, tile: Shape) -> Cuts:
    return Cuts(*(cut(length, size) for length, size in zip(step.shape, tile, strict=True)))


def block_counts(step: Step, tile: Shape) -> Shape:
    m, n, k = (max(1, -(-length // size)) for length, size in zip(step.shape, tile, strict=True))
    return m, n, k


def count_chains(step: Step, tile: Shape) -> int:
    m, n, _ = block_counts(step, tile)
    if step.kind.striped:
        return n
    return m * n if step.c.structure == "general" else m * (m + 1) // 2


def count_steps(call: Call, tile: Shape) -> int:
    total = 0
    for step in call.steps:
        m, _, k = block_counts(step, tile)
        total += count_chains(step, tile) * step.kind.chain_length(m, k)
    return total


def count_passes(call: Call) -> int:
    """How many of its whole steps read the factors: two in a syr2k. The step that mirrors a triangle reads none."""
    return sum(step.kind == call.steps[0].kind for step in call.steps)


def count_pieces(step: Step, tile: Shape, by_depth: bool) -> int:
    """How many parts of the work can go to different devices."""
    return block_counts(step, tile)[2] if by_depth else count_chains(step, tile)


def spreads_depth(call: Call, tile: Shape, devices: int) -> bool:
    """Whether the devices share out K, each summing a part of it, because C has fewer tiles than there are devices."""
    step = call.steps[0]
    if not step.kind.multiplies or any(factor.structure != "general" for factor in step.inputs):
        return False
    chains, slices = count_chains(step, tile), block_counts(step, tile)[2]
    return chains < devices and slices > chains


def largest_steps(call: Call, tile: Shape) -> list[Step]:
    """The steps of the call's first few tiles. Every kind of step that the call has is among them, at its full size."""
    samples: list[Step] = []
    for step in call.steps:
        tiles = 3 if step.kind.factorises else 2  # a Cholesky of two tiles a side has no GEMM
        corner = Cuts(*(cut(min(length, tiles * size), size) for length, size in zip(step.shape, tile, strict=True)))
        samples += step.split(corner)
    return samples
