"""Signals that ask a command to stop. They raise KeyboardInterrupt, so that temporary files are removed."""

import signal
from types import FrameType

_STOPPING = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)]

_ignored: set[int] = set()


def stop_on_signals() -> None:
    for number in _STOPPING:
        if signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
            signal.signal(number, _stop)


def finish_despite_signals() -> None:
    """Ignore those signals from now on."""
    _ignored.update(_STOPPING)


def _stop(number: int, frame: FrameType | None) -> None:
    if number in _ignored:
        return
    if number != signal.SIGINT:  # a closing terminal sends SIGHUP twice, and the second would stop the removal
        _ignored.add(number)
    raise KeyboardInterrupt
