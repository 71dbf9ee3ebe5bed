import itertools

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import optimize, stats

import memejax as mj
from memejax.core.outcome import worst
from memejax.evolvers.de import Controls, two_others
from memejax.evolvers.stagnation import Stagnation

KEY = jax.random.key(0)


def started(algorithm, task, points, values):
    state = algorithm.init(task, KEY, points[0])
    population = mj.Population(jnp.asarray(points, float), mj.Score(jnp.asarray(values, float)))
    return state.replace(population=population, stagnation=Stagnation(mj.Score(jnp.zeros(())), jnp.int32(0)))


def test_controls_follow_their_laws():
    drawn = Controls(jnp.array([0.2]), jnp.array([0.5])).draw(KEY, 20_000)
    weights, cauchy = np.asarray(drawn.weight), stats.cauchy(0.2, 0.1)
    assert np.mean(weights == 1) == pytest.approx(cauchy.sf(1) / cauchy.sf(0), abs=0.005)
    uniform = (cauchy.cdf(weights[weights < 1]) - cauchy.cdf(0)) / (cauchy.cdf(1) - cauchy.cdf(0))
    assert stats.kstest(uniform, "uniform").pvalue > 1e-3
    assert stats.kstest(np.asarray(drawn.crossover), stats.norm(0.5, 0.1).cdf).pvalue > 1e-3


def test_the_two_others_are_any_distinct_pair():
    first, second = jax.vmap(lambda key: two_others(key, 4))(mj.random.split(KEY, 3000))
    triples, counts = np.unique(
        np.c_[np.tile(np.arange(4), 3000), first.ravel(), second.ravel()], return_counts=True, axis=0
    )
    assert list(map(tuple, triples)) == list(itertools.permutations(range(4), 3))
    assert stats.chisquare(counts).pvalue > 1e-3


def test_each_trial_is_a_current_to_pbest_mutant_crossed_with_its_parent():
    algorithm, task = mj.DE(10, leaders=0.3), mj.Problem(None, mj.Box(0, 1, shape=20)).task
    points = np.random.default_rng(0).random((10, 20), np.float32)
    request = jax.jit(mj.DE.ask)(algorithm, task, started(algorithm, task, points, np.arange(10)), KEY)
    for parent, trial, weight in zip(points, np.asarray(request.points), np.asarray(request.memo.weight), strict=True):
        pairs = itertools.product(points[:3], itertools.combinations(points, 2))
        mutants = np.array([parent + weight * (leader - parent + better - worse) for leader, (better, worse) in pairs])
        mutants = np.where(mutants < 0, parent[None] / 2, np.where(mutants > 1, (parent[None] + 1) / 2, mutants))
        assert (trial != parent).any()
        assert (np.isclose(mutants, trial, atol=1e-6) | (trial == parent)).all(axis=1).any()


def test_selection_and_memory_follow_shade():
    algorithm, task = mj.DE(6), mj.Problem(None, mj.Box(0, 1)).task
    state = started(algorithm, task, np.zeros((6, 1)), [5, 5, 5, 5, worst(), 5])
    weight, rate, gains = np.linspace(0.2, 0.9, 6), np.linspace(0.8, 0.1, 6), np.array([4, 0, 0, 1, 0, 0])
    request = mj.Request(jnp.ones((6, 1)), memo=Controls(jnp.asarray(weight), jnp.asarray(rate)))
    tell, heard = jax.jit(mj.DE.tell), jnp.arange(6) < 5
    after = tell(algorithm, task, state, request, mj.Reply(mj.Score(jnp.array([1, 5, 6, 4, 9, worst()])), heard), KEY)
    assert list(after.population.points[:, 0]) == [1, 1, 0, 1, 1, 0]
    np.testing.assert_allclose(after.memory.weight, [gains @ weight**2 / (gains @ weight), 0.5, 0.5, 0.5], rtol=1e-6)
    np.testing.assert_allclose(after.memory.crossover[0], gains @ rate / gains.sum(), rtol=1e-6)
    assert after.oldest == 1

    fruitless = tell(algorithm, task, after, request, mj.Reply(mj.Score(jnp.full(6, 99.0)), heard), KEY)
    chex.assert_trees_all_equal((fruitless.memory, fruitless.oldest), (after.memory, after.oldest))


def test_it_solves_rosenbrock():
    problem = mj.Problem(lambda x: jnp.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2), [(-5, 5)] * 10)
    state, _ = mj.run(mj.DE(), problem, mj.init(mj.DE(), problem, 0), 600)
    assert optimize.rosen(np.asarray(state.best.x, float)) < 1e-8


def test_a_population_of_three_is_refused():
    with pytest.raises(ValueError, match="at least 4"):
        mj.DE(3)
