"""The k-NN lookup and roulette sampling beside their fastest peers: `python -m benchmarks.kernels`."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from scipy.spatial import cKDTree
from scipy.spatial.distance import cdist

import memejax as mj
from benchmarks.common import describe_machine, print_header, print_row, race

K = 5
LOOKUPS = [(1, 128, 20), (256, 256, 32), (512, 16_384, 32), (256, 4_096, 256), (1_024, 16_384, 3)]
SPINS = [(6, 4), (6, 100_000), (1_000, 1_000), (1_000, 100_000), (100_000, 1_000)]


def by_cdist(queries, points):
    squared = cdist(queries, points, "sqeuclidean")
    near = np.argpartition(squared, K, axis=1)[:, :K]
    return np.take_along_axis(near, np.take_along_axis(squared, near, axis=1).argsort(axis=1), axis=1)


def by_tree(queries, points):
    return cKDTree(points).query(queries, K, workers=-1)[1]


def print_times(sizes, times, *more):
    """Ours is first. Milliseconds to run, and seconds for ours to compile."""
    runs = [1e3 * run for _, run in times]
    print_row(*sizes, *runs, *["-"] * more.count(None), min(runs[1:]) / runs[0], times[0][0], *filter(None, more))


def lookups(rng):
    print(f"The {K} nearest of points at 100 + 0.01 * normal, in ms. The tree's time includes building it.\n")
    sizes = ("Queries", "Points", "Dimensions", "Precision")
    print_header(*sizes, "nearest", "cdist + argpartition", "cKDTree", "Speed-up", "Compile (s)", "Same neighbours")
    for queries, points, size in LOOKUPS:
        # Numbers that both precisions hold exactly, so that every method has the same answer to find.
        data = [np.float32(100 + 0.01 * rng.normal(size=(count, size))).astype(float) for count in (queries, points)]
        truth = np.linalg.norm(data[1][by_cdist(*data)] - data[0][:, None], axis=2)
        for precision in ("float32", "float64"):
            with jax.enable_x64(precision == "float64"):
                ours = functools.partial(mj.selectors.nearest, *map(jnp.asarray, data), K)
                times = race(ours, functools.partial(by_cdist, *data), functools.partial(by_tree, *data))
                found = np.linalg.norm(data[1][np.asarray(ours()[1])] - data[0][:, None], axis=2)
            same = np.isclose(found, truth, rtol=1e-6, atol=0).mean()
            print_times((queries, points, size, precision), times, f"{same:.0%}")


def spins(rng):
    print("\nIndices drawn in proportion to weights, in ms.\n")
    peers = ("NumPy choice", "jax.random.choice", "jax.random.categorical")
    print_header("Weights", "Draws", "roulette", *peers, "Speed-up", "Compile (s)")
    key = jax.random.key(0)
    for count, draws in SPINS:
        weights = rng.exponential(size=count)
        jitted = [
            lambda key, weights, draws=draws: mj.selectors.roulette(key, weights, (draws,)),
            lambda key, weights, draws=draws: jax.random.choice(key, len(weights), (draws,), p=weights / weights.sum()),
            lambda key, weights, draws=draws: jax.random.categorical(key, jnp.log(weights), shape=(draws,)),
        ]
        # `categorical` draws a number for each weight and each index, which takes seconds at the large sizes.
        fits = count * draws <= 10**7
        ours, *others = [functools.partial(jax.jit(call), key, jnp.asarray(weights)) for call in jitted[: 2 + fits]]
        numpy = functools.partial(
            lambda weights, draws: rng.choice(len(weights), draws, p=weights / weights.sum()), weights, draws
        )
        print_times((count, draws), race(ours, numpy, *others, repeats=21), *([] if fits else [None]))


if __name__ == "__main__":
    describe_machine()
    lookups(np.random.default_rng(0))
    spins(np.random.default_rng(1))
