"""A program together with its data: all that the engine needs to run a job."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from blasgraph.decompose.program import Program
from blasgraph.decompose.rect import Rect
from blasgraph.decompose.step import Scalars
from blasgraph.scheduler.runtime.extent import Extent
from blasgraph.scheduler.runtime.homes import Home


class Claim(NamedTuple):
    """A job's use of memory that exists before it."""

    matrix: str
    rect: Rect
    extent: Extent
    reads: bool
    """The outcome depends on what is there. That includes the triangle that a triangular write must keep."""
    writes: bool


class Task(NamedTuple):
    program: Program
    scalars: Scalars
    homes: Mapping[str, Home]
    results: Mapping[str, Callable[[], Home]]
    """New matrices are made when the job starts, so that a waiting job holds no memory."""
    claims: Sequence[Claim]
    finish: Callable[[], object]
    """Makes the job's result. It runs before any later job can touch the same memory."""
