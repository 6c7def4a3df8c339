"""Products as `@` makes them, and as the folding pass restates them."""

from functools import lru_cache
from typing import NamedTuple

from blasgraph.decompose import equations
from blasgraph.decompose.program import Formula
from blasgraph.decompose.rect import Rect
from blasgraph.decompose.step import Scalar, value_of
from blasgraph.decompose.view import DType, Structure, View
from blasgraph.frontend import flags, maps
from blasgraph.frontend.invocation import Invocation, Value, bind_scalar, new_result
from blasgraph.frontend.operands import Operand, whole
from blasgraph.frontend.precision import promoted
from blasgraph.frontend.slicing import as_matrix, transposed
from blasgraph.frontend.sources import Form
from blasgraph.scheduler.runtime.storage.host import HostArray


class Factor(NamedTuple):
    operand: Operand
    """It has two axes, even if the caller's is a vector."""
    conjugated: bool = False

    @property
    def T(self) -> "Factor":
        return Factor(transposed(self.operand), self.conjugated)


class Product(NamedTuple):
    """alpha A B + beta addend."""

    a: Factor
    b: Factor
    dtype: DType
    alpha: complex = 1
    addend: Operand | None = None
    beta: complex = 0

    @classmethod
    def of(cls, invocation: Invocation) -> "Product | None":
        """The invocation as a `Product`. None unless it fills a new result with one product of general matrices."""
        if invocation.has_out or not invocation.formula.equations:
            return None
        step, *rest = invocation.formula.equations
        # A general C needs no further step. A triangle must be followed by the one step that mirrors it.
        is_filled = [later.kind.multiplies for later in rest] == ([] if step.c.structure == "general" else [False])
        if not (step.kind.multiplies and is_filled) or any(view.structure != "general" for view in step.inputs):
            return None
        operands = dict(zip(invocation.formula.arguments, map(as_matrix, invocation.operands), strict=True))
        a, b = (
            Factor(transposed(operands[view.matrix]) if view.transposed else operands[view.matrix], view.conjugated)
            for view in step.inputs
        )
        alpha, beta = (value_of(scalar, [invocation.scalars]) for scalar in (step.alpha, step.beta))
        return cls(a, b, step.dtype, alpha, operands[step.c_in.matrix] if step.c_in else None, beta)

    @property
    def T(self) -> "Product":
        return self._replace(a=self.b.T, b=self.a.T, addend=self.addend and transposed(self.addend))

    @property
    def structure(self) -> Structure:
        """The symmetry of the result. A matrix times its own transpose has one, and needs only a triangle's flops."""
        a, b = self.a.operand, self.b.operand
        if self.addend or a.form.shape[0] < 2 or a.window != transposed(b).window or not _have_one_source(a, b):
            return "general"
        if self.a.conjugated == self.b.conjugated:
            return "symmetric"
        return "general" if self.alpha.imag else "hermitian"

    def invoke(self, target: Operand) -> Invocation:
        scalars: dict[str, complex] = {}
        alpha = bind_scalar("alpha", flags.scalar("alpha", self.alpha, self.dtype), scalars)
        beta = bind_scalar("beta", flags.scalar("beta", self.beta, self.dtype), scalars)
        a, b, structure = self.a.operand, self.b.operand, self.structure
        shape, conjugated = (*a.form.shape, b.form.shape[1]), (self.a.conjugated, self.b.conjugated)
        formula = _formula(shape, self.dtype, conjugated, structure, alpha, beta)
        inputs = [a] if structure != "general" else [a, b, self.addend] if self.addend else [a, b]
        return Invocation(formula.routine, formula, [*inputs, target], scalars, None)


def multiply(left: Value, right: Value) -> Invocation:
    """`left @ right`. As in NumPy, a vector is a row on the left and a column on the right."""
    first, second = left.operand.form.shape, right.operand.form.shape
    if first[-1] != second[0]:
        raise ValueError(f"cannot multiply shapes {first} and {second}: {first[-1]} columns meet {second[0]} rows")
    form = Form((*first[:-1], *second[1:]), promoted(left.operand.form.dtype, right.operand.form.dtype))
    values = [_widened(value, form.dtype) for value in (left, right)]
    a, b = (Factor(as_matrix(value.operand)) for value in values)
    product = Product(b.T, a, form.dtype) if len(first) == 1 else Product(a, b, form.dtype)
    return product.invoke(new_result([a.operand, b.operand], form, whole(form))).after(values)


def _widened(value: Value, dtype: DType) -> Value:
    """The value, converted to `dtype` by a map. A NumPy array needs none, since it is converted as it is uploaded."""
    if value.operand.form.dtype == dtype or isinstance(value.operand.source, HostArray):
        return value
    return maps.converted(value, dtype).result


def _have_one_source(a: Operand, b: Operand) -> bool:
    one, other = a.source, b.source
    if isinstance(one, HostArray) and isinstance(other, HostArray):
        return (one.extent, one.layout.dtype) == (other.extent, other.layout.dtype)
    return one is other


@lru_cache(1024)
def _formula(
    shape: tuple[int, ...],
    dtype: DType,
    conjugated: tuple[bool, bool],
    structure: Structure,
    alpha: Scalar,
    beta: Scalar,
) -> Formula:
    m, k, n = shape
    a, c = View("a", Rect.whole(m, k), dtype, conjugated=conjugated[0]), View("c", Rect.whole(m, n), dtype)
    if structure != "general":
        c = c.structured(structure, lower=True)
        steps = equations.product(alpha, a, equations.flipped(a, c), 0, c) + equations.mirror(c)
        return Formula("herk" if structure == "hermitian" else "syrk", ("a", "c"), steps)
    steps = equations.product(alpha, a, View("b", Rect.whole(k, n), dtype, conjugated=conjugated[1]), beta, c)
    if beta == 0:
        return Formula("gemm", ("a", "b", "c"), steps)
    return Formula("gemm", ("a", "b", "d", "c"), (steps[0]._replace(c_in=c._replace(matrix="d")),))
