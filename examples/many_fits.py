"""Fit a damped wave to each of 1,000 curves, in one `vmap` over whole searches."""

import jax
import jax.numpy as jnp
import numpy as np

import memejax as mj

TIMES = np.linspace(0, 6, 32, dtype=np.float32)
BOUNDS = [(0.5, 3), (0.05, 0.8), (0.5, 6), (-1.5, 1.5)]
NOISE = 0.05


def wave(parameters):
    amplitude, damping, frequency, phase = parameters
    return amplitude * jnp.exp(-damping * TIMES) * jnp.cos(frequency * TIMES + phase)


def measurements(count):
    rng = np.random.default_rng(0)
    return jax.vmap(wave)(rng.uniform(*np.transpose(BOUNDS), (count, 4))) + NOISE * rng.normal(size=(count, len(TIMES)))


def fit(key, curve):
    problem = mj.Problem(lambda parameters, curve: jnp.mean((wave(parameters) - curve) ** 2), BOUNDS, args=(curve,))
    algorithm = mj.DE(population_size=16)
    best = mj.run(algorithm, problem, mj.init(algorithm, problem, key), generations=60)[0].best
    return best.x, best.value


@jax.jit
def fit_all(curves):
    return jax.vmap(fit)(jax.random.split(jax.random.key(0), len(curves)), curves)


def main():
    _, losses = fit_all(measurements(1000))
    share = np.mean(losses < 2 * NOISE**2)
    print(f"{share:.1%} of the curves are fitted down to the noise")
    return share


if __name__ == "__main__":
    main()
