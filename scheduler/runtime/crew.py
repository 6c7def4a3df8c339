"""Threads that start when needed and leave when idle."""

import math
import threading
from collections import deque
from collections.abc import Callable

_IDLE_SECONDS = 5.0


class Crew:
    """Runs chores, which must not raise, on up to `limit` threads at once.

    A ThreadPoolExecutor will not do: its threads never leave, and it refuses work once the main thread has ended.
    """

    def __init__(self, name: str, limit: float = math.inf) -> None:
        self._name, self._limit = name, limit
        self._changed = threading.Condition(threading.Lock())
        self._chores: deque[Callable[[], None]] = deque()
        self._threads: set[threading.Thread] = set()
        self._idle = 0
        self._closed = False

    def submit(self, chore: Callable[[], None]) -> None:
        with self._changed:
            if len(self._chores) >= self._idle and len(self._threads) < self._limit:
                thread = threading.Thread(target=self._work, name=f"blasgraph {self._name}", daemon=True)
                thread.start()
                self._threads.add(thread)
            self._chores.append(chore)
            self._changed.notify()

    def close(self) -> None:
        """Finish the chores and join the threads."""
        with self._changed:
            self._closed = True
            self._changed.notify_all()
            others = self._threads - {threading.current_thread()}
        for thread in others:
            thread.join()

    def _work(self) -> None:
        while chore := self._next_chore():
            chore()
            del chore  # an idle thread must not keep a job's operands alive

    def _next_chore(self) -> Callable[[], None] | None:
        with self._changed:
            self._idle += 1
            self._changed.wait_for(lambda: self._chores or self._closed, _IDLE_SECONDS)
            self._idle -= 1
            if self._chores:
                return self._chores.popleft()
            self._threads.discard(threading.current_thread())
            return None
