"""The steps of a Hermitian eigenvalue problem that are not products. Their kernels explain the matrices' formats.

BANDING   clears the first columns of a Hermitian matrix, its C, below the band. Each panel of BAND columns keeps its V,
          and their diagonal block its T. Its other output is as many rows of the band, from row BAND of C on.
CHASE     takes some columns of a band matrix, its C, to tridiagonal form. Its other outputs are the reflectors, with a
          row for each of those columns, and the two diagonals.
UNCHASE   multiplies C by those reflectors.
QL        gives the eigenvectors of small tridiagonal blocks, and their values. Its constant is the rows of a block.
SECULAR   solves the secular equations of one level of divide and conquer. Its constant is the rows of each merge.
MERGE     writes out their eigenvectors. Its constants are the first row and column of its C, and the rows of a merge.
"""

import math
from collections.abc import Iterator

from blasgraph.decompose.cuts import Cuts
from blasgraph.decompose.patterns.factorisations import Whole
from blasgraph.decompose.patterns.pattern import Pattern
from blasgraph.decompose.patterns.stripes import Sweeps
from blasgraph.decompose.step import Cost, Kind, Step, Tally, Work

BAND = 64
"""The subdiagonals of the band. More would make the products before it faster, and the chase slower."""


def _uncut(step: Step, cuts: Cuts) -> Iterator[Step]:
    yield step


def _one_step(step: Step, block: Work, m: float, n: float, k: float) -> list[Tally]:
    return [Tally(block, 1)]


def _split_stripes(step: Step, cuts: Cuts) -> Iterator[Step]:
    for _, _, c_in, c in step.output_blocks(cuts._replace(m=step.shape[:1])):
        yield step._replace(c_in=c_in, c=c)


def _split_merges(step: Step, cuts: Cuts) -> Iterator[Step]:
    (of_rows, of_columns), width = step.inputs, step.constants[-1]
    for rows, cols, _, c in step.output_blocks(cuts):
        inputs = of_rows.block(rows, (0, of_rows.shape[1])), of_columns
        yield step._replace(inputs=inputs, c=c, constants=(rows[0], cols[0], width))


def _each_tile(step: Step, block: Work, m: float, n: float, k: float) -> list[Tally]:
    return [Tally(block, m * n)]


def _banding_flops(m: int, n: int, k: int) -> int:
    return 2 * (m**3 - (m - k) ** 3)


def _thin_matrices(m: int, n: int, k: int) -> int:
    return 4 * BAND * m


def _chase_flops(m: int, n: int, k: int) -> int:
    return 6 * BAND * k * (2 * m - k)


def _unchase_flops(m: int, n: int, k: int) -> int:
    """Twice those of the reflectors, which are multiplied out into squares."""
    return 4 * n * k * (2 * m - k)


def _bricks_and_a_copy(m: int, n: int, k: int) -> int:
    return (2 * BAND) ** 2 * math.ceil(m / BAND) * math.ceil(k / BAND) + m * n


_BANDING_COST = Cost(_banding_flops, share_of_rate=(0.6, 0.6), scratch=_thin_matrices)
# Each sweep waits for two hops of the one before, which sets the chase's time on a GPU.
_CHASE_COST = Cost(_chase_flops, share_of_rate=(0.005, 0.1))
_UNCHASE_COST = Cost(_unchase_flops, share_of_rate=(0.6, 0.6), scratch=_bricks_and_a_copy)

BANDING = Kind("banding", "banded({c_in})", _uncut, Whole(), _one_step, _BANDING_COST)
CHASE = Kind("chase", "chase({c_in})", _uncut, Whole(), _one_step, _CHASE_COST)
UNCHASE = Kind("unchase", "{c_in} reflected by {0}", _split_stripes, Sweeps(), _each_tile, _UNCHASE_COST)
QL = Kind("ql", "eigenvectors({0})", _uncut, Whole(), _one_step, Cost(seconds_per_column=5e-6))
SECULAR = Kind("secular", "roots({0})", _uncut, Whole(), _one_step, Cost(seconds_per_row=2e-7))
MERGE = Kind("merge", "eigenvectors({0}, {1})", _split_merges, Pattern(), _each_tile, Cost())
