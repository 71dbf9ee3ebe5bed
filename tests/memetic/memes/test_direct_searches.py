"""What is particular to `Coordinate`, `NelderMead` and `SolisWets`."""

import numpy as np
import pytest
import scipy.optimize

from memejax import memes

SIZE = 20
BOUNDS = [(-5.12, 5.12)] * SIZE
CENTRE, START = np.random.default_rng(5).uniform(-4, 4, (2, SIZE))


def rastrigin(x):
    return np.sum((x - CENTRE) ** 2 + 20 * np.sin(np.pi * (x - CENTRE)) ** 2)


def test_coordinate_solves_a_separable_quadratic_in_one_sweep(search):
    run = search(memes.Coordinate(probes=0), lambda x: np.logspace(0, 1, SIZE) @ (x - CENTRE) ** 2, BOUNDS, START)
    assert run.run(3 * SIZE + 1).value < 1e-6 * run.values[0]


def test_coordinate_solves_rastrigin_by_its_probes(search):
    assert search(memes.Coordinate(), rastrigin, BOUNDS, START).run(3000, 1e-6).value <= 1e-6
    assert search(memes.Coordinate(probes=0), rastrigin, BOUNDS, START).run(3000).value > 1


def test_coordinate_crosses_plateaus(search):
    assert search(memes.Coordinate(), lambda x: np.abs(x - CENTRE).max(), BOUNDS, START).run(3500, 1e-5).value <= 1e-5


@pytest.mark.parametrize("seed", range(3))
def test_nelder_mead_tries_the_points_that_scipy_does(search, seed, x64):
    start = np.random.default_rng(seed).uniform(-1, 1, 4)
    seen = []

    def rugged(x):
        return scipy.optimize.rosen(x) + 5 * np.sin(40 * x).sum()

    options = {"adaptive": True, "initial_simplex": start + np.eye(5, 4, -1), "maxfev": 200, "xatol": 0, "fatol": 0}
    scipy.optimize.minimize(lambda x: seen.append(x.copy()) or rugged(x), start, method="Nelder-Mead", options=options)
    run = search(memes.NelderMead(), rugged, [(-50, 50)] * 4, start, radius=0.01).run(200)
    # A shrink evaluates the same vertices in another order.
    np.testing.assert_allclose(np.sort(run.seen, axis=0), np.sort(seen, axis=0), atol=1e-9)


def test_solis_wets_mirrors_a_step_that_failed(search):
    run = search(memes.SolisWets(), lambda x: np.sum((x - START) ** 2), BOUNDS, START, radius=0.01).run(7)
    steps = np.array(run.seen[1:]) - START
    assert np.abs(steps).max(axis=1).min() > 0.01
    np.testing.assert_allclose(steps[::2], -steps[1::2], atol=1e-5)


def test_solis_wets_with_half_its_variables_on_bounds(search):
    centre = np.where(np.arange(SIZE) % 2, 6, CENTRE)
    run = search(memes.SolisWets(), lambda x: np.sum((x - centre) ** 2), BOUNDS, START).run(5000)
    np.testing.assert_allclose(run.x, np.minimum(centre, 5.12), atol=0.01)
