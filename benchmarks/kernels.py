"""Times the kernels alone on resident matrices, packing included, beside the fastest library for the device.

python benchmarks/kernels.py --shapes 8192                    # a GPU, against cuBLAS if PyTorch is installed
python benchmarks/kernels.py --shapes 3000 --dtypes float64   # a CPU, against SciPy
python benchmarks/kernels.py --shapes 500 1001 20000x16x20000 --routines gemm --transposes nn nt tn tt
python benchmarks/kernels.py --family local-memory --peer clblast --routines gemm

Short calls are enqueued many times back to back, so a time is the device's unless the host cannot keep up.
"""

import argparse
import ctypes
import ctypes.util
import itertools
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyopencl as cl

from blasgraph.kernels import Block, Kernels, Launch, Packed, PreparedLaunches, load_kernels

ROUTINES = ["gemm", "symm", "syrk", "syr2k", "trmm", "trsm"]
LETTERS = {"float32": "s", "float64": "d", "complex64": "c", "complex128": "z"}
BATCH_SECONDS, LARGEST_BATCH = 0.01, 200


class Case(NamedTuple):
    routine: str
    m: int
    n: int
    k: int
    transposes: str = "nn"  # of the row-major factors of a gemm


class Contender(NamedTuple):
    enqueue: Callable[[], object]
    wait: Callable[[], object]

    def seconds_each(self, calls: int) -> float:
        start = time.perf_counter()
        for _ in range(calls):
            self.enqueue()
        self.wait()
        return (time.perf_counter() - start) / calls


def flops(case: Case, dtype: np.dtype) -> int:
    real_flops = case.m * case.n * case.k * (2 if case.routine in ("gemm", "symm", "syr2k") else 1)
    return real_flops * (4 if dtype.kind == "c" else 1)


def random_values(dtype: np.dtype, count: int) -> np.ndarray:
    reals = np.random.default_rng(0).uniform(-1, 1, count * (2 if dtype.kind == "c" else 1))
    return reals.astype(np.finfo(dtype).dtype).view(dtype)


class Ours:
    def __init__(self, queue: cl.CommandQueue, kernels: Kernels, dtype: np.dtype) -> None:
        self.queue, self.kernels, self.dtype = queue, kernels, dtype
        self.sample = cl.Buffer(queue.context, cl.mem_flags.COPY_HOST_PTR, hostbuf=random_values(dtype, 1_000_003))

    def empty(self, size: int) -> cl.Buffer | None:
        return cl.Buffer(self.queue.context, cl.mem_flags.READ_WRITE, size) if size else None

    def matrix(self, rows: int, cols: int, transpose: str = "n") -> Block:
        buffer = self.empty(rows * cols * self.dtype.itemsize)
        for offset in range(0, buffer.size, self.sample.size):
            count = min(self.sample.size, buffer.size - offset)
            cl.enqueue_copy(self.queue, buffer, self.sample, byte_count=count, dst_offset=offset)
        return Block(buffer, 0, rows, cols, *((cols, 1) if transpose == "n" else (1, rows)))

    def prepare(self, case: Case) -> Contender:
        prepared = PreparedLaunches(self.launches(case))
        return Contender(lambda: prepared.enqueue(self.queue), self.queue.finish)

    def launches(self, case: Case) -> list[Launch]:
        return self._triangular(case) if case.routine in ("trmm", "trsm") else self._products(case)

    def _triangular(self, case: Case) -> list[Launch]:
        """A is close to the identity, so that B keeps its size when the routine runs again and again."""
        routine, m, n, *_ = case
        a, b, kernels = self.matrix(m, m), self.matrix(m, n), self.kernels
        one = cl.Buffer(self.queue.context, cl.mem_flags.COPY_HOST_PTR, hostbuf=np.full(1, 1.01, self.dtype))
        ones, diagonal = Block(one, 0, m, 1, 0, 0), Block(a.buffer, 0, m, 1, m + 1, 1)
        PreparedLaunches(kernels.scale(1, None, 1 / m, a) + kernels.scale(1, ones, 1, diagonal)).enqueue(self.queue)
        scratch = self.empty(kernels.footprint.scratch_bytes(routine, m, n, m))
        a = a._replace(structure="triangular")
        if routine == "trmm":  # into another matrix, as cuBLAS does it
            return kernels.trmm_into(1, a, b, self.matrix(m, n), scratch)
        return kernels.trsm(1, a, b, scratch)

    def _products(self, case: Case) -> list[Launch]:
        routine, m, n, k, transposes = case
        footprint, update, mirrored = self.kernels.footprint, routine in ("syrk", "syr2k"), routine == "symm"
        c = self.matrix(m, n)._replace(structure="triangular" if update else "general")
        a = self.matrix(m, k, transposes[0])._replace(structure="symmetric" if mirrored else "general")
        b = a.transposed() if routine == "syrk" else self.matrix(k, n, transposes[1])
        terms = [(a, b), (b.transposed(), a.transposed())] if routine == "syr2k" else [(a, b)]
        scratch = self.empty(footprint.scratch_bytes("syrk" if update else "gemm", m, n, k, mirrored))
        packs, launches = {}, []

        def factor(side: str, source: Block) -> Block | Packed:
            if not footprint.packs(m, n, k, mirrored):
                return source if side == "left" else source.transposed()
            key = ("left" if footprint.sides_alike else side, source)
            if key not in packs:
                packs[key] = Packed(self.empty(footprint.packed_bytes(side, source.rows, k)), k)
                launches.extend(self.kernels.pack(side, source, packs[key].buffer))
            return packs[key]

        for beta, (left, right) in enumerate(terms):
            factors = factor("left", left), factor("right", right.transposed())
            launches.extend(self.kernels.multiply(1, *factors, beta, c, scratch))
        return launches


