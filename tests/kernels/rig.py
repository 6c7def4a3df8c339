"""Puts matrices on a device among canaries, and runs launchers on them the way the executor does."""

from dataclasses import dataclass

import numpy as np
import pyopencl as cl

from blasgraph.decompose.step import Work
from blasgraph.kernels.build.block import Block, Packed
from blasgraph.kernels.build.launch import PreparedLaunches, Report
from blasgraph.kernels.elementwise.reductions import plain_reduction
from blasgraph.kernels.launchers import Kernels
from blasgraph.kernels.residues.step import ResidueStep
from blasgraph.scheduler.runtime.execute.launches import LAUNCHERS

CANARY = -777


def stored_mask(block: Block) -> np.ndarray:
    everything = np.ones((block.rows, block.cols), bool)
    if block.structure == "general":
        return everything
    return np.tril(everything, -block.unit) if block.lower else np.triu(everything, block.unit)


@dataclass
class Operand:
    block: Block
    value: np.ndarray  # what the block means, in complex128
    memory: np.ndarray  # the buffer as it was uploaded

    def positions(self) -> np.ndarray:
        i, j = np.indices(self.value.shape)
        return self.block.offset + i * self.block.row_stride + j * self.block.col_stride


class Rig:
    def __init__(self, queue: cl.CommandQueue, kernels: Kernels, dtype: np.dtype) -> None:
        self.queue, self.kernels, self.dtype = queue, kernels, dtype
        self.random = np.random.default_rng(0)
        self.epsilon = np.finfo(dtype).eps

    def scalar(self, value: complex) -> complex:
        return value if self.dtype.kind == "c" else value.real

    def values(self, rows: int, cols: int) -> np.ndarray:
        real, imaginary = self.random.uniform(-1, 1, (2, rows, cols))
        return self.scalar(real + 1j * imaginary).astype(self.dtype)

    def upload(self, memory: np.ndarray) -> cl.Buffer:
        return cl.Buffer(self.queue.context, cl.mem_flags.COPY_HOST_PTR, hostbuf=memory)

    def garbage(self, size: int) -> cl.Buffer | None:
        return self.upload(np.full(size, 0xFF, np.uint8)) if size else None

    def input(self, values, order="C", dtype=None, **flags) -> Operand:
        """All that must not be read is NaN, if the dtype has that."""
        values = np.array(values, dtype or self.dtype)
        return self._place(values, order, np.nan if values.dtype.kind in "fc" else CANARY, flags)

    def output(self, values, order="C", dtype=None, **flags) -> Operand:
        """All that must not be written is a canary."""
        return self._place(np.array(values, dtype or self.dtype), order, CANARY, flags)

    def _place(self, values, order, filler, flags) -> Operand:
        rows, cols = values.shape
        offset, *strides = {  # only the aligned orders let kernels move several elements in one access
            "C": (3, cols + 3, 1),
            "F": (5, 1, rows + 2),
            "aligned": (4, cols + 4 - cols % 4, 1),
            "aligned-F": (4, 1, rows + 4 - rows % 4),
        }[order]
        memory = np.full(offset + rows * strides[0] + cols * strides[1], filler, values.dtype)
        block = Block(None, offset, rows, cols, *strides, **flags)
        operand = Operand(block, _meaning(values, block), memory)
        memory[operand.positions()[stored_mask(block)]] = values[stored_mask(block)]
        operand.block = block._replace(buffer=self.upload(memory))
        return operand

    def reduce(self, operation, x, accumulate, y, scratch):
        return self.kernels.reduce(plain_reduction(operation, self.dtype), [x], [], accumulate, y, scratch)

    def result(self, operand: Operand) -> np.ndarray:
        """The stored elements, zero elsewhere, after making sure that nothing else in the buffer changed."""
        memory = np.empty_like(operand.memory)
        cl.enqueue_copy(self.queue, memory, operand.block.buffer)
        stored, positions = stored_mask(operand.block), operand.positions()
        others = np.ones(memory.size, bool)
        others[positions[stored]] = False
        np.testing.assert_array_equal(memory[others], operand.memory[others])
        return np.where(stored, memory[positions], 0)

    def assert_close(self, operand: Operand, expected: np.ndarray, bound) -> None:
        """`bound` is the error allowed in each element, in units of epsilon."""
        error = abs(self.result(operand) - np.where(stored_mask(operand.block), expected, 0))
        assert (error <= bound * self.epsilon).all(), f"worst error {np.max(error / self.epsilon):.3g} epsilon"

    def run(self, launches) -> list[cl.Event]:
        return PreparedLaunches(launches).enqueue(self.queue)

    def multiply(self, alpha, a: Block, b: Block, beta, c: Block) -> list[cl.Event]:
        footprint, shape = self.kernels.footprint, (c.rows, c.cols, a.cols)
        mirrored = a.structure != "general" or b.structure != "general"
        if footprint.packs(*shape, mirrored):
            a, b = self.pack("left", a), self.pack("right", b.transposed())
        scratch = self.garbage(footprint.multiply_scratch(*shape, triangle=c.structure != "general", mirrored=mirrored))
        return self.run(self.kernels.multiply(alpha, a, b, beta, c, scratch))

    def pack(self, side, source: Block) -> Packed:
        target = self.garbage(self.kernels.footprint.packed_bytes(side, source.rows, source.cols))
        self.run(self.kernels.pack(side, source, target))
        return Packed(target, source.cols)

    def triangular(self, kind: str, alpha, a: Block, b: Block) -> list[cl.Event]:
        scratch = self.garbage(scratch_bytes(self.kernels.footprint, kind, b.rows, b.cols, b.rows))
        return self.run(getattr(self.kernels, kind)(alpha, a, *_right_sides(kind, b), scratch))

    def potrf(self, a: Block) -> int:
        """Returns the order of the first bad minor, or 0."""
        report, buffer = np.empty(1, np.int64), self.garbage(8)
        scratch = self.garbage(self.kernels.footprint.potrf_scratch(a.rows))
        self.run(self.kernels.potrf(a, scratch, Report(buffer, 0)))
        cl.enqueue_copy(self.queue, report, buffer)
        return report[0]

    def geqrt(self, v: Block, r: Block, t: Block) -> None:
        scratch = self.garbage(scratch_bytes(self.kernels.footprint, "geqrt", v.rows, v.cols, v.cols))
        self.run(self.kernels.geqrt(v, r, t, scratch))


