"""The launchers of divide and conquer: its smallest blocks, and its merges."""

from functools import cache

from blasgraph.kernels.build.block import Block
from blasgraph.kernels.build.integers import ceil_div
from blasgraph.kernels.build.launch import Launch
from blasgraph.kernels.build.programs import Compiler

_ITEMS_FOR_A_ROOT = 32
"""With one, a GPU would mostly wait for its divisions. With many more, it would mostly add up their sums."""

_GROUP_ROWS = 8


class Secular:
    def __init__(self, compiler: Compiler, items: int) -> None:
        few, passes = min(items, _ITEMS_FOR_A_ROOT), ("find_roots", "find_weights", "find_norms")
        self._passes = [compiler.kernel("secular.cl", name, few, {"ITEMS": few}) for name in passes]
        defines = {"ITEMS": items, "GROUP_ROWS": _GROUP_ROWS}
        self._vectors = compiler.kernel("merge_vectors.cl", "merge_vectors", items, defines)
        self._ql = cache(lambda width: compiler.kernel("ql.cl", "solve_blocks", 1, {"ITEMS": 1, "WIDTH": width}))

    def blocks(self, diagonals: Block, c: Block, spectra: Block, width: int) -> list[Launch]:
        """Solves each block of `width` rows by itself. ql.cl explains the three matrices."""
        operands = tuple(each for block in (diagonals, c, spectra) for each in (block.buffer, block.argument()))
        return [Launch(self._ql(width), (ceil_div(c.rows, width), 1), operands)]

    def solve(self, poles: Block, roots: Block, width: int) -> list[Launch]:
        """Fills the table of roots, for merges of `width` rows each."""
        arguments = poles.buffer, poles.argument(), roots.buffer, roots.argument(), width
        return [Launch(kernel, (poles.rows, 1), arguments) for kernel in self._passes]

    def vectors(self, rows: Block, cols: Block, c: Block, top: int, left: int, width: int) -> list[Launch]:
        """The block at (`top`, `left`) of the merges' eigenvectors."""
        operands = rows.buffer, rows.argument(), cols.buffer, cols.argument(), c.buffer, c.argument()
        return [Launch(self._vectors, (ceil_div(c.rows, _GROUP_ROWS), 1), (*operands, top, left, width))]
