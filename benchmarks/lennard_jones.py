"""Expected time to a Lennard-Jones cluster's best known energy: `minimize` against SciPy's basin hopping."""

import os

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # SciPy is faster so; it must be set before NumPy loads

import argparse
import time

import jax
import numpy as np
import scipy.optimize

import memejax as mj
from benchmarks.common import describe_machine, geometric_mean, print_header, print_row, race, seconds
from memejax.problems import LENNARD_JONES_BEST, lennard_jones

MAX_TIME = 60.0


def memejax_run(atoms, seed, max_time=MAX_TIME):
    start = time.perf_counter()
    target = LENNARD_JONES_BEST[atoms] + 1e-3
    result = mj.minimize(lennard_jones, [(-2.5, 2.5)] * (3 * atoms), target=target, max_time=max_time, seed=seed)
    return result.success, time.perf_counter() - start, result.njev


value_and_gradient = jax.jit(jax.value_and_grad(lennard_jones))


def scipy_run(atoms, seed, max_time=MAX_TIME):
    def objective(x):
        value, gradient = value_and_gradient(x)
        return float(value), np.asarray(gradient)

    start, target, rng = time.perf_counter(), LENNARD_JONES_BEST[atoms] + 1e-3, np.random.default_rng(seed)
    result = scipy.optimize.basinhopping(
        objective,
        rng.uniform(-1.5, 1.5, 3 * atoms),
        niter=10**9,
        T=0.8,
        stepsize=0.4,
        minimizer_kwargs={"method": "L-BFGS-B", "jac": True},
        callback=lambda x, value, accepted: value <= target or time.perf_counter() - start > max_time,
        rng=rng,
    )
    return result.fun <= target, time.perf_counter() - start, result.nfev


def until_successes(run, atoms, successes, seed):
    """The seconds and gradients for each success, counting the runs that failed too."""
    totals = np.zeros(3)
    while totals[0] < successes:
        totals += run(atoms, seed)
        seed += 1
    return totals[1] / successes, totals[2] / successes


def bare_gradient_rate(atoms):
    """Gradients a second with nothing else to do, inside one loop on the device: in fours as here, and at the best."""

    @jax.jit(static_argnums=1)
    def repeat(points, times):
        def once(_, points):
            values, gradients = jax.vmap(jax.value_and_grad(lennard_jones))(points)
            return points - 1e-30 * (gradients + values[:, None])

        return jax.lax.fori_loop(0, times, once, points)

    rates = []
    for lanes in (4, 16, 128, 1024):
        points, times = np.random.default_rng(0).uniform(-2.5, 2.5, (lanes, 3 * atoms)), 2**14 // lanes
        [(_, elapsed)] = race(lambda points=points, times=times: repeat(points, times))
        rates.append(lanes * times / elapsed)
    return np.array([rates[0], max(rates)])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--atoms", type=int, nargs="+", default=[26, 31, 35], choices=list(LENNARD_JONES_BEST))
    parser.add_argument("--successes", type=int, default=40)
    parser.add_argument("--peer-successes", type=int, default=12)
    parser.add_argument("--seed", type=int, default=1000)
    options = parser.parse_args()
    jax.config.update("jax_enable_x64", True)
    describe_machine()
    print_header(
        *("atoms", "memejax, s", "SciPy, s", "ratio", "memejax gradients", "SciPy gradients"),
        *("share of the bare gradient rate (at its best batch)", "compile, s"),
    )
    ratios = []
    for atoms in options.atoms:
        # A limit of 0 compiles the fused search, and a whole run the pieces that come before it.
        compiling = seconds(lambda atoms=atoms: memejax_run(atoms, 0, max_time=0))
        memejax_run(atoms, 0)
        scipy_run(atoms, 0, max_time=0)
        ours, our_gradients = until_successes(memejax_run, atoms, options.successes, options.seed)
        share = our_gradients / ours / bare_gradient_rate(atoms)
        theirs, their_gradients = until_successes(scipy_run, atoms, options.peer_successes, options.seed)
        ratios.append(theirs / ours)
        counts = f"{our_gradients:,.0f}", f"{their_gradients:,.0f}"
        print_row(atoms, ours, theirs, ratios[-1], *counts, "{:.0%} ({:.0%})".format(*share), compiling)
    print(f"\nGeometric mean of the ratios: {geometric_mean(ratios):.1f}")


if __name__ == "__main__":
    main()
