"""The groups of suite.py for products by residues: their speed, their error, and what they cost where they fail."""

import math

import numpy as np

import blasgraph as bg
from blasgraph.bench.data import by_stripes
from blasgraph.scheduler.plan_and_trace import planned_job_of

PRECISIONS = "float64", "float32"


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


def residues(suite):
    """Large resident operands with normally distributed values"""

    def compare(routine, size, dtypes, targets):
        for dtype, target in zip(dtypes, targets, strict=True):
            suite.compare(suite.case(routine, size, dtype), "resident", ["cublas"], target)

    with suite.drawing(normal):
        for size in 8191, 10000:
            compare("gemm", size, PRECISIONS, (0.9 * 1.35, 0.9 * 2.4))
        compare("gemm", 8192, (*PRECISIONS, "complex128", "complex64"), (1.35, 2.4, 1.35, 2.4))
        compare("gemm", 16384, PRECISIONS, (1.5, 2.6))
        compare("syrk", 16384, PRECISIONS, (1.35, 2.4))
    with suite.drawing(normal_with_large_diagonal):
        compare("trsm", 16384, PRECISIONS, (1.2, 1.7))
        compare("trmm", 16384, PRECISIONS, (None, None))


def residues_pinned(suite):
    """The largest pinned product"""
    suite.compare(suite.case("gemm", 32768), "pinned", ["cublasxt"], 1.8, blocks=[8192])


def residue_errors(suite):
    """The relative error of gemm in the Frobenius norm, on a sample of its elements, against extended precision"""
    with suite.variant(arithmetic="native") as native:
        for size in 8192, 16384:
            for dtype in PRECISIONS:
                case = suite.case("gemm", size, dtype)
                a, b = np.empty((2, case.n, case.n), dtype)
                normal("a", a), normal("b", b)
                sample = slice(None, None, max(1, case.n // 48))
                exact = a[sample].astype(np.longdouble) @ b[:, sample].astype(np.longdouble, order="F")
                results = {"auto": _resident_product(suite.ours, a, b), "native": _resident_product(native, a, b)}
                if not suite.options.no_peers:
                    torch = suite.timer.torch
                    results["PyTorch"] = torch.download(torch.upload(a) @ torch.upload(b), None)
                errors = {
                    name: float(np.linalg.norm(result[sample, sample] - exact) / np.linalg.norm(exact))
                    for name, result in results.items()
                }
                rival, most = ("PyTorch", 1) if dtype == "float64" and "PyTorch" in errors else ("native", 2)
                detail = ", ".join(f"{name} {error:.1e}" for name, error in errors.items())
                ratio = errors["auto"] / errors[rival]
                suite.figure(f"{dtype} {case.size}, over that of {rival}", ratio, at_most=most, detail=detail)


def _resident_product(ours, a, b):
    return ours.scheduler.run(bg.lazy.gemm(ours.scheduler.put(a), ours.scheduler.put(b))).get()


def refused(suite):
    """Factors that the guard refuses everywhere: speed over that of native arithmetic"""
    with suite.drawing(graded_in_opposite_ways):
        _beside_native(suite, [("gemm", size, "resident") for size in (5500, 6144, 7000, 8192, 16384)], 0.85)


def auto(suite):
    """Sizes and shapes near those at which residues start: speed over that of native arithmetic"""
    shapes = 5000, 6144, 7000, (16384, 16384, 1024), (16384, 16384, 2048), (3000, 20000, 20000), (4096, 4096, 30000)
    cases = [("gemm", shape, "resident") for shape in shapes]
    cases += [(routine, size, "resident") for routine in ("syrk", "trsm", "trmm") for size in (7000, 9000, 12000)]
    cases += [(routine, size, "ordinary") for routine in ("gemm", "syrk", "trsm") for size in (9000, 16384)]
    _beside_native(suite, cases, 0.97)


def _beside_native(suite, cases, at_least):
    with suite.variant(arithmetic="native") as native:
        for dtype in PRECISIONS:
            for routine, size, setting in cases:
                case = suite.case(routine, size, dtype)
                if not planned_job_of(suite.plan(case, setting)).residue_flops:
                    print(f"skipped {routine} {dtype} {case.size} {setting}: both plans are native")
                    continue
                ratio = suite.seconds(case, setting, native) / suite.seconds(case, setting)
                suite.figure(f"{routine} {dtype} {case.size} {setting}", ratio, at_least)


RESIDUE_GROUPS = residues, residues_pinned, residue_errors, refused, auto
