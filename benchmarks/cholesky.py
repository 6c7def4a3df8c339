"""The groups of suite.py for Cholesky's factorisation."""

import math

import numpy as np

import blasgraph as bg
from blasgraph.scheduler.units import format_bytes

_HIGH_BITS = 19
"""Sums of up to 32768 products of such numbers are exact in float64."""


def cholesky(suite):
    """Cholesky's factorisation against PyTorch, which calls cuSOLVER"""
    suite.compare(suite.case("cholesky", 16384), "ordinary", ["pytorch"], 4)
    for size, target in (4096, None), (8192, 0.5), (11111, 0.5), (16384, 0.8), (23000, 0.8), (32768, 1):
        suite.compare(suite.case("cholesky", size), "resident", ["pytorch"], target)
    case = suite.case("cholesky", 32768)
    unlimited = suite.seconds(case, "ordinary")
    with suite.variant(memory_limit=format_bytes(case.n**2 * 4)) as ours:
        ratio = unlimited / suite.seconds(case, "ordinary", ours)
        suite.figure("speed under a limit of half the matrix over speed without", ratio, 0.6)


def cholesky_residuals(suite):
    """The Frobenius norm of A - L Lᵀ in float64, over that of LAPACK's factor"""
    from scipy import linalg

    scheduler, peer, torch = suite.ours.scheduler, suite.timer.torch, suite.timer.torch.module
    for size in 300, 3000, 7000, 16384:
        n = suite.case("cholesky", size).n
        q = torch.linalg.qr(peer.upload(np.random.default_rng(0).standard_normal((n, n)))).Q
        for condition in 1e1, 1e6, 1e12:
            a = peer.download(q * peer.upload(np.geomspace(1, 1 / condition, n)[None]) @ q.T, None)
            lapacks = _residual(peer.upload(a), peer.upload(linalg.cholesky(a.T, check_finite=False).T))
            for setting, operand in ("ordinary", a), ("resident", scheduler.put(a)):
                factor = scheduler.run(bg.lazy.cholesky(operand, uplo="lower"))
                factor = factor.get() if setting == "resident" else factor
                ours = _residual(peer.upload(a), peer.upload(factor))
                label, detail = f"n = {n}, {setting}, condition {condition:.0e}", f"{ours:.1e} vs {lapacks:.1e}"
                suite.figure(label, ours / lapacks, at_most=2, detail=detail)


def _residual(a, factor):
    """Of two tensors. The factor is cut into its leading bits, whose product is exact, and a small rest."""
    unit = 2.0 ** (math.ceil(math.log2(factor.abs().max())) - _HIGH_BITS)
    high = (factor / unit).round() * unit
    low = factor - high
    return float((a - high @ high.T - high @ low.T - low @ factor.T).tril().norm())
