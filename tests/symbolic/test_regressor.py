import json
import pickle
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import sympy
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.utils.estimator_checks import check_estimator

import memejax as mj


def uniform(low, high, columns=1, rows=300, seed=0):
    return np.random.default_rng(seed).uniform(low, high, (rows, columns))


def fitted(X, y, weights=None, **settings):
    """A model, whose printed formulas and losses are held against plain Python."""
    model = mj.SymbolicRegressor(**{"max_evals": 8000, "random_state": 0} | settings).fit(X, y, weights)
    names = vars(np) | {f"x{at}": column for at, column in enumerate(np.transpose(X))}
    for index, (size, loss, formula) in enumerate(model.front_.itertuples(index=False)):
        predicted = model.predict(X, index)
        assert predicted.shape == y.shape
        if "functions" not in settings:
            np.testing.assert_allclose(eval(formula, names) + 0 * y, predicted, 1e-7, 1e-9 * np.abs(y).max())
        if "loss" not in settings:
            assert loss == pytest.approx(np.average((predicted - y) ** 2, weights=weights), rel=1e-9, abs=1e-300)
        assert size == sum(1 for _ in sympy.preorder_traversal(model.sympy(index))) <= model.max_size
    assert (np.diff(model.front_["size"]) > 0).all()
    assert (np.diff(model.front_["loss"]) < 0).all()
    return model


@pytest.mark.parametrize(
    ("formula", "low", "high"),
    [
        ("1e-25*x0*x1", 1, 2),
        ("1e+25*x0*x1", -2, 2),
        ("1/x0", 1e-6, 1e-5),
        ("2*x0 + 1", -100, 100),
        ("x0/(4*pi*x1**2)", 1, 3),
        ("0.023*x0**0.8*x1**0.4", 10, 1000),
        ("x0*exp(-x1**2/2)", 0, 3),
        ("x0*sin(x1) + x1", -3, 3),
        ("x0/sqrt(1 - x1**2)", 0, 0.9),
    ],
)
def test_a_law_is_found_in_its_own_form(formula, low, high):
    X = uniform(low, high, 2)
    y = eval(formula, vars(np) | {"x0": X[:, 0], "x1": X[:, 1]})
    assert fitted(X, y, max_evals=60_000).formula() == formula


def test_constants_keep_the_digits_that_cancel():
    X = uniform(1000, 1001)
    y = 1234.56789 * (X[:, 0] - 1000)
    np.testing.assert_allclose(fitted(X, y).predict(X), y, atol=1e-6)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.slow
def test_the_choice_does_not_fit_noise(seed):
    X = uniform(-1, 1, 2, seed=seed)
    noise = np.random.default_rng(seed).normal(size=300)
    coefficient, rest = fitted(X, 5000 * X[:, 0] ** 2 + noise).sympy().as_coeff_Mul()
    assert rest == sympy.Symbol("x0") ** 2
    assert float(coefficient) == pytest.approx(5000, abs=1)
    assert fitted(X, 3 + noise).sympy().is_number


@pytest.mark.slow
def test_thin_data():
    X = uniform(1, 2, 30, rows=8)
    assert fitted(X[:, :2], np.full(8, 7.5)).predict(X[:3, :2]).tolist() == [7.5] * 3
    assert fitted(X[:, :2], np.zeros(8)).formula() == "0"
    assert fitted(X[:1, :2], np.array([4.0])).formula() == "4"
    assert fitted(np.ones((8, 2)), X[:, 0]).sympy().is_number
    assert fitted(np.column_stack([np.zeros(8), X[:, 0]]), 3 * X[:, 0]).formula() == "3*x1"
    assert fitted(X, 2 * X[:, 17]).formula() == "2*x17"
    with pytest.raises(ValueError, match="at most 1,024 columns"):
        mj.SymbolicRegressor().fit(np.ones((2, 1025)), [1, 2])


@pytest.mark.slow
def test_few_or_repeated_rows_still_give_their_line():
    x = np.arange(1.0, 6)[:, None]
    assert fitted(x, 2.3 * x[:, 0] + 11 + 0.1 * np.sin(9 * x[:, 0])).score(x, 2.3 * x[:, 0] + 11) > 0.99
    x = (uniform(0, 1) > 0.5) * 1.0
    np.testing.assert_allclose(fitted(x, 3.7 * x[:, 0] + 1.3).predict([[0], [1]]), [1.3, 5])


