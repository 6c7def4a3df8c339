"""The runtime's few threading tools.

The locks, in the order in which a thread may take them:

1. The dispatcher's. Whoever holds it calls no driver and waits for no job.
2. That of the store of rates, which is held while a device is measured on an engine of its own, and then
   that of the guessed rates, which is held while a GPU is probed.
3. Those that guard one object and take no other but the compiler's: a future, a worker pool, the
   plan cache, a buffer pool, a staging ring, a device's kernels, a caller's context.
4. The compiler's, and then that of a device's builders.

Devices, their kernels and the tiles on them have no lock: only the job whose turn it is may touch them.
Finalizers and signal handlers can run while any lock is held, so they take none.
"""

import _signal  # type: ignore[import-not-found]  # `signal` wraps it in enums, which costs each job several µs
import math
import signal
import threading
from collections.abc import Callable
from itertools import compress
from queue import Empty, SimpleQueue
from types import FrameType

Chore = Callable[[], None]

WAKE_SECONDS = 0.1
"""The main thread sleeps no longer than this at a time, because on Windows Ctrl-C does not end a wait for a lock."""

_IDLE_SECONDS = 5.0
_SIGNAL_NAMES = "SIGINT", "SIGTERM", "SIGALRM", "SIGHUP", "SIGUSR1", "SIGUSR2"
_SIGNALS = [int(getattr(signal, name)) for name in _SIGNAL_NAMES if hasattr(signal, name)]


class WorkerPool:
    """Runs chores, which must not raise, on up to `limit` threads. Threads start when needed and leave when idle.

    A ThreadPoolExecutor will not do: its threads never leave, and it refuses work once the main thread has ended.
    """

    def __init__(self, name: str, limit: float = math.inf) -> None:
        self._name, self._limit = name, limit
        self._lock = threading.Lock()
        self._threads: set[threading.Thread] = set()
        self._backlog: SimpleQueue[Chore] = SimpleQueue()
        self._idle: list[SimpleQueue[Chore | None]] = []
        """Each idle thread sleeps on a queue of its own, so that several can wake at the same time."""
        self._closed = False

    def submit(self, chore: Chore) -> None:
        """Raises `RuntimeError` if it needs a thread and the system has none to give."""
        with self._lock:
            if self._idle:
                self._idle.pop().put(chore)
            elif len(self._threads) < self._limit:
                inbox: SimpleQueue[Chore | None] = SimpleQueue()
                inbox.put(chore)
                thread = threading.Thread(target=self._work, args=[inbox], name=f"blasgraph {self._name}", daemon=True)
                thread.start()
                self._threads.add(thread)
            else:
                self._backlog.put(chore)

    def close(self) -> None:
        """Finish the chores and join the threads."""
        with self._lock:
            self._closed = True
            while self._idle:
                self._idle.pop().put(None)
            others = self._threads - {threading.current_thread()}
        for thread in others:
            thread.join()

    def _work(self, inbox: "SimpleQueue[Chore | None]") -> None:
        while chore := self._receive(inbox):
            chore()
            del chore  # an idle thread must not keep a job's operands alive
            with self._lock:
                if not self._backlog.empty():
                    inbox.put(self._backlog.get())
                elif self._closed:
                    inbox.put(None)
                else:
                    self._idle.append(inbox)

    def _receive(self, inbox: "SimpleQueue[Chore | None]") -> Chore | None:
        try:
            return inbox.get(timeout=_IDLE_SECONDS)
        except Empty:
            with self._lock:
                if inbox not in self._idle:  # something came just now
                    return inbox.get()
                self._idle.remove(inbox)
                self._threads.discard(threading.current_thread())
                return None


class DeferredInterrupts:
    """Within the block, a signal handler that raises only calls `on_interrupt`. Its exception is raised on leaving.

    Ctrl-C or a timeout can raise between any two bytecodes, which would leave the runtime's state half changed.
    """

    __slots__ = "_on_interrupt", "_pending", "_previous"

    def __init__(self, on_interrupt: Callable[[], None] = lambda: None) -> None:
        self._on_interrupt = on_interrupt
        self._previous: dict[int, Callable[[int, FrameType | None], object]] = {}
        self._pending: BaseException | None = None

    def __enter__(self) -> None:
        if threading.get_ident() == threading.main_thread().ident:
            for number in compress(_SIGNALS, map(callable, map(_signal.getsignal, _SIGNALS))):
                self._previous[number] = _signal.getsignal(number)
                _signal.signal(number, self._handle)

    def __exit__(self, *_: object) -> None:
        for number, previous in self._previous.items():
            _signal.signal(number, previous)
        if self._pending is not None:
            raise self._pending from None

    def _handle(self, number: int, frame: FrameType | None) -> None:
        try:
            self._previous[number](number, frame)
        except BaseException as error:
            if self._pending is None:
                self._pending = error
                self._on_interrupt()
