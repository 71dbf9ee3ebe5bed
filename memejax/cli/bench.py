"""`memejax bench`: how fast each algorithm runs on this machine's device."""

import json
import time
from collections.abc import Callable
from typing import Annotated, Any

import jax
import jax.numpy as jnp
import numpy as np
import typer

import memejax as mj
from memejax.cli.output import echo


def _numbers(dimension: int) -> mj.Problem:
    return mj.Problem(mj.problems.rastrigin, mj.Box(-5.12, 5.12, shape=dimension))


def _programs(dimension: int) -> mj.Problem:
    space = mj.Programs(3)
    X = np.random.default_rng(0).uniform(-2, 2, (256, 3))
    return mj.Problem(lambda program: jnp.mean((space.evaluate(program, X) - X[:, 0] * np.sin(X[:, 1])) ** 2), space)


# For each name, the algorithm with a population of about this size, and its problem.
CASES: dict[str, tuple[Callable[[int], mj.Algorithm], Callable[[int], mj.Problem]]] = {
    "GA": (mj.GA, _numbers),
    "DE": (mj.DE, _numbers),
    "CMAES": (mj.CMAES, _numbers),
    "sep-CMA": (lambda size: mj.CMAES(size, diagonal=True), _numbers),
    "GrowingCMAES": (lambda size: mj.GrowingCMAES(size, max_batches=2), _numbers),
    "ES": (lambda size: mj.ES(size + size % 2), _numbers),
    "Hopping": (mj.Hopping, _numbers),
    "Restarts": (lambda size: mj.Restarts(mj.DE(size)), _numbers),
    "Islands": (lambda size: mj.Islands(mj.DE(size // 4)), _numbers),
    "Portfolio": (lambda size: mj.Portfolio([mj.DE(size), mj.GA(size)]), _numbers),
    "Memetic": (
        lambda size: mj.Memetic(
            mj.DE(size), [mj.memes.LBFGS(), mj.memes.SolisWets()], mj.selectors.Neighbors(), depth=16, lanes=size // 4
        ),
        _numbers,
    ),
    "Cooperative": (lambda size: mj.Cooperative(mj.DE(size), group_size=25), _numbers),
    "SurrogateAssisted": (lambda size: mj.SurrogateAssisted(), _numbers),
    "PIPE": (mj.PIPE, _programs),
}


def _measure(name: str, population: int, dimension: int, seconds: float) -> dict[str, Any]:
    algorithm = CASES[name][0](population)
    problem = CASES[name][1](dimension)
    started = time.perf_counter()
    state = mj.init(algorithm, problem, 0)
    run = mj.run.lower(algorithm, problem, state, generations=10).compile()
    compiling = time.perf_counter() - started
    use = run.memory_analysis()
    state = jax.block_until_ready(run(algorithm, problem, state)[0])
    first = int(state.evaluations)
    started = time.perf_counter()
    while (elapsed := time.perf_counter() - started) < seconds:
        state = jax.block_until_ready(run(algorithm, problem, state)[0])
    assert use is not None
    peak = use.argument_size_in_bytes + use.output_size_in_bytes + use.temp_size_in_bytes
    rate = (int(state.evaluations) - first) / elapsed
    return {"algorithm": name, "evaluations_per_second": rate, "compile_seconds": compiling, "peak_bytes": peak}


def bench(
    algorithm: Annotated[list[str] | None, typer.Option(help=f"Any of {', '.join(CASES)}; by default all.")] = None,
    population: Annotated[int | None, typer.Option(min=32, help="By default 256 on a CPU, and else 16,384.")] = None,
    dimension: Annotated[int, typer.Option(min=1)] = 100,
    seconds: Annotated[float, typer.Option(min=0.01, help="How long each algorithm is timed.")] = 0.5,
    as_json: Annotated[
        bool, typer.Option("--json", help="Print one JSON object, and all else on standard error.")
    ] = False,
) -> None:
    """Time each algorithm on Rastrigin's function, and PIPE on 256 rows. Memory is what XLA plans for a run."""
    if unknown := set(algorithm or ()) - set(CASES):
        raise typer.BadParameter(f"{min(unknown)!r} is none of {', '.join(CASES)}", param_hint="--algorithm")
    device = jax.devices()[0]
    population = population or (256 if device.platform == "cpu" else 16_384)
    report: dict[str, Any] = {"device": device.device_kind, "platform": device.platform, "devices": jax.device_count()}
    report |= {"jax": jax.__version__, "population": population, "dimension": dimension, "results": []}
    echo(
        f"{device.device_kind}, JAX {jax.__version__}, {population:,} points of {dimension:,} variables\n", err=as_json
    )
    echo(f"{'':18} evaluations/s  compile, s  peak memory, MB", err=as_json)
    for name in algorithm or CASES:
        report["results"].append(row := _measure(name, population, dimension, seconds))
        figures = (
            f"{row['evaluations_per_second']:13,.0f} {row['compile_seconds']:11.1f} {row['peak_bytes'] / 1e6:16.1f}"
        )
        echo(f"{name:18} {figures}", err=as_json)
    if as_json:
        echo(json.dumps(report))
