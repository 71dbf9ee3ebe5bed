import jax
import jax.numpy as jnp
import numpy as np
import pytest

import memejax as mj

BOX = mj.Box(-5.12, 5.12, shape=10)


def search(algorithm, problem, generations):
    return mj.run(algorithm, problem, mj.init(algorithm, problem, 0), generations)[0]


def tell_values(algorithm, task, state, values, seed):
    """One generation whose children get the given values."""
    key = jax.random.key(seed)
    reply = mj.Reply(mj.Score(jnp.array(values, float)), jnp.ones(len(values), bool))
    return algorithm.tell(task, state, algorithm.ask(task, state, key), reply, key)


def after_generations(algorithm, *generations):
    task = mj.Problem(None, mj.Bits(8)).task
    state, tell = algorithm.init(task, jax.random.key(0), jnp.zeros(8)), jax.jit(tell_values)
    for seed, values in enumerate(generations):
        state = tell(algorithm, task, state, np.array(values, np.float32), seed)
    return state


def test_the_default_converges_tightly_and_solves_rastrigin():
    def fun(x, ripple):
        return jnp.sum((x - 1) ** 2 + ripple * jnp.sin(jnp.pi * (x - 1)) ** 2)

    for ripple in (0.0, 20.0):
        assert search(mj.GA(), mj.Problem(fun, BOX, args=(ripple,)), 500).best.value < 1e-9


def test_the_default_solves_onemax():
    assert search(mj.GA(), mj.Problem(jnp.sum, mj.Bits(100), maximize=True), 50).best.value == 100


def test_the_classic_set_up_climbs():
    classic = mj.GA(100, selection="roulette", crossover="two_point", crossover_rate=0.6, elites=1, scaling_window=5)
    assert search(classic, mj.Problem(jnp.sum, mj.Bits(40), maximize=True), 150).best.value == 40


@pytest.mark.slow
@pytest.mark.parametrize(
    ("elites", "survivors"), [(None, [1, 2, 5, 6]), (0, [3, 5, 7, 9]), (1, [1, 3, 5, 7]), (2, [1, 2, 3, 5])]
)
def test_who_survives(elites, survivors):
    state = after_generations(mj.GA(4, elites=elites), [1, 2, 8, 6], [9, 3, 5, 7])
    assert sorted(state.population.score.value) == survivors


def test_the_scaling_window_holds_the_latest_worst_scores():
    state = after_generations(mj.GA(2, selection="roulette", elites=0, scaling_window=2), [9, 1], [2, 7], [4, 3])
    assert list(state.window.value) == [4, 7]


def test_genes_mutate_and_parents_cross_at_the_given_rates():
    task = mj.Problem(None, mj.Bits(50)).task
    parents = task.domain.encode(jnp.tile(jnp.arange(4000.0)[:, None] % 2, (1, 50)))

    @jax.jit
    def ones_of_children(algorithm):
        state = algorithm.init(task, jax.random.key(0), parents[0])
        state = state.replace(population=mj.Population(parents, mj.Score(jnp.zeros(4000))), started=jnp.asarray(True))
        return task.domain.decode(algorithm.ask(task, state, jax.random.key(1)).points).sum(axis=1)

    ones = np.asarray(ones_of_children(mj.GA(4000, crossover_rate=0.0, mutation_rate=0.1)))
    assert np.minimum(ones, 50 - ones).mean() == pytest.approx(5, abs=0.15)
    ones = np.asarray(ones_of_children(mj.GA(4000, crossover_rate=0.6, mutation_rate=0.0)))
    # Half of all couples are alike.
    assert np.mean(ones % 50 > 0) == pytest.approx(0.3, abs=0.03)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"population_size": 1}, "at least 2"),
        ({"population_size": 4, "elites": 4}, r"\[0, 3\]"),
        ({"crossover": "three_point"}, "two_point"),
        ({"mutation_rate": 1.5}, r"\[0, 1\]"),
        ({"scaling_window": 0}, "at least 1"),
    ],
)
def test_bad_settings_name_the_limit(settings, message):
    with pytest.raises(ValueError, match=message):
        mj.GA(**settings)
