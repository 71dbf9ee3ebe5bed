"""Evolve a Flax policy that swings a pendulum up and holds it there."""

import jax
import jax.numpy as jnp
import optax
from flax import linen

import memejax as mj

POLICY = linen.Sequential([linen.Dense(16), jnp.tanh, linen.Dense(1), jnp.tanh])


def height(parameters, key):
    """The mean over four episodes, from -1 for hanging to 1 for upright and still. The motor is weak."""

    def tick(state, _):
        angle, speed = state
        torque = 2 * POLICY.apply(parameters, jnp.array([[jnp.cos(angle), jnp.sin(angle), speed / 4]]))[0, 0]
        speed = jnp.clip(speed + 0.05 * (15 * jnp.sin(angle) + 3 * torque), -8, 8)
        return (angle + 0.05 * speed, speed), jnp.cos(angle) - 0.02 * speed**2

    starts = jnp.linspace(0.2, jnp.pi, 4) + 0.1 * jax.random.normal(key)
    return jax.vmap(lambda start: jax.lax.scan(tick, (start, 0 * start), length=120)[1])(starts).mean()


def main():
    start = POLICY.init(jax.random.key(0), jnp.zeros((1, 3)))
    problem = mj.Problem(height, None, x0=start, maximize=True, noisy=True)
    # One search often settles for balancing only the easy starts, so several run side by side.
    algorithm = mj.Islands(mj.ES(population_size=96, sigma=0.1, optimizer=optax.adam(0.1)), count=4, migrants=0)
    state, _ = mj.run(algorithm, problem, mj.init(algorithm, problem, jax.random.key(1)), generations=200)
    fresh = jax.vmap(height, (None, 0))(state.best.x, jax.random.split(jax.random.key(2), 64)).mean()
    print(f"mean height in new episodes: {fresh:.2f}")
    return fresh


if __name__ == "__main__":
    main()
