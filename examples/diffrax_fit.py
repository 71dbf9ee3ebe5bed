"""Fit a predator-prey model through Diffrax. JAX differentiates the solver, so the local searches get gradients."""

import diffrax
import jax.numpy as jnp
import numpy as np

import memejax as mj

TIMES = np.linspace(0, 12, 40)
TRUE_RATES = np.array([1.1, 0.4, 0.9, 0.15])


def simulate(rates):
    def change(t, logs, rates):
        prey, predators = jnp.exp(logs)
        return jnp.array([rates[0] - rates[1] * predators, rates[3] * prey - rates[2]])

    settings = {"args": rates, "saveat": diffrax.SaveAt(ts=TIMES), "max_steps": 128, "throw": False}
    return diffrax.diffeqsolve(
        diffrax.ODETerm(change), diffrax.Tsit5(), 0, 12, 0.1, jnp.log(jnp.array([10.0, 5.0])), **settings
    ).ys


def misfit(rates, measured):
    return jnp.mean((simulate(rates) - measured) ** 2)


def main():
    measured = simulate(jnp.asarray(TRUE_RATES)) + 0.02 * np.random.default_rng(0).normal(size=(len(TIMES), 2))
    algorithm = mj.Memetic(mj.Hopping(), [mj.memes.BFGS()])
    result = mj.minimize(
        misfit, mj.Box(0.05, 3, log=True, shape=4), args=(measured,), algorithm=algorithm, max_evals=2000
    )
    print(f"rates {result.x}, against the true {TRUE_RATES}; {result.njev} gradients")
    return np.abs(result.x / TRUE_RATES - 1).max()


if __name__ == "__main__":
    main()
