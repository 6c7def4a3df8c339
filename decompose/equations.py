"""Each BLAS routine as whole steps, with the reference BLAS's trivial cases taken out.

Callers have folded transposition and structure into the views already. A scalar that is zero or one must be
given as that number, since it decides what is read.
"""

from typing import Literal

from blasgraph.decompose.step import DType, Scalar, Step
from blasgraph.decompose.view import View

Equations = tuple[Step, ...]


def product(dtype: DType, alpha: Scalar, a: View, b: View, beta: Scalar, c: View) -> Equations:
    """C = alpha A B + beta C: GEMM; SYMM and HEMM if a factor is mirrored; GEMMT, SYRK and HERK if C is a triangle."""
    if alpha == 0 or a.shape[1] == 0:
        return rescale(dtype, beta, c)
    kind: Literal["gemm", "syrk"] = "gemm" if c.structure == "general" else "syrk"
    return _unless_empty(Step(kind, dtype, alpha, a, b, beta, None if beta == 0 else c, c))


def rank_2k(dtype: DType, alphas: tuple[Scalar, Scalar], a: View, b: View, beta: Scalar, c: View) -> Equations:
    """C = alpha₁ A B' + alpha₂ B A' + beta C as two SYRKs, where ' conjugates if C is Hermitian."""
    first = product(dtype, alphas[0], a, flipped(b, c), beta, c)
    return first + product(dtype, alphas[1], b, flipped(a, c), 1, c)


def triangular(kind: Literal["trmm", "trsm"], dtype: DType, alpha: Scalar, a: View, b: View, c: View) -> Equations:
    """C = alpha A B or C = alpha inverse(A) B. The right side is this equation transposed."""
    if alpha == 0:
        return rescale(dtype, 0, c)
    return _unless_empty(Step(kind, dtype, alpha, a, None, 0, b, c))


def rescale(dtype: DType, beta: Scalar, c: View) -> Equations:
    """C = beta C."""
    if beta == 1:
        return ()
    return _unless_empty(Step("scale", dtype, 0, None, None, beta, None if beta == 0 else c, c))


def copy(dtype: DType, source: View, target: View) -> Equations:
    return _unless_empty(Step("scale", dtype, 1, source, None, 0, None, target))


def mirror(dtype: DType, c: View) -> Equations:
    """Fill the triangle that C does not store with the image of the one it does."""
    return copy(dtype, flipped(c.general(), c), c.structured("triangular", not c.lower, unit=True))


def summary(kind: Literal["norm", "diagonal"], dtype: DType, a: View, c: View) -> Equations:
    """One number for each row of A."""
    if a.shape[1] == 0:
        return rescale(dtype, 0, c)
    return _unless_empty(Step(kind, dtype, 1, a, None, 0, None, c))


def inputs(equations: Equations) -> set[str]:
    """The matrices that the outcome depends on. C is among them if it keeps a triangle that no mirror then fills."""
    if not equations:
        return set()
    first, last = equations[0], equations[-1]
    keeps_a_triangle = first.c.structure != "general" and last.c.lower == first.c.lower
    return {view.matrix for view in first.reads} | ({first.c.matrix} if keeps_a_triangle else set())


def flipped(view: View, like: View) -> View:
    """The conjugate transpose if `like` is Hermitian, else the transpose."""
    return view.H if like.structure == "hermitian" else view.T


def _unless_empty(step: Step) -> Equations:
    return (step,) if step.c.rect.size else ()
