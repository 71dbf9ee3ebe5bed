"""A run ends when it is solved, and not while anything suggests another basin."""

import jax.numpy as jnp
import numpy as np
import pytest

import memejax as mj
from memejax.evolvers.convexity import TEST_EVALUATIONS, ConvexityTest

BOUNDS = [(-5, 5)] * 4


def quadratic(x):
    return (np.arange(1, 5) * (x - 1.5) ** 2).sum()


def two_wells(x):
    """Nearly all starts lead to the poorer optimum, near 1."""
    return (x[0] ** 2 - 1) ** 2 + 0.3 * x[0]


@pytest.mark.parametrize("jit", [True, pytest.param(False, marks=pytest.mark.slow)])
def test_one_optimum_ends_the_run_at_a_count_that_the_seed_decides(jit):
    for seed in range(3):
        result = mj.minimize(quadratic, BOUNDS, jit=jit, seed=seed)
        assert result.success and result.fun < 1e-12 and result.nfev <= 1200
        assert "the same optimum" in result.message
    assert mj.minimize(quadratic, BOUNDS, jit=jit, seed=seed, callback=lambda result: False).nfev == result.nfev


@pytest.mark.slow
def test_a_budget_or_a_target_is_pursued_unless_there_is_a_tol():
    assert mj.minimize(quadratic, BOUNDS, max_evals=3000).nfev == 3000
    assert mj.minimize(quadratic, BOUNDS, jit=False, target=-1).nfev > 3000
    capped = mj.maximize(lambda x: 7 - quadratic(x), BOUNDS, max_evals=10**6, tol=1e-8)
    assert capped.success and capped.fun == pytest.approx(7) and capped.nfev <= 1200
    assert mj.minimize(quadratic, BOUNDS, max_evals=100, tol=1e-8).nfev == 100


@pytest.mark.slow
def test_a_small_basin_is_not_missed():
    roots = np.roots([4, 0, -4, 0.3])
    for seed in range(8):
        result = mj.minimize(two_wells, [(-1.1, 12)], jit=False, seed=seed)
        assert result.x[0] == pytest.approx(roots.min(), abs=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_hops_that_come_back_to_a_poor_optimum_do_not_satisfy_a_tol(seed):
    result = mj.minimize(mj.problems.rastrigin, [(-4, 6)] * 4, tol=1e-6, max_evals=10**6, seed=seed, fuse=True)
    assert result.fun < 1e-6 and result.nfev < 10**5 and "independent searches agree" in result.message


def test_any_algorithm_restarts_until_its_runs_agree_and_a_resumed_run_ends_where_a_whole_one_does(tmp_path):
    def run(**settings):
        return mj.minimize(quadratic, BOUNDS, algorithm=mj.CMAES(), tol=1e-6, **settings)

    single = mj.minimize(quadratic, BOUNDS, algorithm=mj.CMAES())
    whole = run()
    assert whole.success and 2 * single.nfev < whole.nfev < 5 * single.nfev
    run(checkpoint=tmp_path, callback=lambda result: result.nfev > 0.8 * whole.nfev)
    resumed = run(checkpoint=tmp_path)
    assert (resumed.nfev, resumed.fun, resumed.message) == (whole.nfev, whole.fun, whole.message)


@pytest.mark.parametrize(
    ("settings", "error"),
    [
        ({"tol": -1}, "tol"),
        ({"tol": np.nan}, "tol"),
        ({"tol": 1e-3, "noisy": True}, "noise"),
        ({"fuse": "yes"}, "fuse"),
    ],
)
def test_bad_settings_are_refused(settings, error):
    with pytest.raises((ValueError, TypeError), match=error):
        mj.minimize(quadratic, BOUNDS, **settings)


@pytest.mark.parametrize(
    ("fun", "is_convex"),
    [
        (lambda x: 1e9 + jnp.abs(x).max(), True),
        (lambda x: 1e-30 * (x[0] - 2 * x[1]), True),
        (lambda x: 1e-30 * jnp.cos(x).sum(), False),
        (lambda x: jnp.where(x[0] > 4, jnp.nan, (x**2).sum()), False),
    ],
    ids=["a kink on an offset", "a tiny plane", "tiny waves", "failures"],
)
def test_the_test_of_convexity(fun, is_convex):
    result = mj.minimize(fun, BOUNDS, algorithm=ConvexityTest())
    assert bool(result.state.search.is_refuted) != is_convex
    assert (result.nfev == TEST_EVALUATIONS) == is_convex


@pytest.mark.slow
def test_optima_that_are_close_only_for_their_units_are_told_apart():
    for seed in range(3):
        result = mj.minimize(lambda x: 1e-9 * mj.problems.rastrigin(x - 30), [(-1e5, 1e5)] * 2, seed=seed, fuse=True)
        np.testing.assert_allclose(result.x, 30, atol=1e-3)
