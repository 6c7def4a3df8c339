"""A small product with an exact answer, which guards against drivers that miscompile a kernel."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import numpy.typing as npt
import pyopencl as cl

from blasgraph.kernels.block import Block, Packed
from blasgraph.kernels.cache import Store, fingerprint
from blasgraph.kernels.errors import is_memory_shortage
from blasgraph.kernels.launch import PreparedLaunches
from blasgraph.kernels.launchers import Kernels
from blasgraph.kernels.programs import Compiler, KernelError, identity, sources_fingerprint
from blasgraph.kernels.recipe import Recipe
from blasgraph.kernels.unpacked_tilings import tilings_of

_SHAPE = 133, 70, 101  # ragged, taller than a GPU's tile, and deep enough to go round a ring of stages
_AMPLE_BYTES = 256 << 20  # more than a check needs, with the private memory that a driver sets aside for a launch
_passed = Store("checked")


def check(compiler: Compiler, recipe: Recipe) -> None:
    """Raises `KernelError` unless the recipe's products are right. A pass is remembered for the device.

    A lack of memory says nothing about the recipe, so it is raised as the driver reported it, never as `KernelError`.
    """
    name = fingerprint(identity(compiler.device), sources_fingerprint(), compiler.dtype.name, recipe)
    if _passed.get(name) is not None:
        return
    failure = _failure(compiler, recipe)
    if is_memory_shortage(failure):
        # NVIDIA also reports a kernel with too many registers or too much local memory as a lack of resources.
        # The kernel is to blame only if it fails again on a device that has just shown that it has room.
        _require_room(compiler)
        failure = _failure(compiler, recipe)
        if is_memory_shortage(failure) and failure and failure.code != cl.status_code.OUT_OF_RESOURCES:
            raise failure
    if failure:
        raise KernelError(f"a product fails on {compiler.device.name}: {failure}") from failure
    _passed.put(name, b"")


def _failure(compiler: Compiler, recipe: Recipe) -> cl.Error | None:
    """The driver's error, if it has one for the packed tilings or for the most demanding unpacked one."""
    variants = [Kernels(compiler, variant, always_packs=True) for variant in _one_tiling_each(recipe)]
    variants += [Kernels(compiler, recipe, only=rated) for rated in tilings_of(recipe)[:1]]
    try:
        for kernels in variants:
            _check_product(compiler, kernels)
    except cl.Error as error:
        return error
    except KernelError as error:
        if isinstance(error.__cause__, cl.Error) and is_memory_shortage(error):  # a build ran out
            return error.__cause__
        raise
    return None


def _require_room(compiler: Compiler) -> None:
    """Drivers allocate lazily, so the memory has to be written to."""
    size = min(_AMPLE_BYTES, compiler.device.max_mem_alloc_size // 2) // 4 * 4
    buffer = cl.Buffer(compiler.context, cl.mem_flags.READ_WRITE, size)
    cl.enqueue_fill_buffer(
        cl.CommandQueue(compiler.context, compiler.device), buffer, np.zeros(1, np.int32), 0, size
    ).wait()
    buffer.release()


def _one_tiling_each(recipe: Recipe) -> list[Recipe]:
    if not (packing := recipe.packing):
        return [recipe]
    return [replace(recipe, packing=replace(packing, large=one, thin=one)) for one in {packing.large, packing.thin}]


def _check_product(compiler: Compiler, kernels: Kernels) -> None:
    m, n, k = _SHAPE
    random = np.random.default_rng(0)
    queue = cl.CommandQueue(compiler.context, compiler.device)

    def integers(rows: int, cols: int) -> tuple[npt.NDArray[Any], Block]:
        reals = random.integers(-3, 4, (rows, cols * kernels.footprint.parts))
        array = reals.astype(np.finfo(compiler.dtype).dtype).view(compiler.dtype)
        buffer = cl.Buffer(compiler.context, cl.mem_flags.COPY_HOST_PTR, hostbuf=array)
        return array, Block(buffer, 0, rows, cols, cols, 1)

    # Unpacked factors need the most local memory when both are contiguous along k.
    (a, block_a), (b, block_b), (c, block_c) = integers(m, k), integers(n, k), integers(m, n)
    enqueue = prepare_product(queue, kernels, 2, block_a, block_b.transposed(), -3, block_c)
    enqueue()
    result = np.empty_like(c)
    assert isinstance(block_c.buffer, cl.Buffer)
    cl.enqueue_copy(queue, result, block_c.buffer)
    if not np.array_equal(result, 2 * a @ b.T - 3 * c):
        raise KernelError(f"a product gives a wrong answer on {compiler.device.name}")


def prepare_product(
    queue: cl.CommandQueue, kernels: Kernels, alpha: complex, a: Block, b: Block, beta: complex, c: Block
) -> Callable[[], cl.Event]:
    """Allocates room for the packed factors, and returns a function that enqueues the whole product."""
    if kernels.footprint.packs(c.rows, c.cols, a.cols):
        sizes = (
            kernels.footprint.packed_bytes("left", c.rows, a.cols),
            kernels.footprint.packed_bytes("right", c.cols, a.cols),
        )
        left, right = (Packed(cl.Buffer(queue.context, cl.mem_flags.READ_WRITE, size), a.cols) for size in sizes)
        launches = kernels.pack("left", a, left.buffer) + kernels.pack("right", b.transposed(), right.buffer)
        launches += kernels.multiply(alpha, left, right, beta, c, None)
    else:
        launches = kernels.multiply(alpha, a, b, beta, c, None)
    prepared = PreparedLaunches(launches)
    return lambda: prepared.enqueue(queue)[-1]
