"""A guess at the duration of a stack of products. Its members share nothing, so it is a plain pipeline."""

import math
from collections.abc import Mapping, Sequence

from blasgraph.decompose.calls import Call
from blasgraph.decompose.kinds import BATCH, GEMM, factor_uses, first_member
from blasgraph.decompose.program import Layout
from blasgraph.decompose.step import Shape
from blasgraph.scheduler.machines.machine import Machine
from blasgraph.scheduler.planning import cost
from blasgraph.scheduler.planning.blocks import block_counts
from blasgraph.scheduler.planning.estimate import TEAMWORK_SECONDS
from blasgraph.scheduler.planning.targets import Target, is_copied

_COMMANDS_IN_STEP = 4
_UNPACKED_SLOWNESS_OF_CPUS = 4
"""Several members in one launch are not packed, which a CPU's kernels need for their full rate."""


def estimate_stack_seconds(
    call: Call, tile: Shape, team: Sequence[Target], matrices: Mapping[str, Layout], machine: Machine
) -> float:
    """The slowest stage, and one step's way through all the stages, which nothing overlaps."""
    (step,) = call.steps
    assert step.stack
    member, lead, members = first_member(step), team[0], step.stack.members
    (m, n, k), blocks = member.shape, block_counts(member, tile)
    if math.prod(blocks) == 1 and (together := min(members, tile[0] // m)) > 1:
        steps = chains = -(-members // together)
        one_step = lead.step_seconds(BATCH, (together * m, n, k), step.dtype)
        one_step *= _UNPACKED_SLOWNESS_OF_CPUS if lead.model.shares_host_memory else 1
    else:
        steps, chains = members * math.prod(blocks), members * blocks[0] * blocks[1]
        one_step = lead.step_seconds(
            GEMM, (min(m, tile[0]), min(n, tile[1]), min(k, tile[2])), step.dtype, factor_uses(*blocks[:2])
        )
    rates = [target.model.rate(step.dtype) for target in team]
    share = math.ceil(chains * rates[0] / sum(rates)) / chains

    copied = [view for view in (*step.inputs, step.c) if is_copied(view, matrices, lead)]
    nbytes = sum(view.rect.size for view in copied) * step.dtype.itemsize
    staged = sum(view.rect.size for view in copied if cost.is_staged(matrices[view.matrix], lead.model))
    link = cost.link_seconds(lead.model, share * nbytes, share * steps * len(copied))
    staging = cost.staging_seconds(machine.host_copy_gb_s, staged * step.dtype.itemsize, steps * bool(staged))
    stages = share * steps * one_step, link, staging, steps * _COMMANDS_IN_STEP * cost.DISPATCH_SECONDS
    return max(stages) + (sum(stages) - max(stages)) / (share * steps) + (len(team) - 1) * TEAMWORK_SECONDS
