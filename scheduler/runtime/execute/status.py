"""How far each of a job's commands has come. The threads that enqueue them meet here."""

from collections.abc import Callable, Hashable, Iterable
from contextlib import suppress
from functools import partial
from queue import Empty, SimpleQueue

import pyopencl as cl

from blasgraph.scheduler.memory.commands import LAUNCHES, Transfer
from blasgraph.scheduler.runtime.devices.device import DRIVER_ERRORS, have_ended
from blasgraph.scheduler.runtime.execute.prepared import PreparedCommands
from blasgraph.scheduler.runtime.pauses import Pauses
from blasgraph.scheduler.runtime.threads import WAKE_SECONDS


class StoppedError(Exception):
    """Unwinds a thread after the job has failed."""


class CommandStatus:
    """A command is *issued* once the host has no more to do for it, and *finished* once its events are complete.

    There is no lock, so a signal handler may call `stop`. Each side writes its own flag before it reads the other's,
    so no wake-up is lost.
    """

    __slots__ = "_prepared", "_sleepers", "errors", "events", "issued", "started"

    def __init__(self, prepared: PreparedCommands) -> None:
        count = len(prepared.commands)
        self._prepared = prepared
        self._sleepers: dict[Hashable, list[SimpleQueue[None]]] = {}
        self.events: list[list[cl.Event]] = [[]] * count
        """Each command's events. All start as one shared list, so give a command its own before appending to it.
        Events are kept to the end: dropping that of an unfinished host copy would block with the GIL held.
        """
        self.started = [0.0] * count
        """The host's clock just before each command's first enqueue, or zero."""
        self.issued = [False] * count
        self.errors: list[BaseException] = []

    def mark_issued(self, index: int) -> None:
        self.issued[index] = True
        if index in self._sleepers:
            self.wake(index)

    def wake(self, topic: Hashable) -> None:
        for sleeper in self._sleepers.get(topic, ()):
            sleeper.put(None)

    def stop(self, error: BaseException) -> None:
        self.errors.append(error)
        for topic in self._sleepers.copy():
            self.wake(topic)

    def fail(self, index: int, error: BaseException) -> None:
        """Stop the job for an error that came up in a command."""
        if isinstance(error, DRIVER_ERRORS):
            self.stop(self._prepared.fault(index, error))
        elif not isinstance(error, StoppedError):
            self.stop(error)

    def check(self) -> None:
        if self.errors:
            raise StoppedError

    def await_issued(self, index: int) -> None:
        if not self.issued[index]:
            self.sleep_until(index, partial(self.issued.__getitem__, index))

    def sleep_until(self, topic: Hashable, has_happened: Callable[[], bool]) -> None:
        """Whoever makes it happen must then `wake` the topic. Raises if the job has stopped."""
        sleeper: SimpleQueue[None] = SimpleQueue()
        self._sleepers.setdefault(topic, []).append(sleeper)
        while not has_happened() and not self.errors:
            with suppress(Empty):
                sleeper.get(timeout=WAKE_SECONDS)
        self.check()

    def await_finished(self, indices: Iterable[int]) -> None:
        for index in indices:
            self.await_issued(index)
            if not self.await_events(index):
                raise StoppedError

    def until_finished(self, indices: Iterable[int]) -> Pauses:
        """The pauses after which `await_finished` does not block."""
        for index in indices:
            if not self.issued[index]:
                yield partial(self.issued.__getitem__, index)
            if not have_ended(self.events[index]):
                yield partial(have_ended, self.events[index])

    def until_launchable(self, index: int) -> Pauses:
        """The pauses after which `wait_list` does not block."""
        commands = self._prepared.commands
        for earlier in commands[index].after:
            if commands[earlier].device != commands[index].device:
                yield from self.until_finished([earlier])
            elif not self.issued[earlier]:
                yield partial(self.issued.__getitem__, earlier)

    def await_events(self, index: int) -> bool:
        """Wait for the events that a command has so far. Returns whether they all succeeded."""
        try:
            for event in self.events[index]:
                event.wait()
        except cl.Error as error:
            self.fail(index, error)
            return False
        return True

    def wait_list(self, index: int) -> list[cl.Event] | None:
        """The events that a command must follow. Other contexts' cannot go in a list, and are awaited here."""
        if self._prepared.is_on_one_queue:
            return None
        commands, queues = self._prepared.commands, self._prepared.queues
        events: list[cl.Event] = []
        is_launch = isinstance(commands[index], LAUNCHES)
        for earlier in commands[index].after:
            if commands[earlier].device != commands[index].device:
                self.await_finished([earlier])
            elif not (is_launch and isinstance(commands[earlier], LAUNCHES) and queues[earlier] is queues[index]):
                self.await_issued(earlier)
                # A transfer's chunks are enqueued by several threads, in no known order.
                events += self.events[earlier] if isinstance(commands[earlier], Transfer) else self.events[earlier][-1:]
        self.check()
        return events
