"""The climbers, checked by enumerating the neighbours of where they end."""

import functools

import numpy as np
import pytest

import memejax as mj
from memejax import memes

# Flat values: 0-5 bits, 6 a choice, 7 a choice of one, 8-10 integers (the last is fixed), 11 a log-integer, 12 a real.
SPACE = {
    "a": mj.Bits(6),
    "b": mj.Choice(5),
    "c": mj.Choice(1),
    "d": mj.Box([-1000, 0, 4], [1000, 3, 4], integer=True),
    "e": mj.Box(1, 10**5, integer=True, log=True),
    "f": mj.Box(0, 1),
}
START = np.array([0, 1, 0, 1, 1, 0, 2, 0, -900, 0, 4, 3, 0.5])
GOAL = np.array([1, 0, 0, 0, 1, 1, 0, 0, 777, 3, 4, 54321, 0.1])
OWN = {"BitClimber": np.arange(13) < 8, "IntegerClimber": (np.arange(13) >= 8) & (np.arange(13) < 12)}


def distance(x):
    return np.log1p(np.abs(x - GOAL)).sum()


@pytest.fixture(params=[memes.BitClimber(), memes.IntegerClimber()], ids=lambda meme: meme.name)
def climb(request, search):
    return functools.partial(search, request.param, space=SPACE, start=START)


@pytest.mark.parametrize("radius", [1e-8, 1])
@pytest.mark.parametrize("scale", [1e-18, 1e30])
def test_solves_its_own_variables_and_leaves_the_others(climb, radius, scale):
    run = climb(lambda x: scale * distance(x), radius=radius).run(250)
    own = OWN[run.meme.name]
    assert run.done
    np.testing.assert_array_equal(run.x, np.where(own, GOAL, START))
    assert (np.array(run.seen)[:, ~own] == START[~own]).all()


def test_ends_where_no_neighbour_is_better(climb, x64):
    for seed in range(5):
        waves = np.random.default_rng(seed).normal(size=(8, 13))
        run = climb(lambda x, waves=waves: np.sin(waves @ x).sum()).run(1000)
        domain = run.task.domain
        unordered = run.meme.name == "BitClimber"
        assert run.done
        for index in np.flatnonzero(OWN[run.meme.name]):
            for change in range(-4, 5) if unordered else (-1, 1):
                neighbour = np.clip(run.x + change * np.eye(13)[index], domain.low_value, domain.high_value)
                assert run.fun(neighbour) >= run.value


@pytest.mark.parametrize("level", [3.0, np.nan])
def test_ends_where_nothing_changes(climb, level):
    assert climb(lambda x: level).run(100).done


def test_gets_there_when_interrupted_and_moved(climb):
    run = climb(distance).run(4).resume(np.where(np.arange(13) % 2, START, GOAL))
    for _ in range(60):
        run.run(6).resume()
    own = OWN[run.meme.name]
    np.testing.assert_array_equal(run.x[own], GOAL[own])


def test_a_sweep_tries_each_other_option_once(search):
    run = search(memes.BitClimber(), lambda x: 0.0, SPACE, START).run()
    assert len(run.seen) == len(np.unique(run.seen, axis=0)) == 1 + 6 + 4


@pytest.mark.parametrize(
    ("meme", "space", "best"),
    [(memes.BitClimber(), mj.Choice(9), 6), (memes.IntegerClimber(), mj.Box(0, 8, integer=True), 6)],
)
def test_one_variable(search, meme, space, best):
    run = search(meme, lambda x: abs(x[0] - best), space, [0]).run(30)
    assert run.done
    assert run.x[0] == best