@pytest.mark.slow
def test_pi_gives_way_to_the_size_limit_and_an_exponent_may_vary():
    X = uniform(1, 2, 2)
    assert fitted(X, 2 * np.pi * X[:, 0], max_size=3).formula() == f"{2 * np.pi}*x0"
    assert fitted(X, X[:, 0] ** X[:, 1], functions=["add", "mul", "pow"]).formula() == "x0**x1"


@pytest.mark.slow
def test_a_loss_with_a_link():
    X = uniform(0, 2)
    counts = np.random.default_rng(0).poisson(np.exp(1 + X[:, 0])) * 1.0
    model = fitted(X, counts, loss=lambda true, predicted: jnp.exp(predicted) - true * predicted)
    np.testing.assert_allclose(model.predict(X), 1 + X[:, 0], atol=0.25)


@pytest.mark.slow
def test_names_are_plain_distinct_variables(tmp_path):
    names = [
        "x1",
        "x0",
        "N",
        "E",
        "I",
        "pi",
        "lambda",
        "sin",
        "flow rate",
        "flow_rate",
        "load %",
        "$_{__import__('os')",
    ]
    table = pd.DataFrame(uniform(1, 2, len(names)), columns=names)
    for first, second in zip(names[::2], names[1::2], strict=True):
        y = np.pi * table[first] / table[second]
        model = mj.SymbolicRegressor(random_state=0).fit(table, y)
        ratio = sympy.Symbol(first) / sympy.Symbol(second)
        assert float(model.sympy() / ratio) == pytest.approx(np.pi, rel=1e-12)
        space = mj.Programs(names)
        np.testing.assert_allclose(space.evaluate(space.parse(model.formula()), table.to_numpy()), y, rtol=1e-5)
    assert r"\mathrm{load\ \%}" in model.latex()
    assert r"\mathrm{\$\_\{\_\_import" in model.latex()
    with pytest.raises(ValueError, match="order"):
        model.predict(table[names[::-1]])


@pytest.mark.slow
def test_weights_and_a_loss_of_ones_own_see_past_outliers():
    X = uniform(1, 2, 2)
    wild = np.arange(300) % 15 == 0
    y = 3 * X[:, 0] / X[:, 1] + 50 * wild
    assert fitted(X, y, weights=1.0 - wild).formula() == "3*x0/x1"
    model = fitted(X, y, loss=lambda true, predicted: jnp.mean(jnp.abs(true - predicted)), max_evals=30_000)
    np.testing.assert_allclose(model.predict(X)[~wild], y[~wild], rtol=5e-3)
    assert model.front_["loss"][model.index_] == pytest.approx(np.abs(model.predict(X) - y).mean())


@pytest.mark.slow
def test_only_the_chosen_functions_are_used(tmp_path):
    X = uniform(-3, 3, 2)
    softplus = mj.Primitive("softplus", 1, jax.nn.softplus)
    model = fitted(X, X[:, 1] * np.log1p(np.exp(X[:, 0])), functions=["add", "mul", softplus])
    assert model.formula() == "x1*softplus(x0)"
    model.save(tmp_path / "model.json")
    with pytest.raises(ValueError, match="softplus"):
        mj.SymbolicRegressor.load(tmp_path / "model.json")
    assert mj.SymbolicRegressor.load(tmp_path / "model.json", [softplus]).formula() == model.formula()
    model = fitted(X + 4, np.sqrt(X[:, 0] + 4) / (X[:, 1] + 4), functions=["add", "mul"], max_size=15)
    assert all(model.sympy(index).is_polynomial() for index in model.front_.index)


def test_the_jax_function_has_the_derivatives():
    X = uniform(1, 2, 2)
    function = fitted(X, X[:, 0] ** 2 * np.sin(X[:, 1])).jax()
    np.testing.assert_allclose(jax.jit(function)(X), X[:, 0] ** 2 * np.sin(X[:, 1]), rtol=1e-5)
    np.testing.assert_allclose(jax.grad(function)(jnp.array([3.0, 1.0])), [6 * np.sin(1), 9 * np.cos(1)], rtol=1e-5)


