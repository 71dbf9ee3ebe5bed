import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from scipy.stats import rankdata

import memejax as mj


def test_a_step_is_the_published_estimate(x64):
    problem = mj.Problem(None, None, x0=np.array([3.0, -0.01, 0.0]))
    algorithm = mj.ES(10, sigma=0.05, optimizer=optax.sgd(0.3), batch_size=4)
    state, points, values = mj.init(algorithm, problem, 0), [], []
    while len(points) < 11:
        query, state = mj.ask(algorithm, problem, state)
        heights = np.sum(np.asarray(query.x) ** 3, axis=1) + 1e9 * (not points)
        state = mj.tell(algorithm, problem, state, query, heights)
        points, values = [*points, *np.asarray(query.x)[query.live]], [*values, *heights[query.live]]
    noise, shaped = (np.array(points[1:]) - points[0]) / 0.05, (rankdata(values[1:]) - 1) / 9 - 0.5
    np.testing.assert_allclose(noise[::2], -noise[1::2], atol=1e-9)
    mean = np.asarray(mj.ask(algorithm, problem, state)[0].x)[:2].mean(axis=0)
    np.testing.assert_allclose(mean, points[0] - 0.3 * shaped @ noise / (10 * 0.05), atol=1e-6)


@pytest.mark.slow
def test_the_batch_size_changes_neither_the_search_nor_the_count():
    problem = mj.Problem(lambda x: jnp.sum((x["w"] - 1) ** 2) + x["b"] ** 2, None, x0={"w": np.zeros((3, 2)), "b": 1.0})
    states = [mj.step(each, problem, mj.init(each, problem, 0))[0] for each in (mj.ES(22), mj.ES(22, batch_size=6))]
    chex.assert_trees_all_close(*(state.search.mean for state in states), rtol=1e-5)
    assert [int(state.evaluations) for state in states] == [23, 23]


def test_memory_does_not_grow_with_the_population():
    size = 10**6
    problem = mj.Problem(lambda x: jnp.sum(x**2), None, x0=np.ones(size, np.float32))
    algorithm = mj.ES(1024, batch_size=2)
    state = jax.eval_shape(mj.init, algorithm, problem, jax.random.key(0))
    assert mj.step.lower(algorithm, problem, state).compile().memory_analysis().temp_size_in_bytes < 30 * 4 * size


def test_an_odd_population_is_refused():
    with pytest.raises(ValueError, match="even"):
        mj.ES(7)
