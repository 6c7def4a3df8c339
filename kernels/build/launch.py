"""Kernel launches as data: worked out once, and enqueued any number of times with other buffers and scalars."""

from collections.abc import Callable, Iterable, Sequence
from ctypes import c_size_t, c_void_p
from dataclasses import dataclass
from functools import cache
from struct import Struct
from typing import Any, NamedTuple

import numpy as np
import pyopencl as cl

from blasgraph.kernels.build.counters import Counters
from blasgraph.kernels.build.programs import Kernel
from blasgraph.kernels.build.queries import loader_function
from blasgraph.kernels.build.ranges import Range

WaitFor = Sequence[cl.Event] | None

UNWATCHED: list[cl.Event] = []
"""Launches with this very list may give no events. An event costs NVIDIA's driver a third as much as the launch."""

_enqueue_unwatched = loader_function("clEnqueueNDRangeKernel", keeps_gil=True)  # pyopencl always asks for an event

_MOST_WATCHED = 64
"""Of more launches than this, only the first and the last give events. In an in-order queue they span all."""

TEXEL_BYTES = 16

_OFFSET = Struct("q")


@dataclass(frozen=True)
class BufferParameter:
    """A buffer of `size` bytes that is not known until `PreparedLaunches.enqueue` gets it as `values[index]`."""

    index: int
    size: int
    shift: int | None = None
    """If given, `values[shift]` is a number of elements to add to the offset of each block in it."""


@dataclass(frozen=True)
class Shifted:
    """A struct with an int64 offset at byte `at`, to which `PreparedLaunches.enqueue` adds `values[index]`."""

    struct: bytes
    index: int
    at: int = 0

    def __add__(self, suffix: bytes) -> "Shifted":
        return Shifted(self.struct + suffix, self.index, self.at)

    def __radd__(self, prefix: bytes) -> "Shifted":
        return Shifted(prefix + self.struct, self.index, len(prefix) + self.at)

    def by(self, shift: int) -> bytes:
        (offset,) = _OFFSET.unpack_from(self.struct, self.at)
        return self.struct[: self.at] + _OFFSET.pack(offset + shift) + self.struct[self.at + _OFFSET.size :]


@dataclass(frozen=True)
class ScalarParameter:
    """A NumPy scalar of the kernels' precision, which `PreparedLaunches.enqueue` gets as `values[index]`.

    It is never zero or one, since launchers may choose other launches for those.
    """

    index: int
    is_integer: bool = False
    """It is an int64 instead."""


Memory = cl.Buffer | BufferParameter
Number = complex | ScalarParameter


@dataclass(frozen=True)
class ImageOf:
    """A buffer's own memory, read through the texture cache."""

    buffer: Memory


Argument = Memory | ImageOf | Counters | ScalarParameter | Shifted | bytes | int | np.number[Any] | None
"""None is a null pointer."""


class Launch(NamedTuple):
    kernel: Kernel
    groups: tuple[int, int]
    arguments: tuple[Argument, ...]


class Report:
    """An int64 in a buffer, in which a step's kernels tell the host what they found."""

    def __init__(self, buffer: Memory, index: int) -> None:
        self.buffer, self.index, self._is_started = buffer, index, False

    def next_arguments(self) -> tuple[Argument, ...]:
        """The buffer, the index and `is_continued`, for the next launch that writes the report.

        The step's first such launch overwrites the int64 and later ones update it, so the buffer is never cleared.
        """
        is_continued, self._is_started = self._is_started, True
        return self.buffer, self.index, int(is_continued)


def scalar_argument(value: Number, dtype: np.dtype[Any]) -> Argument:
    if isinstance(value, ScalarParameter):
        return value
    number: np.number[Any] = dtype.type(value if dtype.kind == "c" else value.real)
    return number


