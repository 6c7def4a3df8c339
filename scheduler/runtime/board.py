"""Where the executor's threads tell each other what has been enqueued."""

import threading
from collections.abc import Sequence

import pyopencl as cl

from blasgraph.scheduler.memory.commands import Command, Transfer


class StoppedError(Exception):
    """Unwinds a thread after the job has failed elsewhere."""


class Board:
    """A command is *issued* once the host has no more to do for it, and *finished* once its events are complete.

    The main thread never sleeps here, so a signal handler may call `stop`. Each side writes its own flag before it
    reads the other's, so no wake-up is lost.
    """

    def __init__(self, commands: Sequence[Command]) -> None:
        self._commands = commands
        self._sleepers: dict[int, threading.Event] = {}
        self.events: list[list[cl.Event]] = [[] for _ in commands]
        """Kept to the end: dropping the event of an unfinished host copy would block with the GIL held."""
        self.started = [0.0] * len(commands)
        """The host's clock just before each command's first enqueue, or zero."""
        self.staging_began: dict[int, float] = {}
        self.staging_ended: dict[int, float] = {}
        """The host's clock before it copied a staged upload, and after it copied a staged download."""
        self.issued = bytearray(len(commands))
        self.errors: list[BaseException] = []

    def mark_issued(self, index: int) -> None:
        self.issued[index] = True
        if sleeper := self._sleepers.get(index):
            sleeper.set()

    def stop(self, error: BaseException) -> None:
        self.errors.append(error)
        for sleeper in self._sleepers.copy().values():
            sleeper.set()

    def check(self) -> None:
        if self.errors:
            raise StoppedError

    def await_issued(self, index: int) -> None:
        if not self.issued[index]:
            sleeper = self._sleepers.setdefault(index, threading.Event())
            if not self.issued[index] and not self.errors:
                sleeper.wait()
            self.check()

    def await_finished(self, *indices: int) -> None:
        for index in indices:
            self.await_issued(index)
            try:
                for event in self.events[index]:
                    event.wait()
            except cl.Error as error:
                raise CommandError(index) from error

    def wait_list(self, command: Command) -> list[cl.Event]:
        """The events that the command must follow. Other contexts' cannot go in a list, and are awaited here."""
        events: list[cl.Event] = []
        for index in command.after:
            earlier = self._commands[index]
            if earlier.device != command.device:
                self.await_finished(index)
            else:
                self.await_issued(index)
                # A transfer's chunks are enqueued by several threads, in no known order.
                events += self.events[index] if isinstance(earlier, Transfer) else self.events[index][-1:]
        self.check()
        return events


class CommandError(Exception):
    """The driver refused or failed this command. The cause is the driver's error."""

    def __init__(self, index: int, *, allocating: bool = False) -> None:
        super().__init__(index)
        self.index, self.allocating = index, allocating
