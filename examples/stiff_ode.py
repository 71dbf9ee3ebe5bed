"""Fit the three rates of Robertson's stiff reaction, with SciPy's solver as a black box, in 150 solves."""

import numpy as np
from scipy.integrate import solve_ivp

import memejax as mj

TIMES = np.logspace(-4, 4, 17)
TRUE_RATES = np.array([0.04, 3e7, 1e4])


def simulate(rates):
    def change(t, y):
        first, second, third = rates * [y[0], y[1] ** 2, y[1] * y[2]]
        return [third - first, first - second - third, second]

    solution = solve_ivp(change, (0, TIMES[-1]), [1, 0, 0], "LSODA", TIMES, rtol=1e-7, atol=1e-14)
    if not solution.success:
        raise RuntimeError(solution.message)
    return solution.y


def misfit(rates, measured):
    return float(np.mean(np.log(np.maximum(simulate(rates), 1e-30) / measured) ** 2))


def main():
    measured = simulate(TRUE_RATES) * np.random.default_rng(0).lognormal(0, 0.02, (3, len(TIMES)))
    space = mj.Box([1e-3, 1e5, 1e2], [1, 1e9, 1e6], log=True)
    # Add workers=4 to solve in parallel, and checkpoint="robertson" to survive a crash.
    result = mj.minimize(misfit, space, args=(measured,), jit=False, max_evals=150, on_error="skip")
    print(f"rates {result.x}, against the true {TRUE_RATES}")
    return np.abs(result.x / TRUE_RATES - 1).max()


if __name__ == "__main__":
    main()
