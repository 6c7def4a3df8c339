"""Sends and receives. A sender posts chunks into its ring, and each receiver collects them in its own order.

Every lane takes its exchanges in the order of their sends. So the receivers of the earliest unfinished send are
never held up by a later one, and its slots come free: the rings cannot deadlock.
"""

import time
from collections import defaultdict, deque
from collections.abc import Generator, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import NamedTuple, cast

import pyopencl as cl

from blasgraph.decompose.rect import Rect
from blasgraph.scheduler.memory.commands import Exchange, Receive
from blasgraph.scheduler.runtime.devices.device import have_ended
from blasgraph.scheduler.runtime.execute.parameters import Values
from blasgraph.scheduler.runtime.execute.prepared import PreparedCommands
from blasgraph.scheduler.runtime.execute.status import CommandStatus, StoppedError
from blasgraph.scheduler.runtime.pauses import Pause, Pauses
from blasgraph.scheduler.runtime.storage.copies import Rows
from blasgraph.scheduler.runtime.transport.carrier_choice import Carriers
from blasgraph.scheduler.runtime.transport.carriers import Carrier, Chunk
from blasgraph.scheduler.runtime.transport.chunks import Portion


@dataclass(eq=False, slots=True)
class _Copy:
    """One command's copy of one chunk, for which another lane waits."""

    command: int
    events: list[cl.Event] | None = None
    """None until it is enqueued."""

    def has_ended(self) -> bool:
        return self.events is not None and have_ended(self.events)


@dataclass(eq=False, slots=True)
class _Delivery:
    """A chunk's way from its sender to all who want a part of it."""

    rect: Rect
    post: _Copy
    collections: list[tuple[Portion, _Copy]]
    chunk: Chunk | None = None
    """Given once it has a slot."""


class _Way(NamedTuple):
    """A carrier, with what each sender has in its ring."""

    carrier: Carrier
    chunk_bytes: int
    slots: int
    rings: defaultdict[int, deque[_Delivery]]

    @classmethod
    def by(cls, carrier: Carrier) -> "_Way":
        return cls(carrier, carrier.chunk_bytes, carrier.slots, defaultdict(deque))


class Exchanges:
    def __init__(
        self,
        prepared: PreparedCommands,
        queues: Sequence[cl.CommandQueue],
        values: Values,
        status: CommandStatus,
        carriers: Carriers,
    ) -> None:
        self._devices, self._queues, self._values, self._status = prepared.devices, queues, values, status
        self._commands = cast(Sequence[Exchange], prepared.commands)  # as far as this class looks at them
        self._receives = receives = prepared.receives
        wanted = {*receives, *chain(*receives.values())} if carriers.insists else prepared.worth_sending_directly
        best = carriers.open(prepared.routes, prepared.largest_send) if wanted else carriers.relay
        self.direct = wanted if best.is_direct else set()
        """The sends and receives that the host does not relay."""
        direct, relayed = _Way.by(best), _Way.by(carriers.relay)
        self._ways = {send: direct if send in self.direct else relayed for send in receives}
        self._deliveries = {
            send: [
                _Delivery(rect, _Copy(send), [(portion, _Copy(portion.receive)) for portion in portions])
                for rect, portions in prepared.chunks_of(send, way.chunk_bytes)
            ]
            for send, way in self._ways.items()
        }

    def issue(self, index: int) -> Pauses:
        command = self._commands[index]
        if not isinstance(command, Receive):
            return self._send(index)
        # A device takes all its parts of a chunk at once, or it would hold the slot that it is waiting for.
        own = [other for other in self._receives[command.send] if self._commands[other].device == command.device]
        return iter(()) if self._status.issued[index] else self._receive(command.send, own)

    def _send(self, index: int) -> Pauses:
        yield from self._begin(index)
        command, (carrier, _, slots, rings) = self._commands[index], self._ways[index]
        ring = rings[command.device]
        for delivery in self._deliveries[index]:
            slot = len(ring) if len(ring) < slots else (yield from self._free_slot(ring.popleft()))
            (rows, cols), source = delivery.rect.shape, self._rows(index, delivery.rect)
            delivery.chunk = Chunk(self._devices[command.device], slot, rows, cols * command.dtype.itemsize)
            ring.append(delivery)
            self._start(index)
            self._note(delivery.post, carrier.post(delivery.chunk, self._queues[index], source))
        self._status.mark_issued(index)

    def _receive(self, send: int, receives: Sequence[int]) -> Pauses:
        for index in receives:
            yield from self._begin(index)
        carrier, device = self._ways[send].carrier, self._devices[self._commands[receives[0]].device]
        for delivery in self._deliveries[send]:
            for (index, rect, part), copy in delivery.collections:
                if index in receives:
                    yield from self._await(delivery.post)
                    assert delivery.chunk
                    self._start(index)
                    yield from carrier.fetch(delivery.chunk, part, device)
                    target = self._rows(index, rect)
                    self._note(copy, carrier.collect(delivery.chunk, part, device, self._queues[index], target))
        for index in receives:
            self._status.mark_issued(index)

    def _free_slot(self, oldest: _Delivery) -> Generator[Pause, None, int]:
        for _, copy in oldest.collections:
            yield from self._await(copy)
        assert oldest.chunk
        return oldest.chunk.slot

    def _begin(self, index: int) -> Pauses:
        """Wait on the host until the command can run. A copy that waited in its queue would hold up others."""
        yield from self._status.until_finished(self._commands[index].after)
        self._status.await_finished(self._commands[index].after)
        self._status.events[index] = []

    def _start(self, index: int) -> None:
        self._status.check()
        self._status.started[index] = self._status.started[index] or time.perf_counter()

    def _note(self, copy: _Copy, events: list[cl.Event]) -> None:
        self._status.events[copy.command] += events
        self._queues[copy.command].flush()
        copy.events = events
        self._status.wake(copy)

    def _await(self, copy: _Copy) -> Pauses:
        if not copy.has_ended():
            yield copy.has_ended
        if copy.events is None:
            self._status.sleep_until(copy, lambda: copy.events is not None)
        self._status.check()
        try:
            for event in copy.events or ():
                event.wait()
        except cl.Error as error:  # the device to blame is not this thread's
            self._status.fail(copy.command, error)
            raise StoppedError from None

    def _rows(self, index: int, rect: Rect) -> Rows:
        command = self._commands[index]
        return Rows.of_tile(self._values[command.tile.buffer], command.tile, rect, command.dtype.itemsize)
