"""Small blocking calls that come again and again, for which checking and planning would take most of the time.

Both depend only on the call's form: its flags, its scalars and its arrays' layouts. So a form that recurs is
recorded once on private, pinned arrays. After that, a call copies its operands in, plays the recording, and copies the
result out. Whatever stands in the way of that, a failing device included, leaves the call to run as a job.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from math import prod
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from blasgraph.decompose import equations
from blasgraph.frontend.binding import Binding
from blasgraph.frontend.op import Op
from blasgraph.scheduler.errors import DeviceError
from blasgraph.scheduler.runtime.device import DRIVER_ERRORS
from blasgraph.scheduler.runtime.engine import Engine
from blasgraph.scheduler.runtime.recording import Recording

Routine = Callable[..., Op]
Array = NDArray[Any]

_LARGEST_ARRAY_BYTES = 512 * 1024
_FORMS_KEPT = 32
_CALLS_TO_RECORD = 3
_VALUE_TYPES = {str, bool, int, float, complex, type(None), np.float32, np.float64, np.complex64, np.complex128}


class _Replay(NamedTuple):
    recording: Recording
    inputs: list[tuple[int, Array]]
    """The private copy of each argument that is read, by its place among the arguments."""
    result: Array

    def run(self, arguments: Sequence[Any], out: Array | None) -> Array:
        """`out` is written last, so it may overlap an input, and a failure leaves it as it was."""
        for place, private in self.inputs:
            private[...] = arguments[place]
        self.recording.play()
        if out is None:
            return self.result.copy()
        out[...] = self.result
        return out


@dataclass
class _History:
    calls: int = 0
    replay: _Replay | None = None


class Repeats:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._history_of = lru_cache(_FORMS_KEPT)(lambda _: _History())

    def run(self, routine: Routine, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Array | None:
        """The call's result, or None if it has to run as a job."""
        forms = tuple(map(_form, (*args, *kwargs.values())))
        if None in forms:
            return None
        history = self._history_of((routine, forms, *kwargs))
        try:
            return self._engine.if_idle(partial(self._replay, history, routine, args, kwargs))
        except (*DRIVER_ERRORS, DeviceError, MemoryError):  # if the fault lasts, the job will meet it and deal with it
            return None

    def forget(self) -> None:
        self._history_of.cache_clear()

    def _replay(
        self, history: _History, routine: Routine, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> Array | None:
        # Only a replay that ends well is put back. After Ctrl-C, its copies may still be under way.
        replay, history.replay = history.replay, None
        history.calls += 1
        if history.calls == _CALLS_TO_RECORD:
            replay = self._record(routine, args, kwargs)
        if replay is None:
            return None
        history.calls = 0
        if replay.recording.device.failure:
            return None
        result = replay.run((*args, *kwargs.values()), kwargs.get("out"))
        history.replay = replay
        return result

    def _record(self, routine: Routine, args: Sequence[Any], kwargs: Mapping[str, Any]) -> _Replay | None:
        checked = routine(*args, **kwargs)
        if prod(checked.shape) * checked.dtype.itemsize > _LARGEST_ARRAY_BYTES:
            return None
        private = [
            self._pinned(np.zeros_like(value, checked.dtype)) if isinstance(value, np.ndarray) else value
            for value in (*args, *kwargs.values())
        ]
        keywords = dict(zip(kwargs, private[len(args) :], strict=True))
        if keywords.get("out") is None:
            keywords["out"] = self._pinned(np.zeros(checked.shape, checked.dtype))
        op, result = routine(*private[: len(args)], **keywords), keywords["out"]
        binding = Binding([op])
        recording = self._engine.record(binding.program, binding.scalars, binding.homes)
        unread = None if "c" in equations.inputs(op._equations) else result
        inputs = [
            (i, value) for i, value in enumerate(private) if isinstance(value, np.ndarray) and value is not unread
        ]
        return _Replay(recording, inputs, result) if recording else None

    def _pinned(self, array: Array) -> Array:
        memory = self._engine.allocate_pinned(array.nbytes)
        copy: Array = np.ndarray(array.shape, array.dtype, memory, strides=array.strides)
        copy[...] = array
        return copy


def _form(value: Any) -> tuple[object, ...] | None:
    """All that checking and planning see of an argument. None for one that cannot be replayed."""
    kind = type(value)
    if kind is np.ndarray:
        small = value.ndim and value.nbytes <= _LARGEST_ARRAY_BYTES  # without dimensions, it is a scalar
        return (value.shape, value.strides, value.dtype, value.flags.writeable) if small else None
    return (kind, value) if kind in _VALUE_TYPES else None
