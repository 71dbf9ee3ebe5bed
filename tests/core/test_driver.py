import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import memejax as mj
from memejax.core.count import Count

BOUNDS = [(-5, 5)] * 3


def shifted(x, shift):
    return jnp.sum((x - shift) ** 2)


def problem_at(shift, **settings):
    return mj.Problem(shifted, BOUNDS, args=(shift,), **settings)


def nested():
    return mj.Islands(mj.Memetic(mj.DE(8), [mj.memes.LBFGS(), mj.memes.SolisWets()], depth=6), count=2, interval=2)


def test_steps_compile_once_and_leave_the_old_state_usable(compilations):
    first = mj.init(mj.DE(32), problem_at(1.0), jax.random.key(0))
    assert int(first.evaluations) == 0
    second, _ = mj.step(mj.DE(32), problem_at(1.0), first)
    assert compilations
    other_key = jax.random.key(1)
    compilations.clear()

    problem = mj.Problem(lambda x, shift: jnp.sum((x - shift) ** 2), [(-3, 9)] * 3, args=(2.0,))
    state = mj.init(mj.DE(32), problem, other_key, max_evals=999, target=0.1)
    for _ in range(5):
        state, info = mj.step(mj.DE(32), problem, jax.device_get(state))
    assert int(info.evaluations) == 160
    again, _ = mj.step(mj.DE(32), problem_at(1.0), first)
    assert not compilations
    chex.assert_trees_all_equal(again, second)


@pytest.mark.slow
def test_nested_algorithms_run_under_jit_scan_and_vmap():
    def solve(key, shift):
        problem = problem_at(shift)
        state, history = mj.run(nested(), problem, mj.init(nested(), problem, key), generations=12)
        return state.best.x, history.evaluations

    shifts = jnp.array([-2.0, 0.5, 3.0])
    found, evaluations = jax.jit(jax.vmap(solve))(jax.random.split(jax.random.key(0), 3), shifts)
    np.testing.assert_allclose(found, np.repeat(shifts[:, None], 3, axis=1), atol=1e-3)
    assert (np.diff(np.asarray(evaluations), axis=1) > 16).all()


@pytest.mark.slow
def test_ask_and_tell_walk_the_same_path_as_step(x64):
    algorithm, problem = nested(), mj.Problem(mj.problems.rosenbrock, BOUNDS, x0=[0.1, 0.2, 0.3])
    start = mj.init(algorithm, problem, 3, max_evals=150)
    stepped, _ = mj.run(algorithm, problem, start, generations=10)
    state, seen = start, 0
    while not state.done:
        query, state = mj.ask(algorithm, problem, state)
        seen += int(query.live.sum())
        state = mj.tell(algorithm, problem, state, query, mj.evaluate(algorithm, problem, query))
    assert seen == int(state.evaluations) == int(stepped.evaluations) == 150
    assert 0 < int(state.gradient_evaluations) == int(stepped.gradient_evaluations) < 150
    np.testing.assert_allclose(state.best.x, stepped.best.x, rtol=1e-8)


@pytest.mark.slow
def test_a_late_query_is_counted_and_its_points_join_the_search():
    algorithm, problem = mj.DE(8), mj.Problem(None, BOUNDS)
    state = mj.init(algorithm, problem, 0)
    early, state = mj.ask(algorithm, problem, state)
    for _ in range(2):
        query, state = mj.ask(algorithm, problem, state)
        state = mj.tell(algorithm, problem, state, query, np.full(8, 10.0))
    state = mj.tell(algorithm, problem, state, early, [9, 9, 9, 1, 9, 9, 9, 9])
    assert int(state.evaluations) == 24
    np.testing.assert_array_equal(state.best.x, early.x[3])
    assert algorithm.summary(problem.task, state.search).population.best().score.value == 1
    with pytest.raises(ValueError, match="one value for each of the 8 rows"):
        mj.tell(algorithm, problem, state, early, [1.0, 2.0])


@pytest.mark.parametrize("budget", [1, 31, 33, 100])
def test_the_budget_is_spent_exactly(budget):
    state, _ = mj.run(mj.DE(32), problem_at(1.0), mj.init(mj.DE(32), problem_at(1.0), 0, max_evals=budget), 5)
    assert int(state.evaluations) == budget


def test_counts_and_budgets_pass_int32():
    state = mj.init(mj.DE(32), problem_at(1.0), 0, max_evals=2**31 + 50)
    state = state.replace(ledger=state.ledger.replace(evaluations=Count.of(2**31 - 40)))
    _, history = mj.run(mj.DE(32), problem_at(1.0), state, 5)
    assert (np.asarray(history.evaluations) - 2**31).tolist() == [-8, 24, 50, 50, 50]


def test_bounds_budgets_and_targets_can_be_traced():
    def solve(low, budget, target):
        problem = mj.Problem(mj.problems.sphere, mj.Box(low, low + 4, shape=2))
        return mj.run(mj.DE(16), problem, mj.init(mj.DE(16), problem, 0, budget, target), 100)[0]

    state = jax.vmap(solve)(jnp.array([1.0, -7.0, -2.0]), jnp.array([1500, 1400, 1500]), jnp.array([0.0, 0.0, 0.01]))
    np.testing.assert_allclose(state.best.value, [2, 18, 0], atol=0.01)
    assert state.evaluations[:2].tolist() == [1500, 1400]
    assert state.evaluations[2] < 1000


@pytest.mark.slow
@pytest.mark.parametrize("double", [False, True])
@pytest.mark.parametrize("dtype", [np.float32, float, int])
def test_dtypes_are_stable_whatever_the_objective_returns(double, dtype):
    with jax.enable_x64(double):
        problem = mj.Problem(lambda x: (100 * shifted(x, 1.0)).astype(dtype), BOUNDS)
        start = mj.init(mj.DE(16), problem, 0)
        state, _ = mj.run(mj.DE(16), problem, start, 60)
        chex.assert_trees_all_equal_shapes_and_dtypes(start, state)
        assert state.best.value < 1


@pytest.mark.parametrize("key", [7, jax.random.key(7), jax.random.PRNGKey(7), jax.random.key(7, impl="rbg")])
def test_any_kind_of_key_seeds_a_run(key):
    state, _ = mj.run(mj.DE(32), problem_at(1.0), mj.init(mj.DE(32), problem_at(1.0), key), 5)
    assert state.best.value < 5
