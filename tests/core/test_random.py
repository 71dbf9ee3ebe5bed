import jax
import numpy as np
import pytest
from scipy import stats

from memejax import random

KEY = jax.random.key(0)


@pytest.mark.parametrize(
    ("draw", "law"), [(random.uniform, stats.uniform), (random.normal, stats.norm), (random.cauchy, stats.cauchy)]
)
def test_draws_follow_their_law(draw, law):
    assert stats.kstest(np.asarray(draw(KEY, (200_000,)), float), law.cdf).pvalue > 1e-3


def test_integers_are_uniform_and_in_range():
    counts = np.bincount(random.integers(KEY, (70_000,), 7))
    assert len(counts) == 7
    assert stats.chisquare(counts).pvalue > 1e-3


@pytest.mark.parametrize(
    "keys", [random.split(KEY, 64), jax.vmap(jax.random.key)(np.arange(64))], ids=["split", "seeds"]
)
def test_streams_are_uncorrelated_across_keys_and_along_themselves(keys):
    draws = np.asarray(jax.vmap(lambda key: random.uniform(key, (4096,)))(keys))
    between = np.corrcoef(draws)[np.triu_indices(64, 1)] * 64
    assert stats.kstest(between, "norm").pvalue > 1e-3
    cells = (draws[:, ::2] * 16).astype(int) * 16 + (draws[:, 1::2] * 16).astype(int)
    assert stats.chisquare(np.bincount(cells.ravel())).pvalue > 1e-3


def test_split_keys_suit_jax_random():
    first, second = random.split(KEY)
    assert jax.random.normal(first) != jax.random.normal(second)
