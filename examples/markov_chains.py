"""A stack of small matrices: the stationary distributions of many Markov chains at once.

Each row of a high power of a transition matrix is that chain's stationary distribution. The power comes from repeated
squaring. All the squarings are one job, so their results stay on the devices.

    python examples/markov_chains.py --chains 100000 --states 32
"""

import argparse

import numpy as np

import blasgraph as bg

SQUARINGS = 6


def stationary_distributions(scheduler, transitions):
    power = transitions
    for _ in range(SQUARINGS):
        power = bg.lazy.matmul(power, power)
    first_row = np.eye(1, transitions.shape[-1])  # one matrix, which broadcasts over the stack
    return scheduler.run(bg.lazy.matmul(first_row, power))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--chains", type=int, default=2000)
    parser.add_argument("--states", type=int, default=12)
    options = parser.parse_args()

    transitions = 1 + np.random.default_rng(0).random((options.chains, options.states, options.states))
    transitions /= transitions.sum(axis=-1, keepdims=True)
    with bg.Scheduler() as scheduler:
        distributions = stationary_distributions(scheduler, transitions)

    change = np.abs(distributions @ transitions - distributions).max()
    print(f"{options.chains} distributions are stationary: one more step changes them by {change:.1e}")
    assert change < 2**SQUARINGS * np.finfo(float).eps
    assert np.allclose(distributions.sum(axis=-1), 1)


if __name__ == "__main__":
    main()
