"""How one thread does the work of many, without ever blocking on behalf of one of them.

Work that has to wait is written as a generator. Before each call that would block, it yields a *pause*, which tells
when that call would return at once. So the same code runs on a thread of its own, and in turn with other work.
"""

import os
import time
from collections.abc import Callable, Iterable, Iterator

Pause = Callable[[], bool]
Pauses = Iterator[Pause]

_SPIN_SECONDS, _NAP_SECONDS = 5e-3, 1e-4
"""A nap would delay a short step by much of its length. After so long a wait it costs little, and frees the core."""


def run_through(work: Pauses) -> None:
    """On this thread alone, which blocks wherever it must."""
    for _ in work:
        pass


def run_in_turn(works: Iterable[Pauses], is_stopped: Callable[[], object]) -> None:
    """Go round the works, and take each whose pause is over as far as its next."""
    paused: dict[Pauses, Pause] = dict.fromkeys(works, no_wait)
    busy_at = time.perf_counter()
    while paused and not is_stopped():
        ready = [work for work, is_over in paused.items() if is_over()]
        for work in ready:
            if pause := next(work, None):
                paused[work] = pause
            else:
                del paused[work]
        if ready:
            busy_at = time.perf_counter()
        elif time.perf_counter() - busy_at > _SPIN_SECONDS:
            time.sleep(_NAP_SECONDS)
        elif hasattr(os, "sched_yield"):  # the driver's own threads may need this core
            os.sched_yield()


def no_wait() -> bool:
    """A pause that only lets the others have their turn."""
    return True
