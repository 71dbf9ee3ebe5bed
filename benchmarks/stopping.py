"""When `minimize` stops by itself: the evaluations on problems with one optimum, and the successes on the others."""

import argparse

import jax.numpy as jnp
import numpy as np

import memejax as mj
from benchmarks.common import describe_machine, print_header, print_row

RNG = np.random.default_rng(0)
FEATURES = RNG.normal(size=(200, 6))
LABELS = np.sign(FEATURES @ RNG.normal(size=6) + RNG.normal(size=200))
ROTATION = np.linalg.qr(RNG.normal(size=(8, 8)))[0]
HARTMANN_A = np.array([[3, 10, 30], [0.1, 10, 35], [3, 10, 30], [0.1, 10, 35]])
HARTMANN_P = 1e-4 * np.array([[3689, 1170, 2673], [4699, 4387, 7470], [1091, 8732, 5547], [381, 5743, 8828]])
SHEKEL = np.array([[4, 4, 4, 4], [1, 1, 1, 1], [8, 8, 8, 8], [6, 6, 6, 6], [3, 7, 3, 7]])


def bowl_with_well(centre, width):
    """Most starts lead to the bowl's optimum of 0. The value in the well is near -1."""
    centre = np.array(centre)

    def fun(x, xp):
        share = xp.exp(-xp.sum((x - centre) ** 2) / width**2)
        return (1 - share) * xp.sum(x**2) / 25 - share

    return fun


# The objective in NumPy or JAX, its bounds, and for those with several optima a value that only the best is under.
ONE_OPTIMUM = {
    "quadratic, 4": (lambda x, xp: xp.sum(np.arange(1, 5) * (x - 1.5) ** 2), [(-5, 5)] * 4),
    "rotated ellipsoid, 8": (lambda x, xp: xp.sum(np.logspace(0, 3, 8) * (ROTATION @ (x - 1)) ** 2), [(-5, 5)] * 8),
    "Rosenbrock, 2": (lambda x, xp: 100 * (x[1] - x[0] ** 2) ** 2 + (1 - x[0]) ** 2, [(-5, 5)] * 2),
    "logistic regression, 6": (lambda x, xp: xp.sum(xp.logaddexp(0, -LABELS * (FEATURES @ x))), [(-10, 10)] * 6),
    "at a bound, 3": (lambda x, xp: xp.sum(xp.cosh(x - np.array([0, 1, 4]))), [(-2, 2)] * 3),
}
SEVERAL = {
    "double well, 1": (lambda x, xp: (x[0] ** 2 - 1) ** 2 + 0.3 * x[0], [(-1.3, 4)], -0.3),
    "camel, 2": (
        lambda x, xp: (4 - 2.1 * x[0] ** 2 + x[0] ** 4 / 3) * x[0] ** 2 + x[0] * x[1] + 4 * (x[1] ** 2 - 1) * x[1] ** 2,
        [(-3, 3), (-2, 2)],
        -1.03,
    ),
    "Easom, 2": (lambda x, xp: -xp.prod(xp.cos(x)) * xp.exp(-xp.sum((x - np.pi) ** 2)), [(-100, 100)] * 2, -0.99),
    "Hartmann, 3": (
        lambda x, xp: -np.array([1, 1.2, 3, 3.2]) @ xp.exp(-xp.sum(HARTMANN_A * (x[None] - HARTMANN_P) ** 2, axis=1)),
        [(0, 1)] * 3,
        -3.86,
    ),
    "Shekel, 4": (
        lambda x, xp: -xp.sum(1 / (xp.sum((x[None] - SHEKEL) ** 2, axis=1) + np.array([0.1, 0.2, 0.2, 0.4, 0.4]))),
        [(0, 10)] * 4,
        -10.15,
    ),
    "Styblinski-Tang, 4": (lambda x, xp: xp.sum(x**4 - 16 * x**2 + 5 * x) / 2, [(-5, 5)] * 4, -156.6),
    "Rastrigin, 4": (lambda x, xp: xp.sum(x**2 + 10 - 10 * xp.cos(2 * np.pi * x)), [(-4, 6)] * 4, 1e-6),
    "Griewank, 4": (
        lambda x, xp: 1 + xp.sum(x**2) / 4000 - xp.prod(xp.cos(x / np.sqrt(np.arange(1, 5)))),
        [(-500, 700)] * 4,
        1e-6,
    ),
    "wide well, 2": (bowl_with_well([3, -3], 0.8), [(-5, 5)] * 2, -0.9),
    "narrow well, 2": (bowl_with_well([-3, 2], 0.3), [(-5, 5)] * 2, -0.9),
    "wide well, 4": (bowl_with_well([3, -3, 2, 2], 1.5), [(-5, 5)] * 4, -0.9),
}


def results(fun, bounds, jit, seeds, **settings):
    xp = jnp if jit else np
    return [mj.minimize(lambda x: fun(x, xp), bounds, jit=jit, fuse=jit, seed=seed, **settings) for seed in seeds]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs=2, default=[0, 10], help="the first, and one past the last")
    parser.add_argument("--tol", type=float, help="with it, max_evals is 200,000")
    parser.add_argument("--problems", nargs="+", default=[""], help="parts of their names")
    options = parser.parse_args()
    settings = {} if options.tol is None else {"tol": options.tol, "max_evals": 200_000}
    describe_machine()
    print_header("Problem", "JAX: median", "most", "solved", "Python: median", "most", "solved")
    for name, (fun, bounds, *goal) in (ONE_OPTIMUM | SEVERAL).items():
        if not any(part in name for part in options.problems):
            continue
        both = [results(fun, bounds, jit, range(*options.seeds), **settings) for jit in (True, False)]
        goal = goal[0] if goal else min(result.fun for runs in both for result in runs) + 1e-7
        figures = [
            (round(np.median([r.nfev for r in runs])), max(r.nfev for r in runs), sum(r.fun < goal for r in runs))
            for runs in both
        ]
        print_row(name, *figures[0], *figures[1])


if __name__ == "__main__":
    main()
