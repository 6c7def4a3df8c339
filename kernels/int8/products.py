"""Launchers that multiply factors of 8-bit integers exactly."""

import struct
from typing import Any

import numpy as np

from blasgraph.kernels.build.block import Block, Packed, Side
from blasgraph.kernels.build.integers import ceil_div
from blasgraph.kernels.build.launch import Launch, Memory, Number, Report, scalar_argument
from blasgraph.kernels.build.programs import Compiler, Kernel
from blasgraph.kernels.int8.forms import BLOCK_COLS, BLOCK_ROWS, SQUARE, Form, Multiply, count_blocks
from blasgraph.kernels.int8.layout import ByteFactor, ByteFootprint

_ITEMS = 128
_PRODUCT_TAIL = struct.Struct("i4x")  # of the `Product` of byte_jobs.cl

_READINGS = {"b": (0, 1), "u": (0, 255), "i": (128, 255)}
"""For each kind of dtype, the offset of its terms, and the largest byte. Any byte but 0 is a true bool."""


class ByteKernels:
    """The `ArithmeticKernels` of one device and real precision. They serve products only."""

    family = "int8"
    footprint = ByteFootprint()

    def __init__(self, compiler: Compiler, form: Form) -> None:
        self._dtype = compiler.dtype
        defines = {**form.defines(compiler.device), "BYTE_FACTORS": 1, "PACKED": "REAL"}

        def kernel(file: str, name: str) -> Kernel:
            return compiler.kernel(file, name, _ITEMS, {**defines, "ITEMS": _ITEMS})

        self._write_planes = kernel("byte_pack.cl", "write_planes")
        self._sum_rows = kernel("byte_pack.cl", "sum_rows")
        self._multiply = Multiply(compiler, form, defines)
        self._store = kernel("byte_store.cl", "store_sums")

    def pack(
        self, side: Side, source: Block, target: Memory, precise: bool = False, dtype: np.dtype[Any] | None = None
    ) -> list[Launch]:
        assert dtype is not None
        factor, (offset, largest) = ByteFactor.of(source.rows, source.cols), _READINGS[dtype.kind]
        chunks = ceil_div(factor.extent, SQUARE) * factor.slices * factor.squares * SQUARE * SQUARE // 16
        arguments = target, factor.argument(), offset
        return [
            Launch(self._write_planes, (chunks // _ITEMS, 1), (source.buffer, source.argument(), *arguments, largest)),
            Launch(self._sum_rows, (factor.extent, 1), arguments),
        ]

    def multiplier(self, levels: int, accepted: Report | None, precise: bool) -> "ByteKernels":
        return self

    def multiply(self, alpha: Number, a: Packed, b: Packed, beta: Number, c: Block, scratch: Memory) -> list[Launch]:
        blocks = count_blocks(c.rows, c.cols, triangle=c.structure != "general")
        left, right = ByteFactor.of(c.rows, a.depth), ByteFactor.of(c.cols, b.depth)
        sizes = left.argument() + right.argument() + c.argument() + _PRODUCT_TAIL.pack(blocks)
        product = a.buffer, b.buffer, scratch, sizes
        result = c.buffer, scalar_argument(alpha, self._dtype), scalar_argument(beta, self._dtype)
        return [
            self._multiply.launch(*product),
            Launch(self._store, (blocks * BLOCK_ROWS * BLOCK_COLS // (4 * _ITEMS), 1), (*product, *result)),
        ]
