"""A step is one equation on views. A whole call is a step too, before the rules split it."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from blasgraph.decompose.view import View

Kind = Literal["gemm", "syrk", "trmm", "trsm", "scale", "norm", "diagonal"]
Shape = tuple[int, int, int]
DType = np.dtype[Any]


class Symbol(NamedTuple):
    """Stands for a caller's scalar, so that one plan serves any value. The rules never compute with scalars."""

    name: str
    request: int = 0


Scalar = complex | Symbol
Scalars = Sequence[Mapping[str, complex]]


def value_of(scalar: Scalar, scalars: Scalars) -> complex:
    return scalars[scalar.request][scalar.name] if isinstance(scalar, Symbol) else scalar


class Step(NamedTuple):
    """One of these equations. `c_in` is the C that is read, or None; `c` is the C that is written.

    gemm      c = alpha a b + beta c_in
    syrk      the same, on the triangle that `c` stores
    trmm      c = alpha a c_in
    trsm      c = alpha inverse(a) c_in
    scale     c = alpha a + beta c_in, where `a` may be absent
    norm      c = the length of each row of [a, c_in]
    diagonal  c = the diagonal of a
    """

    kind: Kind
    dtype: DType
    alpha: Scalar
    a: View | None
    b: View | None
    beta: Scalar
    c_in: View | None
    c: View

    @property
    def shape(self) -> Shape:
        """(m, n, k): C is m by n, and sums run over k terms."""
        m, n = self.c.shape
        return m, n, 0 if self.a is None or self.kind == "scale" else self.a.shape[1]

    @property
    def flops(self) -> int:
        return count_flops(self.kind, self.shape, self.dtype)

    @property
    def reads(self) -> list[View]:
        return [view for view in (self.a, self.b, self.c_in) if view is not None]

    @property
    def is_product(self) -> bool:
        return self.b is not None

    @property
    def is_triangular(self) -> bool:
        """Whether `a` acts on C in place, which leaves only C's columns independent of each other."""
        return self.kind in ("trmm", "trsm")

    def equation(self, scalars: Scalars) -> str:
        def times(scalar: Scalar, term: object) -> str:
            value = value_of(scalar, scalars)
            return f"{term}" if value == 1 else f"({value:g}) {term}"

        term = {
            "gemm": f"{self.a} {self.b}",
            "syrk": f"triangle({self.a} {self.b})",
            "trmm": f"triangle({self.a}) {self.c_in}",
            "trsm": f"triangle({self.a})⁻¹ {self.c_in}",
            "scale": f"{self.a or 0}",
        }.get(self.kind, f"{self.kind}({self.a})")
        kept = "" if self.c_in is None or self.is_triangular else f" + {times(self.beta, self.c_in)}"
        return f"{self.c} = {times(self.alpha, term)}{kept}"


def count_flops(kind: Kind, shape: Shape, dtype: DType) -> int:
    """Real operations, by the usual BLAS count. Steps that only move data count none."""
    m, n, k = shape
    if kind == "gemm":
        real = 2 * m * n * k
    elif kind == "syrk":
        real = m * (n + 1) * k
    else:
        real = m * n * k if kind in ("trmm", "trsm") else 0
    return 4 * real if dtype.kind == "c" else real