def rough(rows=300):
    X = uniform(1, 3, 3, rows)
    return X, np.sin(X[:, 0] * X[:, 1]) / X[:, 2] + X[:, 0] + 0.05 * np.random.default_rng(1).normal(size=rows)


@pytest.mark.slow
def test_a_model_is_the_same_from_its_seed_a_pickle_and_its_file(tmp_path):
    X, y = rough()
    model = fitted(X, y)
    model.save(tmp_path / "model.json")
    (tmp_path / "pickle").write_bytes(pickle.dumps((model, X, y)))
    script = (
        "import pickle, sys, sklearn; model, X, y = pickle.load(open(sys.argv[1], 'rb'))\n"
        "print([model.predict(X).tolist(), sklearn.clone(model).fit(X, y).predict(X).tolist()])"
    )
    printed = subprocess.run(
        [sys.executable, "-c", script, tmp_path / "pickle"], check=True, capture_output=True
    ).stdout
    assert json.loads(printed) == [model.predict(X).tolist()] * 2
    loaded = mj.SymbolicRegressor.load(tmp_path / "model.json")
    pd.testing.assert_frame_equal(loaded.front_, model.front_)
    np.testing.assert_array_equal(loaded.predict(X), model.predict(X))


@pytest.mark.slow
def test_a_warm_start_keeps_what_was_found():
    X, y = rough()
    model = fitted(X, y, warm_start=True)
    before = model.score(X, y)
    assert model.set_params(max_evals=1).fit(X, y).score(X, y) >= before - 1e-3 > 0.9
    assert model.set_params(functions=["add", "mul"]).fit(X, y).sympy().is_polynomial()


@pytest.mark.slow
def test_ctrl_c_keeps_the_model_and_a_checkpoint_goes_on_to_the_unbroken_one(tmp_path, monkeypatch):
    from memejax.symbolic.search.rounds import Search

    (X, y) = rough()
    play = Search._run_round
    rounds = []
    unbroken = fitted(X, y, max_evals=30_000)

    def interrupted(search, stop):
        rounds.append(search._round)
        if len(rounds) == 3:
            raise KeyboardInterrupt
        play(search, stop)

    monkeypatch.setattr(Search, "_run_round", interrupted)
    model = mj.SymbolicRegressor(max_evals=30_000, random_state=0, checkpoint=mj.Checkpoint(tmp_path, every=0))
    with pytest.raises(KeyboardInterrupt):
        model.fit(X, y)
    assert model.score(X, y) > 0.8
    for _ in range(2):
        pd.testing.assert_frame_equal(model.fit(X, y).front_, unbroken.front_)
    assert rounds[:4] == [0, 1, 2, 2]
    with pytest.raises(mj.CheckpointError, match="data"):
        model.fit(X, y + 1)


@pytest.mark.slow
def test_a_large_table_compiles_nothing_more_and_is_scored_on_every_row(compilations):
    fitted(*rough(), max_evals=1)
    compilations.clear()
    X, y = rough(100_000)
    assert fitted(X, y, max_evals=20_000).score(X, y) > 0.9
    assert not compilations


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
def test_it_is_a_scikit_learn_estimator():
    check_estimator(mj.SymbolicRegressor(max_evals=1500))
    X = uniform(1, 2, 2)
    pipeline = make_pipeline(FunctionTransformer(np.square), mj.SymbolicRegressor(max_evals=3000, random_state=0))
    search = GridSearchCV(pipeline, {"symbolicregressor__max_size": [1, 20]}, cv=2).fit(X, X[:, 0] + X[:, 1] ** 2)
    assert search.best_params_ == {"symbolicregressor__max_size": 20}


@pytest.mark.parametrize(
    "settings", [{"max_size": 0}, {"max_size": 101}, {"max_time": 0}, {"loss": "mse"}, {"functions": ["sine"]}]
)
def test_bad_settings_are_named(settings):
    with pytest.raises((TypeError, ValueError), match=r"max_|loss|sine"):
        mj.SymbolicRegressor(**settings).fit(*rough())
