"""Ctrl-C or a timeout can raise between any two bytecodes, which would leave the scheduler's books half written."""

import signal
import threading
from collections.abc import Callable
from types import FrameType

_NAMES = "SIGINT", "SIGTERM", "SIGALRM", "SIGHUP", "SIGUSR1", "SIGUSR2"
_SIGNALS = [getattr(signal, name) for name in _NAMES if hasattr(signal, name)]


class DeferredInterrupts:
    """Within the block, a signal handler that raises only calls `on_interrupt`. Its exception is raised on leaving."""

    def __init__(self, on_interrupt: Callable[[], None]) -> None:
        self._on_interrupt = on_interrupt
        self._previous: dict[int, Callable[[int, FrameType | None], object]] = {}
        self._pending: BaseException | None = None

    def __enter__(self) -> None:
        if threading.current_thread() is threading.main_thread():
            for number in _SIGNALS:
                if callable(previous := signal.getsignal(number)):
                    self._previous[number] = previous
                    signal.signal(number, self._handle)

    def __exit__(self, *_: object) -> None:
        for number, previous in self._previous.items():
            signal.signal(number, previous)
        if self._pending is not None:
            raise self._pending from None

    def _handle(self, number: int, frame: FrameType | None) -> None:
        try:
            self._previous[number](number, frame)
        except BaseException as error:
            if self._pending is None:  # a second signal may land inside `on_interrupt`, which takes locks
                self._pending = error
                self._on_interrupt()
