"""The rules of the stages of `eigh`. Only `blasgraph.linalg` calls them, with matrices that it has made to fit."""

from blasgraph.decompose import equations
from blasgraph.decompose.equations import Equations
from blasgraph.decompose.kinds.eigen import BAND, BANDING, CHASE, MERGE, QL, SECULAR, UNCHASE
from blasgraph.decompose.stacks import Stack
from blasgraph.decompose.step import Step
from blasgraph.frontend.operations.signatures import Arguments

_ROOT_COLUMNS = 6


def banded(call: Arguments) -> Equations:
    """It changes the matrix in `out`, and writes its argument."""
    assert call.out
    a = call.result(call.out.shape)
    return (Step(BANDING, (), a, a, other_outputs=(call.matrix("band"),)),)


def chased(call: Arguments) -> Equations:
    """It changes the band in `out`, and writes both its arguments."""
    reflectors, tridiagonal = call.matrix("reflectors"), call.matrix("tridiagonal")
    band = call.result((reflectors.shape[1], 3 * BAND))
    return (Step(CHASE, (), band, band, other_outputs=(reflectors, tridiagonal)),)


def unchased(call: Arguments) -> Equations:
    b = call.matrix("b")
    return (Step(UNCHASE, (call.matrix("reflectors"),), b, call.result(b.shape)),)


def block_vectors(call: Arguments, width: int) -> Equations:
    """It also writes its argument `spectra`."""
    diagonals, spectra = call.matrix("diagonals"), call.matrix("spectra")
    n = diagonals.shape[0]
    return (
        Step(QL, (diagonals,), None, call.result((n, min(n, width))), constants=(width,), other_outputs=(spectra,)),
    )


def roots(call: Arguments, width: int) -> Equations:
    poles = call.matrix("poles")
    return (Step(SECULAR, (poles,), None, call.result((poles.shape[0], _ROOT_COLUMNS)), constants=(width,)),)


def merge_vectors(call: Arguments, width: int) -> Equations:
    rows, cols = call.matrix("rows"), call.matrix("cols")
    return (Step(MERGE, (rows, cols), None, call.result((rows.shape[0], width)), constants=(0, 0, width)),)


def block_products(call: Arguments) -> Equations:
    """Each of the squares that lie one below the other in a, times the same rows of b."""
    a, b = call.matrix("a"), call.matrix("b")
    return equations.stacked_products(a, b, call.result(b.shape), Stack(a.shape[0] // a.shape[1], (False, False)))
