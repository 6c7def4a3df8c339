"""Each BLAS routine as whole steps, with the reference BLAS's trivial cases taken out.

Callers have folded transposition and structure into the views already. A scalar that is zero or one must be
given as that number, since it decides what is read.
"""

from blasgraph.decompose.expression import Expression, Term
from blasgraph.decompose.kinds.cholesky import POTRF
from blasgraph.decompose.kinds.householder import GEQRT
from blasgraph.decompose.kinds.lu import CHECKED_GETRF, ELIMINATE, GETRF, SWAP, SWAP_BACK
from blasgraph.decompose.kinds.pointwise import ADD_DIAGONAL, DIAGONAL, MAP, SCALE
from blasgraph.decompose.kinds.products import BATCH, product_kind
from blasgraph.decompose.kinds.reductions import REDUCE
from blasgraph.decompose.kinds.taking import CHECKED_TAKE, TAKE
from blasgraph.decompose.kinds.triangular import TRSM
from blasgraph.decompose.stacks import Stack
from blasgraph.decompose.step import Kind, Scalar, Step, Symbol
from blasgraph.decompose.view import View

Equations = tuple[Step, ...]


def product(alpha: Scalar, a: View, b: View, beta: Scalar, c: View) -> Equations:
    """C = alpha A B + beta C: GEMM; SYMM and HEMM if a factor is mirrored; GEMMT, SYRK and HERK if C is a triangle."""
    if alpha == 0 or a.shape[1] == 0:
        return rescale(beta, c)
    return _unless_empty(Step(product_kind(c), (a, b), None if beta == 0 else c, c, alpha, beta))


def stacked_products(a: View, b: View, c: View, stack: Stack) -> Equations:
    """C[s] = A[s] B[s] for each member s. If all have the same B, the tall A times B is just one product."""
    if stack.members == 1 or (stack.shared == (False, True) and not a.transposed):
        return product(1, a, b, 0, c)
    return _unless_empty(Step(BATCH, (a, b), None, c, stack=stack)) if a.rect.size else rescale(0, c)


def rank_2k(alpha: Scalar, a: View, b: View, beta: Scalar, c: View) -> Equations:
    """C = alpha A B' + alpha' B A' + beta C as two SYRKs, where ' conjugates if C is Hermitian."""
    second = alpha._replace(conjugated=True) if isinstance(alpha, Symbol) and c.structure == "hermitian" else alpha
    return product(alpha, a, flipped(b, c), beta, c) + product(second, b, flipped(a, c), 1, c)


def triangular(kind: Kind, alpha: Scalar, a: View, b: View, c: View) -> Equations:
    """C = alpha A B or C = alpha inverse(A) B. The right side is this equation transposed."""
    return rescale(0, c) if alpha == 0 else _unless_empty(Step(kind, (a,), b, c, alpha))


def cholesky(a: View, c: View) -> Equations:
    """C Cᴴ = A. Both are seen as the lower triangle of a Hermitian matrix, as C is until its turn comes."""
    return _unless_empty(Step(POTRF, (), a, c, precise=True))


def reflectors(a: View, v: View, r: View, t: View) -> Equations:
    """(I - V T Vᴴ) R = A, which is not wide."""
    return _unless_empty(Step(GEQRT, (), a, v, other_outputs=(r, t)))


def lu(a: View, c: View, pivots: View, *, refuses_singular: bool) -> Equations:
    """P A = L U, with both factors in C. P swaps row i with row pivots[i], for each i in turn."""
    kind = CHECKED_GETRF if refuses_singular else GETRF
    return _unless_empty(Step(kind, (), a, c, precise=True, other_outputs=(pivots,)))


def eliminated(a: View, b: View, c: View, pivots: View, y: View) -> Equations:
    """U X = Y has the solution of A X = B, where U is the upper triangle of C."""
    return _unless_empty(Step(ELIMINATE, (b,), a, c, precise=True, other_outputs=(pivots, y)))


