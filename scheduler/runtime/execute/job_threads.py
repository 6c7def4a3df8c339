"""The threads that work for one job besides the one that runs it."""

import threading
from collections import deque

from blasgraph.scheduler.runtime.execute.status import CommandStatus
from blasgraph.scheduler.runtime.threads import WAKE_SECONDS, Chore, WorkerPool


class JobThreads:
    def __init__(self, status: CommandStatus) -> None:
        self._status = status
        self._running: deque[threading.Lock] = deque()

    def start(self, pool: WorkerPool, index: int, chore: Chore) -> None:
        """If the chore raises, the job fails in the command `index`."""
        running, chores = threading.Lock(), [chore]
        running.acquire()

        def run() -> None:
            try:
                chores.pop()()  # so that the thread has let go of the job's data when the job ends
            except BaseException as error:
                self._status.fail(index, error)
            running.release()

        self._running.append(running)
        try:
            pool.submit(run)
        except RuntimeError as error:  # no more threads; the chore still has to give its slot back
            self._status.stop(error)
            run()

    def join(self) -> None:
        while self._running:  # a chore starts others only before it ends
            if self._running[0].acquire(timeout=WAKE_SECONDS):
                self._running.popleft()
