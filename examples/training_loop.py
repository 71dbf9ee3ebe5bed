"""`step` inside an optax loop: Adam trains the weights, while CMA-ES finds the thresholds, which have no gradient."""

import jax
import jax.numpy as jnp
import numpy as np
import optax

import memejax as mj

TRUE_THRESHOLDS = np.array([-0.4, 0.3])
ALGORITHM, OPTIMISER = mj.CMAES(), optax.adam(0.05)


def loss(thresholds, weights, X, y):
    return jnp.mean(((thresholds[None] < X) @ weights + X.sum(axis=1) - y) ** 2)


def problem_for(weights, X, y):
    return mj.Problem(loss, [(-1, 1)] * 2, args=(weights, X, y))


@jax.jit
def train_step(weights, optimiser_state, search, key):
    X = jax.random.uniform(key, (512, 2), minval=-1)
    y = (TRUE_THRESHOLDS[None] < X) @ jnp.array([2.0, -1.0]) + X.sum(axis=1)
    problem = problem_for(weights, X, y)
    search, _ = mj.step(ALGORITHM, problem, search)
    # The objective changes from step to step, so the best value ever seen means little. Ask the algorithm instead.
    thresholds = problem.domain.decode(ALGORITHM.summary(problem.task, search.search).recommendation.points)
    updates, optimiser_state = OPTIMISER.update(jax.grad(loss, 1)(thresholds, weights, X, y), optimiser_state)
    return optax.apply_updates(weights, updates), optimiser_state, search, thresholds


def main():
    weights = jnp.array([0.5, -0.5])
    search = mj.init(ALGORITHM, problem_for(weights, jnp.zeros((512, 2)), jnp.zeros(512)), jax.random.key(0))
    optimiser_state = OPTIMISER.init(weights)
    for key in jax.random.split(jax.random.key(1), 150):
        weights, optimiser_state, search, thresholds = train_step(weights, optimiser_state, search, key)
    print(f"weights {weights}, thresholds {thresholds}")
    return np.abs(thresholds - TRUE_THRESHOLDS).max()


if __name__ == "__main__":
    main()
