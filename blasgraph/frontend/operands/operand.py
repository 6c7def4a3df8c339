"""An operand is a window on the matrix that holds its data."""

from typing import Any, NamedTuple

from blasgraph.decompose.program import Form, Window
from blasgraph.decompose.rect import Rect
from blasgraph.frontend.operands.sources import NUMPY_RESULT, ResultType, Source
from blasgraph.scheduler.runtime.storage.host import HostArray


class Operand(NamedTuple):
    source: Source
    """The row-major matrix that holds the data, or will."""
    window: Window
    form: Form
    result_type: ResultType = NUMPY_RESULT
    """The kind of object that it asks a new result to be."""
    parent: Any = None
    """The invocation that has to compute it first, if any."""

    @property
    def T(self) -> "Operand":
        """The transpose of its matrix."""
        source, (rect, is_transposed), form, result_type, parent = self
        flipped = Form(form.matrix_shape[::-1], form.dtype)
        return Operand(source, Window(rect, not is_transposed), flipped, result_type, parent)

    def as_matrix(self) -> "Operand":
        """With two axes. A vector becomes a column."""
        return self._replace(form=Form(self.form.matrix_shape, self.form.dtype))


def is_gram_matrix(a: Window, a_form: Form, b: Window, b_form: Form) -> bool:
    """Whether `a @ b`, for two windows on one matrix, is a Gram matrix that has a triangle to save."""
    are_matrices = len(a_form.shape) == len(b_form.shape) == 2
    return are_matrices and a.rect == b.rect and a.transposed != b.transposed and a_form.shape[0] > 1


def are_transposes(a: Operand, b: Operand) -> bool:
    """The same for any two operands."""
    if not is_gram_matrix(a.window, a.form, b.window, b.form):
        return False
    one, other = a.source, b.source
    if isinstance(one, HostArray) and isinstance(other, HostArray):
        return (one.extent, one.layout.dtype) == (other.extent, other.layout.dtype)
    return one is other


class OperandSource:
    """One of blasgraph's own objects that can stand as an operand."""

    __slots__ = ()

    def _as_operand(self, name: str) -> Operand:
        raise NotImplementedError


def whole(form: Form) -> Window:
    return Window(Rect.whole(*form.matrix_shape))
