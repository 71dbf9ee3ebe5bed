"""A pickled estimator opens in every later version. Never write the fixture again."""

import io
import pickle
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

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


class PublicNamesOnly(pickle.Unpickler):
    def find_class(self, module, name):
        assert not module.startswith("memejax."), f"the pickle names {module}.{name}"
        return super().find_class(module, name)


@pytest.mark.parametrize("protocol", [2, pickle.HIGHEST_PROTOCOL])
def test_a_new_pickle_names_nothing_private(protocol):
    old = pickle.loads(RELEASED.read_bytes())
    new = PublicNamesOnly(io.BytesIO(pickle.dumps(old, protocol))).load()
    assert vars(new).keys() == vars(old).keys()
    assert new.get_params() == old.get_params()
    assert new.model_.front == old.model_.front
    assert new.formula() == old.formula()
    pd.testing.assert_frame_equal(new.front_, old.front_)
    np.testing.assert_array_equal(new.predict(TABLE), old.predict(TABLE))


def test_an_estimator_that_is_not_fitted_is_pickled():
    assert vars(pickle.loads(pickle.dumps(mj.SymbolicRegressor(max_size=9)))) == vars(mj.SymbolicRegressor(max_size=9))


def bump(x):
    return jnp.exp(-(x**2))


def test_a_pickle_keeps_the_users_functions_after_the_settings_have_changed(tmp_path):
    path = tmp_path / "model.json"
    pickle.loads(RELEASED.read_bytes()).save(path)
    path.write_text(path.read_text().replace('"sin"', '"bump"'))
    model = mj.SymbolicRegressor.load(path, functions=[mj.Primitive("bump", 1, bump)]).set_params(functions=None)
    copy = pickle.loads(pickle.dumps(model))
    assert "bump(angle)" in copy.formula()
    np.testing.assert_array_equal(copy.predict(TABLE), model.predict(TABLE))
