"""Which memes apply, and which settings they refuse."""

import jax
import numpy as np
import pytest

import memejax as mj
from memejax import memes

DIRECT = {"Coordinate", "NelderMead", "SolisWets"}


@pytest.mark.parametrize(
    ("space", "offers", "expected"),
    [
        (mj.Box(0, 1, shape=32), {"gradients": True}, {"BFGS", "Adam", *DIRECT}),
        (mj.Box(0, 1, shape=33), {"gradients": True}, {"LBFGS", "Adam", *DIRECT}),
        (mj.Box(0, 1, shape=3), {"residuals": 5}, {"LevenbergMarquardt", "QuasiNewton", *DIRECT}),
        (mj.Box(0, 1, shape=1000), {"residuals": 5}, {"QuasiNewton", "Coordinate", "SolisWets"}),
        (mj.Bits(4), {"residuals": 5}, {"BitClimber"}),
        (mj.Box(0, 9, integer=True), {}, {"IntegerClimber"}),
        ({"a": mj.Choice(3), "b": mj.Box(2, 2)}, {}, {"BitClimber", "QuasiNewton", *DIRECT}),
    ],
)
def test_applicable(space, offers, expected):
    task = mj.Task(mj.Problem(None, space).domain, **offers)
    assert sorted(meme.name for meme in memes.applicable(task)) == sorted(expected)


@pytest.mark.parametrize(
    ("meme", "setting", "value"),
    [
        (memes.Adam, "b1", 1),
        (memes.Adam, "b2", -0.1),
        (memes.Adam, "growth", 0.5),
        (memes.Adam, "decay", 1),
        (memes.Adam, "patience", 0),
        (memes.BFGS, "boldness", 0),
        (memes.Coordinate, "probes", -1),
        (memes.Coordinate, "patience", np.nan),
        (memes.LBFGS, "memory", 1),
        (memes.LevenbergMarquardt, "batch", 0),
        (memes.QuasiNewton, "batch", 2.5),
        (memes.SolisWets, "growth", 0.9),
        (memes.SolisWets, "decay", 1),
    ],
)
def test_bad_settings_are_refused(meme, setting, value):
    with pytest.raises(ValueError, match=setting):
        meme(**{setting: value})


def test_numeric_settings_do_not_shape_the_compiled_code():
    usual = (memes.Adam(), memes.BFGS(), memes.Coordinate(), memes.SolisWets())
    other = (memes.Adam(0.5, 0.9, 1.2, 0.5, 3), memes.BFGS(9.0), memes.Coordinate(7, 2), memes.SolisWets(2.0, 0.5))
    assert jax.tree.structure(usual) == jax.tree.structure(other)
