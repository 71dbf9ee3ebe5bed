"""Laws under weights, and losses, that span many decades."""

import numpy as np
import pytest

import memejax as mj


def table(law, decades, rows=300):
    """Columns that are uniform in their logarithms, the law's values, and those with 1% of noise."""
    rng = np.random.default_rng(0)
    X = 10 ** np.column_stack([rng.uniform(low, high, rows) for low, high in decades])
    truth = eval(law, vars(np) | {f"x{at}": column for at, column in enumerate(X.T)})
    return X, truth, truth * (1 + 0.01 * rng.normal(size=rows))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("law", "decades", "size"),
    [
        ("3 * x0**2", [(0, 16)], 5),
        ("3 * x0**2", [(-30, 30)], 5),
        ("-5 / x0**3", [(-6, 6)], 5),
        ("7 + 3 * x0**2", [(-8, 8)], 7),
        ("2 * exp(-3 * x0)", [(-1, 1.3)], 6),
        ("6.674e-11 * x0 * x1 / x2**2", [(0, 25), (20, 30), (6, 12)], 7),
    ],
)
def test_a_law_is_found_under_relative_weights(law, decades, size):
    X, truth, y = table(law, decades)
    model = mj.SymbolicRegressor(max_evals=10_000, random_state=0).fit(X, y, 1 / y**2)
    np.testing.assert_allclose(model.predict(X), truth, rtol=0.01)
    assert model.front_["size"][model.index_] <= size


def test_a_term_that_only_the_smallest_rows_show_is_found_exactly():
    X, y, _ = table("2 * x0 + 0.005 * x0**3", [(-8, 10)])
    model = mj.SymbolicRegressor(max_evals=30_000, random_state=0).fit(X, y, 1 / y**2)
    np.testing.assert_allclose(model.predict(X), y, rtol=1e-9)


@pytest.mark.slow
def test_a_few_precise_rows_among_many_worthless_ones_decide():
    rng = np.random.default_rng(0)
    X = rng.uniform(1, 3, (100_000, 2))
    truth = 2 * X[:, 0] * X[:, 1] + 1
    sigma = np.where(np.arange(len(X)) % 2000 == 7, 0.001, 1e6)
    y = truth + sigma * rng.normal(size=len(X))
    model = mj.SymbolicRegressor(max_evals=10_000, random_state=0).fit(X, y, 1 / sigma**2)
    np.testing.assert_allclose(model.predict(X), truth, atol=0.005)


@pytest.mark.slow
def test_a_relative_loss_does_as_well_as_the_weights():
    X, truth, y = table("7 + 3 * x0**2", [(-8, 8)])
    model = mj.SymbolicRegressor(loss=lambda true, own: abs(1 - own / true), max_evals=30_000, random_state=0)
    np.testing.assert_allclose(model.fit(X, y).predict(X), truth, rtol=0.01)
