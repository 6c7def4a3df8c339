"""Sends and receives. A sender posts chunks into its ring, and each receiver collects them in its own order.

Every lane takes its exchanges in the order of their sends. So the receivers of the earliest unfinished send are
never held up by a later one, and its slots come free: the rings cannot deadlock.
"""

import time
from collections import defaultdict, deque
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from typing import cast

import pyopencl as cl

from blasgraph.decompose.rect import Rect
from blasgraph.scheduler.memory.commands import Exchange, Receive
from blasgraph.scheduler.runtime.devices.device import have_ended
from blasgraph.scheduler.runtime.execute.parameters import Values
from blasgraph.scheduler.runtime.execute.prepared import PreparedCommands
from blasgraph.scheduler.runtime.execute.status import CommandStatus, StoppedError
from blasgraph.scheduler.runtime.pauses import Pauses
from blasgraph.scheduler.runtime.storage.copies import Rows
from blasgraph.scheduler.runtime.transport.carrier_choice import Carriers
from blasgraph.scheduler.runtime.transport.carriers import Carrier, Chunk
from blasgraph.scheduler.runtime.transport.chunks import cut_into_chunks


@dataclass(eq=False)
class _Copy:
    """One command's copy of one chunk, for which another lane waits."""

    command: int
    events: list[cl.Event] | None = None
    """None until it is enqueued."""

    def has_ended(self) -> bool:
        return self.events is not None and have_ended(self.events)


@dataclass(eq=False)
class _Delivery:
    """A chunk's way from its sender to all who want a part of it."""

    rect: Rect
    post: _Copy
    collections: list[_Copy]
    slot: int = 0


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
        self._receives, self._relay = prepared.receives, carriers.relay
        wanted = (
            {*self._receives, *chain(*self._receives.values())} if carriers.insists else prepared.worth_sending_directly
        )
        self._best = carriers.open(prepared.routes, prepared.largest_send) if wanted else carriers.relay
        self.direct = wanted if self._best.is_direct else set()
        self._deliveries = {send: self._plan_deliveries(send) for send in prepared.receives}
        self._rings: defaultdict[tuple[int, Carrier], deque[_Delivery]] = defaultdict(deque)

    def issue(self, index: int) -> Pauses:
        command = self._commands[index]
        if not isinstance(command, Receive):
            yield from self._send(index)
        elif not self._status.issued[index]:
            # A device takes all its parts of a chunk at once, or it would hold the slot that it is waiting for.
            own = [other for other in self._receives[command.send] if self._commands[other].device == command.device]
            yield from self._receive(command.send, own)

    def _carrier(self, index: int) -> Carrier:
        return self._best if index in self.direct else self._relay

    def _plan_deliveries(self, send: int) -> list[_Delivery]:
        command, receives = self._commands[send], self._receives[send]
        return [
            _Delivery(
                rect, _Copy(send), [_Copy(index) for index in receives if self._commands[index].rect.overlaps(rect)]
            )
            for rect in cut_into_chunks(command.rect, self._carrier(send).chunk_bytes // command.dtype.itemsize)
        ]

    def _send(self, index: int) -> Pauses:
        yield from self._begin(index)
        carrier = self._carrier(index)
        ring = self._rings[self._commands[index].device, carrier]
        for delivery in self._deliveries[index]:
            delivery.slot = len(ring)
            if len(ring) == carrier.slots:
                oldest = ring.popleft()
                for copy in oldest.collections:
                    yield from self._await(copy)
                delivery.slot = oldest.slot
            ring.append(delivery)
            source = self._rows(index, delivery.rect)
            self._start(index)
            self._note(delivery.post, carrier.post(self._chunk(delivery), self._queues[index], source))
        self._status.mark_issued(index)

    def _receive(self, send: int, receives: Sequence[int]) -> Pauses:
        for index in receives:
            yield from self._begin(index)
        for delivery in self._deliveries[send]:
            for copy in delivery.collections:
                if copy.command in receives:
                    yield from self._await(delivery.post)
                    yield from self._collect(delivery, copy)
        for index in receives:
            self._status.mark_issued(index)

    def _collect(self, delivery: _Delivery, copy: _Copy) -> Pauses:
        index, command, chunk = copy.command, self._commands[copy.command], self._chunk(delivery)
        rect, itemsize = command.rect.intersection(delivery.rect), command.dtype.itemsize
        top, bottom, left, right = rect.relative_to(delivery.rect)
        part, device = Rect(top, bottom, left * itemsize, right * itemsize), self._devices[command.device]
        self._start(index)
        carrier = self._carrier(index)
        yield from carrier.fetch(chunk, part, device)
        self._note(copy, carrier.collect(chunk, part, device, self._queues[index], self._rows(index, rect)))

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

    def _chunk(self, delivery: _Delivery) -> Chunk:
        send, (rows, cols) = self._commands[delivery.post.command], delivery.rect.shape
        return Chunk(self._devices[send.device], delivery.slot, rows, cols * send.dtype.itemsize)

    def _rows(self, index: int, rect: Rect) -> Rows:
        command = self._commands[index]
        return Rows.of_tile(self._values[command.tile.buffer], command.tile, rect, command.dtype.itemsize)
