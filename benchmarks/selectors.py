"""Does learning which meme to use pay? `python -m benchmarks.selectors --help`.

Each figure is the expected evaluations to a target: all that were spent, over the runs that reached it.
"""

import argparse
import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

import memejax as mj
from benchmarks.common import describe_machine, geometric_mean, print_header, print_row

SIZE, ATOMS = 20, 13
FUNCTIONS = ("Ellipsoid", "Rosenbrock", "Rastrigin", "max abs")
PROBLEMS = (*FUNCTIONS, f"{ATOMS} atoms")
LEARNERS = ("Neighbors", "Roulette", "Evolvability", "Memeplex")


def shifted(x, which, shift, rotation):
    """One objective for the four functions, so that each algorithm compiles once for them."""
    branches = [
        lambda z: mj.problems.ellipsoid(jnp.dot(rotation, z, precision="highest")),
        lambda z: mj.problems.rosenbrock(z + 1),
        mj.problems.rastrigin,
        mj.problems.max_abs,
    ]
    return lax.switch(which, branches, x - shift)


def instance(problem, seed, accuracy):
    """The arguments of `minimize`. Each seed has its own shift and rotation."""
    if problem not in FUNCTIONS:
        # The best known energy is listed to six decimals.
        target = mj.problems.LENNARD_JONES_BEST[ATOMS] + max(accuracy, 1e-4)
        return {"fun": mj.problems.lennard_jones, "bounds": [(-2.5, 2.5)] * 3 * ATOMS, "grad": True, "target": target}
    rng = np.random.default_rng(seed)
    rotation = np.linalg.qr(rng.normal(size=(SIZE, SIZE)))[0]
    args = (np.int32(FUNCTIONS.index(problem)), rng.uniform(-3, 3, SIZE), rotation)
    return {"fun": shifted, "bounds": [(-5, 5)] * SIZE, "args": args, "grad": False, "target": accuracy}


def expected_evaluations(algorithm, problem, options, give_up_after=math.inf):
    """The expected evaluations, and how many runs failed. It gives up if the first `give_up_after` all fail."""
    spent = failures = 0
    for done, seed in enumerate(range(options.first_seed, options.first_seed + options.seeds), 1):
        task = instance(problem, seed, options.accuracy)
        result = mj.minimize(
            **task,
            algorithm=algorithm,
            max_evals=options.max_evals,
            seed=seed,
            progress=False,
            fuse=True,
            dtype="float32" if options.float32 else None,
        )
        spent, failures = spent + result.nfev, failures + (not result.success)
        if failures == done >= give_up_after:
            break
    return (spent / (done - failures) if failures < done else math.inf), f"{failures}/{done}" if failures else ""


def pool_of(problem):
    task = instance(problem, 0, 0)
    built = mj.Problem(task["fun"], task["bounds"], task.get("args", ()), grad=task["grad"])
    return {meme.name: meme for meme in mj.memes.applicable(built.task)}


def cell(evaluations, failed):
    return f"{evaluations:,.0f}" + (f" ({failed} failed)" if failed else "")


def single_memes(evolver, options):
    """Print each meme's figures when it is the whole pool, and give the best for each problem."""
    pools = {problem: pool_of(problem) for problem in PROBLEMS}
    best = dict.fromkeys(PROBLEMS, math.inf)
    print_header("Single meme", *PROBLEMS)
    for name in dict.fromkeys(name for pool in pools.values() for name in pool):
        cells = dict.fromkeys(PROBLEMS, "-")
        for problem in (problem for problem in PROBLEMS if name in pools[problem]):
            algorithm = mj.Memetic(evolver, [pools[problem][name]])
            evaluations, failed = expected_evaluations(algorithm, problem, options, give_up_after=2)
            best[problem], cells[problem] = min(best[problem], evaluations), cell(evaluations, failed)
        print_row(name, *cells.values())
    return list(best.values())


def selectors(evolver, options, best_singles):
    print_header("Selector", *PROBLEMS, "Geometric mean", "Over Uniform", "Over the best memes")
    means = {}
    for name in ("Uniform", *LEARNERS):
        algorithm = mj.Memetic(evolver, selector=getattr(mj.selectors, name)())
        row = [expected_evaluations(algorithm, problem, options) for problem in PROBLEMS]
        means[name] = mean = geometric_mean([evaluations for evaluations, _ in row])
        ratios = (mean / means["Uniform"], mean / geometric_mean(best_singles))
        print_row(name, *(cell(*figures) for figures in row), f"{mean:,.0f}", *ratios)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--accuracy", type=float, default=1e-6, help="how far above the least value the target is")
    parser.add_argument("--max-evals", type=int, default=100_000)
    parser.add_argument("--evolver", choices=["GA", "DE"], default="GA")
    parser.add_argument("--float32", action="store_true")
    options = parser.parse_args()
    jax.config.update("jax_enable_x64", not options.float32)
    describe_machine()
    evolver = getattr(mj, options.evolver)()
    best_singles = single_memes(evolver, options)
    print()
    selectors(evolver, options, best_singles)


if __name__ == "__main__":
    main()
