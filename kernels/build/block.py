"""How the launchers are told where an operand is."""

import struct
from typing import Literal, NamedTuple, get_args

from blasgraph.kernels.build.launch import BufferParameter, Memory, Shifted

Structure = Literal["general", "symmetric", "hermitian", "triangular"]
Side = Literal["left", "right"]

_STRUCTURE_CODES = {structure: code for code, structure in enumerate(get_args(Structure))}
_VIEW = struct.Struct("3q7i4x")


class Block(NamedTuple):
    """A matrix inside a buffer: element (i, j) is at `offset + i * row_stride + j * col_stride`, in elements.

    A block with a structure is square, and only its `lower` (else upper) triangle is ever touched.
    A kernel that reads the block takes the other triangle as the mirror image, or as absent if it is "triangular".
    A kernel that writes it leaves the other triangle alone.
    A Hermitian diagonal is read and written as real. A `unit` diagonal is read as one and never written.
    """

    buffer: Memory
    offset: int
    rows: int
    cols: int
    row_stride: int
    col_stride: int
    conjugated: bool = False
    structure: Structure = "general"
    lower: bool = True
    unit: bool = False

    @property
    def row_major(self) -> bool:
        return abs(self.col_stride) <= abs(self.row_stride)

    @property
    def is_one_run(self) -> bool:
        """Whether the elements, row after row, are evenly spaced and few enough to be seen as one row."""
        is_even = 1 in (self.rows, self.cols) or self.row_stride == self.cols * self.col_stride
        return is_even and self.rows * self.cols < 1 << 31

    def as_one_row(self) -> "Block":
        """For a block that `is_one_run`."""
        return self.transposed() if self.cols == 1 else self._replace(rows=1, cols=self.rows * self.cols)

    def transposed(self) -> "Block":
        buffer, offset, rows, cols, row_stride, col_stride, conjugated, structure, lower, unit = self
        return Block(buffer, offset, cols, rows, col_stride, row_stride, conjugated, structure, not lower, unit)

    def window(self, top: int, left: int, rows: int, cols: int) -> "Block":
        """A general block that is a rectangle of this one's stored elements."""
        offset = self.offset + top * self.row_stride + left * self.col_stride
        return Block(self.buffer, offset, rows, cols, self.row_stride, self.col_stride, self.conjugated)

    def diagonal_window(self, first: int, size: int) -> "Block":
        """A square on the diagonal, which keeps the structure."""
        return Block(self.buffer, self.offset + first * (self.row_stride + self.col_stride), size, size, *self[4:])

    def diagonal(self) -> "Block":
        """The diagonal of a square block, as a column."""
        return self.window(0, 0, self.rows, 1)._replace(row_stride=self.row_stride + self.col_stride)

    def quarters(self, cut: int) -> tuple["Block", "Block", "Block"]:
        """Cuts a lower triangle after `cut` rows and columns, into its upper left, lower left and lower right."""
        rest = self.rows - cut
        return self.diagonal_window(0, cut), self.window(cut, 0, rest, cut), self.diagonal_window(cut, rest)

    def upside_down(self) -> "Block":
        return self._replace(offset=self.offset + (self.rows - 1) * self.row_stride, row_stride=-self.row_stride)

    def argument(self) -> bytes | Shifted:
        """The block as a kernel argument: the `View` of view.cl."""
        _, offset, rows, cols, row_stride, col_stride, conjugated, structure, lower, unit = self
        code = _STRUCTURE_CODES[structure]
        packed = _VIEW.pack(offset, row_stride, col_stride, rows, cols, conjugated, code, lower, unit, self.row_major)
        return self.located(packed)

    def located(self, packed: bytes) -> bytes | Shifted:
        """A struct that starts with the block's offset, as an argument. No offset may reach a kernel otherwise."""
        shift = self.buffer.shift if isinstance(self.buffer, BufferParameter) else None
        return packed if shift is None else Shifted(packed, shift)


class Members(NamedTuple):
    """The matrices of a stack. Each starts `step` elements after the one before."""

    first: Block
    step: int

    @classmethod
    def of(cls, stack: Block, count: int) -> "Members":
        """Cuts a block into `count` members, along the axis with the larger stride.

        A single member gets a step of 0, so that every product of the stack reads that same matrix.
        """
        if count == 1:
            return cls(stack, 0)
        if stack.row_major and stack.rows >= count:  # a single row or column has equal strides
            return cls(stack._replace(rows=stack.rows // count), stack.rows // count * stack.row_stride)
        return cls(stack._replace(cols=stack.cols // count), stack.cols // count * stack.col_stride)

    def number(self, index: int) -> Block:
        return self.first._replace(offset=self.first.offset + index * self.step)


class Packed(NamedTuple):
    """One factor of a product as `pack` left it. `depth` is the length of the axis that the product sums over."""

    buffer: Memory
    depth: int
    source: Block | None = None
    """The factor as it lies in its tile, for an arithmetic that reads that too."""
    first: int = 0
    packed_depth: int | None = None
    """If the product takes only `depth` terms from `first` on, the number of terms that were packed."""

    def terms(self, first: int, count: int) -> "Packed":
        return self._replace(depth=count, first=first, packed_depth=self.depth)
