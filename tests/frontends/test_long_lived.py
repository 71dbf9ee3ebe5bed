"""A process can call `minimize` for ever, and each call keeps to its time."""

import gc
import itertools
import time
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import memejax as mj
from memejax.core import compiled

BOUNDS = [(-5, 5)] * 2

# Each has its optimum at x = c.
SWEEPS = {
    "float": lambda c: lambda x: jnp.sum((x - float(c)) ** 2.0),
    "int": lambda c: lambda x: jnp.sum((x - c) ** 2),
    "NumPy scalar": lambda c: lambda x: jnp.sum(jax.nn.relu(x - np.float64(c)) + jnp.where(x < c, c - x, 0)),
    "jitted": lambda c: jax.jit(lambda x: jnp.sum((x - c / 2 - np.full(2, c / 2)) ** 2)),
    "scan": lambda c: lambda x: lax.scan(lambda total, own: (total + (own - c) ** 2, own), 0.0, x)[0],
    "while": lambda c: (
        lambda x: lax.while_loop(lambda own: own[1] < 1, lambda own: (jnp.sum((x - c) ** 2), 1), (0.0, 0))[0]
    ),
    "cond": lambda c: lambda x: lax.cond(x[0] > 0, lambda: jnp.sum((x - c) ** 2), lambda: jnp.sum(jnp.abs(x - c))),
}


@pytest.mark.slow
@pytest.mark.parametrize("family", SWEEPS.values(), ids=SWEEPS)
def test_a_sweep_over_a_closed_over_number_compiles_nothing(family, compilations):
    for index, centre in enumerate([3, 0, 1, -2]):
        compilations.clear()
        np.testing.assert_allclose(mj.minimize(family(centre), BOUNDS, algorithm=mj.CMAES()).x, centre, atol=1e-5)
        assert not index or not compilations


@pytest.mark.slow
def test_loops_and_branches_with_their_numbers_taken_out_compute_the_same():
    def fun(x, c):
        def step(carry, row):
            return (c * carry[0] + row[0] * x[1], carry[1] + 1), (carry[0] * 0.5, row[1])

        (total, count), stacked = lax.scan(step, (1.5, 0), (x, jnp.outer(x, x)), reverse=True, unroll=2)
        halved = jax.vmap(lambda own: lax.while_loop(lambda own: own > 0.3, lambda own: own / c, own))(x**2)
        inner = jax.grad(lambda y: lax.scan(lambda own, _: (jnp.sin(c * own), None), y, length=3)[0])(x[0])
        chosen = lax.switch(count - 1, [lambda: 0.0, lambda: c ** x[0], lambda: 2.0])
        native = lax.platform_dependent(x[0], tpu=lambda own: 0 * own, default=lambda own: c * own)
        return total + stacked[0] @ stacked[1] @ x + halved.sum() + inner + chosen + native

    points = np.random.default_rng(0).uniform(-2, 2, (5, 2)).astype(np.float32)
    for c in (1.5, 2.25):
        got = mj.Problem(lambda x, c=c: fun(x, c), BOUNDS).evaluate(points, jax.random.key(0), "gradient")
        direct = jax.jit(jax.vmap(jax.jacfwd(lambda x, c=c: (fun(x, c),) * 2, has_aux=True)))(points)
        np.testing.assert_allclose((*got.gradient.T, got.outcome.value), (*direct[0].T, direct[1]), rtol=1e-4)


@pytest.mark.slow
@pytest.mark.skipif(not Path("/proc/self/maps").exists(), reason="it counts Linux's memory maps")
@pytest.mark.parametrize("kind", ["JAX", "Python", "Optimizer"])
def test_compiled_code_is_bounded_when_every_call_needs_its_own(kind):
    def maps_after(sizes):
        for size in sizes:
            if kind == "Optimizer":
                mj.Optimizer(BOUNDS, algorithm=mj.Hopping(size)).ask()
            else:
                mj.minimize(mj.problems.sphere, BOUNDS, algorithm=mj.Hopping(size), max_evals=9, jit=kind == "JAX")
        gc.collect()
        return len(Path("/proc/self/maps").read_text().splitlines())

    most = compiled.MOST_SEARCHES
    full = maps_after(range(40, 40 + most))
    # Without a bound each adds about a hundred.
    assert maps_after(range(40 + most, 50 + most)) - full < 300


class Clock:
    """Time that passes only in the objective, 20 ms a point."""

    def __init__(self, monkeypatch):
        self.points = 0
        ticks = itertools.count()
        monkeypatch.setattr(time, "perf_counter", lambda: 0.02 * self.points + 1e-6 * next(ticks))

    def _count(self, x):
        self.points += 1

    def objective(self, x):
        jax.debug.callback(self._count, x)
        return mj.problems.rosenbrock(x)


@pytest.mark.slow
@pytest.mark.parametrize(
    "algorithm",
    [
        mj.Memetic(mj.Hopping(2), [mj.memes.Adam()], depth=500),
        pytest.param(None, marks=pytest.mark.slow),
        pytest.param(mj.Cooperative(mj.CMAES(), "each"), marks=pytest.mark.slow),
    ],
)
def test_a_time_limit_ends_a_long_generation(algorithm, monkeypatch):
    clock = Clock(monkeypatch)
    result = mj.minimize(clock.objective, [(-5, 5)] * 10, algorithm=algorithm, max_time=1)
    assert "time limit" in result.message
    assert 50 <= clock.points + 1 <= 50 + 12


@pytest.mark.slow
def test_a_time_limit_that_is_not_reached_changes_nothing():
    settings = {"algorithm": mj.Memetic(mj.Hopping(2), [mj.memes.Adam()]), "max_evals": 3000}
    free, limited = (mj.minimize(mj.problems.rosenbrock, BOUNDS, max_time=each, **settings) for each in (None, 3600))
    assert limited.history.evaluations.tolist() == free.history.evaluations.tolist()
    assert limited.fun == free.fun
