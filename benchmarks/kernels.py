"""Times the kernels alone on resident matrices, packing included, beside the fastest library for the device.

python benchmarks/kernels.py --size 8192                    # a GPU, against cuBLAS if PyTorch is installed
python benchmarks/kernels.py --size 3000 --dtypes float64   # a CPU, against SciPy
python benchmarks/kernels.py --family local-memory --peer clblast --routines gemm
"""

import argparse
import ctypes
import ctypes.util
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pyopencl as cl

from blasgraph.kernels import Block, Packed, load_kernels

ROUTINES = ["gemm", "symm", "syrk", "syr2k", "trmm", "trsm"]
LETTERS = {"float32": "s", "float64": "d", "complex64": "c", "complex128": "z"}
Run = Callable[[], object]  # returns when the work is done


def flops(routine: str, dtype: np.dtype, m: int, n: int, k: int) -> int:
    return m * n * k * (2 if routine in ("gemm", "symm", "syr2k") else 1) * (4 if dtype.kind == "c" else 1)


def random_values(dtype: np.dtype, count: int) -> np.ndarray:
    reals = np.random.default_rng(0).uniform(-1, 1, count * (2 if dtype.kind == "c" else 1))
    return reals.astype(np.finfo(dtype).dtype).view(dtype)


class Ours:
    def __init__(self, queue: cl.CommandQueue, kernels, dtype: np.dtype) -> None:
        self.queue, self.kernels, self.dtype = queue, kernels, dtype
        self.sample = cl.Buffer(queue.context, cl.mem_flags.COPY_HOST_PTR, hostbuf=random_values(dtype, 1_000_003))

    def empty(self, size: int) -> cl.Buffer | None:
        return cl.Buffer(self.queue.context, cl.mem_flags.READ_WRITE, size) if size else None

    def matrix(self, rows: int, cols: int) -> Block:
        buffer = self.empty(rows * cols * self.dtype.itemsize)
        for offset in range(0, buffer.size, self.sample.size):
            count = min(self.sample.size, buffer.size - offset)
            cl.enqueue_copy(self.queue, buffer, self.sample, byte_count=count, dst_offset=offset)
        return Block(buffer, 0, rows, cols, cols, 1)

    def prepare(self, routine: str, m: int, n: int, k: int) -> Run:
        enqueue = self._triangular(routine, m, n) if routine in ("trmm", "trsm") else self._products(routine, m, n, k)
        return lambda: (enqueue(), self.queue.finish())

    def _triangular(self, routine: str, m: int, n: int) -> Run:
        """A is close to the identity, so that B keeps its size when the routine runs again and again."""
        a, b = self.matrix(m, m), self.matrix(m, n)
        self.kernels.scale(self.queue, 1, None, 1 / m, a, None)
        one = cl.Buffer(self.queue.context, cl.mem_flags.COPY_HOST_PTR, hostbuf=np.full(1, 1.01, self.dtype))
        self.kernels.scale(self.queue, 1, Block(one, 0, m, 1, 0, 0), 1, Block(a.buffer, 0, m, 1, m + 1, 1), None)
        a, scratch = (
            a._replace(structure="triangular"),
            self.empty(self.kernels.footprint.scratch_bytes(routine, m, n, m)),
        )
        return lambda: getattr(self.kernels, routine)(self.queue, 1, a, b, scratch, None)

    def _products(self, routine: str, m: int, n: int, k: int) -> Run:
        footprint, update = self.kernels.footprint, routine in ("syrk", "syr2k")
        c = self.matrix(m, n)._replace(structure="triangular" if update else "general")
        a = self.matrix(m, k)._replace(structure="symmetric" if routine == "symm" else "general")
        b = a.transposed() if routine == "syrk" else self.matrix(k, n)
        terms = [(a, b), (b.transposed(), a.transposed())] if routine == "syr2k" else [(a, b)]
        scratch = self.empty(footprint.scratch_bytes("syrk" if update else "gemm", m, n, k))
        packs = {}

        def factor(side: str, source: Block) -> Block | Packed:
            if not footprint.packs(m, n, k):
                return source if side == "left" else source.transposed()
            key = ("left" if footprint.sides_alike else side, source)
            if key not in packs:
                packs[key] = Packed(self.empty(footprint.packed_bytes(side, source.rows, k)), k)
            return packs[key]

        terms = [(factor("left", left), factor("right", right.transposed())) for left, right in terms]

        def enqueue() -> None:
            for (side, source), packed in packs.items():
                self.kernels.pack(self.queue, side, source, packed.buffer, None)
            for beta, (left, right) in enumerate(terms):
                self.kernels.multiply(self.queue, 1, left, right, beta, c, scratch, None)

        return enqueue


