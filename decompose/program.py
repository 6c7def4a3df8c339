"""A program is what a job computes, less its data and scalars. Equal programs can share a plan."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

from blasgraph.decompose.equations import Equations, copy
from blasgraph.decompose.rect import Rect
from blasgraph.decompose.step import DType, Scalar, Step, Symbol
from blasgraph.decompose.view import View

Location = Literal["host", "pinned", "device", "stored", "computed", "temporary"]
"""Where a matrix is between jobs: in ordinary or pinned host memory; in a caller's device array; in a `Matrix`,
as the caller stored it or as a job computed it; or nowhere."""


class MatrixInfo(NamedTuple):
    name: str
    shape: tuple[int, int]
    dtype: DType
    location: Location
    blank: bool = False
    """All zeros to begin with, so there is nothing to upload."""

    @property
    def resident(self) -> bool:
        return self.location in ("stored", "computed")


class Request(NamedTuple):
    """One routine call: equations over argument names, and the part of a matrix that each name stands for."""

    equations: Equations
    arguments: tuple[tuple[str, View], ...]


class Program(NamedTuple):
    requests: tuple[Request, ...]
    matrices: tuple[MatrixInfo, ...]
    aliases: frozenset[frozenset[str]] = frozenset()
    """Pairs of matrices that share memory in a way that rectangles cannot express."""
    fetches: tuple[View, ...] = ()
    """Parts of resident matrices that must be up to date on the host afterwards."""


class Call(NamedTuple):
    """Whole steps that share their cuts, and whose inputs do not overlap their output."""

    steps: Equations
    fenced: bool
    """It meets an earlier call through an alias, so all that came before must first finish and go home."""


def resolve(program: Program) -> tuple[list[Call], dict[str, MatrixInfo]]:
    """The program's calls in terms of matrices, and those matrices, with the temporaries that overlaps need."""
    matrices = {info.name: info for info in program.matrices}
    calls: list[Call] = []
    read: set[str] = set()
    written: set[str] = set()
    for index, request in enumerate(program.requests):
        for steps in _separate(request, index, program.aliases, matrices):
            reads = {view.matrix for step in steps for view in step.reads}
            target = steps[0].c.matrix
            conflicts = {frozenset((name, target)) for name in read | written} if program.aliases else set()
            conflicts |= {frozenset((name, other)) for name in reads for other in written if program.aliases}
            fenced = not program.aliases.isdisjoint(conflicts)
            if fenced:
                read, written = set(), set()
            read |= reads
            written.add(target)
            calls.append(Call(steps, fenced))
    return calls, matrices


def new_temporary(matrices: dict[str, MatrixInfo], label: str, shape: tuple[int, int], dtype: DType) -> View:
    name = f"{label}#{len(matrices)}"
    matrices[name] = MatrixInfo(name, shape, dtype, "temporary", blank=True)
    return View(name, Rect.whole(*shape))


def _separate(
    request: Request, index: int, aliases: frozenset[frozenset[str]], matrices: dict[str, MatrixInfo]
) -> Iterator[Equations]:
    """A copy of each input that overlaps the output, then the request itself, reading those copies."""
    if not request.equations:
        return
    first = request.equations[0]
    arguments = dict(request.arguments)
    out = arguments[first.c.matrix]
    copies: dict[View, View] = {}
    for name in sorted({view.matrix for view in first.reads} - {first.c.matrix}):
        source = arguments[name]
        in_place = first.is_triangular and first.c_in is not None and name == first.c_in.matrix and source == out
        overlap = source.matrix == out.matrix and source.rect.overlaps(out.rect)
        if (overlap and not in_place) or frozenset((source.matrix, out.matrix)) in aliases:
            stored = View(source.matrix, source.rect)
            if stored not in copies:
                copies[stored] = new_temporary(matrices, "copy", stored.shape, first.dtype)
                yield copy(first.dtype, stored, copies[stored])
            arguments[name] = copies[stored]._replace(transposed=source.transposed)
    yield tuple(_along_rows(_substitute(step, arguments, index)) for step in request.equations)


def _substitute(step: Step, arguments: dict[str, View], request: int) -> Step:
    def view(argument: View) -> View:
        return argument.onto(arguments[argument.matrix])

    def scalar(value: Scalar) -> Scalar:
        return Symbol(value.name, request) if isinstance(value, Symbol) else value

    kind, dtype, alpha, a, b, beta, c_in, c = step
    return Step(kind, dtype, scalar(alpha), a and view(a), b and view(b), scalar(beta), c_in and view(c_in), view(c))


def _along_rows(step: Step) -> Step:
    """Transpose the whole equation where that lets kernels write C in the order it is stored."""
    if not step.c.transposed or not (step.is_product or step.kind == "scale"):
        return step
    a, b = (step.b, step.a) if step.is_product else (step.a, None)
    return step._replace(a=a and a.T, b=b and b.T, c_in=step.c_in and step.c_in.T, c=step.c.T)
