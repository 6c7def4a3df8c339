"""The launcher of Householder's leaves: narrow panels at their full height, which are factored column by column."""

from blasgraph.kernels.build.block import Block
from blasgraph.kernels.build.counters import Counters
from blasgraph.kernels.build.device_traits import compute_capability
from blasgraph.kernels.build.integers import bits_for
from blasgraph.kernels.build.launch import Launch, Memory
from blasgraph.kernels.build.programs import Compiler, Kernel
from blasgraph.kernels.factor.householder_shapes import HouseholderShapes, count_groups
from blasgraph.kernels.factor.meetings import PATIENCE, groups_can_meet


class HouseholderLeaves:
    patience = PATIENCE

    def __init__(self, compiler: Compiler, shapes: HouseholderShapes) -> None:
        self._compiler, self._shapes, footprint = compiler, shapes, shapes.footprint
        self._passes = self._kernel("passes", shapes.run_rows)
        can_meet = groups_can_meet(compiler.device, footprint.recipe)
        self._meetings = {run: self._kernel("meeting", run) for run in shapes.held_runs if can_meet}
        self._mail = Counters(1, shapes.mail_bytes(footprint.compute_units) // 4)

    def factor(self, v: Block, r: Block, t: Block, scratch: Memory) -> list[Launch]:
        """It writes all of V, and the upper triangles of R and T."""
        operands = v.buffer, v.argument(), r.buffer, r.argument(), t.buffer, t.argument(), scratch
        headroom = bits_for(v.rows) // 2
        if self._meetings and (run := self._shapes.held_run(v.rows)):
            groups = count_groups(v.rows, share := self._shapes.teams * run)
            arguments = *operands, groups, share, headroom, self._mail, self.patience
            return [Launch(self._meetings[run], (groups, 1), arguments)]
        share = self._shapes.share(v.rows)
        groups = count_groups(v.rows, share)
        passes = [(-1, v.cols)] if groups == 1 else [(k, k + 1) for k in range(-1, v.cols)]
        return [Launch(self._passes, (groups, 1), (*operands, groups, share, headroom, *each)) for each in passes]

    def _kernel(self, name: str, run_rows: int) -> Kernel:
        shapes, compiler = self._shapes, self._compiler
        items = shapes.lanes * shapes.teams
        defines = {"ITEMS": items, "LANES": shapes.lanes, "WIDTH": shapes.leaf, "RUN_ROWS": run_rows}
        defines |= {"NOTES_AT_ONCE": shapes.notes_at_once, "PORTABLE": int(compute_capability(compiler.device) is None)}
        return compiler.kernel(f"householder_{name}.cl", name, items, defines)
