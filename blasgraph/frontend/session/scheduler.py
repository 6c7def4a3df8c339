"""The `Scheduler` that users hold, and the choice of one for the blocking routines."""

import math
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple, Self

import numpy as np
import pyopencl as cl
from numpy.typing import DTypeLike, NDArray

from blasgraph.decompose.program import Form
from blasgraph.frontend.matrix.matrix import Matrix, MatrixResult, new_matrix
from blasgraph.frontend.matrix.op import Op, invocation_of, invocations_of, make_op
from blasgraph.frontend.operands.arrays import as_operand, check_dimensions
from blasgraph.frontend.operands.precision import check_assignable, exact_precision, matrix_dtype, promoted
from blasgraph.frontend.operands.sources import ResidentHandle
from blasgraph.frontend.operations import flags
from blasgraph.frontend.session.calibration import calibrate
from blasgraph.frontend.submitting.binding import BoundOps
from blasgraph.frontend.submitting.hand_over import hand_over
from blasgraph.scheduler.machines.machine import Machine
from blasgraph.scheduler.plan_and_trace import Plan
from blasgraph.scheduler.planning.place.policies import Policy
from blasgraph.scheduler.runtime.engine import DeviceChoice, Engine, Job, Recording, begin_using_opencl, open_device_set
from blasgraph.scheduler.runtime.storage.host import HostArray


class DeviceInfo(NamedTuple):
    name: str
    compute_units: int
    memory: int
    """In bytes."""


