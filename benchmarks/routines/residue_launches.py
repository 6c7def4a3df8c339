"""The launches of a product by residues, without the scheduler, for each form of the int8 multiply."""

import statistics

import numpy as np
import pyopencl as cl
from harness.origin import first_device

from blasgraph.kernels.build.block import Block
from blasgraph.kernels.build.launch import PreparedLaunches
from blasgraph.kernels.build.programs import Compiler
from blasgraph.kernels.int8.forms import PORTABLE, suitable_forms
from blasgraph.kernels.residues.selfcheck import checked_family, residue_launches
from blasgraph.kernels.tuning.loading import load_residues
from blasgraph.moduli import fewest_products
from routines.residues import PRECISIONS, normal

LAUNCHES = *("rows", "planes") * 2, *("guard",) * 3, "list", "multiply", "rebuild", *("fallback",) * 3
REPEATS = 20


def launches(run):
    device = first_device(run.ours.scheduler)
    context = cl.Context([device])
    queue = cl.CommandQueue(context, properties=cl.command_queue_properties.PROFILING_ENABLE)
    forms = {form.name: form for form in suitable_forms(device) if form is not PORTABLE} or {PORTABLE.name: PORTABLE}
    for case in run.cases(precision=PRECISIONS, n=8192, form=list(forms)):
        dtype, n = np.dtype(case["precision"]), run.side(case["n"])
        a, b, c = (_random_block(context, name, n, dtype) for name in "abc")
        recipe = load_residues(context, device, dtype).native.footprint.recipe
        family = checked_family(Compiler(context, device, dtype), recipe, forms[case["form"]])
        product = PreparedLaunches(residue_launches(family, None, context, 1, a, b, 0, c))
        repeats = [product.enqueue(queue) for _ in range(REPEATS)]
        queue.finish()
        ms = dict.fromkeys(LAUNCHES, 0)
        for name, events in zip(LAUNCHES, zip(*repeats, strict=True), strict=True):
            ms[name] += statistics.median(event.profile.end - event.profile.start for event in events) / 1e6
        figures = {"Multiply, TOP/s": round(fewest_products(dtype) * 2 * n**3 / ms["multiply"] / 1e9)}
        run.record(case, figures | {name: f"{time:.2f} ms" for name, time in ms.items()}, sum(ms.values()) / 1e3)


def _random_block(context, name, n, dtype):
    values = np.empty((n, n), dtype)
    normal(name, values)
    return Block(cl.Buffer(context, cl.mem_flags.COPY_HOST_PTR, hostbuf=values), 0, n, n, n, 1)
