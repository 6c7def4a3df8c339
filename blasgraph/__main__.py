"""`python -m blasgraph`."""

import sys

from blasgraph.cli import main

if __name__ == "__main__":
    sys.exit(main())
