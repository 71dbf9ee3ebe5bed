"""The fast orders and normal numbers that the evolvers stand on, against NumPy and SciPy."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special

import memejax as mj


@pytest.mark.parametrize(
    ("size", "constrained", "double"),
    [
        *((size, False, False) for size in (1, 32, 33, 2**16, 2**16 + 1)),
        (32, True, True),
        (500, True, False),
        (500, False, True),
    ],
)
def test_order_is_a_stable_sort(size, constrained, double):
    rng = np.random.default_rng(size)
    dtype = np.float64 if double else np.float32
    close = 1 + np.finfo(dtype).eps * rng.integers(0, 2**17, size)
    edges = np.repeat([0.0, -0.0, np.finfo(dtype).max, -np.finfo(dtype).max], size // 8 + 1)
    values = rng.choice(np.concatenate([rng.normal(size=size), close, -close, edges]), size).astype(dtype)
    violations = rng.choice([0, 0, 0.5, 2], size).astype(dtype) if constrained else None
    with jax.enable_x64(double):
        order, ranks = jax.jit(lambda score: (score.order(), score.ranks()))(mj.Score(values, violations))
    expected = np.lexsort((values, violations) if constrained else (values,))
    np.testing.assert_array_equal(order, expected)
    np.testing.assert_array_equal(ranks, np.argsort(expected))


def test_normal_numbers_are_the_quantiles_of_every_word():
    numbers = np.arange(2**23, dtype=np.uint32)
    ratio = np.asarray(mj.random.to_normal(jnp.asarray(numbers << 9))) / special.ndtri((numbers + 0.5) / 2**23)
    assert np.abs(ratio - 1).max() < 2e-5
