import itertools

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import memejax as mj

KEY = jax.random.key(0)


def test_two_batches_adapt_as_one_population_of_twice_the_size(x64):
    growing, plain, task = mj.GrowingCMAES(6, max_batches=4), mj.CMAES(12), mj.Problem(None, [(-1, 1)] * 4).task

    @jax.jit
    def both(start):
        state = growing.init(task, KEY, start).replace(restarts=jnp.int32(1))
        told = []
        for key in mj.random.split(KEY):
            request = growing.ask(task, state, key)
            told.append((request, mj.Reply(mj.Score(request.points.sum(axis=1)), jnp.ones(6, bool))))
            state = growing.tell(task, state, *told[-1], key)
        together = jax.tree.map(lambda *parts: jnp.concatenate(parts), *told)
        expected = plain.tell(task, plain.init(task, KEY, start), *together, KEY)
        return growing.plan(task)[1].apply(state, KEY).gaussian, expected.gaussian

    chex.assert_trees_all_close(*both(jnp.zeros(4)), rtol=1e-12, atol=1e-15)


@pytest.mark.slow
def test_populations_double_up_to_the_cap_and_each_run_reports_its_optimum():
    algorithm = mj.GrowingCMAES(6, max_batches=6)
    problem = mj.Problem(lambda x: jnp.sum((x**2 - 1) ** 2) + 1, [(-2, 2)] * 2)
    state, spent, optima = mj.init(algorithm, problem, 0), [0], []
    while len(optima) < 6 and len(spent) < 1000:
        state, info = mj.step(algorithm, problem, state)
        spent.append(int(info.evaluations))
        optimum = algorithm.summary(problem.task, state.search).optimum
        if not optimum.score.failed:
            optima.append(np.asarray(problem.domain.decode(optimum.points)))
    assert [size for size, _ in itertools.groupby(np.diff(spent))] == [6, 12, 24, 36]
    assert info.details["restarts"] == 6
    np.testing.assert_allclose(np.abs(optima), 1, atol=1e-3)
    assert len(np.unique(np.sign(optima), axis=0)) > 1


@pytest.mark.slow
def test_it_solves_rotated_rastrigin():
    rotation = np.linalg.qr(np.random.default_rng(0).normal(size=(8, 8)))[0]

    def rastrigin(x):
        turned = rotation @ (x - 1)
        return jnp.sum(turned**2 + 20 * jnp.sin(jnp.pi * turned) ** 2)

    algorithm, problem = mj.GrowingCMAES(), mj.Problem(rastrigin, [(-5, 5)] * 8)
    state, _ = mj.run(algorithm, problem, mj.init(algorithm, problem, 0, max_evals=200_000, target=1e-6), 2000)
    assert state.best.value <= 1e-6


def test_joined_batches_ask_for_exactly_each_generations_population():
    problem = mj.Problem(lambda x: 0 * x[0], [(-5, 5)] * 2)
    algorithm = mj.GrowingCMAES(4, max_batches=10, batches_at_once=4, first_growth=3)
    _, history = mj.run(algorithm, problem, mj.init(algorithm, problem, 0), 70)
    sizes = np.asarray(history.details["population_size"])
    assert np.unique(sizes).tolist() == [4, 12, 24, 40]
    np.testing.assert_array_equal(np.diff(np.asarray(history.evaluations)), sizes[:-1])
