"""NIST's 27 nonlinear regressions through `minimize`, beside SciPy's `least_squares` and BFGS.

    python -m benchmarks.nist FOLDER [--seeds 5] [--only MGH10 Hahn1]

FOLDER holds the `.dat` files of NIST's Statistical Reference Datasets for nonlinear regression. Each fit runs from
the first start, without bounds and in float64. A cell is the seeds solved, and the median evaluations to get there.
"""

import argparse
import re
import time
import warnings
from pathlib import Path
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import scipy.optimize
from jax.numpy import arctan, cos, exp, pi, sin

import memejax as mj
from benchmarks.common import describe_machine, print_header, print_row

BUDGET = 50_000


def saturation(b, x):
    return b[0] * (1 - exp(-b[1] * x))


def chwirut(b, x):
    return exp(-b[0] * x) / (b[1] + b[2] * x)


def three_decays(b, x):
    return sum(b[i] * exp(-b[i + 1] * x) for i in (0, 2, 4))


def two_peaks(b, x):
    return b[0] * exp(-b[1] * x) + sum(b[i] * exp(-((x - b[i + 1]) ** 2) / b[i + 2] ** 2) for i in (2, 5))


def rational(b, x):
    degree = len(b) // 2
    powers = range(1, degree + 1)
    return (b[0] + sum(b[i] * x**i for i in powers)) / (1 + sum(b[degree + i] * x**i for i in powers))


def three_cycles(b, x):
    cycles = ((12, b[1], b[2]), b[3:6], b[6:9])
    return b[0] + sum(even * cos(2 * pi * x / period) + odd * sin(2 * pi * x / period) for period, even, odd in cycles)


MODELS = {
    "Bennett5": lambda b, x: b[0] * (b[1] + x) ** (-1 / b[2]),
    "BoxBOD": saturation,
    "Chwirut1": chwirut,
    "Chwirut2": chwirut,
    "DanWood": lambda b, x: b[0] * x ** b[1],
    "ENSO": three_cycles,
    "Eckerle4": lambda b, x: b[0] / b[1] * exp(-0.5 * ((x - b[2]) / b[1]) ** 2),
    "Gauss1": two_peaks,
    "Gauss2": two_peaks,
    "Gauss3": two_peaks,
    "Hahn1": rational,
    "Kirby2": rational,
    "Lanczos1": three_decays,
    "Lanczos2": three_decays,
    "Lanczos3": three_decays,
    "MGH09": lambda b, x: b[0] * (x**2 + x * b[1]) / (x**2 + x * b[2] + b[3]),
    "MGH10": lambda b, x: b[0] * exp(b[1] / (x + b[2])),
    "MGH17": lambda b, x: b[0] + b[1] * exp(-x * b[3]) + b[2] * exp(-x * b[4]),
    "Misra1a": saturation,
    "Misra1b": lambda b, x: b[0] * (1 - (1 + b[1] * x / 2) ** -2),
    "Misra1c": lambda b, x: b[0] * (1 - (1 + 2 * b[1] * x) ** -0.5),
    "Misra1d": lambda b, x: b[0] * b[1] * x / (1 + b[1] * x),
    "Nelson": lambda b, x, z: b[0] - b[1] * x * exp(-b[2] * z),
    "Rat42": lambda b, x: b[0] / (1 + exp(b[1] - b[2] * x)),
    "Rat43": lambda b, x: b[0] / (1 + exp(b[1] - b[2] * x)) ** (1 / b[3]),
    "Roszman1": lambda b, x: b[0] - b[1] * x - arctan(b[2] / (x - b[3])) / pi,
    "Thurber": rational,
}


class Regression(NamedTuple):
    """`target` is the largest sum of squares that counts as solved."""

    name: str
    start: np.ndarray
    target: float
    inputs: np.ndarray
    response: np.ndarray

    @classmethod
    def read(cls, folder, name):
        text = (folder / f"{name}.dat").read_text()
        start = np.array(re.findall(r"^\s*b\d+\s*=\s*(\S+)\s+\S+\s+\S+\s+\S+\s*$", text, re.MULTILINE), float)
        certified = float(re.search(r"Residual Sum of Squares:\s*(\S+)", text)[1])
        response, *inputs = np.loadtxt(text.split("Data:")[-1].splitlines()[1:], unpack=True)
        response = np.log(response) if name == "Nelson" else response
        return cls(name, start, max(certified * (1 + 1e-6), 1e-20), np.array(inputs), response)

    def residuals(self, b):
        return MODELS[self.name](b, *self.inputs) - self.response

    def squares(self, b):
        return jnp.sum(self.residuals(b) ** 2)

    def outcome(self, b):
        return mj.Outcome(self.squares(b), residuals=self.residuals(b))


