"""The counters by which a launch's work-groups know of each other, as in cl/arrivals.cl."""

import numpy as np
import pyopencl as cl

GROUPS_FOR_EACH_UNIT = 32
"""The most work-groups of a launch that counts, for each compute unit."""


class Counters:
    """An argument that stands for a buffer of zeros. Each launch leaves them zero, so they are cleared only once.

    Launches on different queues may run at the same time, so each queue has its own.
    """

    def __init__(self, compute_units: int, for_each_unit: int = GROUPS_FOR_EACH_UNIT) -> None:
        self._count = for_each_unit * compute_units
        self._buffers: dict[int, cl.Buffer] = {}

    def of(self, queue: cl.CommandQueue) -> cl.Buffer:
        if queue.int_ptr not in self._buffers:
            zeros = np.zeros(self._count, np.uint32)
            self._buffers[queue.int_ptr] = cl.Buffer(queue.context, cl.mem_flags.COPY_HOST_PTR, hostbuf=zeros)
        return self._buffers[queue.int_ptr]
