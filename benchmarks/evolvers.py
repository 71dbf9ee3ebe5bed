"""The evolvers against evosax: evaluations a second, and the value reached for the same evaluations.

Run `python -m benchmarks.evolvers`. Both sides run ask, evaluate and tell under one jitted scan, from the same region
and with the same first step. evosax's GA and DE do not adapt, so each row gives them the best of several settings.
"""

import argparse
import functools
import itertools

import jax
import jax.numpy as jnp
import numpy as np
from evosax import algorithms as evosax

import memejax as mj
from benchmarks.common import describe_machine, print_header, print_row, race
from memejax.evolvers.cmaes import CMAES
from memejax.evolvers.de import DE
from memejax.evolvers.ga import GA

BOUND = 5.12
SIGMA = 0.2
# Population, dimension and generations.
SIZES = [(32, 10, 1000), (1024, 100, 200), (8192, 100, 50)]
ACCELERATOR_SIZES = [(1024, 100, 200), (8192, 1000, 30), (65536, 1000, 20)]
FUNCTIONS = {
    "rastrigin": lambda x: jnp.sum(x**2 + 10 - 10 * jnp.cos(2 * jnp.pi * x)),
    "sphere": lambda x: jnp.sum((x - 1) ** 2),
    "ellipsoid": lambda x: jnp.sum(10 ** jnp.linspace(0, 4, len(x)) * (x - 1) ** 2),
    "rosenbrock": lambda x: jnp.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2),
}
OURS = {"CMA-ES": CMAES, "sep-CMA": functools.partial(CMAES, diagonal=True), "DE": DE, "GA": GA}


def peer_settings(name):
    """Each is (numeric parameters, the GA's mutation width at the first and the last generation, its elite ratio)."""
    if name == "DE":
        pairs = [(0.8, 0.9), (0.5, 0.9), (0.5, 0.2)]
        return [({"differential_weight": weight, "crossover_rate": rate}, None, None) for weight, rate in pairs]
    if name == "GA":
        schedules = [(1.0, 1e-3), (0.1, 1e-3)]
        return [({"crossover_rate": 0.5}, widths, ratio) for widths in schedules for ratio in (0.5, 0.2)]
    return [({"std_init": SIGMA * 2 * BOUND}, None, None)]


def peer_search(name, fun, size, dimension, generations):
    """A jitted `(key, centre, *setting) -> best value`."""

    @jax.jit(static_argnums=4)
    def search(key, centre, numbers, widths, elite_ratio):
        kind = {"CMA-ES": "CMA_ES", "sep-CMA": "Sep_CMA_ES", "DE": "DifferentialEvolution", "GA": "SimpleGA"}[name]
        options = {}
        if widths is not None:
            options["std_schedule"] = lambda count: widths[0] * (widths[1] / widths[0]) ** (count / generations)
        peer = getattr(evosax, kind)(size, jnp.zeros(dimension), **options)
        peer.elite_ratio = elite_ratio or peer.elite_ratio
        params = peer.default_params.replace(**numbers)
        key, first_key = jax.random.split(key)
        if "CMA" in name:
            state, left = peer.init(key, centre, params), generations
        else:
            points = jax.random.uniform(first_key, (size, dimension), minval=-BOUND, maxval=BOUND)
            state, left = peer.init(key, points, jax.vmap(fun)(points), params), generations - 1

        def generation(state, key):
            points, state = peer.ask(key, state, params)
            state, _ = peer.tell(key, points, jax.vmap(fun)(points), state, params)
            return state, state.best_fitness

        return jax.lax.scan(generation, state, jax.random.split(key, left))[1][-1]

    return search


def compare(name, fun, size, dimension, generations, seeds):
    """(compile seconds, run seconds, median best value), ours and then evosax's."""
    algorithm = OURS[name](size, **({"sigma": SIGMA} if "CMA" in name else {}))
    problem = mj.Problem(fun, mj.Box(-BOUND, BOUND, shape=dimension))
    theirs = peer_search(name, fun, size, dimension, generations)
    keys = [jax.random.key(seed) for seed in range(seeds)]
    states = [mj.init(algorithm, problem, key) for key in keys]
    # Until a point is evaluated, the best one is the random start, which is where CMA-ES puts its mean.
    centres = [state.best.x for state in states]
    settings = peer_settings(name)

    def ours(state):
        return mj.run(algorithm, problem, state, generations)[0].best.value

    times = race(lambda: ours(states[0]), lambda: theirs(keys[0], centres[0], *settings[0]), repeats=3)
    our_value = np.median([ours(state) for state in states])
    their_value = min(
        np.median([theirs(*start, *each) for start in zip(keys, centres, strict=True)]) for each in settings
    )
    return (*times[0], float(our_value)), (*times[1], float(their_value))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--function", choices=FUNCTIONS, default="rastrigin")
    parser.add_argument("--evolvers", choices=OURS, nargs="+", default=list(OURS))
    parser.add_argument("--populations", type=int, nargs="+")
    parser.add_argument("--length", type=float, default=1.0, help="multiplies the number of generations")
    options = parser.parse_args()
    describe_machine()
    print(f"On {options.function}. Rates are millions of evaluations a second, and values are medians over seeds.\n")
    measures = [f"{measure}, {side}" for measure in ("Value", "Compile s") for side in ("memejax", "evosax")]
    print_header("Evolver", "Size", "Generations", "Rate, memejax", "Rate, evosax", "Ratio", *measures)
    on_cpu = jax.default_backend() == "cpu"
    ratios, sizes = [], SIZES if on_cpu else ACCELERATOR_SIZES
    for name, (size, dimension, generations) in itertools.product(options.evolvers, sizes):
        if options.populations and size not in options.populations:
            continue
        seeds = 15 if size < 1000 else 3 if on_cpu else 1
        if name == "DE" and size > (1000 if on_cpu else 10_000):
            # evosax's DE is quadratic in the population, and would take most of an hour.
            generations, seeds = (100, 1) if size < 8000 else (8, 1)
        generations = max(round(generations * options.length), 2)
        try:
            ours, theirs = compare(name, FUNCTIONS[options.function], size, dimension, generations, seeds)
        except jax.errors.JaxRuntimeError as error:
            print_row(name, f"{size:,} x {dimension}", str(error)[:80])
            continue
        rates = [size * generations / side[1] / 1e6 for side in (ours, theirs)]
        ratios.append(rates[0] / rates[1])
        cells = (*rates, ratios[-1], ours[2], theirs[2], ours[0], theirs[0])
        print_row(name, f"{size:,} x {dimension}", generations, *map(float, cells))
    print(f"\nRatio of rates: median {np.median(ratios):.2f}, least {min(ratios):.2f}")


if __name__ == "__main__":
    main()
