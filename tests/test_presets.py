"""The rules that choose a default, and how the choice prints."""

import jax.numpy as jnp
import pytest

import memejax as mj

REALS = [(-1, 1)] * 3


def situation(space=REALS, fun=None, noisy=False, returns=0.0, **circumstances):
    return mj.presets.Situation(mj.Problem(fun, space, noisy=noisy, returns=returns).task, **circumstances)


CASES = {
    "surrogates": lambda: situation(in_python=True, max_evals=500),
    "wide_generations": lambda: situation(in_python=True, max_evals=10**5, workers=4),
    "averaging": lambda: situation(noisy=True),
    "programs": lambda: situation(mj.Programs(1)),
    "memetic_genetic": lambda: situation({"on": mj.Bits(3), "x": (0, 1)}),
    "cooperative": lambda: situation(mj.Box(0, 1, shape=500)),
    "constrained": lambda: situation(returns=mj.Outcome(0.0, constraints=[0.0])),
    "integers": lambda: situation(mj.Box(0, 9, integer=True, shape=3)),
    "basin_hopping": lambda: situation(fun=jnp.sum),
    "derivative_free": lambda: situation(in_python=True, max_evals=501),
}


@pytest.mark.parametrize("name", CASES)
def test_each_situation_gets_its_recipe_which_prints_as_the_call_that_builds_it(name):
    own = CASES[name]()
    algorithm = mj.presets.default(own)
    assert repr(algorithm) == repr(getattr(mj.presets, name)(own))
    rebuilt = eval(repr(algorithm), vars(mj) | vars(mj.memes) | vars(mj.selectors) | vars(mj.surrogates))
    assert mj.storage.codec.encode(rebuilt) == mj.storage.codec.encode(algorithm)
    assert max(map(len, repr(algorithm).splitlines())) <= 120
