"""The best carrier that a job's devices have."""

import os

from blasgraph.scheduler.runtime.devices.cuda import bridge as cuda_bridge
from blasgraph.scheduler.runtime.transport.carriers import Carrier, ContextCopies, Relay, Routes
from blasgraph.scheduler.runtime.transport.peer_copies import PeerCopies


def chosen_exchange() -> str:
    choice = os.environ.get("BLASGRAPH_EXCHANGE", "").strip().lower() or "auto"
    if choice not in ("auto", "direct", "relay"):
        raise ValueError(f"BLASGRAPH_EXCHANGE must be 'auto', 'direct' or 'relay', not {choice!r}")
    return choice


class Carriers:
    def __init__(self) -> None:
        self._choice = chosen_exchange()
        self._relay = Relay()
        direct = [] if self._choice == "relay" else [ContextCopies(), PeerCopies(within_a_gpu=self._choice == "direct")]
        self._best_first = [*direct, self._relay]

    @property
    def description(self) -> str:
        """A key for cached rates. It changes when the same devices might get another carrier."""
        return f"{self._choice}, {'with' if cuda_bridge.is_installed() else 'without'} CUDA"

    def open(self, routes: Routes, nbytes: int, *, directly: bool) -> Carrier:
        """The best carrier for a job that gains by going `directly`, or not. It is ready for rectangles of `nbytes`."""
        offered = self._best_first if directly or self._choice == "direct" else [self._relay]
        return next(carrier for carrier in offered if carrier.open(routes, min(nbytes, carrier.chunk_bytes)))

    def close(self) -> None:
        for carrier in self._best_first:
            carrier.close()
