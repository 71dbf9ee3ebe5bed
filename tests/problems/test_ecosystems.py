import jax
import numpy as np
import pytest

import memejax as mj


@pytest.mark.parametrize(
    ("name", "optimum"), [("rastrigin", 0), ("schwefel", 420.9687), ("griewank", 0), ("ackley", 0)]
)
def test_a_coded_function_is_near_zero_at_its_published_optimum(name, optimum):
    bed = mj.problems.coded_function(name)
    (_, size, bound) = mj.problems.ecosystems.CODED_FUNCTIONS[name]
    bits = np.tile(list(map(int, f"{round((optimum / bound + 1) / 2 * 65535):016b}")), size)
    assert abs(bed.loss(bits)) < 0.01 < bed.loss(np.roll(bits, 1))


@pytest.mark.slow
def test_species_beat_the_same_ga_on_the_whole_string():
    bed = mj.problems.coded_function("rastrigin")
    ours, theirs = (mj.minimize(bed.loss, bed.space, algorithm=each, max_evals=60_000).fun for each in bed[2:])
    assert ours < theirs / 5


def test_the_cascade_is_the_network_that_it_says():
    rng = np.random.default_rng(0)
    (points, classes) = mj.problems.spiral_points()
    x = {"units": rng.normal(size=(3, 5)), "output": rng.normal(size=6), "alive": np.array([1, 0, 1])}
    signals = np.column_stack([np.ones(194), points / 2])
    for weights, alive in zip(x["units"], x["alive"], strict=True):
        signals = np.column_stack([signals, alive * np.tanh(signals @ weights[: signals.shape[1]])])
    np.testing.assert_allclose(mj.problems.cascade(x, points), signals @ x["output"], atol=1e-4)
    entropy = np.logaddexp(0, -classes * (signals @ x["output"])).sum()
    assert mj.problems.two_spirals(3).loss(x) == pytest.approx(entropy + (x["output"][4] - 0.2) ** 2, rel=1e-4)
    np.testing.assert_allclose(points[[0, 8, 97]], [[0, 6.5], [6, 0], [0, -6.5]], atol=1e-9)


def test_the_forager_does_better_with_rules_that_turn_toward_the_food():
    loss = jax.jit(mj.problems.forager().loss)
    bearings = np.linspace(-0.5, 0.5, 12)
    toward, away = (np.outer(bearings, [1, 0, 0, turn]) for turn in (2, -2))
    assert loss({"first": toward[:6], "second": toward[6:]}) < loss({"first": away[:6], "second": away[6:]}) / 2
