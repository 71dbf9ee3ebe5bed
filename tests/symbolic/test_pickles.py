"""A pickled estimator opens in every later version. Never write the fixture again."""

import pickle
from pathlib import Path

import numpy as np
import pandas as pd

import memejax as mj

TABLE = pd.DataFrame({"length": np.linspace(1, 2, 40), "angle": np.linspace(1, 3, 40) ** 2 % 2 + 1})
FORCE = 2.5 * TABLE["length"] ** 1.5 * np.sin(TABLE["angle"]) / (1 + TABLE["length"])
RELEASED = Path(__file__).parents[1] / "fixtures/format-1/model.pickle"


def test_a_pickle_of_the_first_release_opens_whole(tmp_path):
    model = pickle.loads(RELEASED.read_bytes())
    assert type(model) is mj.SymbolicRegressor
    assert model.get_params() == mj.SymbolicRegressor(max_evals=5000, random_state=0).get_params()
    np.testing.assert_allclose(model.predict(TABLE), FORCE, rtol=1e-9)
    assert model.formula() == "5*length**(3/2)*sin(angle)/(2*(length + 1))"
    assert [model.formula(index) for index in range(6)] == model.front_["formula"].tolist()
    model.save(tmp_path / "model.json")
    assert mj.SymbolicRegressor.load(tmp_path / "model.json").formula() == model.formula()
    assert model.set_params(warm_start=True, max_evals=1).fit(TABLE, FORCE).score(TABLE, FORCE) > 1 - 1e-9
