"""A program is what a job computes, less its data and scalars. Equal programs share a plan.

Every job builds one and looks it up, so a program is a few small tuples that are quick to make and to hash.
"""

import math
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

from blasgraph.decompose import equations
from blasgraph.decompose.rect import Rect
from blasgraph.decompose.view import BFLOAT16, DType

Location = Literal["host", "pinned", "device", "stored", "computed", "spread", "temporary"]
"""Where a matrix is between jobs: in ordinary or pinned host memory; in a caller's device array; in a `Matrix`,
as the caller stored it, as a job computed it, or as a plan assumes it, spread evenly; or nowhere."""

ALIGNMENT = 16
"""Kernels expect a buffer to start at a multiple of this many bytes."""


class Share(NamedTuple):
    """A part of a resident matrix, and the device that computed it."""

    rect: Rect
    device: int


def elements_by_device(shares: Iterable[Share], part: Rect) -> Counter[int]:
    """How much of a part of a matrix lies on each device."""
    held: Counter[int] = Counter()
    for rect, device in shares:
        if rect.overlaps(part):
            held[device] += rect.intersection(part).size
    return held


class Layout(NamedTuple):
    """What planning knows of a matrix."""

    shape: tuple[int, int]
    dtype: DType
    location: Location
    blank: bool = False
    """Nothing in it matters to begin with, or it is all zeros, so there is nothing to upload."""
    frame: Rect | None = None
    """Given if a kernel could use its host memory as it is. It is the dense, aligned array that the matrix is part
    of, in the matrix's coordinates."""
    shares: tuple[Share, ...] = ()
    """Given if the last job that wrote all of it ran on several devices, or if it fills much of one."""
    grain: tuple[int, int] | None = None
    """Given if it is in a file: the blocks in which that is read and written."""
    is_bfloat16: bool = False
    """If so, `dtype` is float32, and its storage can also be read as `BFLOAT16`."""

    @property
    def resident(self) -> bool:
        return self.location in ("stored", "computed", "spread")

    @property
    def stays_on_devices(self) -> bool:
        """Whether its tiles reach the host only if they are evicted or fetched."""
        return self.resident or self.location == "temporary"

    @property
    def stored_dtype(self) -> DType:
        return BFLOAT16 if self.is_bfloat16 else self.dtype.newbyteorder("=")


class Window(NamedTuple):
    """The part of a matrix that an argument stands for."""

    rect: Rect
    transposed: bool = False


class Form(NamedTuple):
    """An operand's shape as the caller sees it, with any number of axes, and its dtype."""

    shape: tuple[int, ...]
    dtype: DType

    @property
    def is_vector(self) -> bool:
        return len(self.shape) == 1

    @property
    def matrix_shape(self) -> tuple[int, int]:
        """A scalar is one element, a vector is one column, and a stack has each member below the one before."""
        shape = self.shape
        return (math.prod(shape[:-1]), shape[-1]) if len(shape) > 1 else (shape[0] if shape else 1, 1)


@dataclass(frozen=True)
class Result:
    """An output of a signature."""

    form: Form
    rect: Rect
    """The whole of the matrix that holds it."""
    zeroed: bool
    """If it is new it must start as zeros, because a part of it is never written."""
    is_stack: bool
    """It is computed as a stack of matrices, whatever axes the caller sees."""
    is_numpy: bool = False
    """The caller gets it as a NumPy array, whatever the operands are."""

    @cached_property
    def window(self) -> Window:
        return Window(self.rect)

    @cached_property
    def resident(self) -> Layout:
        return Layout(self.rect.shape, self.form.dtype, "computed")

    @cached_property
    def temporary(self) -> Layout:
        return Layout(self.rect.shape, self.form.dtype, "temporary", blank=True)


@dataclass(frozen=True, eq=False)
class Signature:
    """What an operation computes for some forms and flags, over the names of its arguments. The last of those is C.

    It compares by identity, which is quick. Whoever makes signatures remembers them, so that like calls share one.
    """

    name: str
    arguments: tuple[str, ...]
    equations: equations.Equations
    results: tuple[Result, ...] = ()
    """Of the last arguments. Only those that may have to be made need one."""
    fetches: bool = False
    """In place of equations, the host copies the first argument, a resident matrix, into the second or a new array."""

    @cached_property
    def outputs(self) -> tuple[str, ...]:
        """The arguments that it writes, C first. There are none if it has nothing to do."""
        if self.fetches:
            return self.arguments[1:]
        return tuple(dict.fromkeys(view.matrix for step in self.equations for view in step.outputs))

    @cached_property
    def inputs(self) -> set[str]:
        """The arguments that the outcome depends on."""
        return {self.arguments[0]} if self.fetches else equations.inputs(self.equations)

    @cached_property
    def flops(self) -> list[tuple[DType, int]]:
        """For each equation, its precision and its flops."""
        return [(step.precision, step.flops) for step in self.equations]

    @cached_property
    def output_positions(self) -> tuple[int, ...]:
        return tuple(map(self.arguments.index, self.outputs))

    @cached_property
    def dtypes(self) -> tuple[DType, ...]:
        """Of each argument on a device. It must have equations."""
        used = {view.matrix: view.dtype for step in self.equations for view in step.views}
        return tuple(used.get(argument, self.equations[0].precision) for argument in self.arguments)


class Request(NamedTuple):
    """One routine call. Each of its arguments is a window on one of the program's matrices."""

    signature: Signature
    matrices: tuple[int, ...]
    windows: tuple[Window, ...]


class Program(NamedTuple):
    requests: tuple[Request, ...]
    layouts: tuple[Layout, ...]
    """Matrices are numbered in the order in which they first appear."""
    aliases: tuple[tuple[int, int], ...] = ()
    """Pairs of matrices that share memory in a way that rectangles cannot express."""
    slides: tuple[tuple[int, int, int], ...] = ()
    """For each window whose offset `sliding.py` has taken out: its request, its argument, and its slide's number."""


class Access(NamedTuple):
    """A program's use of a matrix that exists before it."""

    matrix: int
    rect: Rect
    reads: bool
    """The outcome depends on what is there. That includes the triangle that a triangular write must keep."""
    writes: bool


def accesses(program: Program) -> list[Access]:
    found: dict[Access, None] = {}
    written: dict[int, Rect] = {}  # what a later request reads of these does not come from earlier jobs
    for signature, matrices, windows in program.requests:
        read = signature.inputs
        for name, matrix, (rect, _) in zip(signature.arguments, matrices, windows, strict=True):
            writes = name in signature.outputs
            if (writes or name in read) and not program.layouts[matrix].blank:
                reads = name in read and not (matrix in written and written[matrix].contains(rect))
                found[Access(matrix, rect, reads, writes)] = None
                if writes:
                    written[matrix] = rect
    return list(found)


def matrix_names(program: Program) -> list[str]:
    """A matrix is named after the argument that it first appears as: A, B, C, then A2, B2, C2 and so on."""
    names: dict[int, str] = {}
    for number, request in enumerate(program.requests, 1):
        for argument, matrix in zip(request.signature.arguments, request.matrices, strict=True):
            names.setdefault(matrix, f"{argument.upper()}{number if number > 1 else ''}")
    return [names[matrix] for matrix in range(len(names))]
