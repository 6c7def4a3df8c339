"""Ctrl-C can land between any two bytecodes, which would leave the scheduler's books half written."""

import signal
import threading
from collections.abc import Callable
from types import FrameType


class DeferredInterrupts:
    """Within the block, Ctrl-C only calls `on_interrupt`. Its exception is raised on leaving."""

    def __init__(self, on_interrupt: Callable[[], None]) -> None:
        self._on_interrupt = on_interrupt
        self._previous: Callable[[int, FrameType | None], object] | None = None
        self._pending: BaseException | None = None

    def __enter__(self) -> None:
        if threading.current_thread() is threading.main_thread():
            previous = signal.getsignal(signal.SIGINT)
            if callable(previous):
                self._previous = previous
                signal.signal(signal.SIGINT, self._handle)

    def __exit__(self, *_: object) -> None:
        if self._previous is not None:
            signal.signal(signal.SIGINT, self._previous)
        if self._pending is not None:
            raise self._pending from None

    def _handle(self, number: int, frame: FrameType | None) -> None:
        assert self._previous is not None
        try:
            self._previous(number, frame)
        except BaseException as error:
            self._pending = error
            self._on_interrupt()
