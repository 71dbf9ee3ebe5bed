"""Bounds, arguments, seeds, options and outcomes in the forms that people have them."""

import io
import itertools
import pickle
import types

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import memejax as mj
from memejax.storage import spilling

BOUNDS = [(-5, 5)] * 2
both_kinds = pytest.mark.parametrize("jit", [True, False])


def bowl(x):
    return ((x - 1) ** 2).sum()


def quick(fun, bounds=BOUNDS, **settings):
    return mj.minimize(fun, bounds, **{"algorithm": mj.CMAES(), "max_evals": 600} | settings)


@pytest.mark.parametrize(
    "hidden",
    [
        np.ma.masked,
        np.ma.array(-999.0, mask=True),
        np.ma.array([-999], mask=[True]),
        mj.Outcome(np.ma.masked),
        pd.NA,
    ],
    ids=repr,
)
def test_a_masked_value_is_a_failure(hidden):
    result = quick(lambda x: hidden if x[0] < 0 else 1 + bowl(x), jit=False, x0=[-1, 0])
    assert result.fun == pytest.approx(1)
    assert result.trials["failed"].tolist() == (result.trials["x0"] < 0).tolist()


@pytest.mark.slow
def test_a_masked_constraint_is_a_failure():
    result = quick(lambda x: mj.Outcome(bowl(x), constraints=np.ma.array([-1.0], mask=[x[0] < 2])), jit=False)
    assert 2 <= result.x[0] < 2.1


@pytest.mark.slow
def test_masked_data_in_args_are_missing(tmp_path):
    data = np.ma.masked_equal([2, 2, -999, 2], -999)

    def fun(x, data):
        return jnp.sum(jnp.where(jnp.isnan(data), 0, x[0] - data) ** 2) + x[1] ** 2

    assert quick(fun, args=(data,), checkpoint=tmp_path).x[0] == pytest.approx(2, abs=1e-4)
    with pytest.raises(mj.CheckpointError, match="args"):
        quick(fun, args=(np.ma.array(data.data, mask=False),), checkpoint=tmp_path)


@pytest.mark.slow
def test_masked_bounds_and_points_are_refused_and_masked_results_fail():
    point = np.ma.array([0.0, 1.0], mask=[False, True])
    for settings in [
        {"space": np.ma.masked_equal([[0, 1], [0, 999]], 999)},
        {"space": mj.Box(-1, point + 1)},
        {"space": [(0, 1), (0, np.ma.masked)]},
        {"space": BOUNDS, "x0": point},
    ]:
        with pytest.raises(ValueError, match=r"x\[1\]"):
            mj.Problem(None, **settings)
    values = np.ma.masked_equal([3.0, -999.0, 2.0, 4.0, 5.0, 6.0], -999)
    problem = mj.Problem(None, BOUNDS)
    query, state = mj.ask(mj.CMAES(), problem, mj.init(mj.CMAES(), problem, 0))
    for results in (values, list(values), mj.Outcome(values)):
        assert mj.tell(mj.CMAES(), problem, state, query, results).best.value == 2
        optimizer = mj.Optimizer(BOUNDS, algorithm=mj.CMAES())
        optimizer.tell(optimizer.ask(6), results)
        assert optimizer.result.trials["failed"].tolist() == values.mask.tolist()
    with pytest.raises(ValueError, match=r"x\[1\]"):
        optimizer.tell(point, 1.0)


@both_kinds
@pytest.mark.parametrize(
    "constraints",
    [
        lambda x: [x[0] >= 1],
        lambda x: x >= 1,
        lambda x: [x[1] - 3, x[0] >= 1],
        lambda x: [[1.0, True]],
        lambda x: False,
    ],
)
def test_a_predicate_is_no_constraint(constraints, jit):
    with pytest.raises(TypeError, match=r"`1 - x\[0\]` for `x\[0\] >= 1`"):
        quick(lambda x: mj.Outcome(bowl(x), constraints=constraints(x)), jit=jit)


def test_a_predicate_cannot_be_told_either():
    with pytest.raises(TypeError, match="True or False"):
        mj.Optimizer(BOUNDS, algorithm=mj.CMAES()).tell([0, 0], mj.Outcome(1.0, constraints=[True]))


class Table:
    def __array__(self, dtype=None, copy=None):
        return np.array([[0.0, 1.0], [2.0, 5.0]])


@pytest.mark.slow
@pytest.mark.parametrize(
    "bounds",
    [
        pd.DataFrame({"low": [0, 2], "high": [1.0, 5.0]}, index=["a", "b"]),
        pd.DataFrame({"low": [0, 2], "high": [1, 5]}, dtype="Int64"),
        pd.Series([(0, 1), (2, 5)], index=[7, 3]),
        mj.Box(pd.Series([0, 2], index=[7, 3]), pd.Series([1, 5])),
        Table(),
    ],
    ids=lambda bounds: type(bounds).__name__,
)
def test_array_likes_are_their_arrays(bounds):
    x0 = pd.Series([0.5, 3.0], index=["a", "b"])
    np.testing.assert_array_equal(quick(bowl, bounds, x0=x0).x, quick(bowl, [(0, 1), (2, 5)], x0=[0.5, 3]).x)


