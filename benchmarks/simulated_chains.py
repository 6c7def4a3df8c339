"""The simulated speed-up of ten chained resident squarings over one device, as a Markdown table. It needs no device.

python benchmarks/simulated_chains.py --machine h100x8 --sizes 20000 40000
"""

import argparse
from dataclasses import replace

import blasgraph as bg

PRODUCTS = 10


def squarings(machine, n, arithmetic, count):
    x = bg.placeholder((n, n), resident=True)
    for _ in range(count):
        x = bg.lazy.gemm(x, x)
    return bg.plan(x, machine, arithmetic=arithmetic)


def chain_seconds(machine, n, arithmetic):
    return squarings(machine, n, arithmetic, PRODUCTS).simulate().makespan


def speedups(machine, n, arithmetic, alone):
    """Of the chain as one job, and in brackets of one product as a job of its own."""
    one_job = f"{alone / chain_seconds(machine, n, arithmetic):.2f}"
    product = squarings(machine, n, arithmetic, 1)
    # A placeholder lies on all the devices. A product on fewer would first gather it, which a loop does only once.
    if len({device for _, device in product.graph.nodes(data="device")}) < len(machine.devices):
        return one_job
    return f"{one_job} ({alone / (PRODUCTS * product.simulate().makespan):.2f})"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--machine", default="h200x8", choices=bg.Machine.bundled_names())
    parser.add_argument("--sizes", type=int, nargs="+", default=[12000, 16384, 20000, 32768])
    parser.add_argument("--peer-gb-s", type=float, default=350)
    options = parser.parse_args()
    relayed = bg.Machine.bundled(options.machine)
    ways = {
        "The relay": relayed,
        f"Peer copies at {options.peer_gb_s:g} GB/s": replace(relayed, peer_gb_s=options.peer_gb_s),
    }
    print("| Arithmetic | Way |", " | ".join(f"n = {n}" for n in options.sizes), "|")
    print("|---" * (2 + len(options.sizes)) + "|")
    for arithmetic in "native", "auto":
        alone = {n: chain_seconds(replace(relayed, devices=relayed.devices[:1]), n, arithmetic) for n in options.sizes}
        for way, machine in ways.items():
            cells = (speedups(machine, n, arithmetic, alone[n]) for n in options.sizes)
            print(f"| {arithmetic} | {way} |", " | ".join(cells), "|")


if __name__ == "__main__":
    main()
