"""How the launchers are told where an operand is."""

from typing import Literal, NamedTuple

import pyopencl as cl

Structure = Literal["general", "symmetric", "hermitian", "triangular"]
Side = Literal["left", "right"]


class Block(NamedTuple):
    """A matrix inside a buffer: element (i, j) is at `offset + i * row_stride + j * col_stride`, in elements.

    A block with a structure is square, and only its `lower` (else upper) triangle is ever touched.
    Read, the rest is that triangle's mirror image, or absent if triangular. Written, the rest is left alone.
    A Hermitian diagonal is read and written as real. A `unit` diagonal is read as one and never written.
    """

    buffer: cl.Buffer
    offset: int
    rows: int
    cols: int
    row_stride: int
    col_stride: int
    conjugated: bool = False
    structure: Structure = "general"
    lower: bool = True
    unit: bool = False


class Packed(NamedTuple):
    """One factor of a product as `pack` left it. `depth` is the length of the axis that the product sums over."""

    buffer: cl.Buffer
    depth: int
