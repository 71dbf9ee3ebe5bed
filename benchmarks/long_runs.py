"""Checkpoints, kills, several CPU devices, many fits at once, `ES` against evosax, and busy workers."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np

import memejax as mj
from benchmarks.common import describe_machine, print_header, print_row, race


def victim(folder, jit):
    """One run, in a process of its own. It says when it has begun to search, and notes each result that it pays for."""
    jax.config.update("jax_compilation_cache_dir", str(Path(folder).parent / "cache"))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    begun = []
    # A resumed run first calls the objective at its best point, to verify it. That is no result paid for twice.
    journal = Path(folder) / "journal"
    verifying = [True] * (journal.exists() and journal.stat().st_size > 0)

    def announce(*_):
        if not begun:
            begun.append(print("searching", flush=True))

    def simulator(x):
        announce()
        time.sleep(0.002)
        if not (verifying and verifying.pop()):
            with open(f"{folder}.paid", "a") as file:
                file.write(f"{x.tolist()}\n")
        return float(np.sum(x**2 - 10 * np.cos(2 * np.pi * x)))

    fun, budget = (mj.problems.rastrigin, 400_000) if jit else (simulator, 2500)
    settings = {"checkpoint": mj.Checkpoint(folder, every=0.02), "callback": announce if jit else None}
    result = mj.minimize(
        fun, [(-5, 5)] * 20, algorithm=mj.Restarts(mj.CMAES(24), "same"), max_evals=budget, jit=jit, **settings
    )
    print(json.dumps([result.x.tolist(), result.fun, result.nfev, result.history.best.tolist()]))


def kills(options):
    print_header("Objective", "Kills", "Runs", "Runs with the unbroken answer", "Results paid for twice")
    rng = np.random.default_rng(0)
    for jit in (True, False):
        with tempfile.TemporaryDirectory() as scratch:

            def attempt(name, delay=None, jit=jit, scratch=scratch):
                code = f"from benchmarks.long_runs import victim; victim({scratch + '/' + name!r}, {jit})"
                with subprocess.Popen([sys.executable, "-c", code], stdout=subprocess.PIPE, text=True) as process:
                    first = process.stdout.readline()
                    if delay is not None:
                        time.sleep(delay)
                        process.kill()
                    lines = (first + process.stdout.read()).splitlines()
                assert process.returncode in (0, -9), "a resumed run failed"
                return lines[-1] if process.returncode == 0 else None

            expected, killed, answers = attempt("unbroken"), 0, []
            while killed < options.count:
                while (
                    answer := attempt(str(len(answers)), rng.uniform(0, 1.5) if killed < options.count else None)
                ) is None:
                    killed += 1
                answers.append(answer)
            paid = [path.read_text().splitlines() for path in Path(scratch).glob("*.paid")]
            twice = sum(len(each) - len(set(each)) for each in paid)
            print_row("JAX" if jit else "Python", killed, len(answers), answers.count(expected), "" if jit else twice)


def overhead(options):
    print_header("Objective", "Seconds without", "Seconds with a checkpoint", "Seconds in its writes", "Share")
    from memejax.storage import checkpoint, journal

    spent = []

    def timed(function):
        def call(*arguments):
            started = time.perf_counter()
            function(*arguments)
            spent.append(time.perf_counter() - started)

        return call

    checkpoint.write_snapshot = timed(checkpoint.write_snapshot)
    journal.Journal.append = timed(journal.Journal.append)

    def simulator(x):
        time.sleep(0.001)
        return float(x @ x)

    for name, fun, jit, budget in (("JAX", mj.problems.rastrigin, True, 6e7), ("Python, 1 ms", simulator, False, 2e4)):
        times = []
        with tempfile.TemporaryDirectory() as folder:
            for number, (where, evaluations) in enumerate(
                ((f"{folder}/a", 100), (None, budget), (f"{folder}/b", budget))
            ):
                spent.clear()
                started = time.perf_counter()
                mj.minimize(
                    fun,
                    [(-5, 5)] * 30,
                    algorithm=mj.GrowingCMAES(),
                    max_evals=evaluations * options.length,
                    jit=jit,
                    checkpoint=where,
                )
                times += [time.perf_counter() - started] * (number > 0)
        print_row(name, *times, sum(spent), f"{sum(spent) / times[1]:.1%}")


def on_devices(count):
    jax.config.update("jax_num_cpu_devices", count)

    def oscillator(x):
        def tick(_, state):
            position, speed = state
            return position + 0.01 * speed, speed - 0.01 * (jnp.sin(position) * x + 0.1 * speed)

        return jnp.sum(jax.lax.fori_loop(0, 1000, tick, (jnp.ones(32), jnp.zeros(32)))[0] ** 2)

    problem, algorithm = mj.Problem(oscillator, [(0, 5)] * 32, mesh=jax.devices() if count > 1 else None), mj.DE(128)
    state = mj.init(algorithm, problem, 0)
    print(race(lambda: mj.run(algorithm, problem, state, 20), repeats=9)[0][1])


def devices(options):
    times = []
    for count in (1, 2):
        cores = sorted(os.sched_getaffinity(0))[:count]
        code = f"import os; os.sched_setaffinity(0, {cores}); import benchmarks.long_runs as b; b.on_devices({count})"
        times.append(float(subprocess.run([sys.executable, "-c", code], capture_output=True, check=True).stdout))
    print_header("Seconds, one device on one core", "Two on two", "Ratio")
    print_row(*times, times[0] / times[1])


def fits(options):
    from scipy.optimize import differential_evolution

    from examples import many_fits

    curves = many_fits.measurements(1000)
    [(compiling, ours)] = race(lambda: many_fits.fit_all(curves))
    losses, times = np.asarray(many_fits.fit_all(curves)[1]), np.asarray(many_fits.TIMES, float)[:, None]

    def loss(p, curve):
        p = p.reshape(4, -1)
        return np.mean((p[0] * np.exp(-p[1] * times) * np.cos(p[2] * times + p[3]) - curve[:, None]) ** 2, axis=0)

    started, theirs = time.perf_counter(), []
    for curve, goal in zip(np.asarray(curves[: options.count]), losses, strict=False):
        settings = {"vectorized": True, "updating": "deferred", "polish": False, "popsize": 8, "tol": 1e-4, "rng": 0}

        def stop(intermediate_result):
            return intermediate_result.fun <= 1.01 * goal  # noqa: B023

        theirs.append(differential_evolution(loss, many_fits.BOUNDS, args=(curve,), callback=stop, **settings).fun)
    seconds, ratios = (time.perf_counter() - started) * 1000 / options.count, losses[: options.count] / theirs
    print_header("Seconds", "Compile", "SciPy, for 1,000", "Ratio", "Ours over 1% worse", "SciPy over 1% worse")
    print_row(
        ours, compiling, seconds, seconds / ours, f"{np.mean(ratios > 1.01):.0%}", f"{np.mean(ratios < 0.989):.0%}"
    )


def es(options):
    import optax
    from evosax.algorithms import Open_ES

    print_header(
        "Parameters",
        "Population",
        "ms, memejax",
        "ms, evosax",
        "Ratio",
        "MB, memejax",
        "MB, evosax",
        "Value, memejax",
        "Value, evosax",
    )
    for size, population in ((100_000, 256), (1_000_000, 64)):
        fun, start = (lambda x: jnp.mean((x - 1) ** 2)), jnp.zeros(size)
        problem, algorithm = mj.Problem(fun, None, x0=start), mj.ES(population, optimizer=optax.adam(0.02))
        peer = Open_ES(population, start, optimizer=optax.adam(0.02), std_schedule=optax.constant_schedule(0.1))

        def generation(state, key, peer=peer, fun=fun):
            points, state = peer.ask(key, state, peer.default_params)
            return peer.tell(key, points, jax.vmap(fun)(points), state, peer.default_params)[0], None

        sides = [
            (lambda *own: mj.run(*own, 10)[0].search.mean, (algorithm, problem, mj.init(algorithm, problem, 0))),
            (
                lambda *own: jax.lax.scan(generation, *own)[0].mean,
                (peer.init(jax.random.key(0), start, peer.default_params), jax.random.split(jax.random.key(1), 10)),
            ),
        ]
        compiled = [(jax.jit(function).lower(*arguments).compile(), arguments) for function, arguments in sides]
        times = [100 * each for _, each in race(*(lambda own=own: own[0](*own[1]) for own in compiled), repeats=3)]
        memory = [own.memory_analysis() for own, _ in compiled]
        sizes = [
            (each.argument_size_in_bytes + each.temp_size_in_bytes + each.output_size_in_bytes) / 1e6 for each in memory
        ]
        print_row(
            size, population, *times, times[1] / times[0], *sizes, *(float(fun(own(*rest))) for own, rest in compiled)
        )


def workers(options):
    def simulator(x):
        started = time.time()
        time.sleep(np.random.default_rng(x.view(np.uint64)).uniform(0.1, 2))
        return mj.Outcome(float(np.sum((x - 1) ** 4)), aux=(started, time.time()))

    print_header("Algorithm", "Evaluations", "Seconds", "Share of the workers' time in use")
    for algorithm in (None, mj.CMAES()):
        result = mj.minimize(simulator, [(-5, 5)] * 10, jit=False, workers=8, max_evals=300, algorithm=algorithm)
        starts, ends = np.array(result.trials["aux"].tolist()).T
        span = ends.max() - starts.min()
        print_row(type(result.algorithm).__name__, result.nfev, span, f"{(ends - starts).sum() / (8 * span):.1%}")


def main():
    parts = {each.__name__: each for each in (kills, overhead, devices, fits, es, workers)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="+", choices=parts)
    parser.add_argument("--count", type=int, default=25, help="the kills of each kind, or the curves that SciPy fits")
    parser.add_argument("--length", type=float, default=1.0, help="multiplies the budgets of `overhead`")
    options = parser.parse_args()
    describe_machine()
    for name in options.parts:
        parts[name](options)


if __name__ == "__main__":
    main()
