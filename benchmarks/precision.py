"""What float64 costs: seconds to the targets of `jax_objectives`, with JAX's default settings and each `dtype`.

The expected time is that of all runs over the number that succeed. The first call, with its compilation, is apart.
"""

import argparse
import time

import numpy as np
from scipy.stats import special_ortho_group

import memejax as mj
from benchmarks.common import describe_machine, print_header, print_row
from benchmarks.jax_objectives import FUNCTIONS


def solve(function, target, size, seed, dtype):
    args = np.random.default_rng(seed).uniform(-4, 4, size), special_ortho_group.rvs(size, random_state=seed)
    settings = {"args": args, "target": target, "max_evals": 10**6, "seed": seed, "fuse": True}
    settings |= {} if dtype == "default" else {"dtype": dtype}
    return mj.minimize(lambda x, shift, turn: function(turn @ (x - shift)), [(-5, 5)] * size, **settings)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--dimension", type=int, default=10)
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--dtypes", nargs="+", default=["default", "float32"])
    options = parser.parse_args()
    describe_machine()
    print_header("Function", "dtype", "First call, s", "Expected ms", "Successes", "µs an evaluation")
    for name, (function, target) in FUNCTIONS.items():
        for dtype in options.dtypes:
            started = time.perf_counter()
            solve(function, target, options.dimension, options.seeds, dtype)
            first = time.perf_counter() - started
            results = [solve(function, target, options.dimension, seed, dtype) for seed in range(options.seeds)]
            seconds, successes, evaluations = np.sum([(own.seconds, own.success, own.nfev) for own in results], axis=0)
            expected = 1e3 * seconds / successes if successes else float("inf")
            print_row(name, dtype, first, f"{expected:.1f}", int(successes), 1e6 * seconds / evaluations)


if __name__ == "__main__":
    main()
