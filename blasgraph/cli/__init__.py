"""The `blasgraph` command."""

import io
import signal
import sys

__all__ = ["main"]


def main() -> int:
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that temporary files are removed
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a file's name must not fail a finished job
    from blasgraph.cli.app import execute

    return execute(sys.argv[1:])
