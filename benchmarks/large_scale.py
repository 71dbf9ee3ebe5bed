"""Cooperative coevolution on the CEC'2013 large-scale suite, in float64. `folder` holds its data files."""

import argparse
import functools
import time

import jax
import jax.numpy as jnp
import numpy as np

import memejax as mj
from benchmarks import cec2013
from benchmarks.common import describe_machine, print_header, print_row, race
from memejax.coevolution.discovery import RDG3, GradientGrouping

TIE = 1e-8


def checked(folder, number):
    """The function, its JAX form and its box, once its value at zero has matched the published one."""
    function = cec2013.load(folder, number)
    in_jax = functools.partial(function, xp=jnp)
    published = float(cec2013.table(folder, "values_at_zero.csv")[number - 1]["value_at_zero"])
    np.testing.assert_allclose(jax.jit(in_jax)(np.zeros(function.size)), published, rtol=1e-10)
    return function, in_jax, mj.Box(-function.bound, function.bound, shape=function.size)


def quality(options):
    peer = cec2013.table(options.folder, "published_means.csv")[0]
    budget, wins = options.max_evals or (300_000 if options.gradients else 3_000_000), 0
    print_header("Function", "Error", peer["algorithm"], "As good", "Groups", "Evaluations", "Seconds", "Compile, s")
    for number in options.functions:
        _, fun, box = checked(options.folder, number)
        started = time.perf_counter()
        settings = {"max_evals": budget, "target": TIE / 10, "grad": options.gradients, "seed": options.seed}
        result = mj.minimize(fun, box, algorithm=mj.Cooperative(), progress=False, **settings)
        theirs, compiling = float(peer[f"f{number}"]), time.perf_counter() - started - result.seconds
        wins += (as_good := result.fun <= max(theirs, TIE))
        cells = "yes" if as_good else "no", len(result.algorithm.groups or ()), f"{result.nfev:,}", result.seconds
        print_row(f"f{number}", result.fun, theirs, *cells, compiling)
    print(f"\nAs good on {wins} of {len(options.functions)}")


def pairs(groups, size):
    linked = np.zeros((size, size), bool)
    for group in groups:
        linked[np.ix_(group, group)] = True
    return np.triu(linked, 1)


def grouping(options):
    measures = ("precision", "recall", "evaluations")
    print_header("Function", *(f"{method}, {each}" for method in ("Gradients", "RDG3") for each in measures))
    for number in (each for each in options.functions if 4 <= each <= 11):
        function, fun, box = checked(options.folder, number)
        truth, cells = pairs(function.groups, function.size), []
        # The Ackley function joins f6's ungrouped variables, faintly.
        counted = np.isin(np.arange(function.size), np.concatenate(function.groups)) | (number != 6)
        for method in (GradientGrouping(), RDG3()):
            result = mj.minimize(fun, box, algorithm=method, seed=options.seed, progress=False)
            found = pairs(method.found(np.asarray(result.state.search.labels), 100)[0], function.size) & np.outer(
                counted, counted
            )
            cells += [f"{(found & truth).sum() / max(each.sum(), 1):.1%}" for each in (found, truth)] + [
                f"{result.nfev:,}"
            ]
        print_row(f"f{number}", *cells)


def speed(options):
    """Both with their defaults. PyPop7 gets the function in NumPy, and a shorter run."""
    from pypop7.optimizers.cc.cocma import COCMA

    budget = options.max_evals or 100_000
    print_header(
        "Function", "memejax, µs an evaluation", "PyPop7's COCMA", "Ratio", "The JAX objective alone", "Ours over that"
    )
    for number in options.functions:
        function, fun, box = checked(options.folder, number)
        result = mj.minimize(fun, box, algorithm=mj.Cooperative(), max_evals=3 * budget, grad=False, progress=False)
        problem = {"fitness_function": function, "ndim_problem": function.size}
        problem |= {"lower_boundary": box.lower, "upper_boundary": box.upper}
        settings = {"max_function_evaluations": budget // 5, "seed_rng": 0, "verbose": False}
        peer = COCMA(problem, settings).optimize()
        points = np.random.default_rng(0).uniform(-function.bound, function.bound, (64, 16, function.size))
        [(_, alone)] = race(
            functools.partial(jax.jit(lambda points, fun=fun: jax.lax.map(jax.vmap(fun), points)), points)
        )
        ours, theirs = result.seconds / result.nfev * 1e6, peer["runtime"] / peer["n_function_evaluations"] * 1e6
        print_row(f"f{number}", ours, theirs, theirs / ours, alone / 1024 * 1e6, ours / (alone / 1024 * 1e6))


def scaling(options):
    print_header("Variables", "µs an evaluation", "ns for each variable", "Bytes for each variable", "Compile, s")
    for size in (1000, 10_000, 100_000):
        problem, algorithm = mj.Problem(mj.problems.rosenbrock, mj.Box(-5, 5, shape=size), grad=False), mj.Cooperative()
        state = mj.init(algorithm, problem, 0)
        started = time.perf_counter()
        step = mj.step.lower(algorithm, problem, state).compile()
        compiling, memory = time.perf_counter() - started, step.memory_analysis()
        [(_, elapsed)] = race(functools.partial(step, algorithm, problem, state), repeats=3)
        each = elapsed / int(step(algorithm, problem, state)[0].evaluations)
        held = memory.temp_size_in_bytes + memory.argument_size_in_bytes + memory.output_size_in_bytes
        print_row(f"{size:,}", each * 1e6, each * 1e9 / size, f"{held / size:,.0f}", compiling)


MEASURES = {each.__name__: each for each in (quality, grouping, speed, scaling)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measure", choices=MEASURES)
    parser.add_argument("folder", nargs="?")
    parser.add_argument("--functions", type=int, nargs="+", default=list(range(1, 16)))
    parser.add_argument("--gradients", action="store_true")
    parser.add_argument("--max-evals", type=int)
    parser.add_argument("--seed", type=int, default=1000)
    options = parser.parse_args()
    jax.config.update("jax_enable_x64", True)
    describe_machine()
    MEASURES[options.measure](options)


if __name__ == "__main__":
    main()
