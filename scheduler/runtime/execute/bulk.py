"""Hands a list of launches to NVIDIA's driver in one piece.

Half of a launch's time goes into passing it on to the GPU. Launches that wait for an event are passed on by the
driver's own thread instead, once the event is set, while the caller records its next operators. The first kernel starts
later that way, so it pays only in a stream of segments that nobody waits for.
"""

from collections.abc import Iterator
from contextlib import contextmanager

import pyopencl as cl

FEWEST_IN_BULK = 16
"""Launches. The event costs as much as a few of them."""


@contextmanager
def in_bulk(queue: cl.CommandQueue) -> Iterator[None]:
    """What the block enqueues starts when the block ends, so it must wait for nothing in this queue."""
    start = cl.UserEvent(queue.context)
    try:
        cl.enqueue_barrier(queue, wait_for=[start])
        yield
    finally:
        start.set_status(cl.command_execution_status.COMPLETE)