def prepare_scipy(ours: Ours, case: Case) -> Contender:
    from scipy.linalg import blas

    routine, m, n, k, _ = case
    shapes = (m, k), (n, k) if routine == "syr2k" else (k, n), (m, n)
    a, b, c = (random_values(ours.dtype, rows * cols).reshape(cols, rows).T for rows, cols in shapes)
    function = getattr(blas, LETTERS[ours.dtype.name] + routine)
    if routine in ("trmm", "trsm"):
        a = np.asfortranarray(a / m + np.eye(m, dtype=ours.dtype))
        return Contender(lambda: function(1, a, b, lower=True, overwrite_b=True), lambda: None)
    return Contender(lambda: function(1, *([a] if routine == "syrk" else [a, b]), c=c, overwrite_c=True), lambda: None)


def prepare_cublas(ours: Ours, case: Case) -> Contender:
    import torch

    routine, m, n, k, transposes = case
    torch.cuda.synchronize()  # makes CUDA's context
    handle = ctypes.c_void_p(torch.cuda.current_blas_handle())
    loaded = next(word for word in Path("/proc/self/maps").read_text().split() if "/libcublas.so" in word)
    function = getattr(ctypes.CDLL(loaded), f"cublas{LETTERS[ours.dtype.name].upper()}{routine}_v2")
    dtype = getattr(torch, ours.dtype.name)
    tensors = [2 * torch.rand(shape, dtype=dtype, device="cuda") - 1 for shape in ((m, k), (k, n), (m, n))]
    if routine in ("trmm", "trsm"):
        tensors[0].div_(m).diagonal().add_(1.01)
    a, b, c = (ctypes.c_void_p(tensor.data_ptr()) for tensor in tensors)
    one, zero = (np.array(value, ours.dtype).tobytes() for value in (1, 0))
    turn_a, turn_b = (int(transpose == "t") for transpose in transposes)
    right, upper, plain, turned, with_diagonal = 1, 1, 0, 1, 0
    arguments = {  # cuBLAS is column-major, so it gets the transposed call on the same memory
        "gemm": (turn_b, turn_a, n, m, k, one, b, k if turn_b else n, a, m if turn_a else k, zero, c, n),
        "symm": (right, upper, n, m, one, a, m, b, n, zero, c, n),
        "syrk": (upper, turned, n, k, one, a, k, zero, c, n),
        "syr2k": (upper, turned, n, k, one, a, k, b, k, zero, c, n),
        "trmm": (right, upper, plain, with_diagonal, n, m, one, a, m, b, n, c, n),
        "trsm": (right, upper, plain, with_diagonal, n, m, one, a, m, b, n),
    }[routine]

    def enqueue() -> None:
        if status := function(handle, *arguments):
            raise RuntimeError(f"cuBLAS returned {status}")

    return Contender(enqueue, lambda: torch.cuda.synchronize(tensors[0].device))


