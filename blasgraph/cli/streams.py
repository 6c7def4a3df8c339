"""Standard output and error, which may be closed or full. That must not fail a command whose files are in place."""

import io
import os
import sys
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TextIO


@contextmanager
def guarded_streams() -> Iterator[None]:
    with Path(os.devnull).open("w") as nowhere:
        sys.stdout, sys.stderr = sys.stdout or nowhere, sys.stderr or nowhere  # None if closed from the start
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(errors="backslashreplace")  # a file's name must not fail a finished job
        yield
        for stream in sys.stdout, sys.stderr:
            try:
                stream.flush()
            except OSError:  # Python would try again at exit, and then exit with 120
                _discard(stream)


@contextmanager
def summary_of(written: Collection[Path]) -> Iterator[None]:
    """Guards a command's last printing. A command that has written its files succeeds even if that printing fails."""
    try:
        yield
        sys.stdout.flush()
    except OSError as error:
        if not written:
            raise
        _discard(sys.stdout)
        if not isinstance(error, BrokenPipeError):
            print_remark("warning", f"wrote {', '.join(map(str, written))}, but cannot print the summary: {error}")


def print_remark(kind: str, message: str) -> None:
    """One line on standard error."""
    with suppress(OSError):
        print(f"blasgraph: {kind}:", *filter(None, map(str.strip, message.splitlines())), file=sys.stderr)


def _discard(stream: TextIO) -> None:
    with Path(os.devnull).open("w") as nowhere:
        os.dup2(nowhere.fileno(), stream.fileno())
