"""Turns ops into a program, which names matrices but holds no data, and a record of what each name stands for."""

from collections.abc import Sequence
from typing import Any

from blasgraph.decompose.program import Location, MatrixInfo, Program, Request
from blasgraph.decompose.step import Scalars
from blasgraph.decompose.view import View
from blasgraph.frontend.aliasing import Array, group_arrays
from blasgraph.frontend.op import Op
from blasgraph.frontend.operands import Operand, OperandSource, Placeholder, Storage, Unborn
from blasgraph.scheduler.runtime.homes import DeviceArray, Home, HostArray, Patchwork
from blasgraph.scheduler.runtime.resident import Resident


def as_ops(ops: Any) -> list[Op]:
    listed = list(ops) if isinstance(ops, list | tuple) else [ops]
    for op in listed:
        if not isinstance(op, Op):
            raise TypeError(f"ops must be an Op from blasgraph.lazy or a list of them, not {type(op).__name__}")
    return listed


class Binding:
    def __init__(self, targets: Sequence[Op]) -> None:
        self.targets = targets
        self.ops = _reachable(targets)
        self.homes: dict[str, Home] = {}
        self.results: dict[str, Operand] = {}
        """The new matrices that the caller asked for. Other ops' results are temporaries."""
        self._infos: list[MatrixInfo] = []
        self._corners: dict[Storage, tuple[str, int, int]] = {}
        aliases = self._name_matrices()
        requests = tuple(
            Request(op._equations, tuple((name, self.view(operand)) for name, operand in op._operands.items()))
            for op in self.ops
        )
        self.program = Program(requests, tuple(self._infos), aliases)
        self.scalars: Scalars = [op._scalars for op in self.ops]

    def view(self, operand: Operand) -> View:
        name, down, right = self._corners[operand.storage]
        return View(name, operand.rect.shifted(down, right) if down or right else operand.rect, operand.transposed)

    def _name_matrices(self) -> frozenset[frozenset[str]]:
        """A matrix is named after the argument that it first appears as: A, B, C, then A2, B2, C2 and so on."""
        first_uses: dict[Storage, tuple[str, Operand]] = {}
        for number, op in enumerate(self.ops, 1):
            for argument, operand in op._operands.items():
                if operand.storage not in first_uses:
                    first_uses[operand.storage] = f"{argument.upper()}{number if number > 1 else ''}", operand
        wanted = {op._operands["c"].storage for op in self.targets}
        arrays: list[Array] = []
        for storage, (name, operand) in first_uses.items():
            if isinstance(storage, HostArray | DeviceArray):
                arrays.append(storage)
            else:
                self._corners[storage] = name, 0, 0
                self._infos.append(self._describe(name, storage, operand, storage in wanted))

        written = {op._operands["c"].storage for op in self.ops}
        grouping = group_arrays(arrays, {array for array in arrays if array in written})
        names = []
        for patches in grouping.matrices:
            first = patches[0][1]
            names.append(name := first_uses[first][0])
            shape = max(rect.bottom for rect, _ in patches), max(rect.right for rect, _ in patches)
            self._infos.append(MatrixInfo(name, shape, first.dtype, first.location))
            self.homes[name] = first if len(patches) == 1 else Patchwork(patches)
            for rect, array in patches:
                self._corners[array] = name, rect.top, rect.left
        return frozenset(frozenset((names[i], names[j])) for i, j in grouping.aliases)

    def _describe(
        self, name: str, storage: Resident | Placeholder | Unborn, operand: Operand, wanted: bool
    ) -> MatrixInfo:
        if isinstance(storage, Resident):
            self.homes[name] = storage
            return MatrixInfo(name, storage.shape, storage.dtype, storage.location)
        if isinstance(storage, Placeholder):
            return MatrixInfo(name, operand.rect.shape, storage.dtype, "pinned" if storage.pinned else "host")
        if wanted:
            self.results[name] = operand
        location = result_location(operand) if wanted else "temporary"
        return MatrixInfo(name, operand.rect.shape, storage.dtype, location, blank=True)


def result_location(result: Operand) -> Location:
    return "host" if result.kin is None else "computed" if isinstance(result.kin, OperandSource) else "device"


def _reachable(targets: Sequence[Op]) -> list[Op]:
    """The targets and all the ops that they use, in the order they were made."""
    found = dict.fromkeys(targets)
    pending = list(found)
    for op in pending:
        for parent in op._parents:
            if parent not in found:
                parent._as_operand(f"an operand of {op._routine}")
                found[parent] = None
                pending.append(parent)
    return sorted(found, key=lambda op: op._serial)
