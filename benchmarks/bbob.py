"""Scores on BBOB through `minimize(..., jit=False)`, counted outside the optimiser.

Each of the 24 functions has 51 targets from 1e2 to 1e-8 above its optimum. The score at a budget is the share of
(function, instance, target) triples that are reached within that many calls.
"""

import argparse
import contextlib
import time
import warnings

import cocoex
import numpy as np

import memejax as mj
from benchmarks.common import describe_machine, print_header, print_row

TARGETS = 10 ** np.linspace(2, -8, 51)


class Finished(Exception):
    """The budget is spent, or the last target is reached, after which the score cannot change."""


def ours(algorithm):
    def optimise(fun, dimension, budget, seed):
        mj.minimize(fun, [(-5, 5)] * dimension, jit=False, algorithm=algorithm, max_evals=budget, seed=seed)

    return optimise


def without(part):
    """The default for 10 variables and a large budget, less one part."""
    task = mj.Problem(None, [(-5, 5)] * 10).task
    whole = mj.presets.default(mj.presets.Situation(task, 10**5, in_python=True))
    hops, axes, wide = whole.members
    if part == "local search":
        return mj.Portfolio((axes, wide), (1.0, 1.0))
    if part == "AxisSearch":
        return mj.Portfolio((hops, wide), (0.2, 1.0), 1000, 300)
    if part == "CMA-ES":
        return mj.Portfolio((hops, axes), (1.0, 1.0), 1000)
    raise ValueError(part)


def pycma(surrogate):
    def optimise(fun, dimension, budget, seed):
        import cma

        rng = np.random.default_rng(seed)
        options = {"verbose": -9, "seed": seed + 1, "bounds": [-5, 5], "maxfevals": budget}
        start = lambda: rng.uniform(-4, 4, dimension)  # noqa: E731
        with warnings.catch_warnings(action="ignore"):
            if surrogate:
                cma.fmin_lq_surr2(fun, start, 2, options, restarts=9)
            else:
                cma.fmin2(fun, start, 2, options, restarts=9, bipop=True)

    return optimise


def run(optimise, function, dimension, instance, budgets):
    """The share of the targets at each budget, the calls made, and the seconds from the second call on."""
    problem, values, started = cocoex.BareProblem("bbob", function, dimension, instance), [], []
    optimum = problem.best_value()

    def fun(x):
        values.append(problem(x) - optimum)
        if len(values) == 2:
            started.append(time.perf_counter())
        if values[-1] <= TARGETS[-1] or len(values) >= budgets[-1]:
            raise Finished
        return values[-1] + optimum

    with contextlib.suppress(Finished):
        optimise(fun, dimension, budgets[-1], 100 * instance + function)
    seconds, best = time.perf_counter() - started[0], np.minimum.accumulate(values)
    return [(best[min(budget, len(best)) - 1] <= TARGETS).mean() for budget in budgets], len(values), seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("methods", nargs="+", help="default, bipop, lq, or an expression such as 'CMAES()'")
    parser.add_argument("--dimension", type=int, default=10)
    parser.add_argument("--instances", type=int, nargs="+", default=[1, 2, 3])
    parser.add_argument("--functions", type=int, nargs="+", default=range(1, 25))
    parser.add_argument("--budgets", type=int, nargs="+", default=[1000, 5000, 10_000, 50_000, 100_000])
    parser.add_argument("--each", action="store_true", help="also print each function's scores")
    options = parser.parse_args()
    describe_machine()
    print_header("Method", *options.budgets, "ms an evaluation")
    named = {"default": ours(None), "bipop": pycma(False), "lq": pycma(True)}
    names = vars(mj) | vars(mj.memes) | vars(mj.selectors) | vars(mj.surrogates) | {"without": without}
    for method in options.methods:
        optimise = named.get(method) or ours(eval(method, names))
        runs = [
            run(optimise, function, options.dimension, instance, options.budgets)
            for function in options.functions
            for instance in options.instances
        ]
        scores, calls, seconds = map(np.array, zip(*runs, strict=True))
        # The first run also compiles.
        print_row(method, *scores.mean(axis=0), 1e3 * seconds[1:].sum() / calls[1:].sum())
        if options.each:
            each = scores.reshape(len(options.functions), -1, len(options.budgets)).mean(axis=1)
            for budget, column in zip(options.budgets, each.T, strict=True):
                print(f"{budget:>7}", *(f"{f}:{100 * s:<3.0f}" for f, s in zip(options.functions, column, strict=True)))


if __name__ == "__main__":
    main()
