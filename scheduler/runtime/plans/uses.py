"""What a program reads and writes of the matrices that exist before it."""

from collections import defaultdict
from typing import NamedTuple

from blasgraph.decompose.program import Program, accesses
from blasgraph.decompose.rect import Rect


class ResidentUse(NamedTuple):
    matrix: int
    rects: list[Rect]
    """Where its commands may use tiles."""
    read: list[Rect]
    written: list[Rect]


class Uses:
    def __init__(self, program: Program) -> None:
        self.accesses = [access for access in accesses(program) if access.rect.size]
        rects: defaultdict[int, dict[Rect, None]] = defaultdict(dict)
        for request in program.requests:
            for matrix, window in zip(request.matrices, request.windows, strict=True):
                if program.layouts[matrix].resident:
                    rects[matrix][window.rect] = None
        for index, argument, _ in program.slides:
            if (matrix := program.requests[index].matrices[argument]) in rects:
                rects[matrix] = {Rect.whole(*program.layouts[matrix].shape): None}
        uses = {matrix: ResidentUse(matrix, list(own), [], []) for matrix, own in rects.items()}
        for matrix, rect, reads, writes in self.accesses:
            if matrix in uses:
                uses[matrix].read.extend([rect] * reads)
                uses[matrix].written.extend([rect] * writes)
        self.residents = list(uses.values())
        self.resident_writes = [(position, rect) for position, use in enumerate(self.residents) for rect in use.written]
        """Each with its matrix's position in `residents`."""
        self.arrays = [access for access in self.accesses if access.matrix not in uses]
        """The accesses to the caller's own arrays and files."""
