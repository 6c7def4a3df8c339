"""LU, inverses and solves of random matrices: their speed beside PyTorch's, and their residuals."""

import math
import statistics
import time
from functools import partial

import numpy as np
from harness.run import duration
from programs.libraries import random_array

import blasgraph as bg
from blasgraph.frontend.matrix.op import make_op

_HIGH_BITS = 19
"""Sums of up to 32768 products of such numbers are exact in float64."""

_TIMED_CALLS, _RIGHT_SIDES = 3, 16


def speed(run):
    for case in run.calls("lu_factor", [8192, 16384], "resident"):
        _factor(run, case, run.ours.scheduler.use())
    for case in run.calls("inv", 16384, "resident"):
        _invert(run, case)
    for case in run.calls("solve", 16384, "ordinary"):
        _solve(run, case)
    for case in run.calls("lu_factor", 3000, "ordinary"):
        _beside_lapack(run, case)


def largest(run):
    for case in run.calls("lu_factor", 16384, "resident", "complex128") + run.calls("lu_factor", 32768, "resident"):
        _factor(run, case, bg.Scheduler())
    for case in run.calls("solve", 32768, "ordinary"):
        a, b = _system(run, case)
        run.timer.torch.release()
        with bg.Scheduler():
            unlimited, _ = _timed(run, bg.linalg.solve, a, b)
        with bg.Scheduler(memory_limit=a.nbytes // 2):
            limited, x = _timed(run, bg.linalg.solve, a, b)
        residual = _hpl_residual(run, a, x, b)
        figures = {"Of the speed without a limit": unlimited / limited, "HPL's residual": f"{residual:.2g}"}
        run.record(case, figures, limited)


def _factor(run, case, scheduler):
    """`scheduler` gives one in a `with` block. Each side frees its memory for the other."""
    peer, a = run.timer.torch, _random(run, case)
    theirs, (lu, rows) = _timed(run, peer.module.linalg.lu_factor, a)
    their_error = _probed_residual(run, a, lu, rows - 1)
    del lu
    peer.release()
    with scheduler as opened:
        work = partial(bg.linalg.lu_factor, opened.put(a))
        ours, (factors, piv) = _timed(run, work)
        lu = _tensor(opened, factors, a)
        del factors
        predicted = run.predicted(opened, work, ours)
    _record(run, case, ours, theirs, _probed_residual(run, a, lu, piv), their_error, predicted)


def _invert(run, case):
    peer, scheduler, a, x = run.timer.torch, run.ours.scheduler, _random(run, case), _random(run, case, _RIGHT_SIDES)
    theirs, inverse = _timed(run, peer.module.linalg.inv, a)
    ours, own = _timed(run, bg.linalg.inv, scheduler.put(a))
    errors = (float((a @ (each @ x) - x).norm()) for each in (_tensor(scheduler, own, a), inverse))
    _record(run, case, ours, theirs, *errors)


def _solve(run, case):
    peer, (a, b) = run.timer.torch, _system(run, case)
    theirs, y = _timed(run, lambda: peer.download(peer.module.linalg.solve(peer.upload(a), peer.upload(b)), None))
    with run.ours.scheduler.use():
        ours, x = _timed(run, bg.linalg.solve, a, b)
    errors = [_hpl_residual(run, a, each, b) for each in (x, y)]
    _record(run, case, ours, theirs, *errors, {"HPL's residual": f"{errors[0]:.2g}"})


def _beside_lapack(run, case):
    from scipy import linalg

    peer, tensor = run.timer.torch, _random(run, case)
    a = peer.download(tensor, None)
    with run.ours.scheduler.use():
        ours, lapacks = bg.linalg.lu_factor(a), linalg.lu_factor(a)
    errors = [_exact_residual(tensor, peer.upload(np.ascontiguousarray(lu)), piv) for lu, piv in (ours, lapacks)]
    run.record(case, {"Residual over LAPACK's": errors[0] / errors[1], "Same pivots": (ours[1] == lapacks[1]).all()})


def _record(run, case, ours, theirs, own_error, their_error, more=None):
    if not own_error < 100 * their_error:
        raise AssertionError(f"{case} is wrong: its residual is {own_error}, and PyTorch's {their_error}")
    figures = {"blasgraph": duration(ours), "PyTorch": duration(theirs), "Ratio": theirs / ours}
    run.record(case, figures | {"Residual over PyTorch's": own_error / their_error} | (more or {}), ours)


def _timed(run, function, *operands):
    """The median seconds after a warm-up, and the result."""
    times, result = [], None
    for _ in range(1 + (run.repeats or _TIMED_CALLS)):
        result = None  # so that its memory serves the next call
        run.timer.torch.finish()
        start = time.perf_counter()
        result = function(*operands)
        run.timer.torch.finish()
        times.append(time.perf_counter() - start)
    return statistics.median(times[1:]), result


def _random(run, case, cols=None):
    """A tensor, since a GPU draws it far faster."""
    peer, n = run.timer.torch, run.side(case["n"])
    peer.module.manual_seed(cols or n)
    dtype = getattr(peer.module, case["precision"])
    return peer.module.randn(n, cols or n, dtype=dtype, device="cuda" if peer.has_gpu else "cpu")


def _system(run, case):
    """As ordinary arrays."""
    n = run.side(case["n"])
    return random_array("x", (n, n)), random_array("y", (n, _RIGHT_SIDES))


def _tensor(scheduler, matrix, like):
    return scheduler.run(make_op("copy", [matrix], like.new_empty(like.shape)))


def _order(piv):
    order = list(range(len(piv)))
    for row, other in enumerate(piv.tolist()):
        order[row], order[other] = order[other], order[row]
    return order


def _probed_residual(run, a, lu, piv):
    """Of P A = L U, with both sides applied to a few vectors."""
    x = run.timer.torch.module.ones_like(a[:, :_RIGHT_SIDES]).normal_()
    y = lu.triu() @ x
    return float(((a @ x)[_order(piv)] - (lu.tril(-1) @ y + y)).norm())


def _exact_residual(a, lu, piv):
    """Each factor is cut into its leading bits, whose product is exact, and a small rest."""
    lower, upper = lu.tril(-1).fill_diagonal_(1), lu.triu()
    units = (2.0 ** (math.ceil(math.log2(each.abs().max())) - _HIGH_BITS) for each in (lower, upper))
    high_l, high_u = ((each / unit).round() * unit for each, unit in zip((lower, upper), units, strict=True))
    return float((a[_order(piv)] - high_l @ high_u - high_l @ (upper - high_u) - (lower - high_l) @ upper).norm())


def _hpl_residual(run, a, x, b):
    """|A x - b| / (ε (|A| |x| + |b|) n) in the infinity norm, for the worst column."""
    torch = run.timer.torch.module
    a, x, b = map(torch.from_numpy, (a, np.ascontiguousarray(x), b))
    scale = torch.linalg.vector_norm(a, 1, dim=1).max() * x.abs().amax(0) + b.abs().amax(0)
    return float(((a @ x - b).abs().amax(0) / scale).max()) / (2.0**-53 * len(a))
