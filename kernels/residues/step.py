"""The products of one step, by residues."""

from functools import partial

from blasgraph.kernels.build.block import Block, Packed
from blasgraph.kernels.build.launch import Launch, Memory, Number, Report
from blasgraph.kernels.factor.triangular import as_lower, rows_of, solve_by_halves
from blasgraph.kernels.residues.family import Factor, ResidueFamily
from blasgraph.kernels.residues.layout import halving_cut


class ResidueKernels(ResidueFamily):
    """The `ArithmeticKernels` of residues."""

    family = "residue"

    def multiplier(self, levels: int, accepted: Report | None, precise: bool) -> "ResidueStep":
        assert accepted
        return ResidueStep(self, levels, accepted, precise)


class ResidueStep:
    """A `Multiplier` that serves one step, and counts in `report` what the guard accepts of it.

    A trsm, trmm, potrf or getrf is halved `halvings` times. The products between the halves go by residues, and
    the parts that remain go to the native kernels.
    """

    def __init__(self, family: ResidueFamily, halvings: int, report: Report, precise: bool = False) -> None:
        self._family, self._halvings, self._report, self._precise = family, halvings, report, precise
        self._native = family.native.precise if precise else family.native

    def multiply(
        self, alpha: Number, a: Block | Packed, b: Block | Packed, beta: Number, c: Block, scratch: Memory | None
    ) -> list[Launch]:
        assert isinstance(a, Packed)
        assert isinstance(b, Packed)
        assert a.source
        assert b.source
        assert scratch is not None
        left = Factor(a.source, a.buffer, self._family.footprint.factor("left", c.rows, a.depth))
        right = Factor(b.source.transposed(), b.buffer, self._family.footprint.factor("right", c.cols, b.depth))
        return self._family.multiply_factors(alpha, left, right, beta, c, scratch, self._report)

    def trsm(self, alpha: Number, a: Block, b: Block, scratch: Memory | None) -> list[Launch]:
        return self._trsm(self._halvings, alpha, *as_lower(a, b), scratch)

    def trmm(self, alpha: Number, a: Block, b: Block, c: Block, scratch: Memory | None) -> list[Launch]:
        return self._trmm(self._halvings, alpha, *as_lower(a, b), as_lower(a, c)[1], scratch)

    def potrf(self, a: Block, scratch: Memory | None, pivots: Report) -> list[Launch]:
        return self._native.potrf(a, scratch, pivots, [self.update] * self._halvings)

    def getrf(self, a: Block, pivots: Block, rows_before: int, scratch: Memory, zeros: Report | None) -> list[Launch]:
        return self._native.getrf(a, pivots, rows_before, scratch, zeros, [self.update] * self._halvings)

    def _trsm(self, halvings: int, alpha: Number, a: Block, b: Block, scratch: Memory | None) -> list[Launch]:
        if not halvings or b.rows < 2:
            return self._native.trsm(alpha, a, b, scratch)
        solve = partial(self._trsm, halvings - 1)
        return solve_by_halves(solve, self.update, halving_cut(a.rows), alpha, a, b, scratch)

    def _trmm(self, halvings: int, alpha: Number, a: Block, b: Block, c: Block, scratch: Memory | None) -> list[Launch]:
        # C2 = alpha A22 B2;   C2 += alpha A21 B1;   C1 = alpha A11 B1.   In this order, C may be B.
        if not halvings or b.rows < 2:
            return self._native.trmm(alpha, a, b, c, scratch)
        (a11, a21, a22), (b1, b2), (c1, c2) = a.quarters(halving_cut(a.rows)), _halves(b), _halves(c)
        return [
            *self._trmm(halvings - 1, alpha, a22, b2, c2, scratch),
            *self.update(alpha, a21, b1, 1, c2, scratch),
            *self._trmm(halvings - 1, alpha, a11, b1, c1, scratch),
        ]

    def update(self, alpha: Number, a: Block, b: Block, beta: Number, c: Block, scratch: Memory | None) -> list[Launch]:
        """c = alpha a b + beta c, with the factors' residues in scratch memory too."""
        assert scratch is not None
        if not c.row_major:  # the kernels store along rows
            a, b, c = b.transposed(), a.transposed(), c.transposed()
        layouts = self._family.footprint.update(c.rows, c.cols, a.cols, triangle=c.structure != "general")
        left, right = Factor(a, scratch, layouts[0]), Factor(b.transposed(), scratch, layouts[1])
        assert right.layout.end <= scratch.size, "scratch is for another step"
        packing = self._family.prepare(left, self._precise)
        if self._family.footprint.sides_alike and right.source._replace(conjugated=a.conjugated) == a:
            right = left  # only real sides are alike, so a conjugate makes no difference
        else:
            packing += self._family.prepare(right, self._precise)
        return packing + self._family.multiply_factors(alpha, left, right, beta, c, scratch, self._report)


def _halves(b: Block) -> tuple[Block, Block]:
    cut = halving_cut(b.rows)
    return rows_of(b, 0, cut), rows_of(b, cut, b.rows)
