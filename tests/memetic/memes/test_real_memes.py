"""What every meme of real variables must do. `Search` checks the protocol itself at each tick."""

import functools

import numpy as np
import pytest

import memejax as mj
from memejax import memes

# Four free reals, an integer and a fixed real.
START = np.array([3.0, -2.0, 4.0, 2.5, 1.0, 2.0])
CENTRE = np.array([1.0, 0.5, -1.5, 0.25])
MIXING = np.eye(4) + 0.3 * np.random.default_rng(0).normal(size=(4, 4))
CASES = {
    "Adam": (memes.Adam(), True),
    "BFGS": (memes.BFGS(), True),
    "LBFGS": (memes.LBFGS(), True),
    "LevenbergMarquardt": (memes.LevenbergMarquardt(), True),
    "LevenbergMarquardt on differences": (memes.LevenbergMarquardt(), False),
    "QuasiNewton": (memes.QuasiNewton(), False),
    "Coordinate": (memes.Coordinate(probes=5), False),
    "NelderMead": (memes.NelderMead(), False),
    "SolisWets": (memes.SolisWets(), False),
}


def box(low=-5.0, high=5.0):
    lower = [*np.broadcast_to(low, 4), -3, 2]
    upper = [*np.broadcast_to(high, 4), 3, 2]
    return mj.Box(lower, upper, integer=np.arange(6) == 4)


def bowl(x):
    return MIXING @ (x[:4] - CENTRE)


@pytest.fixture(params=CASES)
def start(request, search):
    meme, offered = CASES[request.param]
    return functools.partial(search, meme, space=box(), start=START, offered=offered)


@pytest.mark.slow
@pytest.mark.parametrize("scale", [1, 1e-9, 1e12])
def test_converges_whatever_the_units(start, scale):
    run = start(lambda x: scale * bowl(x)).run(3000)
    assert run.done
    np.testing.assert_allclose(run.x[:4], CENTRE, atol=1e-3)


def test_moves_only_free_reals(start):
    run = start(lambda x: bowl(x) + x[4] + x[5]).run(150)
    assert (np.array(run.seen)[:, 4:] == START[4:]).all()
    assert run.value < 0.1 * run.values[0]


@pytest.mark.slow
def test_reaches_full_precision_in_float64(start, x64):
    assert start(bowl).run(3000, target=1e-22).value <= 1e-22


def test_steps_grow_from_a_tiny_radius_and_shrink_from_a_huge_one(start, x64):
    tiny, usual, huge = (
        start(lambda x: x[:4] - CENTRE, radius=radius).run(2000, 1e-4).evaluations_to(1e-4) for radius in (1e-8, 0.1, 1)
    )
    assert max(tiny, huge) <= 2 * usual + 100 < np.inf


@pytest.mark.parametrize("low", [[2, 2, 2, 2], [2, -5, 2, -5]], ids=["corner", "edge"])
def test_reaches_an_optimum_on_the_bounds(start, low):
    run = start(lambda x: x[:4] - CENTRE, space=box(low), start=np.abs(START)).run(3000)
    assert run.done
    np.testing.assert_allclose(run.x[:4], np.maximum(CENTRE, low), atol=5e-3)


def test_leaves_a_corner(start):
    assert start(bowl, start=[5, -5, 5, 5, 1, 2]).run(3000, 1e-4).value <= 1e-4


@pytest.mark.parametrize("level", [0, 3, np.nan, np.inf])
def test_ends_where_nothing_changes(start, level):
    assert start(lambda x: level + 0 * x[:4]).run(300).done


def test_ends_when_every_real_is_fixed(start):
    run = start(bowl, space=box(START[:4], START[:4])).run(300)
    assert run.done
    assert (np.array(run.seen) == START).all()


@pytest.mark.slow
@pytest.mark.parametrize("failure", [np.nan, 9e18])
def test_works_beside_failed_and_huge_values(start, failure):
    run = start(lambda x: bowl(x) + (failure if x[0].real < 0.5 else 0), radius=0.5)
    assert run.run(3000, 1e-4).value <= 1e-4


def test_survives_derivatives_that_are_not_numbers(start):
    assert start(bowl, derivative=lambda x: np.full((4, 6), np.nan)).run(3000).done


@pytest.mark.slow
def test_resuming_keeps_what_was_learned(start, x64):
    straight = start(bowl).run(3000, 1e-12)
    interrupted = start(bowl)
    for _ in range(100):
        interrupted.run(40, 1e-12).resume()
    assert interrupted.evaluations_to(1e-12) <= 2 * straight.evaluations_to(1e-12) < np.inf


def test_resumes_from_another_memes_point(start):
    run = start(lambda x: bowl(x) + x[4]).run(60)
    elsewhere = [1.5, 0, -1, 0.5, 0, 2]
    count = len(run.seen)
    assert run.resume(elsewhere).run(3000, 1e-4).value <= 1e-4
    assert (np.array(run.seen)[count:, 4] == 0).all()


def test_one_dimension(start):
    run = start(lambda x: np.sinh(x - 0.7), space=[(-2, 5)], start=[4]).run(1000)
    assert run.done
    np.testing.assert_allclose(run.x, 0.7, atol=1e-3)
