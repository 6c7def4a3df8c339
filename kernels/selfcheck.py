"""A small product with an exact answer, which guards against drivers that miscompile a kernel."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, cast

import numpy as np
import numpy.typing as npt
import pyopencl as cl

from blasgraph.kernels.build.block import Block, Packed
from blasgraph.kernels.build.builders import dismiss_builders
from blasgraph.kernels.build.cache import Store, fingerprint
from blasgraph.kernels.build.device_traits import identity
from blasgraph.kernels.build.errors import is_memory_shortage
from blasgraph.kernels.build.launch import Launch, PreparedLaunches
from blasgraph.kernels.build.programs import Compiler, Kernel, KernelError, build_together, sources_fingerprint
from blasgraph.kernels.launchers import Kernels
from blasgraph.kernels.products.recipe import Recipe
from blasgraph.kernels.products.unpacked_tilings import tilings_of

Array = npt.NDArray[Any]
Product = Callable[[cl.Context, complex, Block, Block, complex, Block], list[Launch]]

_SHAPE = 133, 70, 101  # ragged, taller than a GPU's tile, and deep enough to go round a ring of stages
_AMPLE_BYTES = 256 << 20  # more than a check needs, with the private memory that a driver sets aside for a launch
_passed = Store("checked")


def check(compiler: Compiler, recipe: Recipe) -> None:
    """Raises `KernelError` unless the packed tilings and the most demanding unpacked one give right products."""

    def trial() -> None:
        variants = [Kernels(compiler, variant, always_packs=True) for variant in _one_tiling_each(recipe)]
        variants += [Kernels(compiler, recipe, only=rated) for rated in tilings_of(recipe)[:1]]
        products = [partial(product_launches, variant) for variant in variants]
        check_exact_products(compiler, *small_integers(compiler, _SHAPE), products)

    check_once(compiler, recipe, trial)


def check_once(compiler: Compiler, subject: object, trial: Callable[[], None]) -> None:
    """Raises `KernelError` unless the trial passes. A pass is cached, so each device runs the trial once.

    A lack of memory says nothing about the kernels, so it is raised as the driver reported it, never as `KernelError`.
    """
    name = fingerprint(identity(compiler.device), sources_fingerprint(), compiler.dtype.name, subject)
    if _passed.get(name) is not None:
        return
    failure = _failure(trial)
    if is_memory_shortage(failure):
        # NVIDIA also reports a kernel with too many registers or too much local memory as a lack of resources.
        # The kernel is to blame only if it fails again on a device that has just shown that it has room.
        dismiss_builders(compiler.device)
        _require_room(compiler)
        failure = _failure(trial)
        if is_memory_shortage(failure) and failure and failure.code != cl.status_code.OUT_OF_RESOURCES:
            raise failure
    if failure:
        raise KernelError(f"a product fails on {compiler.device.name}: {failure}") from failure
    _passed.put(name, b"")


def _failure(trial: Callable[[], None]) -> cl.Error | None:
    """Runs the trial, and returns the driver's error, if any. A wrong answer or a failed build is raised."""
    try:
        trial()
    except cl.Error as error:
        return error
    except KernelError as error:
        if isinstance(error.__cause__, cl.Error) and is_memory_shortage(error):  # a build ran out of memory
            return error.__cause__
        raise
    return None


def _require_room(compiler: Compiler) -> None:
    """Raises the driver's error if the device is short of memory. Drivers allocate lazily, so this writes to it."""
    size = min(_AMPLE_BYTES, compiler.device.max_mem_alloc_size // 2) // 4 * 4
    buffer = cl.Buffer(compiler.context, cl.mem_flags.READ_WRITE, size)
    cl.enqueue_fill_buffer(
        cl.CommandQueue(compiler.context, compiler.device), buffer, np.zeros(1, np.int32), 0, size
    ).wait()
    buffer.release()


def _one_tiling_each(recipe: Recipe) -> list[Recipe]:
    """Copies of the recipe that each use one of its tilings for every shape, so that a small product tests both."""
    if not (packing := recipe.packing):
        return [recipe]
    return [replace(recipe, packing=replace(packing, large=one, thin=one)) for one in {packing.large, packing.thin}]


def small_integers(compiler: Compiler, shape: tuple[int, int, int]) -> tuple[Array, Array, Array]:
    """A, the transpose of B, and C, with elements so small that every sum is exact.

    Both factors are contiguous along k, because the unpacked kernel then needs the most local memory.
    """
    (m, n, k), dtype, random = shape, compiler.dtype, np.random.default_rng(0)

    def integers(rows: int, cols: int) -> Array:
        reals = random.integers(-3, 4, (rows, cols * (2 if dtype.kind == "c" else 1)))
        return reals.astype(np.finfo(dtype).dtype).view(dtype)

    return integers(m, k), integers(n, k), integers(m, n)


def check_exact_products(
    compiler: Compiler, a: Array, b: Array, c: Array, products: Sequence[Product], also_build: Sequence[Kernel] = ()
) -> None:
    """Raises `KernelError` unless each of `products` is exactly right. Their kernels are built together."""
    context, queue = compiler.context, cl.CommandQueue(compiler.context, compiler.device)

    def block(array: Array) -> Block:
        buffer = cl.Buffer(context, cl.mem_flags.COPY_HOST_PTR, hostbuf=array)
        return Block(buffer, 0, len(array), array.shape[1], array.shape[1], 1)

    factors, targets = (block(a), block(b).transposed()), [block(c) for _ in products]
    trials = [product(context, 2, *factors, -3, target) for product, target in zip(products, targets, strict=True)]
    build_together([*also_build, *(launch.kernel for launches in trials for launch in launches)])
    for launches, target in zip(trials, targets, strict=True):
        PreparedLaunches(launches).enqueue(queue)
        result = np.empty_like(c)
        cl.enqueue_copy(queue, result, cast(cl.Buffer, target.buffer))
        if not np.array_equal(result, 2 * np.einsum("ik,jk", a, b) - 3 * c):  # `exec` may stand in for the BLAS
            raise KernelError(f"a product gives a wrong answer on {compiler.device.name}")


def product_launches(
    kernels: Kernels, context: cl.Context, alpha: complex, a: Block, b: Block, beta: complex, c: Block
) -> list[Launch]:
    """The launches of c = alpha a b + beta c. If the factors are to be packed, this allocates buffers for them."""
    if not kernels.footprint.packs(c.rows, c.cols, a.cols):
        return kernels.multiply(alpha, a, b, beta, c, None)
    packed_bytes = kernels.footprint.packed_bytes
    sizes = packed_bytes("left", c.rows, a.cols), packed_bytes("right", c.cols, a.cols)
    left, right = (Packed(cl.Buffer(context, cl.mem_flags.READ_WRITE, size), a.cols) for size in sizes)
    launches = kernels.pack("left", a, left.buffer) + kernels.pack("right", b.transposed(), right.buffer)
    return launches + kernels.multiply(alpha, left, right, beta, c, None)
