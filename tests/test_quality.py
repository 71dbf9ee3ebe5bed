"""A gate on the defaults: the evaluations that they need to reach a target, as a median over seeds.

Each limit is about twice what is needed, so that it catches a default that has become worse and not a change of path.
"""

import jax.numpy as jnp
import numpy as np
import pytest

import memejax as mj

TURN = np.linalg.qr(np.random.default_rng(0).normal(size=(8, 8)))[0]
BOX = [(-5, 5)] * 8


def ellipsoid(x):
    return (10 ** np.linspace(0, 5, 8) * (TURN @ (x - 1)) ** 2).sum()


def wedge(x):
    return mj.Outcome(jnp.sum(x**2), constraints=[8 - x.sum()])


def knapsack(bits):
    sizes, gains = np.arange(3, 23), np.arange(20) * 7 % 11 + 1
    return jnp.where(bits @ sizes <= 120, -(bits @ gains), bits @ sizes)


def best_knapsack():
    best = np.zeros(121)
    for size, gain in zip(range(3, 23), np.arange(20) * 7 % 11 + 1, strict=True):
        best[size:] = np.maximum(best[size:], best[:-size] + gain)
    return -best[-1]


def branin(x):
    return (
        (x[1] - 5.1 / (4 * np.pi**2) * x[0] ** 2 + 5 / np.pi * x[0] - 6) ** 2
        + 10 * (1 - 1 / (8 * np.pi)) * np.cos(x[0])
        + 10
    )


# The objective, its space, the target, other settings, and the limit.
CASES = {
    "gradients": (mj.problems.lennard_jones, [(-2.5, 2.5)] * 57, mj.problems.LENNARD_JONES_BEST[19] + 1e-3, {}, 9000),
    "ill-conditioned, in Python": (ellipsoid, BOX, 1e-8, {"jit": False}, 300),
    "separable, in Python": (
        lambda x: np.sum(x**2 + 10 - 10 * np.cos(2 * np.pi * x)),
        [(-4, 6)] * 8,
        1e-6,
        {"jit": False},
        3600,
    ),
    "constrained": (wedge, BOX, 8.001, {}, 4400),
    "bits": (knapsack, mj.Bits(20), best_knapsack(), {}, 65_000),
    "costly": (branin, [(-5, 10), (0, 15)], 0.397887 + 1e-3, {"jit": False, "max_evals": 200}, 45),
}


def evaluations_needed(name):
    fun, space, target, settings, _ = CASES[name]
    results = [
        mj.minimize(fun, space, target=target, seed=seed, **{"max_evals": 200_000} | settings) for seed in range(7)
    ]
    return np.median([result.nfev if result.success else np.inf for result in results])


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
def test_the_default_reaches_its_target_soon(name):
    assert evaluations_needed(name) <= CASES[name][-1]
