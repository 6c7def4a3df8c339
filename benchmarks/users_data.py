"""Products of CUDA tensors against PyTorch's, and Gram matrices of files against reading them.

python benchmarks/users_data.py tensors
python benchmarks/users_data.py hdf5 zarr --gb 0.25 2.5 --columns 1024
"""

import argparse
import multiprocessing
import statistics
import tempfile
import time
from pathlib import Path

import numpy as np

import blasgraph as bg

_BAND_BYTES = 2**26


def timed(function):
    start = time.perf_counter()
    function()
    return time.perf_counter() - start


def compare_tensors(scheduler, shape, dtype, target):
    import torch

    a, b = torch.randn(2, *shape, dtype=getattr(torch, dtype), device="cuda")

    def theirs():
        torch.matmul(a, b, out=expected)
        torch.cuda.synchronize()

    out, expected = torch.empty_like(a), torch.empty_like(a)
    trace = scheduler.submit(bg.lazy.matmul(a, b, out=out)).trace
    theirs()
    pairs = [(timed(lambda: scheduler.run(bg.lazy.matmul(a, b, out=out))), timed(theirs)) for _ in range(5)]
    ours, peer = map(statistics.median, zip(*pairs, strict=True))
    print(
        f"{shape} {dtype}: {ours * 1e3:.2f} ms, PyTorch {peer * 1e3:.2f} ms, ratio {peer / ours:.2f} "
        f"(at least {target}); {trace.bytes_uploaded + trace.bytes_downloaded} bytes through the host; "
        f"relative difference {float((out - expected).norm() / expected.norm()):.1e}",
        flush=True,
    )


def opened(path, **creating):
    if path.suffix == ".zarr":
        import zarr

        return zarr.create_array(path, **creating) if creating else zarr.open_array(path, mode="r")
    import h5py

    return h5py.File(path, "w").create_dataset("x", **creating) if creating else h5py.File(path)["x"]


def band_of(columns):
    return np.random.default_rng(0).standard_normal((_BAND_BYTES // 8 // columns, columns))


def write_file(path, gigabytes, columns):
    """It repeats one band of rows, so its Gram matrix is known."""
    band = band_of(columns)
    bands = max(1, round(gigabytes * 1e9 / band.nbytes))
    chunks = {"chunks": (len(band) // 8, columns)} if path.suffix == ".zarr" else {}
    array = opened(path, shape=(bands * len(band), columns), dtype="float64", **chunks)
    for top in range(0, array.shape[0], len(band)):
        array[top : top + len(band)] = band


def memory_bytes(field):
    line = next(line for line in Path("/proc/self/status").read_text().splitlines() if line.startswith(field))
    return int(line.split()[1]) * 1024


def measure_gram(path, devices):
    array = opened(path)
    (rows, columns), band = array.shape, band_of(array.shape[1])
    expected, height = np.tril(band.T @ band) * (rows // len(band)), len(band)

    def read():
        for top in range(0, rows, height):
            if path.suffix == ".zarr":
                array[top : top + height]
            else:
                array.read_direct(band, np.s_[top : top + height])

    with bg.Scheduler(devices) as scheduler:
        scheduler.kernel_families()  # builds them
        Path("/proc/self/clear_refs").write_text("5")  # forgets the peak so far
        idle = memory_bytes("VmRSS")
        gram = bg.syrk(array, uplo="lower", trans="T")
        peak = memory_bytes("VmHWM") - idle
        reading, ours = timed(read), timed(lambda: bg.syrk(array, uplo="lower", trans="T"))
    print(
        f"{path.suffix} {rows} x {columns} ({rows * columns * 8 / 1e9:.2f} GB): Gram matrix {ours:.2f} s, reading "
        f"{reading:.2f} s, ratio {ours / reading:.2f} (on a GPU at most 1.25); {peak / 1e6:.0f} MB above the idle "
        f"process (at most 2000); relative error {np.linalg.norm(gram - expected) / np.linalg.norm(expected):.1e}",
        flush=True,
    )


def in_new_process(function, *arguments):
    process = multiprocessing.get_context("spawn").Process(target=function, args=arguments)
    process.start()
    process.join()
    if process.exitcode:
        raise SystemExit(process.exitcode)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="+", choices=["tensors", "hdf5", "zarr"])
    parser.add_argument("--size", type=int, default=16384, help="of the tensors")
    parser.add_argument("--gb", type=float, nargs="+", default=[16.0], help="of the files")
    parser.add_argument("--columns", type=int, default=4096)
    parser.add_argument("--folder", help="for the files, which are deleted afterwards")
    parser.add_argument("--devices")
    options = parser.parse_args()
    for part in options.parts:
        if part == "tensors":
            with bg.Scheduler(options.devices) as scheduler:
                for dtype, target in ("float64", 1.35), ("float32", 2.2):
                    compare_tensors(scheduler, (options.size,) * 2, dtype, target)
                compare_tensors(scheduler, (512, 512, 512), "float64", 0.4)
                compare_tensors(scheduler, (256, 256), "float64", 0)
            continue
        for gigabytes in options.gb:
            with tempfile.TemporaryDirectory(dir=options.folder) as folder:
                path = Path(folder, f"data.{part}")
                in_new_process(write_file, path, gigabytes, options.columns)
                in_new_process(measure_gram, path, options.devices)


if __name__ == "__main__":
    main()