class Runs(NamedTuple):
    """The evaluations of the runs that solved a problem, and the seconds to compile and for each run."""

    evaluations: list[int]
    count: int
    compiling: float
    running: float

    def __str__(self):
        solved = f"{len(self.evaluations)}/{self.count}"
        return f"{solved} in {np.median(self.evaluations):.0f}" if self.evaluations else solved


def repeat(fit, target, seeds):
    """`fit(seed)` gives the sum of squares and the evaluations. An extra first call pays for compilation."""
    results, seconds = [], []
    for seed in (seeds[0], *seeds):
        start = time.perf_counter()
        results.append(fit(seed))
        seconds.append(time.perf_counter() - start)
    solved = [evaluations for value, evaluations in results[1:] if value <= target]
    return Runs(solved, len(seeds), max(seconds[0] - seconds[1], 0.0), float(np.mean(seconds[1:])))


def run_memejax(problem, objective, seeds, grad):
    def fit(seed):
        bounds = [(-np.inf, np.inf)] * len(problem.start)
        # The target only stops the run, so that the count says how soon it got there.
        result = mj.minimize(
            objective,
            bounds,
            x0=problem.start,
            max_evals=BUDGET,
            target=problem.target,
            seed=seed,
            grad=grad,
            fuse=True,
        )
        return result.fun, result.nfev

    return repeat(fit, problem.target, seeds)


def run_least_squares(problem, grad):
    residuals = jax.jit(problem.residuals)
    jacobian = "2-point" if grad is False else jax.jit(jax.jacfwd(problem.residuals))
    tolerances = dict.fromkeys(("ftol", "xtol", "gtol"), 1e-15)

    def fit(seed):
        result = scipy.optimize.least_squares(residuals, problem.start, jacobian, max_nfev=BUDGET, **tolerances)
        return 2 * result.cost, result.nfev + (result.njev * len(problem.start) if grad is False else 0)

    return repeat(fit, problem.target, [0])


def run_bfgs(problem, grad):
    objective = jax.jit(problem.squares if grad is False else jax.value_and_grad(problem.squares))
    options = {"gtol": 0, "maxiter": BUDGET}

    def fit(seed):
        result = scipy.optimize.minimize(objective, problem.start, jac=grad is None, method="BFGS", options=options)
        return result.fun, result.nfev

    return repeat(fit, problem.target, [0])


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--only", nargs="+", choices=MODELS, default=list(MODELS), metavar="NAME")
    parser.add_argument("--no-gradients", action="store_true", help="every solver uses finite differences")
    options = parser.parse_args()
    seeds = range(options.first_seed, options.first_seed + options.seeds)
    grad = False if options.no_gradients else None
    jax.config.update("jax_enable_x64", True)
    warnings.simplefilter("ignore", RuntimeWarning)  # SciPy's, about overflow at far trial points

    describe_machine()
    print_header("Problem", "memejax, residuals", "least_squares", "memejax, one number", "BFGS")
    table = []
    for name in options.only:
        problem = Regression.read(options.folder, name)
        row = [run_memejax(problem, problem.outcome, seeds, grad), run_least_squares(problem, grad)]
        row += [run_memejax(problem, problem.squares, seeds, grad), run_bfgs(problem, grad)]
        print_row(name, *row)
        table.append(row)
    columns = list(zip(*table, strict=True))
    print_row("Solved by every seed", *(sum(len(runs.evaluations) == runs.count for runs in c) for c in columns))
    print_row("Solved by the mean seed", *(sum(len(runs.evaluations) / runs.count for runs in c) for c in columns))
    print_row("Median seconds to run", *(float(np.median([runs.running for runs in c])) for c in columns))
    print_row("Median seconds to compile", *(float(np.median([runs.compiling for runs in c])) for c in columns))


if __name__ == "__main__":
    main()
