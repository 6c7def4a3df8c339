"""The memory that a device's kernels need beyond the tiles themselves."""

from dataclasses import dataclass
from typing import Literal, NamedTuple, Protocol

from blasgraph.decompose.step import Kind, Shape, Step
from blasgraph.decompose.view import DType
from blasgraph.moduli import moduli_counts

Side = Literal["left", "right"]


class Needs(NamedTuple):
    """Bytes of device memory for one step."""

    packed: tuple[int, ...]
    """For each factor. Empty if the step reads its inputs as they are."""
    sides_alike: bool
    """A packed copy serves as either factor."""
    scratch: int
    total: int
    largest: int
    residue_levels: int = 0
    """See `residue_cost`."""


class Footprint(Protocol):
    """That of one kernel family."""

    @property
    def sides_alike(self) -> bool: ...
    def packs(self, m: int, n: int, k: int, mirrored: bool = False, uses: int = 1) -> bool: ...
    def packed_bytes(self, side: Side, extent: int, depth: int) -> int: ...
    def scratch_bytes(self, kind: str, m: int, n: int, k: int, mirrored: bool = False, uses: int = 1) -> int: ...


@dataclass(frozen=True)
class TypicalFootprint:
    """Stands in for the native kernels of a device that exists only as a model."""

    dtype: DType
    sides_alike: bool = True

    def packs(self, m: int, n: int, k: int, mirrored: bool = False, uses: int = 1) -> bool:
        return min(m, n) >= 256

    def packed_bytes(self, side: Side, extent: int, depth: int) -> int:
        return extent * depth * self.dtype.itemsize

    def scratch_bytes(self, kind: str, m: int, n: int, k: int, mirrored: bool = False, uses: int = 1) -> int:
        return m * n * self.dtype.itemsize if kind in ("trmm", "trsm", "potrf") and self.packs(m, n, k) else 0


@dataclass(frozen=True)
class TypicalResidueFootprint:
    """Stands in for the residue kernels of a model, and for those of a real device until they are built."""

    dtype: DType

    @property
    def sides_alike(self) -> bool:
        return self.parts == 1

    @property
    def parts(self) -> int:
        return 2 if self.dtype.kind == "c" else 1

    def packs(self, m: int, n: int, k: int, mirrored: bool = False, uses: int = 1) -> bool:
        return True

    def packed_reals(self, side: Side, elements: int) -> int:
        """A complex right factor is packed as a real one with twice the rows and twice the columns."""
        return elements * self.parts * (1 if side == "left" else self.parts)

    def packed_bytes(self, side: Side, extent: int, depth: int) -> int:
        """Each real is kept as a float64, as a byte for each modulus, and as a byte for the guard."""
        return self.packed_reals(side, extent * depth) * (8 + moduli_counts(self.dtype)[-1] + 1)

    def scratch_bytes(self, kind: str, m: int, n: int, k: int, mirrored: bool = False, uses: int = 1) -> int:
        if kind not in ("trmm", "trsm", "potrf"):
            return m * n * self.parts * moduli_counts(self.dtype)[-1] // (2 if kind == "syrk" else 1)
        half, cols = m // 2, m // 2 if kind == "potrf" else n
        factors = self.packed_bytes("left", half, half) + self.packed_bytes("right", cols, half)
        return factors + self.scratch_bytes("gemm", half, cols, half)


def measure_needs(step: Step, footprint: Footprint, uses: int) -> Needs:
    """The step's needs with these kernels, if `uses` steps share each of its factors."""
    computes, mirrored = step.flops or step.kind.reduces, has_mirrored_factor(step)
    packed, scratch = workspace_bytes(footprint, step.kind, step.shape, mirrored, uses) if computes else ((), 0)
    views = *(step.inputs if step.c_in == step.c else step.reads), step.c
    buffers = [view.rect.size * view.dtype.itemsize for view in views] + [*packed, scratch]
    return Needs(packed, footprint.sides_alike, scratch, sum(buffers), max(buffers))


def workspace_bytes(
    footprint: Footprint, kind: Kind, shape: Shape, mirrored: bool = False, uses: int = 1
) -> tuple[tuple[int, ...], int]:
    """The bytes of each packed factor, and of scratch memory."""
    m, n, k = shape
    packed: tuple[int, ...] = ()
    if kind.multiplies and footprint.packs(m, n, k, mirrored, uses):
        packed = footprint.packed_bytes("left", m, k), footprint.packed_bytes("right", n, k)
    return packed, footprint.scratch_bytes(kind.name, m, n, k, mirrored, uses)


def has_mirrored_factor(step: Step) -> bool:
    return any(view.structure in ("symmetric", "hermitian") for view in step.inputs)
