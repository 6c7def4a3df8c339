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
        self._choice, self.relay = chosen_exchange(), Relay()
        self.insists = self._choice == "direct"
        """If so, no exchange is relayed that could go another way."""
        direct = [] if self._choice == "relay" else [ContextCopies(), PeerCopies(within_a_gpu=self.insists)]
        self._best_first = [*direct, self.relay]

    @property
    def description(self) -> str:
        """A key for cached rates. It changes when the same devices might get another carrier."""
        return f"{self._choice}, {'with' if cuda_bridge.is_installed() else 'without'} CUDA"

    def open(self, routes: Routes, nbytes: int) -> Carrier:
        """The best carrier, made ready for rectangles of up to `nbytes` on all the routes."""
        return next(carrier for carrier in self._best_first if carrier.open(routes, min(nbytes, carrier.chunk_bytes)))

    def close(self) -> None:
        for carrier in self._best_first:
            carrier.close()
