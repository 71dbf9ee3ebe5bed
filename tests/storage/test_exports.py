"""What a search has learned lasts, whatever becomes of the classes that held it."""

import json
import re
import shutil
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import memejax as mj
from memejax.storage import snapshots
from tests.storage.format_1_cases import BOUNDS, RUNS, STATES, problem_of, valley

FIXTURES = Path(__file__).parents[1] / "fixtures/format-1"
FACTS = json.loads((FIXTURES / "facts.json").read_text(encoding="utf-8"))
# Every field that was ever private or has a public name of its own, in the classes that the fixtures hold.
RENAMED = re.compile(r'(?<=[."])(guest|stagnation|lanes|flat|oldest|filled|sure|spent|pool|turn|visits|stale)(?=[."])')


@pytest.fixture
def renamed_fields(monkeypatch):
    """Everything that is read looks as if its classes had had other field names when it was written."""

    def renamed(stored):
        return json.loads(RENAMED.sub(r"old_\1", json.dumps(stored)))

    def index(*arguments, real=snapshots.migrated_index):
        found = real(*arguments)
        if not found["states"]:
            return found
        states = [
            each | {"names": {public: renamed(path) for public, path in each["names"].items()}}
            for each in found["states"]
        ]
        return renamed(found) | {"states": states}

    def run(*arguments, real=snapshots.migrated_run):
        found = real(*arguments)
        found["runner"]["cache"] = {f"{path}_old": leaf for path, leaf in found["runner"]["cache"].items()}
        return found

    monkeypatch.setattr(snapshots, "migrated_index", index)
    monkeypatch.setattr(snapshots, "migrated_run", run)


def assert_books(state, facts):
    assert float(state.best.value) == facts["best"]
    assert np.asarray(state.best.values).tolist() == facts["values"]
    assert int(state.evaluations) == facts["evaluations"]


@pytest.mark.parametrize("name", STATES)
def test_a_state_of_format_1_keeps_all_that_it_had_learned(name, request):
    build, kind = STATES[name]
    algorithm, problem = build(), problem_of(kind)
    like = jax.tree.map(
        lambda leaf: np.zeros(leaf.shape, leaf.dtype), jax.eval_shape(mj.init, algorithm, problem, jax.random.key(0))
    )
    exact = mj.load(FIXTURES / "states" / name, like=like)
    request.getfixturevalue("renamed_fields")
    from_export = mj.load(FIXTURES / "states" / name, like=like)
    for state in (exact, from_export, mj.load(FIXTURES / "states" / name)):
        assert_books(state, FACTS[f"states/{name}"])
    scores = jax.jit(lambda search: algorithm.summary(problem.task, search).population.score.value)(from_export.search)
    assert sorted(scores.tolist())[:8] == FACTS[f"states/{name}"]["scores"]
    np.testing.assert_equal(mj.export(problem, from_export), mj.export(problem, exact))


@pytest.mark.parametrize("is_renamed", [False, True])
@pytest.mark.parametrize("name", [pytest.param(name, marks=[pytest.mark.slow] * (name != "cmaes")) for name in STATES])
def test_a_state_of_format_1_steps_on(name, is_renamed, request):
    if is_renamed:
        request.getfixturevalue("renamed_fields")
    build, kind = STATES[name]
    state = mj.load(FIXTURES / "states" / name)
    later, history = mj.run(build(), problem_of(kind), state, 30)
    assert int(later.generation) == 42
    assert history.evaluations[0] > FACTS[f"states/{name}"]["evaluations"]
    assert kind.__name__ == "cubic" or later.best.value != state.best.value or later.best.value == 0


@pytest.mark.parametrize("is_renamed", [False, pytest.param(True, marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", [pytest.param(name, marks=[pytest.mark.slow] * (name != "restarts")) for name in RUNS])
def test_a_run_of_format_1_opens_whole_and_goes_on(name, is_renamed, request, tmp_path):
    if is_renamed:
        request.getfixturevalue("renamed_fields")
    (fun, bounds, settings), facts = RUNS[name], FACTS[f"runs/{name}"]
    folder = shutil.copytree(FIXTURES / "runs" / name, tmp_path / "run")
    result = mj.minimize(fun, bounds, checkpoint=folder, **settings)
    assert_books(result.state, facts)
    assert result.history.best.tolist() == facts["history"]
    longer = mj.minimize(fun, bounds, checkpoint=folder, **settings | {"max_evals": 2 * result.nfev})
    assert longer.nfev == 2 * result.nfev
    assert longer.history.best[: len(facts["history"])].tolist() == facts["history"]
    assert longer.fun <= result.fun


@pytest.mark.slow
@pytest.mark.parametrize("jit", [True, False])
def test_a_run_goes_on_from_its_export_with_the_shape_that_it_had_learned(jit, renamed_fields, tmp_path):
    def narrow(x):
        return 1e6 * (x[0] + x[1]) ** 2 + (x[0] - x[1]) ** 2 + (x[2] - 1) ** 2 + 1e3 * x[3] ** 2

    settings = {"algorithm": mj.CMAES(), "jit": jit, "checkpoint": tmp_path}
    first = mj.minimize(narrow, BOUNDS, max_evals=1600, **settings)
    second = mj.minimize(narrow, BOUNDS, max_evals=1616, **settings)
    before, after = (mj.export(mj.Problem(None, BOUNDS), result.state) for result in (first, second))
    # x[0] and x[1] are tied by a narrow valley, which two generations from scratch could not have shown.
    assert abs(after["covariance.factor"][1, 0]) > 0.999
    np.testing.assert_allclose(after["covariance.widths"], before["covariance.widths"], rtol=0.7)


def test_an_export_is_in_the_users_units_and_starts_another_search():
    space = mj.Box([1e-4, 100], [1, 900], log=[True, False])
    problem = mj.Problem(lambda x: 7 - jnp.log(x[0] / 0.01) ** 2 - (x[1] / 100 - 3) ** 2, space, maximize=True)
    algorithm = mj.Cooperative(mj.CMAES(), [[1], [0]])
    state = jax.device_get(mj.run(algorithm, problem, mj.init(algorithm, problem, 0), 10)[0])
    learned = mj.export(problem, state)
    np.testing.assert_allclose(learned["context.points"], [0.01, 300], rtol=1e-2)
    np.testing.assert_allclose(learned["context.score.value"], 7, rtol=1e-4)
    np.testing.assert_allclose(learned["species.0.seen.points"], [[300], [0.01]], rtol=1e-2)
    again = mj.init(algorithm, problem, 1, learned=learned)
    assert int(again.evaluations) == 0
    np.testing.assert_allclose(again.search.context.points, state.search.context.points, rtol=1e-5)


def test_an_export_of_another_search_is_refused_by_name():
    problem = mj.Problem(valley, BOUNDS)
    learned = mj.export(problem, mj.init(mj.DE(8), problem, 0))
    with pytest.raises(ValueError, match="'mean' is missing"):
        mj.init(mj.CMAES(), problem, 0, learned=learned)
    with pytest.raises(ValueError, match=r"population.points' has the shape \(8, 4\)"):
        mj.init(mj.DE(9), problem, 0, learned=learned)
