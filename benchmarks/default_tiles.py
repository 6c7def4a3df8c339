"""The simulated time of the default plan over that of the best `tile`, on the bundled machines. It needs no device.

python benchmarks/default_tiles.py --sizes 20000 65536
"""

import argparse
import itertools
from functools import partial
from typing import get_args

import blasgraph as bg
from blasgraph.bench.case import HERMITIAN, Case, RoutineName

TILES = 1024, 2048, 4096, 8192, 16384
SETTINGS = {"ordinary": {}, "pinned": {"pinned": True}, "resident": {"resident": True}}
TARGET = 1.05
MOST_TILES_A_SIDE = 20  # finer tiles take minutes to simulate


def op_for(routine, size, setting):
    case = Case.of(routine, "complex128" if routine in HERMITIAN else "float64", (size,) * 3)
    placeholder = partial(bg.placeholder, dtype=case.dtype, **SETTINGS[setting])
    inputs = {name: placeholder(shape) for name, shape in case.input_shapes.items()}
    return getattr(bg.lazy, routine)(**inputs, **case.keywords, out=placeholder((size, size)))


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
    parser.add_argument("--settings", nargs="+", default=["ordinary", "pinned"], choices=SETTINGS)
    options = parser.parse_args()
    ratios = []
    cases = itertools.product(options.machines, options.routines, options.sizes, options.settings)
    for name, routine, size, setting in cases:
        machine, op = bg.Machine.bundled(name), op_for(routine, size, setting)
        best, tile = min(plain_times(op, machine, size))
        ratios.append(bg.plan(op, machine).simulate().makespan / best)
        if ratios[-1] > TARGET:
            print(f"{name} {routine} {size} {setting}: {ratios[-1]:.2f} of tile {tile}")
    met = sum(ratio <= TARGET for ratio in ratios)
    print(f"{met} of {len(ratios)} simulated plans are within {TARGET}; the worst is {max(ratios):.2f}")


if __name__ == "__main__":
    main()
