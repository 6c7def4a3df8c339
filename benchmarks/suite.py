"""The measurements behind docs/performance.md, each beside its target.

python benchmarks/suite.py host resident -o results.jsonl    # run groups, and append a JSON line for each case
python benchmarks/suite.py sweeps --seconds 0.1              # the groups that sweep sizes, with a new alpha each call
python benchmarks/suite.py all --shrink 32                   # a quick trial on a CPU
python benchmarks/suite.py --report results.jsonl --plots docs/pictures    # Markdown tables and SVG plots
"""

import argparse
import sys
import traceback
from pathlib import Path

from groups import GROUPS, SWEEPS
from measuring import Suite
from tables import report


def main():
    listing = "groups:\n" + "\n".join(f"  {name:18}{group.__doc__}" for name, group in GROUPS.items())
    parser = argparse.ArgumentParser(description=__doc__, epilog=listing, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("groups", nargs="*", metavar="GROUP", help="run in this order; also all, or sweeps")
    parser.add_argument("-o", "--output", type=Path, help="append JSON lines to this file")
    parser.add_argument("--devices")
    parser.add_argument("--shrink", type=int, default=1, help="divide every side by this")
    parser.add_argument("--seconds", type=float, default=0.2, help="repeat for this long, and at least three times")
    parser.add_argument("--repeats", type=int, help="repeat exactly this often instead")
    parser.add_argument("--blocks", type=int, nargs="+", help="cuBLASXt's block sizes")
    parser.add_argument("--no-peers", action="store_true")
    parser.add_argument("--report", type=Path, nargs="+", metavar="FILE", help="print saved lines as Markdown")
    parser.add_argument("--plots", type=Path, metavar="FOLDER", help="with --report, write a plot for each group")
    options = parser.parse_args()
    if options.report:
        return report(options.report, options.plots)
    several = {"all": list(GROUPS), "sweeps": [group.__name__ for group in SWEEPS]}
    names = [name for given in options.groups for name in several.get(given, [given])]
    if not names or set(names) - set(GROUPS):
        parser.error(f"name groups from: {', '.join(GROUPS)}")

    suite = Suite(options)
    print(suite.ours.scheduler)
    for suite.group in names:
        print(f"# {suite.group}: {GROUPS[suite.group].__doc__}", flush=True)
        try:
            GROUPS[suite.group](suite)
        except Exception:
            traceback.print_exc()
            suite.failed.append(suite.group)
    return f"failed: {', '.join(suite.failed)}" if suite.failed else None


if __name__ == "__main__":
    sys.exit(main())
