"""Whole generations on programs: their share of the interpreter's own rate, and against Kozax and gplearn."""

import argparse
import contextlib
import io

import jax
import jax.numpy as jnp
import numpy as np

import memejax as mj
from benchmarks.common import describe_machine, print_header, print_row, race, seconds

ROWS, VARIABLES, POPULATION, GENERATIONS = 1024, 5, 1000, 10
SPACE = mj.Programs(VARIABLES)
X = np.random.default_rng(0).uniform(0.5, 3, (ROWS, VARIABLES)).astype(np.float32)
y = X[:, 0] * np.sin(X[:, 1] * X[:, 2]) / (X[:, 3] + X[:, 4] ** 2) + np.exp(-X[:, 0] * X[:, 4])


def problem():
    return mj.Problem(lambda program: jnp.mean((SPACE.evaluate(program, X) - y) ** 2), SPACE, grad=False)


def stepping(algorithm, generations):
    """Programs scored a second, and a sample of the programs that such generations score."""
    task = problem()
    start = mj.run(algorithm, task, mj.init(algorithm, task, 0), generations)[0]
    [(_, elapsed)] = race(lambda: mj.run(algorithm, task, start, generations))
    end = int(mj.run(algorithm, task, start, generations)[0].evaluations)
    state, scored = start, []
    while int(state.evaluations) < end:
        query, state = mj.ask(algorithm, task, state)
        scored.append(np.asarray(query.values)[np.asarray(query.live)])
        state = mj.tell(algorithm, task, state, query, mj.evaluate(algorithm, task, query))
    sample = np.random.default_rng(0).choice(np.concatenate(scored), 2048)
    return (end - int(start.evaluations)) / elapsed, jax.device_put(SPACE.unravel(sample))


def shares():
    edits = mj.memes.TreeEdits
    algorithms = {
        "Islands(Memetic(PIPE))": mj.Islands(mj.Memetic(mj.PIPE(), [edits(), mj.memes.Simplify()])),
        "The same with PIPE(256), TreeEdits(batch=64)": mj.Islands(mj.Memetic(mj.PIPE(256), [edits(batch=64)])),
    }
    print_header("Algorithm", "Programs a second", "Interpreter alone", "Share", "Mean nodes")
    for name, algorithm in algorithms.items():
        rate, programs = stepping(algorithm, 20)
        [(_, alone)] = race(lambda programs=programs: SPACE.evaluate(programs, X), repeats=21)
        print_row(
            name, f"{rate:,.0f}", f"{2048 / alone:,.0f}", f"{rate * alone / 2048:.0%}", float(programs.size.mean())
        )


def kozax():
    """Programs a second and their mean size. Its constant fitting is off, and its compilation is left out."""
    from kozax.fitness_functions.SR_fitness_function import SymbolicRegressionFitnessFunction
    from kozax.genetic_programming import GeneticProgramming

    signs = {"add": "+", "sub": "-", "mul": "*", "div": "/"}
    operators = [
        {"string": signs.get(each.name, each.name), "fn": each.function, "arity": each.arity}
        for each in SPACE.functions
    ]
    settings = {"max_init_depth": 5, "max_nodes": SPACE.max_nodes, "punish_duplicates": False}
    fitness = SymbolicRegressionFitnessFunction()
    search = GeneticProgramming(GENERATIONS, POPULATION, fitness, operators, [list(SPACE.variables)], **settings)
    keys, sizes = jax.random.split(jax.random.PRNGKey(0), GENERATIONS), []

    def run(population):
        for key in keys:
            scores, population = search.evaluate_population(population, (X, y), key)
            sizes.append((np.asarray(population)[..., 0] != 0).sum(axis=-1).mean())
            population = search.evolve_population(population, scores, key)
        return population

    warm = run(search.initialize_population(keys[0]))
    return POPULATION * GENERATIONS / seconds(lambda: run(warm)), float(np.mean(sizes[GENERATIONS:]))


def gplearn():
    """The faster of one process and two. It has no exp, so it gets sqrt, which is cheaper."""
    from gplearn.genetic import SymbolicRegressor

    functions, runs = [each.name.replace("exp", "sqrt") for each in SPACE.functions], []
    for jobs in (1, 2):
        settings = {"function_set": functions, "init_depth": (4, 6), "parsimony_coefficient": 0, "metric": "mse"}
        model = SymbolicRegressor(
            population_size=POPULATION, generations=GENERATIONS, n_jobs=jobs, random_state=0, **settings
        )
        details = model.fit(X, y).run_details_
        runs.append(
            (POPULATION / np.median(details["generation_time"][1:]), float(np.mean(details["average_length"][1:])))
        )
    return max(runs)


def peers():
    with contextlib.redirect_stdout(io.StringIO()):
        theirs = {"Kozax": kozax(), "gplearn": gplearn()}
    print_header(
        f"{POPULATION:,} programs a generation",
        "Programs a second",
        "Mean nodes",
        *(f"Nodes a second over {name}" for name in theirs),
    )
    for name, algorithm in {"GA": mj.GA(POPULATION), "PIPE": mj.PIPE(POPULATION, leaf_share=0.3)}.items():
        rate, programs = stepping(algorithm, GENERATIONS)
        size = float(programs.size.mean())
        print_row(name, f"{rate:,.0f}", size, *(rate * size / (peer * nodes) for peer, nodes in theirs.values()))
    for name, (rate, size) in theirs.items():
        print_row(name, f"{rate:,.0f}", size, "", "")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--no-peer", action="store_true")
    options = parser.parse_args()
    describe_machine()
    shares()
    if not options.no_peer:
        print()
        peers()


if __name__ == "__main__":
    main()
