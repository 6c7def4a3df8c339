"""The programs of scripts.py, with and without `blasgraph exec`."""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from harness.run import duration

SCRIPTS = {
    "`a @ b`, n = 16384": "matmul",
    "`scipy.linalg.cho_factor`, n = 16384, in place and unchecked": "cho_factor",
    "scikit-learn's `KernelRidge`, 20000 samples and 2000 features": "kernel_ridge",
    "A loop of 8 \N{MULTIPLICATION SIGN} 8 products, which are forwarded": "small_products",
}
FACTORISATIONS = {
    "`numpy.linalg.solve`, n = 12000, 16 columns": "solve",
    "`numpy.linalg.inv`, n = 12000": "inv",
    "`numpy.linalg.qr`, n = 12000": "qr",
    "`scipy.linalg.lu_factor`, n = 12000, in place and unchecked": "lu_factor",
    "`numpy.linalg.eigh`, n = 8192": "eigh",
    "`numpy.linalg.svd`, n = 8192": "svd",
    "scikit-learn's full `PCA`, 50000 samples and 4000 features": "pca",
}
_CALLS = 3
PYTHON = sys.executable, "-P"  # else the current folder's package would come before PYTHONPATH's


def factorisations(run):
    scripts(run, FACTORISATIONS)


def scripts(run, names=SCRIPTS):
    for title, name in names.items():
        for case in run.cases(script=title, name=name):
            ours, sample = _under_exec(run, name)
            figures = {}
            if run.with_peers:
                (plain,), wanted = _child(run, name, repeats=1)
                np.testing.assert_allclose(sample, wanted, rtol=0, atol=1e-9 * np.abs(wanted).max())
                best = plain / min(ours) if len(ours) == _CALLS else None
                figures = {"Best of three calls": best, "First call": plain / ours[0]}
            figures["Time"] = duration(min(ours))
            if name == "matmul":
                figures["Of the speed of `bg.gemm`"] = min(_child(run, "gemm")[0]) / min(ours)
            run.record(case, figures, min(ours))


def _under_exec(run, name):
    with tempfile.TemporaryDirectory() as folder:
        summary = Path(folder, "summary.json")
        launcher = [*PYTHON, "-m", "blasgraph", "exec", f"--summary={summary}", "--"]
        found = _child(run, name, run.repeats or _CALLS, launcher)
        print("calls taken:", {routine: count["taken"] for routine, count in json.loads(summary.read_bytes()).items()})
    print("they take:", ", ".join(map(duration, found[0])))
    return found


def _child(run, name, repeats=_CALLS, launcher=()):
    """The seconds of each repeat, and a sample of the last result."""
    command = [*launcher, *PYTHON, Path(__file__).with_name("scripts.py"), name, str(run.shrink), str(repeats)]
    seconds, sample = json.loads(subprocess.check_output(command))
    return seconds, np.array(sample)