def prepare_scipy(ours: Ours, routine: str, m: int, n: int, k: int) -> Run:
    from scipy.linalg import blas

    shapes = (m, k), (n, k) if routine == "syr2k" else (k, n), (m, n)
    a, b, c = (random_values(ours.dtype, rows * cols).reshape(cols, rows).T for rows, cols in shapes)
    function = getattr(blas, LETTERS[ours.dtype.name] + routine)
    if routine in ("trmm", "trsm"):
        a = np.asfortranarray(a / m + np.eye(m, dtype=ours.dtype))
        return lambda: function(1, a, b, lower=True, overwrite_b=True)
    return lambda: function(1, *([a] if routine == "syrk" else [a, b]), c=c, overwrite_c=True)


def prepare_cublas(ours: Ours, routine: str, m: int, n: int, k: int) -> Run:
    import torch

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
    arguments = {  # every flag is 0: left, lower, not transposed, not unit
        "gemm": (0, 0, m, n, k, one, a, m, b, k, zero, c, m),
        "symm": (0, 0, m, n, one, a, m, b, m, zero, c, m),
        "syrk": (0, 0, n, k, one, a, n, zero, c, n),
        "syr2k": (0, 0, n, k, one, a, n, b, n, zero, c, n),
        "trmm": (0, 0, 0, 0, m, n, one, a, m, b, m, c, m),
        "trsm": (0, 0, 0, 0, m, n, one, a, m, b, m),
    }[routine]

    def run() -> None:
        if status := function(handle, *arguments):
            raise RuntimeError(f"cuBLAS returned {status}")
        torch.cuda.synchronize(tensors[0].device)

    return run


def prepare_clblast(ours: Ours, routine: str, m: int, n: int, k: int) -> Run:
    if routine != "gemm" or ours.dtype.kind == "c":
        raise SystemExit("CLBlast is compared on real gemm only")
    library = ctypes.CDLL(ctypes.util.find_library("clblast") or "libclblast.so.1")
    function = getattr(library, f"CLBlast{LETTERS[ours.dtype.name].upper()}gemm")
    real, size, pointer = np.ctypeslib.as_ctypes_type(ours.dtype), ctypes.c_size_t, ctypes.c_void_p
    blocks = ours.matrix(m, k), ours.matrix(k, n), ours.matrix(m, n)
    row_major, plain = 101, 111

    def run() -> None:
        a, b, c = ((pointer(block.buffer.int_ptr), size(0), size(block.cols)) for block in blocks)
        queue = ctypes.byref(pointer(ours.queue.int_ptr))
        shape = size(m), size(n), size(k)
        if status := function(row_major, plain, plain, *shape, real(1), *a, *b, real(0), *c, queue, None):
            raise RuntimeError(f"CLBlast returned {status}")
        ours.queue.finish()

    return run


PEERS = {"scipy": prepare_scipy, "cublas": prepare_cublas, "clblast": prepare_clblast}


def best_seconds(runs: list[Run], repeats: int, pause: float = 0) -> list[float]:
    """The runs take turns, so that all meet the same clock speed and the same noise."""
    times = np.empty((repeats + 1, len(runs)))
    for repeat, index in np.ndindex(times.shape):
        time.sleep(pause)
        start = time.perf_counter()
        runs[index]()
        times[repeat, index] = time.perf_counter() - start
    return list(times[1:].min(axis=0))


def compare(ours: Ours, peer: str, routine: str, shape: tuple[int, int, int], repeats: int) -> str:
    pause = 0.2 if peer == "scipy" else 0  # OpenBLAS's threads spin for a while after a call
    seconds = best_seconds([ours.prepare(routine, *shape), PEERS[peer](ours, routine, *shape)], repeats, pause)
    mine, theirs = (flops(routine, ours.dtype, *shape) / time / 1e9 for time in seconds)
    label = f"{routine:6}{ours.dtype.name:11}{'x'.join(map(str, shape)):18}"
    return f"{label}{ours.kernels.family} {mine:8.1f}  {peer} {theirs:8.1f} GFLOP/s  ratio {mine / theirs:.2f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--size", type=int, nargs="+", default=[2048], help="n, or m n k")
    parser.add_argument("--routines", nargs="+", choices=ROUTINES, default=ROUTINES)
    parser.add_argument("--dtypes", nargs="+", choices=list(LETTERS), default=list(LETTERS))
    parser.add_argument("--family")
    parser.add_argument("--peer", choices=list(PEERS))
    parser.add_argument("--repeats", type=int, default=5)
    options = parser.parse_args()

    devices = [device for platform in cl.get_platforms() for device in platform.get_devices()]
    gpus = [device for device in devices if device.type & cl.device_type.GPU]
    device = (gpus or devices)[0]
    context = cl.Context([device])
    queue, shape = cl.CommandQueue(context), tuple((options.size * 3)[:3])
    print(f"{device.name}, {device.platform.name}")
    for dtype in map(np.dtype, options.dtypes):
        ours = Ours(queue, load_kernels(context, device, dtype, options.family), dtype)
        for routine in options.routines:
            print(compare(ours, options.peer or ("cublas" if gpus else "scipy"), routine, shape, options.repeats))


if __name__ == "__main__":
    main()