class PreparedLaunches:
    """Launches for one in-order queue, with their kernels built. One thread at a time may use a device's kernels."""

    def __init__(self, launches: Iterable[Launch]) -> None:
        launches = list(launches)
        inner = range(1, len(launches) - 1 if len(launches) > _MOST_WATCHED else 0)
        self._launches = [_prepare(launch, number in inner) for number, launch in enumerate(launches)]
        self._queue: cl.CommandQueue | None = None

    def enqueue(self, queue: cl.CommandQueue, values: Sequence[Any] = (), wait_for: WaitFor = None) -> list[cl.Event]:
        if queue is not self._queue:
            self._move_to(queue)
        events, is_unwatched = [], wait_for is UNWATCHED
        for kernel, space, for_driver, template, parameters, derived, _, is_inner in self._launches:
            arguments = template.copy()
            for position, index in parameters:
                arguments[position] = values[index]
            if derived:
                for position, derive in derived:
                    arguments[position] = derive(arguments[position])
            kernel.set_args(*arguments)
            # If the driver refuses an unwatched launch, pyopencl tries it again and raises the error.
            if not (_enqueue_unwatched and (is_unwatched or is_inner)) or _enqueue_unwatched(*for_driver):
                events.append(cl.enqueue_nd_range_kernel(queue, kernel, *space, wait_for))
                wait_for = None
        return events

    def _move_to(self, queue: cl.CommandQueue) -> None:
        self._queue, handle = None, c_void_p(queue.int_ptr)
        for launch in self._launches:
            launch.for_driver[0] = handle
            for position, counters in launch.counters:
                launch.template[position] = counters.of(queue)
        self._queue = queue


class _Prepared(NamedTuple):
    kernel: cl.Kernel
    range: Range
    for_driver: list[Any]
    """The arguments of `clEnqueueNDRangeKernel`."""
    template: list[Any]
    parameters: list[tuple[int, int]]
    """The positions that each job fills in, and with which of its values."""
    derived: list[tuple[int, Callable[[Any], Any]]]
    """The positions at which that value must then be turned into the argument."""
    counters: list[tuple[int, Counters]]
    """The positions that get the queue's own counters."""
    is_inner: bool
    """It never needs an event."""


def _prepare(launch: Launch, is_inner: bool) -> _Prepared:
    kernel, groups, arguments = launch
    built = kernel.build([_declared_type(argument, kernel.dtype) for argument in arguments])
    size, group_size, offset = space = kernel.range_of(groups)
    sizes = [each and (c_size_t * len(each))(*each) for each in (offset, size, group_size)]
    for_driver = [None, c_void_p(built.int_ptr), len(size), *sizes, 0, None, None]
    prepared = _Prepared(built, space, for_driver, [], [], [], [], is_inner)
    for position, argument in enumerate(arguments):
        if isinstance(argument, ImageOf):
            argument = argument.buffer
            prepared.derived.append((position, _as_image))
        if isinstance(argument, Shifted):
            prepared.derived.append((position, argument.by))
        if isinstance(argument, Counters):
            prepared.counters.append((position, argument))
        if isinstance(argument, BufferParameter | ScalarParameter | Shifted):
            prepared.parameters.append((position, argument.index))
        prepared.template.append(argument)
    return prepared


def _declared_type(argument: Argument, dtype: np.dtype[Any]) -> Any:
    if isinstance(argument, int):
        return np.int32
    if isinstance(argument, bytes | Shifted):
        return _opaque(len(argument if isinstance(argument, bytes) else argument.struct))
    if isinstance(argument, np.number):
        return _opaque(argument.nbytes)
    if isinstance(argument, ScalarParameter):
        return _opaque(8 if argument.is_integer else dtype.itemsize)
    return None


@cache
def _opaque(nbytes: int) -> np.dtype[np.void]:
    return np.dtype((np.void, nbytes))


def _as_image(buffer: cl.Buffer) -> cl.Image:
    texel = cl.ImageFormat(cl.channel_order.RGBA, cl.channel_type.UNSIGNED_INT32)
    return cl.create_image(buffer.context, cl.mem_flags.READ_ONLY, texel, (buffer.size // TEXEL_BYTES,), buffer=buffer)
