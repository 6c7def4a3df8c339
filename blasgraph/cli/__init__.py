"""The `blasgraph` command."""

import sys

from blasgraph.cli.signals import stop_on_signals
from blasgraph.cli.streams import guarded_streams

__all__ = ["main"]


def main() -> int:
    stop_on_signals()
    from blasgraph.cli.app import execute

    with guarded_streams():
        return execute(sys.argv[1:])
