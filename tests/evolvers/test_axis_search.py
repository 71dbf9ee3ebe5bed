import jax.numpy as jnp
import numpy as np
import pytest
from scipy.optimize import brute

import memejax as mj


def bumps(x):
    return (x - 1.3) ** 2 + 8 * jnp.sin(7 * x) * jnp.cos(2 * x)


def objective(x, coupling):
    return jnp.sum(bumps(x + jnp.arange(len(x)) / 3)) + coupling * x[0] * x[-1]


@pytest.mark.slow
def test_it_finds_the_best_of_many_optima_along_each_free_axis(x64):
    least = brute(lambda x: float(bumps(x[0])), [(-3, 3)], Ns=400, full_output=True)[1]
    bounds = [(-5, 5)] * 2 + [(1, 1)] + [(-5, 5)] * 2
    result = mj.minimize(objective, bounds, args=(0.0,), algorithm=mj.AxisSearch())
    assert result.fun == pytest.approx(float(4 * least + bumps(1 + 2 / 3)), abs=1e-5)
    assert result.nfev == 8 + 4 * 8 * 32


@pytest.mark.slow
def test_it_gives_up_at_once_where_variables_interact_and_a_portfolio_passes_it_over(x64):
    call = {"bounds": [(-5, 5)] * 5, "args": (1e-6,)}
    assert mj.minimize(objective, algorithm=mj.AxisSearch(), **call).nfev == 8
    members = mj.minimize(
        objective, algorithm=mj.Portfolio([mj.AxisSearch(), mj.DE()]), max_evals=500, **call
    ).history.details["member"]
    np.testing.assert_array_equal(members, np.arange(len(members)) > 0)
