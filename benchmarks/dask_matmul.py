"""Time and peak memory per worker of `blasgraph.dask.gemm` beside `dask.array.matmul`.

Each gets its own local cluster, so that its peak is its own, and they take turns. A worker runs one task at a time,
on its share of the cores, which NumPy's BLAS and an OpenCL CPU runtime both fill. The inputs are on the workers
before the clock starts, and the result stays there. Linux only.
"""

import argparse
import os
import resource
import statistics
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import dask
import dask.array as da
import numpy as np
from distributed import Client, LocalCluster, wait

import blasgraph as bg
import blasgraph.dask

CONTENDERS = {"dask.array.matmul": da.matmul, "blasgraph.dask.gemm": blasgraph.dask.gemm}
THREAD_VARIABLES = "OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "POCL_MAX_PTHREAD_COUNT"


def pin_to(cores):
    for thread in Path("/proc/self/task").iterdir():
        os.sched_setaffinity(int(thread.name), cores)


def peak_mib():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def device_names():
    with bg.Scheduler() as scheduler:
        return [f"{device.name} ({device.compute_units} units)" for device in scheduler.devices]


def start_cluster(stack, workers, devices):
    cores = sorted(os.sched_getaffinity(0))
    share = max(1, len(cores) // workers)
    variables = dict.fromkeys(THREAD_VARIABLES, str(share)) | {"BLASGRAPH_DEVICES": devices}
    # Dask gives BLAS one thread unless this setting says otherwise.
    dask.config.set({f"distributed.nanny.pre-spawn-environ.{name}": value for name, value in variables.items()})
    cluster = LocalCluster(
        n_workers=workers,
        threads_per_worker=1,
        memory_limit=None,
        host="127.0.0.1",
        scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
    )
    client = stack.enter_context(Client(stack.enter_context(cluster), set_as_default=False))
    for number, address in enumerate(cluster.scheduler.workers):
        client.run(pin_to, np.roll(cores, -number * share)[:share].tolist(), workers=[address])
    return client


def prepare(client, multiply, options):
    """The two inputs, on workers that have built their kernels and started their threads."""
    side = min(options.chunk, 1024)
    warm_up = bg.gemm if multiply is blasgraph.dask.gemm else np.matmul
    client.run(lambda: warm_up(*np.ones((2, side, side), options.dtype)).shape)
    rng, shape = da.random.default_rng(0), (options.size, options.size)
    inputs = client.persist([rng.random(shape, options.dtype, chunks=options.chunk) for _ in range(2)])
    with client.as_current():
        wait(inputs)
    return inputs


def timed(client, multiply, a, b, *, check):
    with client.as_current():
        start = time.perf_counter()
        product = client.persist(multiply(a, b))
        wait(product)
        seconds = time.perf_counter() - start
    if check:  # the product's row sums are a times those of b
        sums, wanted = client.compute([product.sum(axis=1), a @ b.sum(axis=1)], sync=True)
        tolerance = 8 * np.finfo(a.dtype).eps * np.sqrt(len(a))
        np.testing.assert_allclose(sums, wanted, rtol=tolerance)
    name = product.name
    del product
    while any(key[0] == name for key in list(client.cluster.scheduler.tasks)):  # else the next run would reuse it
        time.sleep(0.05)
    return seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--size", type=int, default=6144, help="side of the square matrices")
    parser.add_argument("--chunk", type=int, default=2048, help="side of a chunk")
    parser.add_argument("--workers", type=int, default=2, help="worker processes")
    parser.add_argument("--devices", default="cpu", help="BLASGRAPH_DEVICES for each worker")
    parser.add_argument("--dtype", default="float64", choices=["float32", "float64"])
    parser.add_argument("--repeat", type=int, default=5, help="runs of each; the median is reported")
    parser.add_argument("--matmul-repeat", type=int, help="fewer runs of matmul, for when it is slow")
    options = parser.parse_args()

    with ExitStack() as stack:
        clients = {name: start_cluster(stack, options.workers, options.devices) for name in CONTENDERS}
        with ThreadPoolExecutor() as pool:
            pending = {name: pool.submit(prepare, clients[name], CONTENDERS[name], options) for name in CONTENDERS}
        inputs = {name: future.result() for name, future in pending.items()}
        times = {name: [] for name in CONTENDERS}
        for run in range(options.repeat):
            for name, multiply in CONTENDERS.items():
                ours = multiply is blasgraph.dask.gemm
                if ours or run < (options.matmul_repeat or options.repeat):
                    check = ours and run == options.repeat - 1
                    times[name].append(timed(clients[name], multiply, *inputs[name], check=check))
                    print(f"run {run + 1}: {name} {times[name][-1]:.2f} s", flush=True)
        peaks = {name: max(client.run(peak_mib).values()) for name, client in clients.items()}
        devices = next(iter(clients["blasgraph.dask.gemm"].run(device_names).values()))

    print(f"\n{options.dtype}, n = {options.size}, chunks of {options.chunk}, workers: {options.workers}")
    print(f"cores in all: {len(os.sched_getaffinity(0))}; devices of each worker: {', '.join(devices)}")
    medians = {name: statistics.median(seconds) for name, seconds in times.items()}
    for name, seconds in medians.items():
        rate, spread = 2 * options.size**3 / seconds / 1e9, f"{min(times[name]):.2f} to {max(times[name]):.2f}"
        print(f"{name:20} {seconds:7.2f} s ({spread}) {rate:9.1f} GFLOP/s {peaks[name]:8.0f} MiB peak per worker")
    theirs, ours = medians.values()
    print(f"blasgraph takes {ours / theirs:.3f} times as long, so it is {theirs / ours:.2f} times as fast")


if __name__ == "__main__":
    main()
