"""Products by residues: their speed, their error, and what they cost where they fail."""

import math
from types import SimpleNamespace

import numpy as np
from harness.bench import by_stripes
from harness.results import label

import blasgraph as bg

PRECISIONS = ["float64", "float32"]


def normal(name, array):
    def fill(rows):
        reals = array[rows].view(array.real.dtype)
        np.random.default_rng([*name.encode(), rows.start]).standard_normal(out=reals, dtype=reals.dtype)

    by_stripes(fill, array)


def normal_with_large_diagonal(name, array):
    normal(name, array)
    if name == "a":
        np.fill_diagonal(array, 2 * math.sqrt(len(array)))


def graded_in_opposite_ways(name, array):
    """The guard refuses all of their product, though each factor alone looks harmless."""
    normal(name, array)
    grades = np.logspace(-3, 3, array.shape[name == "a"], dtype=array.dtype)
    by_stripes(
        lambda rows: np.multiply(array[rows], grades if name == "a" else 1 / grades[rows, None], array[rows]), array
    )


def speed(run):
    run.draw_with(normal)
    cases = run.calls("gemm", [4096, 8191, 8192, 16384, "3000x3000x200000"], "resident", PRECISIONS)
    cases += run.calls("gemm", [4096, 8192, 16384], "resident", "complex128")
    cases += run.calls("gemm", 8192, "resident", "complex64") + run.calls("herk", 16384, "resident", "complex128")
    for case in cases + run.calls("syrk", 16384, "resident", PRECISIONS):
        run.compare(case, ["cublas"])
    run.draw_with(normal_with_large_diagonal)
    cases = run.calls(["trmm", "trsm"], 16384, "resident", PRECISIONS)
    for case in cases + run.calls("trsm", 16384, "resident", "complex128"):
        run.compare(case, ["cublas"])


def largest(run):
    def trials(*arguments):
        """Each case has a scheduler of its own, which then leaves the GPU's memory to cuBLAS."""
        with run.variant() as ours:
            yield from ours.trials(*arguments)

    run.draw_with(normal)
    cases = run.calls("gemm", [36000, 28000, 22000], "resident") + run.calls("gemm", 28000, "resident", "float32")
    for case in cases:
        run.compare(case, ["cublas"], SimpleNamespace(trials=trials))


def beside_emulation(run):
    run.draw_with(normal)
    for case in run.calls("gemm", 8192, "resident", ["float64", "complex128"]):
        result = run.timed(case, ["cublas", "cublas-emulated"])
        version = next((one.note for one in result.peers if one.status == "ok"), None)
        run.record_rates(case, result, {"cuBLAS's version": version})


def errors(run):
    """Relative, in the Frobenius norm, on a sample of the elements, against extended precision."""
    with run.variant(arithmetic="native") as native:
        cases = run.cases(precision=PRECISIONS, n=[4096, 16384, "3000x3000x200000"])
        for case in cases + run.cases(precision=["complex128", "complex64"], n=8192):
            call = run.call_of({"routine": "gemm", **case})
            a, b = np.empty((call.m, call.k), call.dtype), np.empty((call.k, call.n), call.dtype)
            normal("a", a), normal("b", b)
            sample, wide = slice(None, None, max(1, call.m // 32)), np.result_type(call.dtype, np.longdouble)
            exact = a[sample].astype(wide) @ b[:, sample].astype(wide, order="F")
            results = {"Residues": _resident_product(run.ours, a, b), "Native": _resident_product(native, a, b)}
            if run.with_peers:
                torch = run.timer.torch
                results["cuBLAS"] = torch.download(torch.upload(a) @ torch.upload(b), None)
            run.record(case, {name: _error(result[sample, sample], exact) for name, result in results.items()})


def _error(result, exact):
    return f"{np.linalg.norm(result - exact) / np.linalg.norm(exact):.1e}".replace("e-0", "e-")


def _resident_product(ours, a, b):
    return ours.scheduler.run(bg.lazy.gemm(ours.scheduler.put(a), ours.scheduler.put(b))).get()


def refused(run):
    run.draw_with(graded_in_opposite_ways)
    _beside_native(run, run.calls("gemm", [4096, 5000, 6144, 8192, 16384], "resident", PRECISIONS))


def near_the_start(run):
    shapes = [3000, 3600, 4096, 5000, "16384x16384x1024", "16384x16384x2048", "2000x20000x20000", "2048x2048x60000"]
    cases = run.calls("gemm", shapes, "resident", PRECISIONS) + run.calls("gemm", 2048, "resident", "complex128")
    _beside_native(run, cases + run.calls(["syrk", "trsm", "trmm"], [5000, 7000, 9000], "resident", PRECISIONS))


def _beside_native(run, cases):
    with run.variant(arithmetic="native") as native:
        for case in cases:
            if run.plan(case).simulate().residue_share:
                seconds = run.seconds(case)
                run.record(case, {"Of the native speed": run.seconds(case, native) / seconds}, seconds)
            else:
                print(f"skipped, since its plan is native: {label(case)}")
