"""Merges maps into later maps and reductions, so that `(exp(a - b) * c).sum()` is one launch and one pass over memory.

Every term is still rounded by itself, and a reduction takes its terms in the same order. So the bits are those of the
separate calls. Maps that do not depend on each other stay apart, since each new mixture would be a kernel to build.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from blasgraph.decompose.calls import Call
from blasgraph.decompose.expression import Expression, Term
from blasgraph.decompose.kinds.pointwise import MAP
from blasgraph.decompose.kinds.reductions import REDUCE
from blasgraph.decompose.program import Layout
from blasgraph.decompose.step import Scalar, Step
from blasgraph.decompose.view import DType, View


class _Size(NamedTuple):
    inputs: int
    scalars: int
    terms: int
    outputs: int


_LARGEST = {MAP: _Size(8, 16, 64, 4), REDUCE: _Size(3, 8, 16, 2)}
"""The arguments must fit any device's kernel, and a batch of each input must fit in registers. Longer kernels would
take long to build, and their arithmetic would outlast their loads anyway."""

_FEW_ELEMENTS = 1 << 17
"""Up to this size a launch costs more than the work, so a broadcast row may be computed again for each row."""


def fuse(calls: Sequence[Call], matrices: Mapping[str, Layout], *, one_result: bool) -> list[Call]:
    """Fewer calls with the same effect. Going backwards, each map tries to join the first user of its result.

    With `one_result`, it does so only if nobody else needs that.
    """
    if len(calls) == 1:
        return list(calls)
    later = _LaterCalls(matrices, one_result)
    for position, call in reversed(list(enumerate(calls))):
        later.precede_with(call, position)
    return [group.merged() for group in reversed(later.groups)]


class _LaterCalls:
    """The groups so far, and what they do to each matrix."""

    def __init__(self, matrices: Mapping[str, Layout], one_result: bool) -> None:
        self._matrices, self._one_result = matrices, one_result
        self.groups: list[_Group] = []
        self._users: defaultdict[str, set[_Group]] = defaultdict(set)
        self._next_use: dict[str, _Group] = {}
        self._next_write: dict[str, _Group] = {}
        self._fence = math.inf

    def precede_with(self, call: Call, position: int) -> None:
        first = call.steps[0]
        group = self._joined_by(first) if first.kind is MAP and not call.fenced else None
        if group is None:
            self.groups.append(group := _Group(call, position))
        for step in call.steps:
            for view in step.views:
                self._users[view.matrix].add(group)
                if self._next_use.setdefault(view.matrix, group).position > group.position:
                    self._next_use[view.matrix] = group
            self._next_write.update((view.matrix, group) for view in step.outputs)
        self._fence = position if call.fenced else self._fence

    def _joined_by(self, step: Step) -> "_Group | None":
        """A map may wait until its result is first used, if its inputs last that long."""
        c, layout = step.c, self._matrices[step.c.matrix]
        if c.rect.shape != layout.shape or c.transposed or c.slide or not layout.stays_on_devices:
            return None
        user, writers = self._next_use.get(c.matrix), [self._next_write.get(view.matrix) for view in step.inputs]
        if not user or user.position >= self._fence or any(one and one.position < user.position for one in writers):
            return None
        is_private = layout.location == "temporary" and self._users[c.matrix] == {user}
        stores = not is_private and c not in user.outputs
        return user if not (stores and self._one_result) and user.absorb(step, stores=stores) else None


class _Group:
    """A call, and the maps that have joined it. Their inputs are restated as the call's own elements see them."""

    def __init__(self, call: Call, position: int) -> None:
        self._call, self.position = call, position
        self._last = last = call.steps[0]
        self._steps = [last]
        """The latest first."""
        self._inputs, self.outputs = set(last.inputs), [last.c]

    def absorb(self, step: Step, *, stores: bool) -> bool:
        """Take in an earlier map if that is possible. It `stores` its result if somebody else needs that."""
        last, c = self._last, step.c
        if last.kind not in _LARGEST or len(_precisions([*self._steps, step])) > 1:
            return False
        if any(view.matrix == c.matrix and view != c for view in self.outputs):
            return False
        readings = [view for view in self._inputs if view.matrix == c.matrix]
        if len(readings) != 1:  # a result that is only overwritten may have any shape
            return False
        seen_as, elements = readings[0], last.c if last.kind is MAP else last.inputs[0]
        may_repeat = elements.rect.size <= _FEW_ELEMENTS and not stores
        if seen_as.slide or not (seen_as.shape == elements.shape or may_repeat):
            return False
        if stores and not (seen_as == c if last.kind is MAP else seen_as.rect == c.rect):
            return False
        step = step._replace(inputs=tuple(_seen_through(view, seen_as) for view in step.inputs))
        inputs, outputs = self._inputs - {seen_as} | set(step.inputs), self.outputs + [seen_as] * stores
        size = _size([*self._steps, step], inputs, outputs)
        if any(own > most for own, most in zip(size, _LARGEST[last.kind], strict=True)):
            return False
        # A map's work-item may overwrite the element that it has just read, and no other. A reduction's reads more.
        if any(_overlap(x, output) and (x != output or last.kind is REDUCE) for x in inputs for output in outputs):
            return False
        if last.kind is REDUCE and not _lie_like(elements, inputs):
            return False
        self._steps.append(step)
        self._inputs, self.outputs = inputs, outputs
        return True

    def merged(self) -> Call:
        if len(self._steps) == 1:
            return self._call
        terms: dict[Term, int] = {}
        constants: list[Scalar] = []
        results: dict[str, int] = {}
        inputs = dict.fromkeys(view for step in self._steps[::-1] for view in step.inputs if view in self._inputs)
        numbers = {view: n for n, view in enumerate(sorted(inputs, key=lambda view: -view.rect.size))}
        for step in reversed(self._steps):
            assert step.expression
            places: list[int] = []
            for operation, operands, dtype in step.expression.terms:
                if operation == "scalar":
                    constants.append(step.constants[operands[0]])
                    operands = (len(constants) - 1,)
                elif operation != "input":
                    operands = tuple(places[earlier] for earlier in operands)
                elif (view := step.inputs[operands[0]]).matrix in results:
                    places.append(results[view.matrix])
                    continue
                else:
                    operands = (numbers[view],)
                places.append(terms.setdefault(Term(operation, operands, dtype), len(terms)))
            results[step.c.matrix] = places[-1]
        expression = Expression.of(list(terms), tuple(results[view.matrix] for view in self.outputs))
        merged = step._replace(inputs=tuple(numbers), expression=expression, constants=tuple(constants))
        return self._call._replace(steps=(merged._replace(other_outputs=tuple(self.outputs[1:])),))


def _precisions(steps: Iterable[Step]) -> set[DType]:
    return {step.precision for step in steps if step.expression and not step.expression.is_exact}


def _size(steps: Iterable[Step], inputs: set[View], outputs: Sequence[View]) -> _Size:
    operations = [term.operation for step in steps if step.expression for term in step.expression.terms]
    terms = len(operations) - operations.count("input") + len(inputs)
    return _Size(len(inputs), operations.count("scalar"), terms, len(outputs))


def _overlap(one: View, other: View) -> bool:
    return one.matrix == other.matrix and one.reach.overlaps(other.reach)


def _lie_like(reduced: View, inputs: Iterable[View]) -> bool:
    """A reduction orders its terms by how its largest input lies in memory, so that must not change."""
    whole = [view for view in inputs if view.shape == reduced.shape]
    return bool(whole) and (min(reduced.shape) == 1 or all(view.transposed == reduced.transposed for view in whole))


def _seen_through(view: View, window: View) -> View:
    """The part of a map's input that a `window` on the map's result depends on. A broadcast row or column stays one."""
    part = view.broadcast_block(window.rect[:2], window.rect[2:])
    return part.T if window.transposed else part
