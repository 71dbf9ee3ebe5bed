import functools

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import memejax as mj

G = 6.674e-11
SUN_AND_EARTH = np.array([6e24, 2e30, 1.5e11], np.float32)


def gravity(X):
    mass, other, distance = np.asarray(X, float).T
    return G * mass * other / distance**2


def growth(X):
    return 4 * np.exp(0.06 * (np.asarray(X, float)[..., 0] - 2000))


def parabola(X):
    return 0.3 * (np.asarray(X, float)[..., 0] - 2010.25) ** 2 + 1


YEARS = np.arange(1990.0, 2030)[:, None]
TABLES = {gravity: SUN_AND_EARTH * np.random.default_rng(0).uniform(0.5, 2, (100, 3)), growth: YEARS, parabola: YEARS}


@functools.cache
def model_of(law):
    return mj.SymbolicRegressor(max_evals=20_000, random_state=0).fit(TABLES[law], law(TABLES[law]))


@pytest.mark.slow
@pytest.mark.parametrize("law", TABLES)
def test_float32_spoils_nothing_but_the_last_digits_of_the_result(law):
    model = model_of(law)
    function = model.jax()
    X = TABLES[law]
    single = jnp.asarray(X, jnp.float32)
    np.testing.assert_allclose(function(X), model.predict(X), rtol=2e-7)
    for values in (function(single), jax.jit(function)(single), jax.vmap(jax.jit(function))(single)):
        assert values.dtype == jnp.float32
        np.testing.assert_allclose(values, model.predict(single), rtol=2e-7)
    assert not jax.config.jax_enable_x64


def test_whole_years_and_fractions_of_one_are_not_rounded_first():
    function = model_of(growth).jax()
    np.testing.assert_allclose(jax.jit(function)(YEARS.astype(np.int32)), growth(YEARS), rtol=2e-7)
    np.testing.assert_allclose(jax.jit(lambda: function(YEARS + 6e-5))(), growth(YEARS + 6e-5), rtol=2e-7)


def test_values_beyond_float32_are_kept():
    X = np.array([[1e40, 1e40, 1.0], [1e-40, 1e-20, 1.0]])
    np.testing.assert_allclose(model_of(gravity).jax()(X), gravity(X), rtol=1e-9)


@pytest.mark.slow
def test_derivatives_in_any_order_of_transformations():
    function = model_of(gravity).jax()
    row = jnp.asarray(SUN_AND_EARTH)
    force = gravity(row)
    gradient = force * np.array([1, 1, -2]) / np.asarray(row, float)

    def in_a_loop(row):
        return jax.lax.scan(lambda _, __: (function(row), None), 0.0, length=2)[0]

    for derivative in (jax.grad(function), jax.grad(jax.jit(function)), jax.jacfwd(function), jax.grad(in_a_loop)):
        np.testing.assert_allclose(jax.vmap(derivative)(row[None])[0], gradient, rtol=1e-6)
    np.testing.assert_allclose(jax.hessian(function)(row)[2, 2], 6 * force / float(row[2]) ** 2, rtol=1e-6)


def test_a_derivative_beyond_float32_may_still_give_a_gradient_within_it():
    function = model_of(gravity).jax()
    row = jnp.array([1e20, 1e10, 1e-8])
    gradient = jax.grad(lambda row: jnp.log(function(row)))(row)
    np.testing.assert_allclose(gradient, np.array([1, 1, -2]) / np.asarray(row, float), rtol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("x64", [False, True])
def test_it_can_be_part_of_an_objective(x64):
    function = model_of(gravity).jax()
    wanted = gravity(SUN_AND_EARTH)

    def objective(x):
        return (function(jnp.array([6e24, 2e30, 1e11 * x[0]])) / wanted - 1) ** 2

    with jax.enable_x64(x64):
        result = mj.minimize(objective, [(1, 3)], algorithm=mj.DE(), max_evals=2000, seed=0)
        assert jax.jit(function)(SUN_AND_EARTH).dtype == jnp.result_type(float)
    assert result.x[0] == pytest.approx(1.5, rel=1e-4)


def test_columns_in_another_order_are_refused():
    table = pd.DataFrame(TABLES[gravity], columns=["m", "M", "r"])
    function = mj.SymbolicRegressor(max_evals=5000, random_state=0).fit(table, gravity(table)).jax()
    np.testing.assert_allclose(function(table), gravity(table), rtol=2e-7)
    with pytest.raises(ValueError, match="in that order"):
        function(table[["r", "m", "M"]])
