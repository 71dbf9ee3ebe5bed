"""What users stored in format 1 must open whole in every later version. Never write these fixtures again."""

import shutil
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pytest

import memejax as mj

BOUNDS = [(-5, 5)] * 2
X = np.stack([np.linspace(1, 2, 40), np.linspace(1, 3, 40) ** 2 % 2 + 1], axis=1)
Y = 2.5 * X[:, 0] ** 1.5 * np.sin(X[:, 1]) / (1 + X[:, 0])


def bowl(x):
    return jnp.sum((x - 1) ** 2)


def simulator(x):
    return mj.Outcome(float(np.sum((x - 1) ** 2)), aux={"sum": float(x.sum())})


@pytest.fixture
def stored(tmp_path):
    return shutil.copytree(Path(__file__).parents[1] / "fixtures/format-1", tmp_path / "stored")


def test_a_saved_state(stored):
    state = mj.load(stored / "state")
    assert int(state.evaluations) == 18
    state = mj.run(mj.CMAES(), mj.Problem(bowl, BOUNDS), state, 60)[0]
    assert state.best.value < 1e-6


@pytest.mark.slow
def test_a_run_of_the_default_on_a_jax_objective(stored):
    seen = []
    result = mj.minimize(
        bowl, BOUNDS, max_evals=400, checkpoint=stored / "jax", callback=lambda own: seen.append(own.nfev)
    )
    assert seen[0] > 300
    assert result.nfev == 400
    assert result.history.evaluations[0] < 300


def test_a_run_on_a_python_objective(stored):
    paid = []
    settings = {"jit": False, "algorithm": mj.CMAES(), "max_evals": 30, "checkpoint": stored / "python"}
    result = mj.minimize(lambda x: paid.append(x.tolist()) or simulator(x), BOUNDS, **settings)
    assert paid == [result.x.tolist()]
    assert len(result.trials) == 30
    assert (result.fun, result.aux) == (simulator(result.x).value, simulator(result.x).aux)


def test_an_optimizer(stored):
    trials = mj.Optimizer(BOUNDS, algorithm=mj.CMAES(), checkpoint=stored / "optimizer").result.trials
    np.testing.assert_allclose(trials["value"], ((trials[["x0", "x1"]] - 1) ** 2).sum(axis=1))
    assert len(trials) == 4


def test_a_saved_model_and_the_search_that_found_it(stored):
    np.testing.assert_allclose(mj.SymbolicRegressor.load(stored / "model.json").predict(X), Y, rtol=1e-9)
    table = np.load(stored / "table.npy")
    resumed = mj.SymbolicRegressor(max_evals=1, random_state=0, checkpoint=stored / "regressor").fit(
        table[:, :2], table[:, 2]
    )
    np.testing.assert_allclose(resumed.predict(X), Y, rtol=1e-9)