class Scheduler:
    """Runs jobs on a set of OpenCL devices. It is thread-safe.

    devices: None (the variable BLASGRAPH_DEVICES, else every GPU, else the CPU); a comma-separated string of
        "gpu", "cpu", "all" and indices; or a list of pyopencl devices or queues.
    policy: "compute-units", "throughput", "earliest-finish", or a function (graph, machine) -> {node: device}.
        It may also give {node: (device, priority)}: among a device's ready steps the lower number goes first.
    tile: no step is longer than this on any side. None chooses the tile, and the devices worth using, per job.
    memory_limit: bytes for each device, or a string such as "8 GiB". By default, most of its memory.
    progress: show a bar for long jobs.
    arithmetic: "auto" lets large products go by int8 residues where that is faster and provably accurate, and
        "native" never does. None takes the variable BLASGRAPH_ARITHMETIC, else "auto".

    In a `with` block it runs this thread's blocking routines, and it is closed at the end of the block.
    """

    def __init__(
        self,
        devices: DeviceChoice = None,
        *,
        policy: Policy = "throughput",
        tile: int | None = None,
        memory_limit: int | str | None = None,
        progress: bool = False,
        arithmetic: str | None = None,
    ) -> None:
        policy, tile, limit = flags.check_policy(policy), flags.check_tile(tile), flags.check_memory_limit(memory_limit)
        arithmetic, track = flags.check_arithmetic(arithmetic), None
        if flags.boolean("progress", progress):
            from blasgraph.frontend.session.progress import ProgressBars  # rich is slow to import

            track = ProgressBars().track
        self._engine = Engine(open_device_set(devices, limit, arithmetic, calibrate), policy, tile, track)

    @property
    def devices(self) -> list[DeviceInfo]:
        """Each device's `name`, `compute_units` and `memory` in bytes."""
        return [DeviceInfo(device.name, device.compute_units, device.memory) for device in self._engine.devices.members]

    @property
    def machine(self) -> Machine:
        """The devices' measured rates. Each model of device is measured once, and remembered in the user's cache."""
        return self._engine.devices.machine()

    def kernel_families(self, dtype: DTypeLike = "float64") -> list[str | None]:
        """The kernel family that each device multiplies large tiles with; None if it cannot run the precision."""
        self._engine.check_usable()
        return self._engine.devices.families(exact_precision("dtype", dtype))

    def plan(self, ops: Op | Sequence[Op]) -> Plan:
        """The `Plan` that `submit` would follow now. Nothing is run."""
        return self._engine.plan(BoundOps(invocations_of(ops), self._engine))

    def submit(self, ops: Op | Sequence[Op], wait_for: Iterable[cl.Event] | None = None) -> Job:
        """Start an op or a list of ops, with all the ops that they use, as one graph. Returns a `Job` at once.

        The job first waits for the pyopencl events in `wait_for`. Leave its arrays alone until it is done.
        """
        return hand_over(BoundOps(invocations_of(ops), self._engine), wait_for, self._engine.submit)

    def run(self, ops: Op | Sequence[Op], wait_for: Iterable[cl.Event] | None = None) -> Any:
        """Submit an op, wait, and return its result. A list of ops gives a list of results."""
        return hand_over(BoundOps(invocations_of(ops), self._engine), wait_for, self._engine.run)

    def wait(self) -> None:
        """Return once every job submitted so far has ended.

        It raises the first failure that nobody has seen: no `Job` and no read of a `Matrix` has reported it yet.
        """
        self._engine.wait()

    def record(self) -> AbstractContextManager[Recording]:
        """Trace all the jobs of a `with` block, blocking calls and operators too. Leaving the block waits for them.

        with scheduler.record() as recording:
            y = x @ x.T + 1
        print(recording.trace)
        """
        return self._engine.record()

    def put(self, array: Any, dtype: DTypeLike | None = None) -> Matrix:
        """A copy of any operand as a `Matrix`. Its tiles go to the devices when a job first needs them.

        dtype: bool, int64 or one of the four precisions. Without it, integers and bools become float64.
        """
        source, window, (shape, stored), _, _ = as_operand("array", array)
        dtype = promoted(stored) if dtype is None else check_assignable(matrix_dtype("dtype", dtype), stored)
        if isinstance(array, Matrix) and isinstance(source, ResidentHandle) and source.engine is not self._engine:
            return self.put(array.get(), dtype)
        if isinstance(source, HostArray) and not isinstance(array, Op) and self._engine.is_settled(source):
            values = self._engine.snapshot(source.array.T if window.transposed else source.array, dtype)
            return new_matrix(self._engine, Form(shape, dtype), values)
        matrix = self.zeros(shape, dtype)
        self.run(make_op("astype" if isinstance(array, Matrix | Op) else "copy", [array], matrix))
        return matrix

    def zeros(self, shape: int | Sequence[int], dtype: DTypeLike = "float64") -> Matrix:
        """A `Matrix` of zeros, with one or two axes."""
        lengths = flags.check_shape(shape)
        check_dimensions("shape", lengths)
        form = Form(lengths, matrix_dtype("dtype", dtype))
        np.empty(*form)  # refuses a size that the host could never hold
        return new_matrix(self._engine, form, None)

    def eye(self, n: int, dtype: DTypeLike = "float64") -> Matrix:
        """The n by n identity as a `Matrix`, made on the devices."""
        identity = self.zeros((n, n), dtype)
        identity.add_diagonal(True)
        return identity

    def empty_pinned(self, shape: int | Sequence[int], dtype: DTypeLike = "float64") -> NDArray[Any]:
        """A NumPy array that devices read and write with no staging copy. It outlives the scheduler."""
        self._engine.check_usable()
        lengths, element = flags.check_shape(shape), np.dtype(dtype)
        if element.kind not in "biufc":
            raise TypeError(f"dtype must be numeric, not {element}")
        memory = self._engine.allocate_pinned(math.prod(lengths) * element.itemsize)
        return memory.view(element).reshape(lengths)

    def pin(self, *arrays: NDArray[Any]) -> AbstractContextManager[None]:
        """Within a `with` block these NumPy arrays need no staging. Leaving it waits for the jobs that use them.

        They are pinned where they lie, with no copy. One that cannot be is staged as before, and the log says so.
        """
        for position, array in enumerate(arrays, 1):
            if not isinstance(array, np.ndarray):
                raise TypeError(f"pin takes NumPy arrays, but argument {position} is of type {type(array).__name__}")
            if array.dtype.hasobject:
                raise TypeError(f"pin takes arrays of numbers, but argument {position} has dtype {array.dtype}")
        return self._engine.pin([np.asarray(array) for array in arrays])

    @contextmanager
    def use(self) -> Iterator[Self]:
        """Within a `with` block, run this thread's blocking routines on this scheduler. It stays open afterwards."""
        self._select()
        try:
            yield self
        finally:
            self._deselect()

    def close(self) -> None:
        """Wait for all jobs, then release the devices. The scheduler's matrices go with them."""
        self._engine.close(abort=False)

    def __enter__(self) -> Self:
        self._select()
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self._deselect()
        if kind is not None:  # the exception skipped the code that would have set the caller's user events
            self._engine.cancel_jobs_behind_user_events()
        self._engine.close(abort=kind is not None and issubclass(kind, KeyboardInterrupt))

    def __repr__(self) -> str:
        return f"<Scheduler on {', '.join(device.name for device in self.devices)}>"

    def _select(self) -> None:
        self._engine.check_usable()
        _selected.set((*_selected.get(), self))

    def _deselect(self) -> None:
        stack = _selected.get()
        if self in stack:
            last = len(stack) - 1 - stack[::-1].index(self)
            _selected.set(stack[:last] + stack[last + 1 :])


_selected: ContextVar[tuple[Scheduler, ...]] = ContextVar("blasgraph schedulers", default=())
_default: Scheduler | None = None
_default_lock = threading.Lock()


def engine_of(scheduler: Scheduler) -> Engine:
    return scheduler._engine


def run_blocking(op: Op) -> Any:
    """Run an op on the scheduler selected in this thread, else on that of a Matrix operand, else on the default."""
    engine = _engine_for(op)
    return hand_over(BoundOps(invocation_of(op), engine), None, engine.run)


def _engine_for(op: Op) -> Engine:
    if selected := _selected.get():
        return selected[-1]._engine
    for operand in invocation_of(op).operands:
        if type(operand.result_type) is MatrixResult:
            return operand.result_type.engine
    return default_scheduler()._engine


def scheduler_for(op: Op) -> Scheduler:
    """The one on which `run_blocking` would run the op, for a function that takes several jobs."""
    scheduler = Scheduler.__new__(Scheduler)
    scheduler._engine = _engine_for(op)
    return scheduler


def current_scheduler() -> Scheduler:
    return selected[-1] if (selected := _selected.get()) else default_scheduler()


def default_scheduler() -> Scheduler:
    """The default scheduler is made at its first use, and made anew if all its devices have failed."""
    global _default
    begin_using_opencl()
    with _default_lock:
        if _default is None or _default._engine.devices.are_all_retired:
            _default = Scheduler()
        return _default
