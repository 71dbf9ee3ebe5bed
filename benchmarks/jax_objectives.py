"""Seconds to reach a target on JAX objectives: `minimize`'s default against pycma's BIPOP calling the jitted function.

The expected time is that of all runs over the number that succeed. Functions are shifted and rotated, in float64.
"""

import argparse
import contextlib
import time

import jax
import jax.numpy as jnp
import numpy as np
from scipy.stats import special_ortho_group

import memejax as mj
from benchmarks.bbob import Finished, pycma
from benchmarks.common import describe_machine, geometric_mean, print_header, print_row

# Each with its target.
FUNCTIONS = {
    "ellipsoid": (lambda z: jnp.sum(10 ** jnp.linspace(0, 6, len(z)) * z**2), 1e-8),
    "Rosenbrock": (lambda z: mj.problems.rosenbrock(z + 1), 1e-8),
    "sharp ridge": (lambda z: z[0] ** 2 + 100 * jnp.sqrt(jnp.sum(z[1:] ** 2)), 1e-6),
    "steps": (lambda z: jnp.sum(jnp.arange(1, len(z) + 1) * jnp.round(3 * z) ** 2), 0.5),
    "Rastrigin": (mj.problems.rastrigin, 3.0),
    "Ackley": (
        lambda z: (
            20 + np.e - 20 * jnp.exp(-1.2 * jnp.sqrt(jnp.mean(z**2))) - jnp.exp(jnp.mean(jnp.cos(12 * np.pi * z)))
        ),
        1e-6,
    ),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--dimension", type=int, default=10)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--fuse", action="store_const", const=True, help="as for a loop of calls")
    options = parser.parse_args()
    jax.config.update("jax_enable_x64", True)
    describe_machine()
    print_header("Function", "Seconds, memejax", "Seconds, pycma", "Ratio", "Successes, memejax", "Successes, pycma")
    size, ratios = options.dimension, []
    for name, (function, target) in FUNCTIONS.items():
        fun, runs = jax.jit(lambda x, shift, turn, function=function: function(turn @ (x - shift))), []
        for seed in range(options.seeds):
            args = jax.device_put(
                (np.random.default_rng(seed).uniform(-4, 4, size), special_ortho_group.rvs(size, random_state=seed))
            )
            result = mj.minimize(
                fun, [(-5, 5)] * size, args=args, target=target, max_evals=10**6, seed=seed, fuse=options.fuse
            )

            def counted(x, fun=fun, args=args, target=target):
                if (value := float(fun(x, *args))) <= target:
                    raise Finished
                return value

            fun(np.zeros(size), *args)
            started, reached = time.perf_counter(), True
            with contextlib.suppress(Finished):
                pycma(False)(counted, size, 10**5, seed)
                reached = False
            runs.append((result.seconds, time.perf_counter() - started, result.success, reached))
        ours, theirs, wins, peer_wins = np.sum(runs, axis=0)
        ratios.append(theirs / max(peer_wins, 1) / (ours / max(wins, 1)))
        print_row(name, ours / max(wins, 1), theirs / max(peer_wins, 1), ratios[-1], int(wins), int(peer_wins))
    print(f"\nGeometric mean of the ratios: {geometric_mean(ratios):.1f}")


if __name__ == "__main__":
    main()
