"""Each way of calling memejax beside its nearest peer, small and large. Every case has a process of its own.

A case is run twice. The second run is its time, and the difference is its compilation. Memory is the process's peak.
"""

import argparse
import json
import resource
import subprocess
import sys
import time
import warnings

import jax
import numpy as np

import memejax as mj
from benchmarks.common import describe_machine, print_header, print_row
from memejax.problems import rastrigin


def in_numpy(x):
    return float(x @ x - 10 * np.cos(2 * np.pi * (x + x[::-1])).sum())


def pycma_loop(fun, size, evaluations):
    import cma

    while evaluations > 0:
        search = cma.CMAEvolutionStrategy(np.ones(size), 2, {"bounds": [-5, 5], "verbose": -9, "seed": 1})
        while evaluations > 0 and not search.stop():
            points = search.ask()
            search.tell(points, [float(fun(point)) for point in points])
            evaluations -= len(points)


def minimize_jax(size, peer):
    jitted = jax.jit(rastrigin)
    return (
        (lambda: pycma_loop(jitted, size, 20_000))
        if peer
        else lambda: mj.minimize(rastrigin, [(-5, 5)] * size, max_evals=20_000)
    )


def minimize_python(size, peer):
    return (
        (lambda: pycma_loop(in_numpy, size, 20_000))
        if peer
        else lambda: mj.minimize(in_numpy, [(-5, 5)] * size, jit=False, max_evals=20_000)
    )


def stepping(size, peer, halves=False):
    """300 generations of CMA-ES with 3 points a variable, from a Python loop."""
    fun, population = jax.jit(jax.vmap(rastrigin)), 3 * size
    if peer:
        from evosax.algorithms import CMA_ES

        search = CMA_ES(population, np.zeros(size, np.float32))
        params = jax.device_put(search.default_params)
        start = search.init(jax.random.key(0), np.ones(size, np.float32), params), jax.random.key(1)

        @jax.jit
        def ask(state, key):
            key, own = jax.random.split(key)
            return *search.ask(own, state, params), key

        @jax.jit
        def tell(points, values, state, key):
            return search.tell(key, points, values, state, params)[0], key

        def advance(state):
            points, *state = ask(*state)
            return tell(points, fun(points), *state)

        advance = advance if halves else jax.jit(advance)
    else:
        problem, algorithm = mj.Problem(None if halves else rastrigin, [(-5, 5)] * size), mj.CMAES(population)
        start = mj.init(algorithm, problem, 0)

        def advance(state):
            if not halves:
                return mj.step(algorithm, problem, state)[0]
            query, state = mj.ask(algorithm, problem, state)
            return mj.tell(algorithm, problem, state, query, fun(query.x))

    def loop():
        state = start
        for _ in range(300):
            state = advance(state)
        return state

    return loop


def optimizer(size, peer, algorithm=None, evaluations=200):
    def ours():
        search = mj.Optimizer([(-5, 5)] * size, algorithm=algorithm)
        for _ in range(evaluations // 10):
            points = search.ask(10)
            search.tell(points, [in_numpy(point) for point in points])

    def tpe():
        import optuna

        optuna.logging.set_verbosity(optuna.logging.ERROR)
        study = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=0, multivariate=True))
        study.optimize(
            lambda trial: in_numpy(np.array([trial.suggest_float(str(at), -5, 5) for at in range(size)])), evaluations
        )

    return ours if not peer else tpe if algorithm is None else lambda: pycma_loop(in_numpy, size, evaluations)


def regressor(rows, peer):
    """Until a law is found, or for 10 s."""
    from benchmarks import formulas

    X = np.random.default_rng(0).uniform(1, 3, (rows, 3))
    y = X[:, 0] / (1 + X[:, 1] * X[:, 2] ** 2)
    return lambda: (formulas.operon if peer else formulas.ours)(X, y, 10, 0, False)


# For each case: its maker, its sizes, and its peer.
CASES = {
    "minimize, JAX": (minimize_jax, (10, 100), "pycma"),
    "minimize, Python": (minimize_python, (10, 100), "pycma"),
    "step": (stepping, (10, 100), "evosax"),
    "ask and tell": (lambda size, peer: stepping(size, peer, True), (10, 100), "evosax"),
    "Optimizer, CMAES": (lambda size, peer: optimizer(size, peer, mj.CMAES(), 5000), (10, 100), "pycma"),
    "Optimizer": (optimizer, (10, 100), "Optuna's TPE"),
    "SymbolicRegressor": (regressor, (1000, 1_000_000), "Operon"),
}


def measure(name, size, peer):
    warnings.simplefilter("ignore")
    call, times = CASES[name][0](size, peer), []
    for _ in range(1 if peer and CASES[name][2] in ("Operon", "Optuna's TPE") else 2):
        started = time.perf_counter()
        jax.block_until_ready(call())
        times.append(time.perf_counter() - started)
    print(
        json.dumps([times[-1], max(times[0] - times[-1], 0), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024])
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    options = parser.parse_args()
    describe_machine()
    print_header("Interface", "Size", "Peer", "Seconds", "The peer's", "Ratio", "Compile, s", "MB", "The peer's")
    for name in options.cases:
        for size in CASES[name][1]:
            codes = (
                f"from benchmarks.interfaces import measure; measure({name!r}, {size}, {peer})"
                for peer in (False, True)
            )
            outputs = (
                subprocess.run([sys.executable, "-c", code], stdout=subprocess.PIPE, check=True) for code in codes
            )
            (ours, compiling, memory), (theirs, _, their_memory) = (
                json.loads(own.stdout.splitlines()[-1]) for own in outputs
            )
            print_row(
                name,
                size,
                CASES[name][2],
                ours,
                theirs,
                theirs / ours,
                round(compiling),
                round(memory),
                round(their_memory),
            )


if __name__ == "__main__":
    main()
