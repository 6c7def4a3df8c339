"""Choosing the kernels for a device."""

import logging
import os
from typing import get_args

import numpy as np
import numpy.typing as npt
import pyopencl as cl

from blasgraph.kernels.families import recipes, suitable_families
from blasgraph.kernels.launchers import Kernels
from blasgraph.kernels.programs import Compiler, KernelError
from blasgraph.kernels.recipe import Family
from blasgraph.kernels.selfcheck import check
from blasgraph.kernels.tuned import load_tuned

logger = logging.getLogger(__name__)


def load_kernels(context: cl.Context, device: cl.Device, dtype: npt.DTypeLike, family: str | None = None) -> Kernels:
    """The best kernels that build and give right answers on the device. Raises `KernelError` if there are none.

    A lack of memory passes over no family. The driver's error is raised, so that a later call can try again.
    `family`, or else the variable BLASGRAPH_FAMILY, sends every product through that family if the device can run it.
    """
    forced = family or os.environ.get("BLASGRAPH_FAMILY")
    if forced and forced not in get_args(Family):
        raise ValueError(f"unknown kernel family {forced!r}: choose from {', '.join(get_args(Family))}")
    compiler = Compiler(context, device, np.dtype(dtype))
    candidates = load_tuned(device, compiler.dtype)
    for name in suitable_families(device):
        offered = recipes(device, compiler.dtype, name)
        candidates += offered[:1] + offered[-1:]
    failure = None
    for recipe in sorted(dict.fromkeys(candidates), key=lambda recipe: recipe.family != forced):
        try:
            check(compiler, recipe)
        except KernelError as error:
            logger.warning("passing over the %s kernels (%s): %s", compiler.dtype, recipe, error)
            failure = error
        else:
            return Kernels(compiler, recipe, always_packs=recipe.family == forced)
    raise KernelError(f"no {compiler.dtype} kernels work on {device.name}: {failure}") from failure
