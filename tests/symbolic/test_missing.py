"""A masked number, or pandas' NA, is treated exactly as NaN is."""

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

import memejax as mj

X = np.random.default_rng(0).integers(1, 50, (28, 2))
Y = 3 * X[:, 0] * X[:, 1]
MISSING = np.arange(28) % 7 == 0


def masked(values):
    mask = np.broadcast_to(MISSING, values.T.shape).T
    return np.ma.array(np.where(mask, 999, values), mask=mask)


def with_na(values, dtype):
    cells = np.where(masked(values).mask, pd.NA, values)
    return (pd.Series if values.ndim == 1 else pd.DataFrame)(cells).astype(dtype)


FORMS = {
    "masked integers": masked,
    "masked floats": lambda values: masked(values * 1.0),
    "a list of masked rows": lambda values: list(masked(values)),
    "nullable": lambda values: with_na(values, "Int64"),
    "objects": lambda values: with_na(values, object),
}


@pytest.fixture(scope="module")
def model():
    """Also shows that a mask that hides nothing is harmless."""
    return mj.SymbolicRegressor(max_evals=5000, random_state=0).fit(np.ma.array(X, mask=False), np.ma.array(Y))


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_what_refuses_nan_refuses_a_missing_number(model, form):
    weights = np.ones(len(Y), int)
    fit = mj.SymbolicRegressor(max_evals=1).fit
    for method in (fit, model.score):
        for arguments in ((form(X), Y), (X, form(Y)), (X, Y, form(weights))):
            with pytest.raises(ValueError, match="NaN"):
                method(*arguments)
    with pytest.raises(ValueError, match="NaN"):
        model.predict(form(X))


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_what_passes_nan_on_gives_nan_for_a_missing_number(model, form):
    expected = np.where(MISSING, np.nan, Y)
    np.testing.assert_allclose(model.jax()(form(X)), expected, rtol=1e-6)
    points, diagonal = mj.plot.predictions(model, X, form(Y), Figure().add_subplot()).lines
    np.testing.assert_array_equal(points.get_xdata(), expected)
    assert diagonal.get_xy1()[0] == pytest.approx(Y[~MISSING].mean())


def test_a_program_has_no_value_on_a_masked_row():
    space = mj.Programs(2)
    values = space.evaluate(space.parse("3 * x0 * x1"), masked(X))
    np.testing.assert_allclose(values, np.where(MISSING, np.nan, Y))


def test_labels_are_not_taken_for_numbers():
    table = pd.DataFrame({"x": [1.0, 2.0], "well": ["1_1", "1_2"]})
    with pytest.raises(ValueError, match="'1_1' is text"):
        mj.SymbolicRegressor(max_evals=1).fit(table, [1.0, 2.0])