class ResidueRig(Rig):
    """It also knows the multiply-adds that the guard accepted in its last step."""

    def multiply(self, alpha, a, b, beta, c):
        a, b = self.pack("left", a)._replace(source=a), self.pack("right", b.transposed())._replace(source=b)
        kind = "gemm" if c.structure == "general" else "syrk"
        self._step("multiply", (kind, c.rows, c.cols, a.depth), alpha, a, b, beta, c)

    def triangular(self, kind, alpha, a, b):
        self._step(kind, (kind, b.rows, b.cols, b.rows), alpha, a, *_right_sides(kind, b))

    def potrf(self, a):
        order, buffer = np.empty(1, np.int64), self.garbage(8)
        self._step("potrf", ("potrf", a.rows, a.rows, a.rows), a, pivots=Report(buffer, 0))
        cl.enqueue_copy(self.queue, order, buffer)
        return order[0]

    def _step(self, launcher, size, *arguments, **keywords):
        report, buffer = np.empty(1, np.int64), self.garbage(8)
        scratch = self.garbage(scratch_bytes(self.kernels.footprint, *size))
        self.run(getattr(ResidueStep(self.kernels, 2, Report(buffer, 0)), launcher)(*arguments, scratch, **keywords))
        cl.enqueue_copy(self.queue, report, buffer)
        self.accepted = report[0]


def work_of(name, m, n, k, dtype=None):
    return Work(next(kind for kind in LAUNCHERS if kind.name == name), (m, n, k), dtype)


def scratch_bytes(footprint, name, m, n, k):
    work = work_of(name, m, n, k)
    return LAUNCHERS[work.kind].scratch_bytes(footprint, work)


def _right_sides(kind, b):
    return (b, b) if kind == "trmm" else (b,)


def _meaning(values: np.ndarray, block: Block) -> np.ndarray:
    meaning = np.where(stored_mask(block), values, 0).astype(complex)
    if block.structure in ("symmetric", "hermitian"):
        mirror = meaning.T.conj() if block.structure == "hermitian" else meaning.T
        meaning = meaning + mirror
        meaning[np.diag_indices(block.rows)] /= 2
    if block.unit:
        np.fill_diagonal(meaning, 1)
    return meaning.conj() if block.conjugated else meaning