def swapped(b: View, pivots: View, c: View, *, backwards: bool) -> Equations:
    """C = P B, or `backwards` C = Pᵀ B."""
    return _unless_empty(Step(SWAP_BACK if backwards else SWAP, (pivots,), b, c))


def two_solves(lower: View, upper: View, b: View, c: View) -> Equations:
    """C = inverse(upper) inverse(lower) B."""
    return triangular(TRSM, 1, lower, b, c) + triangular(TRSM, 1, upper, c, c)


def rescale(beta: Scalar, c: View) -> Equations:
    """C = beta C."""
    return () if beta == 1 else _unless_empty(Step(SCALE, (), None if beta == 0 else c, c, 0, beta))


def copy(source: View, target: View) -> Equations:
    if target.dtype.kind not in "fc":  # only floating-point numbers can be scaled
        return mapped(_itself(source), (source,), (), target)
    return _unless_empty(Step(SCALE, (source,), None, target))


def mirrored(steps: Equations, c: View) -> Equations:
    """The steps, and then one that fills the triangle that C does not store with the image of the one it does."""
    image = copy(flipped(c.general(), c), c.structured("triangular", not c.lower, unit=True))
    return tuple(step._replace(is_mirrored_later=True) for step in steps) + image


def mapped(expression: Expression, inputs: tuple[View, ...], constants: tuple[Scalar, ...], c: View) -> Equations:
    """Each element of C from the same element of the inputs. One that is a single row or column is broadcast."""
    return _unless_empty(Step(MAP, inputs, None, c, expression=expression, constants=constants))


def filled(value: Scalar, c: View) -> Equations:
    return mapped(Expression.single("astype", [Term("scalar", (0,), c.dtype)], c.dtype), (), (value,), c)


def reduced(expression: Expression, a: View, c: View, steps: tuple[int, int]) -> Equations:
    """The column C is the expression's last term over each row of A, which has some columns.

    An element's index grows by `steps` from one row to the next, and from one column to the next.
    """
    return _unless_empty(Step(REDUCE, (a,), None, c, expression=expression, numbering=(0, *steps)))


def taken(a: View, indices: View, c: View, *, are_checked: bool) -> Equations:
    """C[i] = A[indices[i]], for an int64 column. Unless that was checked before, a bad index fails the job."""
    return _unless_empty(Step(TAKE if are_checked else CHECKED_TAKE, (a, indices), None, c, constants=(0, a.shape[0])))


def add_diagonal(expression: Expression, inputs: tuple[View, ...], constants: tuple[Scalar, ...], c: View) -> Equations:
    """A map of columns and then of C's diagonal. C is seen as a triangle, so that both its axes are cut alike."""
    c = c.structured("triangular", lower=True)
    return _unless_empty(Step(ADD_DIAGONAL, inputs, c, c, expression=expression, constants=constants))


def diagonal(a: View, c: View) -> Equations:
    """A is seen as a triangle, so that both its axes are cut alike."""
    return _unless_empty(Step(DIAGONAL, (a.structured("triangular", lower=True),), None, c, expression=_itself(a)))


def inputs(equations: Equations) -> set[str]:
    """The matrices that the outcome depends on. C is among them if it keeps a triangle that no mirror then fills."""
    if not equations:
        return set()
    first, last = equations[0], equations[-1]
    keeps_a_triangle = first.c.structure != "general" and last.c.lower == first.c.lower
    partly_kept = [first.c] * keeps_a_triangle + [view for view in first.other_outputs if view.structure != "general"]
    return {view.matrix for view in (*first.reads, *partly_kept)}


def flipped(view: View, like: View) -> View:
    """The conjugate transpose if `like` is Hermitian, else the transpose."""
    return view.H if like.structure == "hermitian" else view.T


def _itself(source: View) -> Expression:
    return Expression.of([Term("input", (0,), source.dtype)])


def _unless_empty(step: Step) -> Equations:
    return (step,) if step.c.rect.size else ()
