"""Turns the operators between two cuts of the tape into a job's program.

A loop repeats its segments. So each is first reduced to a *pattern*, a few flat tuples that are quick to make and to
hash, and its program is made only if the pattern is new. Every operator passes through here, so the loops are C's.
"""

import weakref
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, count
from typing import Any

from blasgraph.decompose.program import Program, Request, Signature, Window
from blasgraph.decompose.rect import Rect
from blasgraph.decompose.rewrites import sliding
from blasgraph.decompose.view import DType
from blasgraph.scheduler.runtime.memory.resident import Resident
from blasgraph.scheduler.runtime.plans.binding import Binding

_MOST_PATTERNS = 256


@dataclass(frozen=True, eq=False, slots=True)
class Operator:
    """What stays the same each time that a line of a loop is reached. Its arguments' transpositions do too."""

    signature: Signature
    precision: DType
    """That to which its scalars are rounded."""
    slices: tuple[int, ...]
    """The arguments that are only a part of their matrix."""
    share: float
    """How much of a segment it fills."""
    is_long: bool
    """It is worth a job of its own, if the devices are idle."""


Entry = tuple[Operator, Sequence[Resident], Sequence[Window], Mapping[str, complex], weakref.ref[Any] | None]
"""An operator with its matrices, windows and scalars. A new result is kept only as long as the last of these lives."""


class _KnownProgram(Program):
    """It remembers its hash, since it is looked up again and again."""

    @cached_property
    def _hash(self) -> int:
        return super().__hash__()

    def __hash__(self) -> int:
        return self._hash


class Patterns(dict[Hashable, Program]):
    """The programs of recent patterns."""

    def add(self, pattern: Hashable, program: Program) -> Program:
        if len(self) >= _MOST_PATTERNS:
            self.clear()
        self[pattern] = known = _KnownProgram(*program)
        return known


class Segment(Binding):
    """Results that the caller still holds must have been adopted. The others are its temporaries."""

    def __init__(self, entries: Sequence[Entry], patterns: Patterns) -> None:
        self._entries, self._patterns = entries, patterns
        operators, matrices, _, self.scalars, _ = zip(*entries, strict=True)
        self._places: dict[Resident, int] = {}
        sharing = tuple(map(self._places.setdefault, chain.from_iterable(matrices), count()))
        self.storages = storages = [resident if resident.tiles else None for resident in self._places]
        self._layouts = tuple([resident and resident.layout for resident in storages])
        self._pattern = operators, sharing, self._layouts

    @cached_property
    def program(self) -> Program:  # type: ignore[override]
        numbers, layouts, requests = dict(zip(self._places, count())), list[Any](self._layouts), []
        for operator, matrices, windows, _, _ in self._entries:
            requests.append(Request(operator.signature, tuple(map(numbers.__getitem__, matrices)), tuple(windows)))
            if not layouts[result := numbers[matrices[-1]]]:
                layouts[result] = operator.signature.results[-1].temporary
        return Program(tuple(requests), tuple(layouts))

    def without_offsets(self, most_bytes: int) -> tuple[Program, sliding.Moves]:
        slices = [(entry[1][at], entry[2][at].rect) for entry in self._entries for at in entry[0].slices]
        distinct: dict[tuple[Resident, Rect], int] = {}
        sharing = tuple(map(distinct.setdefault, slices, count()))
        lefts = tuple([sliding.planned_column(rect, resident.layout) for resident, rect in distinct])
        moves = [(rect.top, rect.left - left) for (_, rect), left in zip(distinct, lefts, strict=True)]
        key = self._pattern, sharing, lefts, most_bytes
        if program := self._patterns.get(key):
            return program, moves
        program, moves = super().without_offsets(most_bytes)
        if len(program.slides) == len(slices) and not any(map(sliding.may_overlap, self.program.requests)):
            program = self._patterns.add(key, program)
        return program, moves
