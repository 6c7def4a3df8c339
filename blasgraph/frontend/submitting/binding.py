"""Turns ops into a program, which numbers matrices but holds no data, and a record of what each number stands for."""

from collections.abc import Iterable, Sequence
from functools import cached_property
from operator import attrgetter
from typing import Any

import numpy as np

from blasgraph.decompose.program import Layout, Program, Request, Window
from blasgraph.frontend.operands.operand import Operand
from blasgraph.frontend.operands.sources import AbsentMatrix, NewResult, ResidentHandle, Source
from blasgraph.frontend.operations.folding import fold
from blasgraph.frontend.operations.invocation import Invocation
from blasgraph.frontend.submitting.aliasing import group_arrays, may_share_memory
from blasgraph.scheduler.runtime.engine import Binding, Engine, Storages
from blasgraph.scheduler.runtime.storage.host import HostArray
from blasgraph.scheduler.runtime.storage.interface import Storage, StridedStorage

_PARENT, _SCALARS, _OPERANDS = map(attrgetter, ("parent", "scalars", "operands"))


class BoundOps(Binding):
    """A job as the engine takes it: the program of some ops, with the storages and scalars that it runs on."""

    has_placeholders = has_device_arrays = False
    has_other_storages = False
    """Some operand is neither resident nor a plain array in the host's memory."""

    def __init__(self, wanted: Invocation | list[Invocation], engine: Engine | None) -> None:
        """Without an engine the ops can only be planned, and may use any scheduler's matrices."""
        self._engine = engine
        self._is_list = isinstance(wanted, list)
        self._targets = self.invocations = targets = wanted if isinstance(wanted, list) else [wanted]
        if len(targets) != 1 or any(map(_PARENT, targets[0].operands)):
            self.invocations = fold(_reachable(targets), targets)
        self.scalars = list(map(_SCALARS, self.invocations))
        arrays = self._number_matrices(map(_OPERANDS, self.invocations))
        if len(arrays) > 1 and may_share_memory(arrays):
            self._join_arrays(arrays)

    def with_new_results(self) -> Storages:
        if not self._new_results:
            return self.storages
        storages = list(self.storages)
        self._made: dict[Source, object] = {}
        for matrix, new in self._new_results:
            storages[matrix], self._made[new] = new.type.make(new.result)
        return storages

    def finish(self) -> object:
        return list(map(self._results, self._targets)) if self._is_list else self._results(self._targets[0])

    def __str__(self) -> str:
        return ", ".join(_described(each) for each in self.invocations if each.out is not None)

    def _results(self, invocation: Invocation) -> object:
        """C, or if there are further results, a tuple of C and those."""
        c = self._result(invocation.operands[-1]) if invocation.out is None else invocation.out
        further = len(invocation.signature.results) - 1
        return (c, *map(self._result, invocation.operands[-1 - further : -1])) if further > 0 else c

    def _result(self, operand: Operand) -> object:
        made = self._made[operand.source]
        return made[()] if type(made) is np.ndarray and not made.ndim else made

    def _number_matrices(self, operand_lists: Iterable[Sequence[Operand]]) -> list[StridedStorage]:
        """Makes the program, with a matrix for each source. Returns the sources that are a caller's arrays."""
        numbers: dict[Source, int] = {}
        requests = []
        for invocation, operands in zip(self.invocations, operand_lists, strict=True):
            matrices, windows = [], []
            for source, window, _, _, _ in operands:
                matrices.append(numbers.setdefault(source, len(numbers)))
                windows.append(window)
            requests.append(Request(invocation.signature, tuple(matrices), tuple(windows)))

        arrays: list[StridedStorage] = []
        layouts: list[Layout] = []
        storages: list[Storage | None] = []
        self._new_results: list[tuple[int, NewResult]] = []
        for source in numbers:
            if type(source) is ResidentHandle:
                if source.engine is not self._engine and self._engine:
                    raise ValueError("a Matrix belongs to another scheduler; move it with scheduler.put(matrix)")
                source = source.resident or source.storage()
            elif type(source) is NewResult:
                layouts.append(self._result_layout(source, len(layouts)))
                storages.append(None)
                continue
            elif type(source) is AbsentMatrix:
                self.has_placeholders = True
                layouts.append(source.layout)
                storages.append(None)
                continue
            elif type(source) is HostArray:
                arrays.append(source)
            else:
                self.has_other_storages = True
                if isinstance(source, StridedStorage):
                    arrays.append(source)
                    self.has_device_arrays |= source.layout.location == "device"
            layouts.append(source.layout)  # type: ignore[union-attr]
            storages.append(source)  # type: ignore[arg-type]
        self.program, self.storages = Program(tuple(requests), tuple(layouts)), storages
        return arrays

    def _result_layout(self, new: NewResult, matrix: int) -> Layout:
        """The results of ops that the caller did not list are temporaries."""
        if self.invocations is not self._targets and new not in self._wanted:
            return new.result.temporary
        self._new_results.append((matrix, new))
        return new.type.layout(new.result.rect.shape, new.result.form.dtype)._replace(blank=True)

    @cached_property
    def _wanted(self) -> set[Source]:
        return {operand.source for each in self._targets for operand in each.operands[-len(each.signature.results) :]}

    def _join_arrays(self, arrays: Sequence[StridedStorage]) -> None:
        """Make the program again, with arrays that share memory as one matrix or as aliases."""
        places, aliases = group_arrays(arrays, {invocation.operands[-1].source for invocation in self.invocations})

        def moved(operand: Operand) -> Operand:
            if not isinstance(operand.source, StridedStorage):
                return operand
            (matrix, place), (rect, is_transposed) = places[operand.source], operand.window
            return Operand(matrix, Window(rect.shifted(place.top, place.left), is_transposed), operand.form)

        self._number_matrices([list(map(moved, invocation.operands)) for invocation in self.invocations])
        if aliases:
            numbers: dict[Any, int] = {storage: number for number, storage in enumerate(self.storages)}
            pairs = [(numbers[one], numbers[other]) for one, other in aliases if numbers[one] < numbers[other]]
            self.program = self.program._replace(aliases=tuple(sorted(pairs)))


def _described(invocation: Invocation) -> str:
    out, shape = invocation.out, invocation.operands[-1].form.shape
    filename = getattr(getattr(out, "file", out), "filename", None) or getattr(out, "store_path", None)
    place = f" in {filename}" if filename else ""
    return f"{invocation.signature.name} into the {type(out).__name__} of shape {shape}{place}"


def _reachable(targets: Sequence[Invocation]) -> list[Invocation]:
    """The targets and all the ops that they use, in the order they were made."""
    found = dict.fromkeys(targets)
    pending = list(found)
    for invocation in pending:
        for parent in (operand.parent for operand in invocation.operands):
            if parent and parent not in found:
                parent.check_reusable(f"an operand of {invocation.signature.name}")
                found[parent] = None
                pending.append(parent)
    return sorted(found, key=lambda invocation: invocation.serial)
