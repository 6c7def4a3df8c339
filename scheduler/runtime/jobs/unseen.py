"""Failures of jobs that have no future, because an operator gave the caller their `Matrix` at once."""

from collections.abc import Iterator
from concurrent.futures import CancelledError

from blasgraph.decompose.rect import Rect, unite
from blasgraph.scheduler.errors import DeviceError
from blasgraph.scheduler.runtime.storage.resident import Resident


class OperatorError(DeviceError):
    """An operator's failure. `Scheduler.wait` raises it once, unless the caller has met it as another error's cause."""

    seen = False


class UnseenFailures:
    """Only the dispatcher adds to them, under its lock. The list is replaced, not changed, so readers need none."""

    def __init__(self) -> None:
        self._errors: list[OperatorError] = []

    def add(self, cause: BaseException) -> BaseException:
        """Note an operator's failure, unless it only follows from an earlier one. Returns the error to pass on."""
        if isinstance(cause, CancelledError) or any(_operator_errors(cause)):
            return cause
        error = OperatorError(f"an operator failed: {cause}")
        error.__cause__ = cause
        self._errors = [*(earlier for earlier in self._errors if not earlier.seen), error]
        return error

    def raise_first(self) -> None:
        for error in self._errors:
            if not error.seen:
                error.seen = True
                raise error


class Promise:
    """The part of a `Matrix` that a job is to write, and that the caller already holds."""

    def __init__(self, resident: Resident, rect: Rect, failures: UnseenFailures) -> None:
        self._resident, self._rect, self.failures = resident, rect, failures

    def withdraw(self, error: BaseException) -> None:
        """Mark the part as lost, so that jobs which read it fail."""
        if self._rect.size:
            self._resident.cause_of_loss = error
            self._resident.lost = unite(self._resident.lost, self._rect)


def note_seen(error: BaseException) -> None:
    """Call this before an error reaches the caller, so that `Scheduler.wait` does not raise its causes again."""
    for each in _operator_errors(error):
        each.seen = True


def _operator_errors(error: BaseException | None) -> Iterator[OperatorError]:
    while error:
        if isinstance(error, OperatorError):
            yield error
        error = error.__cause__
