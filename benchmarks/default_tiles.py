"""The simulated time of the default plan over that of the best `tile`, on the bundled machines. It needs no device.

python benchmarks/default_tiles.py --sizes 20000 65536
"""

import argparse
import itertools
from typing import get_args

import blasgraph as bg
from blasgraph.bench.case import HERMITIAN, Case, RoutineName

TILES = 1024, 2048, 4096, 8192, 16384
TARGET = 1.05
MOST_TILES_A_SIDE = 20  # finer tiles take minutes to simulate


def op_for(routine, size, pinned):
    case = Case.of(routine, "complex128" if routine in HERMITIAN else "float64", (size,) * 3)
    inputs = {name: bg.placeholder(shape, case.dtype, pinned=pinned) for name, shape in case.input_shapes.items()}
    out = bg.placeholder((size, size), case.dtype, pinned=pinned)
    return getattr(bg.lazy, routine)(**inputs, **case.keywords, out=out)


def plain_times(op, machine, size):
    for tile in TILES:
        if tile <= size <= MOST_TILES_A_SIDE * tile:
            try:
                yield bg.plan(op, machine, tile=tile).simulate().makespan, tile
            except ValueError:  # the tile does not fit
                continue


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--sizes", type=int, nargs="+", default=[16384, 40000, 65536])
    parser.add_argument("--routines", nargs="+", default=get_args(RoutineName))
    parser.add_argument("--machines", nargs="+", default=bg.Machine.bundled_names())
    options = parser.parse_args()
    ratios = []
    for name, routine, size, pinned in itertools.product(options.machines, options.routines, options.sizes, (0, 1)):
        machine, op = bg.Machine.bundled(name), op_for(routine, size, bool(pinned))
        best, tile = min(plain_times(op, machine, size))
        ratios.append(bg.plan(op, machine).simulate().makespan / best)
        if ratios[-1] > TARGET:
            print(f"{name} {routine} {size} {'pinned' if pinned else 'ordinary'}: {ratios[-1]:.2f} of tile {tile}")
    met = sum(ratio <= TARGET for ratio in ratios)
    print(f"{met} of {len(ratios)} simulated plans are within {TARGET}; the worst is {max(ratios):.2f}")


if __name__ == "__main__":
    main()
