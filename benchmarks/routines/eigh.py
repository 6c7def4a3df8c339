"""eigh and eigvalsh: their speed beside PyTorch, which calls cuSOLVER, and their errors beside LAPACK's."""

import numpy as np
from harness.run import duration
from programs.libraries import random_array

import blasgraph as bg
from routines.long_calls import our_times, pytorchs_seconds

_SIDES = {"eigh": [4096, 8192, 16384, 32768], "eigvalsh": [4096, 8192, 16384]}
_RESIDUALS_SIDE = 2000

_LARGEST_FOR_PYTORCH = 16384
"""A larger matrix is there to show that it fits, and would take cuSOLVER half a minute."""

_SPECTRA = {
    "even": lambda n: np.linspace(-1, 1, n),
    "clustered": lambda n: 1 + np.arange(n) * np.finfo(float).eps,
    "repeated": lambda n: np.arange(n) % 3 - 1.0,
    "geometric": lambda n: np.geomspace(1, 1e-20, n),
}


def speed(run):
    """Each case has a scheduler of its own. So its first call plans, and PyTorch gets the GPU's memory afterwards."""
    for n in _SIDES["eigh"]:
        cases = run.cases(routine=[name for name, sides in _SIDES.items() if n in sides], n=n)
        values = random_array("x", (run.side(n),) * 2) if cases else None
        for case in cases:
            with run.variant() as ours:
                first, fastest = _our_times(ours.scheduler, case["routine"], values)
            has_peer = run.with_peers and n <= _LARGEST_FOR_PYTORCH
            theirs = pytorchs_seconds(run, case["routine"], values) if has_peer else None
            run.record_times(case, fastest, theirs, {"First call": duration(first)})


def residuals(run):
    n = run.side(_RESIDUALS_SIDE)
    q = np.linalg.qr(random_array("x", (n, n))).Q
    for case in run.cases(n=_RESIDUALS_SIDE, spectrum=list(_SPECTRA)):
        a = q * _SPECTRA[case["spectrum"]](n) @ q.T
        a = (a + a.T) / 2
        ours = [each.get() for each in bg.linalg.eigh(run.ours.scheduler.put(a))]
        residual, orthogonality = map(float, _errors(a, *ours) / _errors(a, *np.linalg.eigh(a)))
        run.record(case, {"Residual": residual, "Orthogonality": orthogonality})


def _our_times(scheduler, routine, values):
    """Only the lower triangle counts. Without vectors, the check is of its trace and its norm."""
    a = scheduler.put(bg.lazy.array(values))  # an op is uploaded at once
    first, fastest, result = our_times(scheduler, lambda: getattr(bg.linalg, routine)(a))
    w, v = result if routine == "eigh" else (result, None)
    a = bg.math.tril(a) + bg.math.tril(a, -1).T
    errors = [abs(w.sum() - a.trace()) / abs(w).sum(), abs(w.norm() / a.norm() - 1)]
    if v is not None:
        x = random_array("probe", (len(a), 4))
        image = v @ (w.get()[:, None] * x)
        errors.append(np.linalg.norm(a @ (v @ x) - image) / np.linalg.norm(image))
        errors.append(np.linalg.norm(v.T @ (v @ x) - x) / np.linalg.norm(x))
    assert all(error < 1e-12 for error in errors), f"the errors are {errors}"
    return first, fastest


def _errors(a, w, v):
    return np.array([np.linalg.norm(a @ v - v * w), np.linalg.norm(v.T @ v - np.eye(len(a)))])
