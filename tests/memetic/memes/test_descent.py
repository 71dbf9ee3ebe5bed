"""The memes that use gradients, against plain implementations."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from memejax import memes
from memejax.memetic.memes.descent import Secant

SIZE = 5


def dense_bfgs(pairs, scaling_pair):
    step, change = scaling_pair
    inverse = np.eye(SIZE) * (step @ change) / (change @ change)
    for step, change in pairs:
        projection = np.eye(SIZE) - np.outer(step, change) / (step @ change)
        inverse = projection @ inverse @ projection.T + np.outer(step, step) / (step @ change)
    return inverse


@pytest.mark.parametrize("meme", [memes.BFGS(boldness=1.0), memes.LBFGS(memory=3)], ids=lambda meme: meme.name)
def test_directions_match_the_textbook_update(meme, x64):
    rng = np.random.default_rng(1)
    root = rng.normal(size=(SIZE, SIZE))
    hessian = root @ root.T + np.eye(SIZE)
    curvature = meme.init_curvature(jnp.zeros(SIZE))
    pairs = []
    unit = 1.0
    for usable in (True, True, False, True, True, True):
        step, gradient = rng.normal(size=(2, SIZE))
        rescale = rng.uniform(0.5, 2) if usable else 1.0
        unit /= rescale
        secant = Secant(
            step=step,
            change=hessian @ step / unit,
            rescale=np.float64(rescale),
            usable=np.bool_(usable),
            first=np.bool_(not pairs),
        )
        curvature, direction = jax.jit(type(meme).precondition)(meme, curvature, secant, gradient / unit)
        pairs += [(step, hessian @ step)] if usable else []
        inverse = dense_bfgs(pairs, pairs[0]) if meme.name == "BFGS" else dense_bfgs(pairs[-3:], pairs[-1])
        np.testing.assert_allclose(direction, inverse @ gradient, rtol=1e-9)


def test_adam_at_a_steady_rate_is_optax_adam(search, exact_derivative, x64):
    def fun(x):
        return np.sum(np.array([1e-3, 1, 50]) * (x - 0.4) ** 4)

    x = np.array([0.1, 0.9, 0.6])
    run = search(memes.Adam(b1=0.8, b2=0.95, growth=1.0, patience=1000), fun, [(0, 1)] * 3, x, radius=0.01).run(25)
    adam = optax.adam(0.01, b1=0.8, b2=0.95, eps=0)
    state = adam.init(x)
    assert len(run.seen) == 25
    for seen in run.seen:
        np.testing.assert_allclose(seen, x, rtol=1e-6)
        update, state = adam.update(exact_derivative(fun, x), state)
        x = x + np.asarray(update)


def test_adam_converges_on_kinks(search, x64):
    run = search(
        memes.Adam(),
        lambda x: np.abs(x - 0.4).sum(),
        [(0, 1)] * 3,
        [0.1, 0.9, 0.6],
        derivative=lambda x: np.sign(x - 0.4),
    )
    assert run.run(3000).done
    assert run.value < 1e-8
