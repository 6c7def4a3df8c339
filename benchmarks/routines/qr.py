"""QR: its speed beside PyTorch, which calls cuSOLVER, and its errors beside LAPACK's."""

import math

import numpy as np
from programs.libraries import random_array

import blasgraph as bg

_CONDITIONS = {"16384x16384": ["random"], "1000000x256": ["random", "1e14"], "200000x2000": ["random", "1e14"]}
_REPEATS = 3

_HIGH_BITS = 17
"""Sums of up to half a million products of such numbers are exact in float64."""


def speed(run):
    """Each shape has a scheduler of its own, which leaves the GPU's memory to PyTorch afterwards."""
    run.timer.repeats = run.timer.repeats or _REPEATS
    for size, conditions in _CONDITIONS.items():
        if cases := run.cases(n=size, condition=conditions):
            values = random_array("x", shape_of(run, size))
            with run.variant() as ours:
                found = [_ours(run, ours.scheduler, values, case["condition"]) for case in cases]
            theirs = _pytorchs_seconds(run, values) if run.with_peers else None
            for case, (seconds, predicted) in zip(cases, found, strict=True):
                run.record_times(case, seconds, theirs, predicted)


def residuals(run):
    scheduler = run.ours.scheduler
    for case in run.cases(n=["3000x3000", "40000x256"], condition=["random", "1e14"]):
        matrix = conditioned(scheduler, random_array("x", shape_of(run, case["n"])), case["condition"])
        a, ours = matrix.get(), [factor.get() for factor in bg.linalg.qr(matrix)]
        residual, orthogonality = map(float, _errors(a, *ours) / _errors(a, *np.linalg.qr(a)))
        run.record(case, {"Residual": residual, "Orthogonality": orthogonality})


def shape_of(run, size):
    return tuple(run.side(int(side)) for side in (size.split("x") * 2)[:2])


def conditioned(scheduler, values, condition):
    """Random columns are graded, and then mixed by a rotation, so that no scaling of them can undo it."""
    a, n = scheduler.put(values), values.shape[1]
    if condition == "random":
        return a
    rotation = bg.linalg.qr(scheduler.put(random_array("y", (n, n)))).Q
    return a @ (scheduler.put(np.geomspace(1, 1 / float(condition), n)[:, None]) * rotation)


def _ours(run, scheduler, values, condition):
    """The seconds, and the simulator's figure."""
    a = conditioned(scheduler, values, condition)
    seconds = run.median(lambda: bg.linalg.qr(a))
    q, r = bg.linalg.qr(a)
    x = random_array("probe", (a.shape[1], 4))
    image = a @ x
    residual = np.linalg.norm(q @ (r @ x) - image) / np.linalg.norm(image)
    orthogonality = np.linalg.norm(q.T @ (q @ x) - x) / np.linalg.norm(x)
    assert max(residual, orthogonality) < 1e-13, f"the errors are {residual:.1e} and {orthogonality:.1e}"
    del q, r
    return seconds, run.predicted(scheduler, lambda: bg.linalg.qr(a), seconds)


def _pytorchs_seconds(run, values):
    """Householder's method takes the same time whatever the condition number."""
    peer = run.timer.torch
    tensor = peer.upload(values)
    seconds = run.median(lambda: (peer.module.linalg.qr(tensor), peer.finish()))
    tensor = None
    peer.release()
    return seconds


def _errors(a, q, r):
    return np.array([np.linalg.norm(less_product(a, q, r)), np.linalg.norm(less_product(np.eye(len(r)), q.T, q))])


def less_product(c, a, b):
    """c - a b. Each factor is cut into its leading bits, whose product is exact, and a small rest."""
    a_high, b_high = _leading_bits(a), _leading_bits(b)
    return c - a_high @ b_high - a_high @ (b - b_high) - (a - a_high) @ b


def _leading_bits(x):
    unit = 2.0 ** (math.ceil(math.log2(abs(x).max())) - _HIGH_BITS)
    return (x / unit).round() * unit
