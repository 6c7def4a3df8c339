"""The SVD and least squares: their speed beside cuSOLVER's two methods, and their errors beside LAPACK's."""

import os

import numpy as np
from harness.run import duration, in_new_process
from programs.libraries import random_array

import blasgraph as bg
from routines.long_calls import our_times, peers_seconds, pytorchs_seconds
from routines.qr import conditioned, less_product, shape_of

_CONDITIONS = {"4096": ["random"], "8192": ["random", "1e18"], "200000x2000": ["random"]}
_SIZE_FOR_JAX = "8192"


def speed(run):
    """Each case has a scheduler of its own. So its first call plans, and the peers get the GPU's memory afterwards."""
    for size, conditions in _CONDITIONS.items():
        for case in run.cases(routine="svd", n=size, operands="resident", condition=conditions):
            values = random_array("x", shape_of(run, size))
            with run.variant() as ours:
                first, fastest = _our_times(ours.scheduler, values, case["condition"])
            has_peers, more = run.with_peers and case["condition"] == "random", {"First call": duration(first)}
            if has_peers and size == _SIZE_FOR_JAX and (polar := _jaxs_seconds(values.shape)):
                more |= {"Polar method": duration(polar), "Ratio to that": polar / fastest}
            theirs = pytorchs_seconds(run, "svd", values, full_matrices=False) if has_peers else None
            run.record_times(case, fastest, theirs, more)
    for case in run.calls("lstsq", "1000000x256x1", "ordinary"):
        run.compare(case, ["pytorch"])


def residuals(run):
    scheduler = run.ours.scheduler
    for case in run.cases(n=["2000", "40000x256"], condition=["random", "1e18"]):
        matrix = conditioned(scheduler, random_array("x", shape_of(run, case["n"])), case["condition"])
        a, ours = matrix.get(), [factor.get() for factor in bg.linalg.svd(matrix, full_matrices=False)]
        ratios = _errors(a, *ours) / _errors(a, *np.linalg.svd(a, full_matrices=False))
        run.record(case, dict(zip(["Residual", "U", "V"], map(float, ratios), strict=True)))


def polar_methods_seconds(shape):
    """cuSOLVER's faster SVD, which PyTorch does not offer. JAX keeps the GPU's memory until its process ends."""
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    import jax

    def factor(a):
        return jax.block_until_ready(jax.lax.linalg.svd(a, full_matrices=False, algorithm=polar))

    jax.config.update("jax_enable_x64", True)
    polar, a = jax.lax.linalg.SvdAlgorithm.POLAR, jax.device_put(random_array("x", shape))
    factor(a)  # each shape is compiled anew
    return peers_seconds(factor, a, lambda: None)


def _jaxs_seconds(shape):
    try:
        return in_new_process(polar_methods_seconds, shape)
    except Exception as error:  # JAX is missing, too old or without a GPU
        print(f"the polar method is skipped: {error!r}")
        return None


def _our_times(scheduler, values, condition):
    a = conditioned(scheduler, bg.lazy.array(values), condition)  # an op is uploaded at once
    scheduler.wait()
    first, fastest, (u, s, vh) = our_times(scheduler, lambda: bg.linalg.svd(a, full_matrices=False))
    x = random_array("probe", (a.shape[1], 4))
    sides = [(u @ (s.get()[:, None] * (vh @ x)), a @ x), (u.T @ (u @ x), x), (vh.T @ (vh @ x), x)]
    errors = [np.linalg.norm(got - wanted) / np.linalg.norm(wanted) for got, wanted in sides]
    assert np.max(errors) < 1e-13, f"the errors are {errors}"
    return first, fastest


def _errors(a, u, s, vh):
    identity = np.eye(len(s))
    differences = less_product(a, u * s, vh), less_product(identity, u.T, u), less_product(identity, vh, vh.T)
    return np.array(list(map(np.linalg.norm, differences)))
