"""`LevenbergMarquardt` against SciPy's `least_squares`."""

import jax.numpy as jnp
import numpy as np
import pytest
import scipy.optimize

import memejax as mj
from memejax import memes

TIMES = np.linspace(0, 4, 12)
DATA = 3 * np.exp(-0.5 * TIMES) + 2 * np.exp(-2.5 * TIMES) + 0.01 * np.random.default_rng(3).normal(size=12)
START = np.array([1, 0.1, 1, 4])

either_jacobian = pytest.mark.parametrize("offered", [True, False], ids=["exact", "differences"])


def decays(b):
    return b[0] * np.exp(-b[1] * TIMES) + b[2] * np.exp(-b[3] * TIMES) - DATA


@either_jacobian
@pytest.mark.parametrize("upper", [[10, 10, 10, 10], [2.5, 10, 10, 10], [10, 0.3, 1.5, 10]])
def test_finds_scipys_fit(search, offered, upper, x64):
    fit = scipy.optimize.least_squares(decays, START, bounds=(0, upper), ftol=1e-14, xtol=1e-14, gtol=1e-14)
    run = search(memes.LevenbergMarquardt(), decays, mj.Box(0, upper), START, offered=offered).run(600)
    assert run.done
    np.testing.assert_allclose(run.value, 2 * fit.cost, rtol=1e-10)
    np.testing.assert_allclose(run.x, fit.x, rtol=1e-5)
    assert run.evaluations_to(2 * fit.cost * (1 + 1e-8)) <= 2 * fit.nfev * (1 if offered else 5)


def test_solves_what_the_normal_equations_cannot(search, x64):
    rng = np.random.default_rng(4)
    left, right = (np.linalg.qr(rng.normal(size=(rows, 4)))[0] for rows in (12, 4))
    matrix = left @ np.diag([1, 1e-3, 1e-7, 1e-10]) @ right
    run = search(memes.LevenbergMarquardt(), lambda x: matrix @ (x - 2), [(0, 10)] * 4, START).run(30)
    np.testing.assert_allclose(run.x, 2, atol=1e-4)


@either_jacobian
def test_redundant_and_unused_variables(search, offered, x64):
    def line(b):
        return b[0] + b[1] + b[2] * TIMES - DATA

    run = search(memes.LevenbergMarquardt(), line, [(-10, 10)] * 4, START, offered=offered).run(200)
    slope, intercept = np.polyfit(TIMES, DATA, 1)
    np.testing.assert_allclose([run.x[0] + run.x[1], run.x[2], run.x[3]], [intercept, slope, START[3]], rtol=1e-6)


def test_fewer_residuals_than_variables(search):
    run = search(memes.LevenbergMarquardt(), lambda x: np.array([x @ x - 1, x[0] - x[1]]), [(-5, 5)] * 4, START)
    assert run.run(30).value < 1e-10


@pytest.mark.slow
def test_in_a_memetic_search_without_bounds():
    def fun(x):
        residuals = jnp.array([1e3 * (x[1] - x[0] ** 2), 40 - x[0]])
        return mj.Outcome(jnp.log1p(residuals @ residuals), residuals=residuals)

    algorithm = mj.Memetic(mj.Hopping(1), [memes.LevenbergMarquardt()])
    result = mj.minimize(fun, None, x0=[-1.2, 1.0], algorithm=algorithm, max_evals=5000, target=1e-6)
    np.testing.assert_allclose(result.x, [40, 1600], rtol=1e-3)