def prepare_clblast(ours: Ours, case: Case) -> Contender:
    routine, m, n, k, transposes = case
    if routine != "gemm" or transposes != "nn" or ours.dtype.kind == "c":
        raise SystemExit("CLBlast is compared on real gemm without transposes only")
    library = ctypes.CDLL(ctypes.util.find_library("clblast") or "libclblast.so.1")
    function = getattr(library, f"CLBlast{LETTERS[ours.dtype.name].upper()}gemm")
    real, size, pointer = np.ctypeslib.as_ctypes_type(ours.dtype), ctypes.c_size_t, ctypes.c_void_p
    blocks = ours.matrix(m, k), ours.matrix(k, n), ours.matrix(m, n)
    row_major, plain = 101, 111

    def enqueue() -> None:
        a, b, c = ((pointer(block.buffer.int_ptr), size(0), size(block.cols)) for block in blocks)
        queue = ctypes.byref(pointer(ours.queue.int_ptr))
        shape = size(m), size(n), size(k)
        if status := function(row_major, plain, plain, *shape, real(1), *a, *b, real(0), *c, queue, None):
            raise RuntimeError(f"CLBlast returned {status}")

    return Contender(enqueue, ours.queue.finish)


PEERS = {"scipy": prepare_scipy, "cublas": prepare_cublas, "clblast": prepare_clblast}


def best_seconds(contenders: list[Contender], repeats: int, pause: float = 0) -> list[float]:
    """The contenders take turns, so that all meet the same clock speed and the same noise."""
    for contender in contenders:
        contender.seconds_each(1)  # the first call allocates
    calls = int(np.clip(BATCH_SECONDS / contenders[0].seconds_each(1), 1, LARGEST_BATCH))
    times = np.empty((repeats, len(contenders)))
    for repeat, index in np.ndindex(times.shape):
        time.sleep(pause)
        times[repeat, index] = contenders[index].seconds_each(calls)
    return list(times.min(axis=0))


def compare(ours: Ours, peer: str, case: Case, repeats: int) -> str:
    pause = 0.2 if peer == "scipy" else 0  # OpenBLAS's threads spin for a while after a call
    seconds = best_seconds([ours.prepare(case), PEERS[peer](ours, case)], repeats, pause)
    mine, theirs = (flops(case, ours.dtype) / time / 1e9 for time in seconds)
    label = f"{case.routine:6}{case.transposes:3}{ours.dtype.name:11}{f'{case.m}x{case.n}x{case.k}':18}"
    rates = f"{ours.kernels.family} {mine:8.1f}  {peer} {theirs:8.1f} GFLOP/s"
    return f"{label}{seconds[0] * 1e6:9.0f} us  {rates}  ratio {mine / theirs:.2f}"


def parse_shape(text: str) -> tuple[int, ...]:
    return tuple(map(int, (text.split("x") * 3)[:3]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--shapes", type=parse_shape, nargs="+", default=[(2048,) * 3], help="each N, or MxNxK")
    parser.add_argument("--routines", nargs="+", choices=ROUTINES, default=ROUTINES)
    parser.add_argument("--transposes", nargs="+", choices=["nn", "nt", "tn", "tt"], default=["nn"], help="for gemm")
    parser.add_argument("--dtypes", nargs="+", choices=list(LETTERS), default=list(LETTERS))
    parser.add_argument("--family")
    parser.add_argument("--peer", choices=list(PEERS))
    parser.add_argument("--repeats", type=int, default=5)
    options = parser.parse_args()

    devices = [device for platform in cl.get_platforms() for device in platform.get_devices()]
    gpus = [device for device in devices if device.type & cl.device_type.GPU]
    device = (gpus or devices)[0]
    context = cl.Context([device])
    queue, peer = cl.CommandQueue(context), options.peer or ("cublas" if gpus else "scipy")
    print(f"{device.name}, {device.platform.name}")
    for dtype in map(np.dtype, options.dtypes):
        ours = Ours(queue, load_kernels(context, device, dtype, options.family), dtype)
        for routine, shape in itertools.product(options.routines, options.shapes):
            for transposes in options.transposes if routine == "gemm" else ["nn"]:
                print(compare(ours, peer, Case(routine, *shape, transposes), options.repeats))


if __name__ == "__main__":
    main()
