"""From the sources in cl/ to kernels that can be launched, by way of cached binaries."""

import functools
import logging
import re
import threading
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pyopencl as cl

from blasgraph.kernels.cache import Store, fingerprint

logger = logging.getLogger(__name__)

Defines = Mapping[str, int | str]
WaitFor = Sequence[cl.Event] | None
Argument = cl.Buffer | cl.Image | bytes | int | np.number[Any]

_SOURCES = Path(__file__).with_name("cl")
_binaries = Store("programs")
_building = threading.Lock()  # warning filters are global, and like devices should wait for one build and share it


class KernelError(RuntimeError):
    """A kernel does not build on a device, or gives a wrong answer there."""


def identity(device: cl.Device) -> str:
    """Equal for devices that can share binaries and tuned parameters."""
    return " / ".join((device.name, device.platform.name, device.platform.version, device.driver_version))


@functools.cache
def sources_fingerprint() -> str:
    return fingerprint(*(path.read_bytes() for path in sorted(_SOURCES.glob("*.cl"))))


def source_text(file: str, defines: Defines) -> str:
    """One self-contained program. Includes are resolved here, each once: drivers mishandle include paths."""
    seen: set[str] = set()

    def expanded(name: str) -> str:
        if name in seen:
            return ""
        seen.add(name)
        text = (_SOURCES / name).read_text()
        return re.sub(r'^#include "(.+)"$', lambda match: expanded(match[1]), text, flags=re.MULTILINE)

    return "".join(f"#define {name} {value}\n" for name, value in defines.items()) + expanded(file)


class Compiler:
    """Makes the kernels of one device, context and precision."""

    def __init__(self, context: cl.Context, device: cl.Device, dtype: np.dtype[Any]) -> None:
        self.context, self.device, self.dtype = context, device, dtype
        self.tape: list[Callable[[], cl.Event]] | None = None

    @contextmanager
    def recording(self) -> Iterator[list[Callable[[], cl.Event]]]:
        """For each launch within the block, a call that repeats it without its wait list."""
        self.tape = []
        try:
            yield self.tape
        finally:
            self.tape = None

    def defines(self) -> Defines:
        double = np.finfo(self.dtype).bits == 64
        parts = 2 if self.dtype.kind == "c" else 1
        return {"REAL": "double" if double else "float", "PARTS": parts, "USES_DOUBLE": int(double)}

    def scalar(self, value: complex) -> np.number[Any]:
        number: np.number[Any] = self.dtype.type(value if self.dtype.kind == "c" else value.real)
        return number

    def kernel(self, file: str, name: str, items: int, defines: Defines) -> "Kernel":
        return Kernel(self, file, name, items, defines)

    def build(self, file: str, defines: Defines) -> cl.Program:
        defines = {**self.defines(), **defines}
        options = ["-cl-std=CL1.2", "-w"]
        if self.device.single_fp_config & cl.device_fp_config.CORRECTLY_ROUNDED_DIVIDE_SQRT:
            options.append("-cl-fp32-correctly-rounded-divide-sqrt")
        name = fingerprint(identity(self.device), sources_fingerprint(), file, defines, options)
        with _building, warnings.catch_warnings(action="ignore", category=cl.CompilerWarning):
            if binary := _binaries.get(name):
                try:
                    program = cl.Program(self.context, [self.device], [binary])
                    program.build(options, [self.device])
                    return program
                except cl.Error as error:
                    logger.warning("rebuilding %s, because the driver refuses its cached binary: %s", file, error)
            program = self._build_from_source(file, defines, options)
            if self.context.num_devices == 1:  # among several, runtimes disagree on which binary is whose
                _binaries.put(name, program.binaries[0])
            return program

    def _build_from_source(self, file: str, defines: Defines, options: list[str]) -> cl.Program:
        program = cl.Program(self.context, source_text(file, defines))
        try:
            program.build(options, [self.device], cache_dir=False)  # type: ignore[arg-type]
        except cl.Error as error:
            raise KernelError(f"{file} does not build on {self.device.name}: {error}") from error
        return program


class Kernel:
    """A kernel with `items` work-items in a group, built at its first launch. It serves one thread at a time."""

    def __init__(self, compiler: Compiler, file: str, name: str, items: int, defines: Defines) -> None:
        self._compiler, self._file, self._name, self._items, self._defines = compiler, file, name, items, defines
        self._built: cl.Kernel | None = None

    def __call__(
        self, queue: cl.CommandQueue, groups: tuple[int, int], wait_for: WaitFor, *arguments: Argument
    ) -> cl.Event:
        if self._built is None:
            self._built = self._build(arguments)
        launch = self._built, queue, (groups[0] * self._items, groups[1]), (self._items, 1), arguments
        if self._compiler.tape is not None:
            self._compiler.tape.append(functools.partial(_launch, *launch, None))
        return _launch(*launch, wait_for)

    def _build(self, arguments: Sequence[Argument]) -> cl.Kernel:
        kernel = cl.Kernel(self._compiler.build(self._file, self._defines), self._name)
        # With their types declared, pyopencl sets arguments some forty times faster.
        kernel.set_scalar_arg_dtypes([_declared_type(argument) for argument in arguments])
        return kernel


def _launch(
    kernel: cl.Kernel,
    queue: cl.CommandQueue,
    size: tuple[int, int],
    group_size: tuple[int, int],
    arguments: Sequence[Argument],
    wait_for: WaitFor,
) -> cl.Event:
    kernel.set_args(*arguments)
    return cl.enqueue_nd_range_kernel(queue, kernel, size, group_size, None, wait_for)


def _declared_type(argument: Argument) -> Any:
    if isinstance(argument, int):
        return np.int32
    if isinstance(argument, bytes):
        return np.dtype((np.void, len(argument)))
    if isinstance(argument, np.number):
        return np.dtype((np.void, argument.nbytes))
    return None
