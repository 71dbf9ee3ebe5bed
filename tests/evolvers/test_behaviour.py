"""What the evolvers must each do in their own way: mixed spaces, noise, and telling when they have converged."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import memejax as mj

each_evolver = pytest.mark.parametrize("algorithm", [mj.GA(), mj.DE(), mj.CMAES()], ids=["GA", "DE", "CMAES"])


@pytest.mark.slow
@each_evolver
def test_a_mixed_space_is_solved(algorithm):
    space = {
        "bits": mj.Bits(6),
        "count": mj.Box(-20, 20, integer=True, shape=3),
        "option": mj.Choice([3.0, 0.0, 2.0, 5.0]),
        "real": mj.Box(-5, 5, shape=2),
        "size": mj.Box(1, 1000, integer=True, log=True),
    }

    def fun(x):
        misses = jnp.sum(1 - x["bits"]) + jnp.sum(jnp.abs(x["count"] - 7)) + jnp.abs(x["size"] - 30)
        return misses + x["option"] + jnp.sum((x["real"] - 1) ** 2)

    problem = mj.Problem(fun, space)
    assert mj.run(algorithm, problem, mj.init(algorithm, problem, 0), 400)[0].best.value < 1e-5


@pytest.mark.slow
@pytest.mark.parametrize("algorithm", [mj.GA(), mj.GA(elites=2), mj.DE()], ids=["GA", "elitist GA", "DE"])
def test_no_lucky_sample_lives_on(algorithm):
    def fun(x, key):
        noise, luck = mj.random.uniform(key, (2,))
        return jnp.sum((x - 1) ** 2) + noise - 1000 * (luck < 0.002)

    problem = mj.Problem(fun, [(-5, 5)] * 4, noisy=True)
    keys = mj.random.split(jax.random.key(0), 15)
    states = jax.vmap(lambda key: mj.run(algorithm, problem, mj.init(algorithm, problem, key), 300)[0])(keys)
    assert np.mean(states.search.population.score.value < -500) < 0.01
    assert np.median(np.sum((states.best.values - 1) ** 2, axis=1)) < 0.1


@pytest.mark.slow
@each_evolver
def test_convergence_is_declared_after_the_answer_and_at_any_scale(algorithm):
    @jax.jit
    def until_converged(problem):
        return jax.lax.while_loop(
            lambda state: ~algorithm.summary(problem.task, state.search).converged & (state.generation < 2000),
            lambda state: mj.step(algorithm, problem, state)[0],
            mj.init(algorithm, problem, 0),
        )

    def fun(x, scale, offset):
        # The home region of this x0 holds no finite value.
        return jnp.where(x[0] < 0, jnp.nan, scale * jnp.sum((x - 1) ** 2) + offset)

    for scale, offset in [(1.0, 0.0), (1e-18, 0.0), (1e18, 0.0), (1.0, 1.0), (0.0, 1.0)]:
        state = until_converged(mj.Problem(fun, mj.Box(-np.inf, np.inf, shape=3), (scale, offset), x0=[-2.0, 2, 3]))
        assert state.generation < 2000
        assert np.isfinite(state.best.value)
        assert not scale or np.abs(state.best.x - 1).max() < (2e-3 if offset else 1e-5)
