"""Tune an algorithm's own settings with an outer `minimize`. They are traced, so all trials share one compilation."""

import jax
import jax.numpy as jnp

import memejax as mj


def mean_result(settings, first_seed):
    problem, algorithm = mj.Problem(mj.problems.rastrigin, [(-5, 5)] * 6), mj.Hopping(8, **settings)

    def one_run(seed):
        return mj.run(algorithm, problem, mj.init(algorithm, problem, seed), generations=60)[0].best.value

    return jax.vmap(one_run)(first_seed + jnp.arange(16)).mean()


def main():
    space = {"width": mj.Box(1e-3, 1, log=True), "restart_after": mj.Box(10, 1000, log=True)}
    poor = {"width": 1e-3, "restart_after": 1000.0}
    result = mj.minimize(mean_result, space, x0=poor, args=(0,), algorithm=mj.CMAES(), grad=False, max_evals=120)
    before, after = (jax.jit(mean_result)(settings, 1000) for settings in (poor, result.x))
    print(f"{result.x} gives {after:.1f} on new seeds, against {before:.1f} at the start")
    return after / before


if __name__ == "__main__":
    main()
