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
SYSTEMS = {
    "`numpy.linalg.solve`, n = 12000, 16 columns": "solve",
    "`numpy.linalg.inv`, n = 12000": "inv",
    "`numpy.linalg.qr`, n = 12000": "qr",
    "`scipy.linalg.lu_factor`, n = 12000, in place and unchecked": "lu_factor",
}
SPECTRA = {
    "`numpy.linalg.eigh`, n = 8192": "eigh",
    "`numpy.linalg.svd`, n = 8192": "svd",
    "scikit-learn's full `PCA`, 50000 samples and 4000 features": "pca",
}
_CALLS = 3
PYTHON = sys.executable, "-P"  # else the current folder's package would come before PYTHONPATH's


def scripts(run):
    for title, name in SCRIPTS.items():
        for case in run.cases(script=title, name=name):
            ours, plain = _with_and_without_exec(run, name, repeats=3)
            figures = {"Best of three calls": plain / min(ours), "First call": plain / ours[0]} if plain else {}
            figures["Time"] = duration(min(ours))
            if name == "matmul":
                figures["Of the speed of `bg.gemm`"] = min(_child(run, "gemm")[0]) / min(ours)
            run.record(case, figures, min(ours))


def systems(run):
    _single_calls(run, SYSTEMS)


def spectra(run):
    _single_calls(run, SPECTRA)


def _single_calls(run, names):
    """Each program makes one call, so its time includes starting the devices and planning."""
    for title, name in names.items():
        for case in run.cases(script=title, name=name):
            (ours,), plain = _with_and_without_exec(run, name, repeats=1)
            figures = {"Without": duration(plain), "Ratio": plain / ours} if plain else {}
            run.record(case, {"Under `exec`": duration(ours)} | figures, ours)


def _with_and_without_exec(run, name, repeats):
    """The seconds of each call under `exec`, and of one without it if peers are wanted. Their results must agree."""
    with tempfile.TemporaryDirectory() as folder:
        summary = Path(folder, "summary.json")
        ours, sample = _child(run, name, repeats, [*PYTHON, "-m", "blasgraph", "exec", f"--summary={summary}", "--"])
        print("calls taken:", {routine: count["taken"] for routine, count in json.loads(summary.read_bytes()).items()})
    if not run.with_peers:
        return ours, None
    (plain,), wanted = _child(run, name, repeats=1)
    np.testing.assert_allclose(sample, wanted, rtol=0, atol=1e-9 * np.abs(wanted).max())
    return ours, plain


def _child(run, name, repeats=_CALLS, launcher=()):
    """The seconds of each repeat, and a sample of the last result."""
    command = [*launcher, *PYTHON, Path(__file__).with_name("scripts.py"), name, str(run.shrink), str(repeats)]
    seconds, sample = json.loads(subprocess.check_output(command))
    return seconds, np.array(sample)
