import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.stats import special_ortho_group

import memejax as mj

BOUNDS = [(-5, 5)] * 2


def run(fun, bounds, budget, **settings):
    result = mj.minimize(fun, bounds, jit=False, max_evals=budget, **settings)
    assert isinstance(result.algorithm, mj.SurrogateAssisted)
    trials = result.trials
    assert settings.get("noisy") or not trials.drop(columns=["seconds"]).duplicated().any()
    chex.assert_tree_all_finite(result.state.search)
    return result


def bowl(x):
    return float(np.sum((x - 1) ** 2))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fun", "bounds", "optimum"),
    [
        (lambda x: x[0] + x[1], [(0, 1)] * 2, [0, 0]),
        (lambda x: np.nan if x[0] < 0 else bowl(x), BOUNDS, [1, 1]),
        (lambda x: 1e300 if x[0] < 0 else bowl(x), BOUNDS, [1, 1]),
        (lambda x: 1e-18 * bowl(x), BOUNDS, [1, 1]),
        (lambda x: bowl(x / [3e-7, 700]), [(0, 1e-6), (0, 1e3)], [3e-7, 700]),
        (bowl, [(2, 2), (-5, 5)], [2, 1]),
        (lambda x: 10 * (x[1] - x[0] ** 2) ** 2 + (1 - x[0]) ** 2, [(-2, 2)] * 2, [1, 1]),
    ],
    ids=["a plane", "NaN on one half", "a penalty", "tiny values", "unlike widths", "collinear", "a curved valley"],
)
def test_a_hundred_evaluations_are_enough_in_two_dimensions(fun, bounds, optimum):
    result = run(fun, bounds, 100)
    assert result.nfev == 100
    assert result.fun == fun(result.x) == result.trials["value"].min()
    np.testing.assert_allclose(result.x, optimum, rtol=2e-2, atol=1e-9)


@pytest.mark.slow
def test_it_keeps_out_of_where_the_objective_fails():
    """The values lead straight into the failing region, and the best point is on its edge."""
    results = [run(lambda x: np.nan if x[0] < 2 else bowl(x), BOUNDS, 80, seed=seed) for seed in range(3)]
    assert np.median([result.fun for result in results]) < 1.2
    assert np.mean([result.trials["failed"].mean() for result in results]) < 0.5


def test_a_constant_and_a_space_of_one_point():
    assert run(lambda x: 3.0, BOUNDS, 60).nfev == 60
    result = run(bowl, [(2, 2), (2, 2)], 60)
    assert (result.nfev, result.fun) == (1, 2)
    assert "every point" in result.message


def test_the_weights_go_to_the_model_that_is_right():
    def weights(fun):
        history = run(fun, BOUNDS, 25).history.details["model_weights"]
        np.testing.assert_allclose(sum(history.values()), 1)
        return {name: own[-1] for name, own in history.items()}

    turned = special_ortho_group.rvs(2, random_state=1) * [1, 5]
    assert weights(lambda x: bowl(turned.T @ x))["Quadratic"] > 0.5
    assert weights(lambda x: bowl(turned.T @ x))["Separable"] < 0.01


@pytest.mark.slow
def test_constraints_have_models_of_their_own():
    def spring(x):
        """Arora's tension spring, whose least weight is 0.012665."""
        d, D, N = x
        stress = (4 * D**2 - d * D) / (12566 * (D * d**3 - d**4)) + 1 / (5108 * d**2) - 1
        limits = [1 - D**3 * N / (71785 * d**4), stress, 1 - 140.45 * d / (D**2 * N), (d + D) / 1.5 - 1]
        return mj.Outcome((N + 2) * D * d**2, constraints=limits)

    results = [run(spring, [(0.05, 0.2), (0.25, 1.3), (2, 15)], 200, seed=seed) for seed in range(3)]
    assert all(result.success and max(spring(result.x).constraints) <= 0 for result in results)
    assert np.median([result.fun for result in results]) < 0.0132


@pytest.mark.slow
def test_a_mixed_space():
    space = {"rate": mj.Box(1e-5, 1, log=True), "n": mj.Box(0, 50, integer=True), "kind": mj.Choice(list("abcde"))}

    def fun(x):
        return (
            (np.log10(x["rate"]) + 3) ** 2
            + 0.01 * (x["n"] - 17) ** 2
            + {"a": 1, "b": 3, "c": 2, "d": 0, "e": 4}[x["kind"]]
        )

    for seed in range(3):
        x = run(fun, space, 80, seed=seed).x
        assert (x["n"], x["kind"]) == (17, "d")
        assert x["rate"] == pytest.approx(1e-3, rel=0.1)


@pytest.mark.slow
def test_under_noise_the_answer_is_measured_afresh():
    results = [run(lambda x, rng: bowl(x) + rng.normal(), BOUNDS, 150, noisy=True, seed=seed) for seed in range(16)]
    errors = [bowl(result.x) for result in results]
    # The noise has a deviation of 1. A far point that the models misjudge would have an error of tens.
    assert np.median(errors) < 0.25 and max(errors) < 3
    # The luckiest of 150 samples would be near -2.5.
    assert abs(np.mean([result.fun - bowl(result.x) for result in results])) < 1


@pytest.mark.slow
@pytest.mark.parametrize(
    "inner",
    [None, mj.DE(), mj.GA(), mj.Hopping(), mj.Islands(mj.CMAES(), 2), mj.Memetic(mj.DE(), [mj.memes.Coordinate()])],
    ids=lambda inner: type(inner).__name__,
)
def test_it_wraps_any_algorithm_under_step_in_batches(inner):
    models = [mj.surrogates.Quadratic(), mj.surrogates.RadialBasis()]
    algorithm = mj.SurrogateAssisted(inner, models, batch_size=5)
    problem = mj.Problem(lambda x: jnp.sum(jnp.cosh(x - 1) - 1), BOUNDS * 2)
    start = mj.init(algorithm, problem, jax.random.key(0))
    state, history = mj.run(algorithm, problem, start, 40)
    np.testing.assert_array_equal(history.evaluations, 5 * np.arange(1, 41))
    assert state.best.value < 1e-2
    chex.assert_tree_all_finite(state)
    chex.assert_trees_all_equal_shapes_and_dtypes(start, state)


def test_a_jax_objective_or_a_large_budget_does_not_pay_for_models():

    task = mj.Problem(None, BOUNDS).task
    assert not isinstance(mj.presets.default(mj.presets.Situation(task, 100)), mj.SurrogateAssisted)
    assert not isinstance(mj.presets.default(mj.presets.Situation(task, 10**5, True, 1)), mj.SurrogateAssisted)
    assert not isinstance(mj.presets.default(mj.presets.Situation(task, 10**5, True, 8)), mj.SurrogateAssisted)
