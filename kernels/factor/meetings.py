"""Where the work-groups of one launch may wait for each other. mail.cl says how they do."""

import pyopencl as cl

from blasgraph.kernels.build.device_traits import compute_capability
from blasgraph.kernels.products.recipe import Recipe

PATIENCE = 1 << 15
"""How often a work-group looks for another's mail before it gives up. A look takes about half a microsecond."""

COUNTER_WORDS = 16

_FIRST_WITH_ORDERED_ATOMICS = (7, 0)


def groups_can_meet(device: cl.Device, recipe: Recipe) -> bool:
    return recipe.family == "tensor" or (compute_capability(device) or (0, 0)) >= _FIRST_WITH_ORDERED_ATOMICS