def test_a_python_objective_may_return_array_likes():
    def fun(x):
        return mj.Outcome(pd.Series([bowl(x)]), constraints=pd.Series([2 - x[0]], dtype="Float64"))

    assert quick(fun, jit=False).x[0] == pytest.approx(2, abs=0.02)


@pytest.mark.slow
@both_kinds
def test_args_may_be_a_list(jit):
    assert quick(lambda x, a, b: bowl(x - a - b), args=[1.0, 0.5], jit=jit).x == pytest.approx([2.5] * 2, abs=1e-4)
    # A list that cannot be the arguments is the one argument.
    assert quick(lambda x, c: bowl(x - sum(c)), args=[1.0, 0.5], jit=jit).x == pytest.approx([2.5] * 2, abs=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize(
    "seed",
    [
        lambda: np.random.default_rng(3),
        lambda: np.random.RandomState(3),
        lambda: np.random.SeedSequence(3),
        lambda: jax.random.key_data(jax.random.key(3, impl="rbg")),
        lambda: np.asarray(jax.random.PRNGKey(3)),
    ],
)
def test_any_kind_of_seed_repeats_and_resumes(seed, tmp_path):
    given = seed()
    quick(bowl, seed=given, checkpoint=tmp_path, max_evals=60)
    resumed = quick(bowl, seed=given, checkpoint=tmp_path, max_evals=120)
    assert resumed.fun == quick(bowl, seed=seed(), max_evals=120).fun != quick(bowl, max_evals=120).fun


def test_init_takes_raw_keys_and_generators():
    problem = mj.Problem(None, BOUNDS)
    typed = jax.random.key(3, impl="rbg")
    first, second, third = (
        mj.init(mj.CMAES(), problem, key) for key in (typed, jax.random.key_data(typed), np.random.default_rng(0))
    )
    assert first.seed.tolist() == second.seed.tolist() != third.seed.tolist()


@pytest.mark.slow
@pytest.mark.parametrize(
    "options",
    [
        [np.nan, 0.0, 1.0],
        [None, float("nan"), "nan"],
        [0, False, 0.5],
        ["1", 1, 2**60 + 1],
        [(1, 2), (1, np.nan), ()],
        [{"depth": np.arange(2)}, {"depth": np.arange(3)}, len],
        [np.zeros(2), np.ones(2), np.full(2, np.nan)],
    ],
    ids=str,
)
def test_trials_with_odd_options_can_be_told_to_a_new_optimizer(options):
    space = {"option": mj.Choice(options)}
    first = mj.Optimizer(space, algorithm=mj.CMAES())
    points = first.ask(3)
    first.tell(points, [3.0, 1.0, 2.0])
    second = mj.Optimizer(space, algorithm=mj.CMAES())
    trials = pickle.loads(pickle.dumps(first.result.trials))
    second.tell(trials, trials["value"])
    assert second.result.x["option"] is points[1]["option"]
    assert second.ask(1) == []


@pytest.mark.slow
def test_none_survives_a_trip_through_a_csv_file():
    optimizer = mj.Optimizer({"option": mj.Choice([None, "a"])}, algorithm=mj.CMAES())
    optimizer.tell(pd.read_csv(io.StringIO("option,value\na,2\n,1\n")), [2, 1])
    assert optimizer.result.x == {"option": None}


class Recorder:
    def __init__(self, fun, crash_at=None):
        self.fun, self.paid, self.crash_at = fun, [], crash_at

    def __call__(self, x):
        if len(self.paid) == self.crash_at:
            self.crash_at = None
            raise KeyError
        self.paid.append(tuple(np.concatenate([np.ravel(leaf) for leaf in jax.tree.leaves(x)]).tolist()))
        return self.fun(np.array(self.paid[-1]))


CHOICES = {"a": mj.Choice(2), "b": mj.Choice([5, 1, 3]), "c": mj.Choice(4)}


@pytest.mark.slow
@pytest.mark.parametrize("max_evals", [None, 10, 100])
def test_a_small_space_is_paid_for_once(max_evals):
    recorder = Recorder(bowl)
    result = mj.minimize(recorder, CHOICES, jit=False, algorithm=mj.GA() if max_evals else None, max_evals=max_evals)
    assert len(set(recorder.paid)) == len(recorder.paid) == result.nfev == min(max_evals or 24, 24)
    assert result.history.evaluations[-1] == len(result.trials) == result.nfev
    assert result.fun == min(bowl(np.array(point)) for point in recorder.paid)
    assert ("every point" in result.message) == (max_evals != 10)


def rugged(x):
    """A funnel, and a needle where nothing leads."""
    value = -50.0 if x.tolist() == [11, 0, 11] else bowl(x)
    return np.nan if x[0] == 4 else mj.Outcome(value, constraints=[x[1] - 9], aux=x.tolist())


@pytest.mark.slow
def test_a_budget_goes_to_new_points_until_none_is_left_and_a_resume_takes_the_same_path(tmp_path):
    settings = {"bounds": mj.Box(0, 11, integer=True, shape=3), "jit": False, "algorithm": mj.CMAES(sigma=0.01)}
    whole = Recorder(rugged)
    result = mj.minimize(whole, max_evals=5000, **settings)
    assert sorted(whole.paid) == list(itertools.product(range(12), repeat=3))
    assert (result.fun, result.x.tolist(), result.aux, result.nfev) == (-50, [11, 0, 11], [11, 0, 11], 12**3)
    broken = Recorder(rugged, crash_at=900)
    settings["checkpoint"] = mj.Checkpoint(tmp_path, every=0.05, verify=False)
    assert mj.minimize(broken, max_evals=500, **settings).nfev == 500
    with pytest.raises(KeyError):
        mj.minimize(broken, max_evals=5000, **settings)
    assert mj.minimize(broken, max_evals=5000, **settings).aux == result.aux
    assert broken.paid == whole.paid


@pytest.mark.slow
def test_noise_may_measure_a_discrete_point_again():
    result = mj.minimize(
        lambda x, rng: x["a"] + rng.normal(), CHOICES, jit=False, noisy=True, max_evals=300, algorithm=mj.GA()
    )
    assert result.nfev == 300


@pytest.mark.slow
@pytest.mark.parametrize("algorithm", [mj.CMAES(), pytest.param(None, marks=pytest.mark.slow)])
def test_aux_is_that_of_its_own_call(algorithm):
    buffer = np.zeros(2)
    uncopyable = (each for each in ())

    def fun(x):
        buffer[:] = x
        return mj.Outcome(bowl(x), aux={"x": buffer, "handle": uncopyable})

    result = quick(fun, jit=False, algorithm=algorithm, max_evals=40)
    np.testing.assert_array_equal(result.aux["x"], result.x)
    np.testing.assert_array_equal([aux["x"] for aux in result.trials["aux"]], result.trials[["x0", "x1"]])
    assert result.aux["handle"] is uncopyable


@pytest.mark.slow
def test_large_auxes_are_all_in_the_trials():
    result = quick(lambda x: mj.Outcome(bowl(x), aux=np.full(50_000, x[0])), jit=False, max_evals=1500)
    trials = result.trials
    assert len(trials) == 1500
    assert [aux[-1] for aux in trials["aux"]] == trials["x0"].tolist()
    assert trials["value"].min() == result.fun


def test_past_the_limit_on_auxes_every_point_and_the_best_aux_remain(monkeypatch):
    monkeypatch.setattr(spilling, "BYTES_IN_MEMORY", 10_000)
    monkeypatch.setattr(spilling, "BYTES_ON_DISK", 400_000)
    recorder = Recorder(lambda x: mj.Outcome(bowl(x), aux=np.full(500, x[0])))
    result = pickle.loads(pickle.dumps(quick(recorder, jit=False, max_evals=300)))
    assert list(result.trials[["x0", "x1"]].itertuples(index=False)) == recorder.paid
    assert [aux[0] for aux in result.trials["aux"][:100]] == result.trials["x0"][:100].tolist()
    assert result.trials["aux"].iloc[-1] is None
    assert result.aux[0] == result.x[0]
    with pytest.raises(ValueError, match="could be kept"):
        _ = quick(bowl, jit=False, max_evals=3000).trials


class Simulation:
    def __init__(self, x):
        self.field = np.full(50_000, x[0])
        self.parts = [types.SimpleNamespace(owner=self)]


def test_objects_in_aux_count_by_what_they_hold(monkeypatch):
    monkeypatch.setattr(spilling, "BYTES_IN_MEMORY", 10**6)
    monkeypatch.setattr(spilling, "BYTES_ON_DISK", 4 * 10**6)
    result = quick(lambda x: mj.Outcome(bowl(x), aux=Simulation(x)), jit=False, max_evals=60)
    assert 10 <= result.trials["aux"].notna().sum() <= 15
    assert result.aux.field[0] == result.x[0]


def test_aux_may_refer_to_itself():
    def fun(x):
        report = types.SimpleNamespace(x=x)
        report.itself = report
        return mj.Outcome(bowl(x), aux=report)

    result = quick(fun, jit=False, max_evals=12)
    assert result.aux.itself is result.aux
    np.testing.assert_array_equal(result.aux.x, result.x)
