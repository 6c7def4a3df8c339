"""Calls as a program's loop makes them, for suite.py: no two have the same alpha, and one may feed the next."""

import itertools
import math
from dataclasses import replace
from functools import partial

import numpy as np
import pyopencl as cl

from blasgraph import lazy
from blasgraph.bench.contender import Trial, UnavailableError
from blasgraph.bench.results import CaseResult, Measurement
from blasgraph.bench.verify import Verdict, times_vector

CHAIN_LENGTH = 40


def new_alphas():
    """Between 0.5 and 1.5. Multiples of an irrational number never repeat."""
    return (0.5 + count * math.sqrt(2) % 1 for count in itertools.count(1))


class NewAlpha:
    """A contender whose every call has a new alpha. The result is divided by the last, so an older one is wrong."""

    def __init__(self, contender):
        self._contender = contender

    def trials(self, case, setting, operands):
        keywords, alphas = dict(case.keywords), new_alphas()

        def reset(trial):
            keywords["alpha"] = next(alphas)
            trial.reset()

        def result(trial):
            return trial.result() / keywords["alpha"]

        for trial in self._contender.trials(replace(case, keywords=keywords), setting, operands):
            yield trial._replace(reset=partial(reset, trial), result=partial(result, trial))


def compare_chains(timer, scheduler, case, with_pytorch):
    """x = alpha a x, again and again, with one wait at the end. The times are for one product."""
    a, b = timer.ordinary.operands(case).inputs.values()
    check = chain_check(a, b)

    def measure(name, trial):
        found = timer.measure_trial(name, trial, check)
        return replace(found, seconds=found.seconds / CHAIN_LENGTH)

    ours, peers = measure("blasgraph", our_chain(scheduler, a, b)), []
    if with_pytorch:
        try:
            peers.append(measure("PyTorch", pytorch_chain(timer.torch, a, b)))
        except UnavailableError as reason:
            peers.append(Measurement("PyTorch", "skipped", note=str(reason)))
    return CaseResult(case.routine, case.dtype.name, case.size, "chained", case.flops, ours, peers)


def our_chain(scheduler, a, b):
    a, b, x, y = scheduler.put(a), scheduler.put(b), scheduler.zeros(b.shape), scheduler.zeros(b.shape)

    def reset():
        x[:] = b

    def multiply(source, alpha, out):
        return scheduler.submit(lazy.gemm(a, source, alpha=alpha, out=out))

    return chain(x, y, reset, multiply, wait=lambda job: job.result(), download=lambda matrix: matrix.get())


def pytorch_chain(torch, a, b):
    a, b, x, y = torch.upload(a), torch.upload(b), torch.poisoned_like(b), torch.poisoned_like(b)

    def reset():
        x.copy_(b)
        torch.finish()

    def multiply(source, alpha, out):
        return torch.module.addmm(out, a, source, beta=0, alpha=alpha, out=out)

    return chain(x, y, reset, multiply, wait=lambda _: torch.finish(), download=partial(torch.download, out=None))


def chain(x, y, reset, multiply, wait, download):
    """The products go from x to y and back. There is an even number of them, so the last writes x."""
    stream, alphas = new_alphas(), []

    def prepare():
        alphas[:] = itertools.islice(stream, CHAIN_LENGTH)
        reset()

    def run():
        source, out = x, y
        for alpha in alphas:
            last = multiply(source, alpha, out)
            source, out = out, source
        wait(last)

    return Trial(run, lambda: download(x) / math.prod(alphas), prepare)


def chain_check(a, b):
    """Both sides of x = aⁿ b are applied to a random vector."""
    signs = np.random.default_rng(0).choice([-1.0, 1.0], b.shape[1])
    wanted = times_vector(b, signs)
    for _ in range(CHAIN_LENGTH):
        wanted = times_vector(a, wanted)
    return lambda x: Verdict(float(np.abs(times_vector(x, signs) - wanted).max() / np.abs(wanted).max()), 1e-10)


def bare_launch(device):
    """The least that any blocking job could cost: one kernel that does nothing much, and a wait."""
    context = cl.Context([device])
    queue, buffer = cl.CommandQueue(context), cl.Buffer(context, cl.mem_flags.READ_WRITE, 4)
    kernel = cl.Program(context, "kernel void mark(global int *x) { *x = 1; }").build().mark
    return Trial(lambda: kernel(queue, (1,), None, buffer).wait(), result=lambda: None)
