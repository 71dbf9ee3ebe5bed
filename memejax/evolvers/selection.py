"""Ways to choose parents. They see only scores, so they serve any kind of genome."""

import jax
import jax.numpy as jnp
from jax import Array

from memejax.core import random
from memejax.core.outcome import Score
from memejax.core.pytree import rows, take


def tournament(key: Array, score: Score, count: int, size: int) -> Array:
    """`count` rows, each the best of `size` that are drawn with replacement."""
    entrants = random.integers(key, (count, size), rows(score))
    return jax.vmap(lambda entrants: take(entrants, take(score, entrants).argbest()))(entrants)


def proportionate(key: Array, score: Score, count: int, baseline: Score) -> Array:
    """`count` rows, drawn in proportion to their gain over `baseline`. Failed rows have no share."""
    weights = jnp.where(score.failed, 0, score.gain_over(baseline))
    if score.violation is not None:
        # Gains in value and in violation have no common unit, so mixed populations are weighed by rank.
        by_rank = jnp.where(score.failed, 0, rows(score) - score.ranks())
        equally_violated = ((score.violation == baseline.violation) | score.failed).all()
        weights = jnp.where(equally_violated, weights, by_rank)
    return random.roulette(key, jnp.where(weights.max() > 0, weights, ~score.failed), (count,))


def worst_of(score: Score) -> Score:
    """The worst score that has not failed; a failed one only if all have."""
    violation = None if score.violation is None else jnp.where(score.failed, jnp.inf, -score.violation)
    negated = Score(jnp.where(score.failed, jnp.inf, -score.value), violation)
    return take(score, negated.argbest())
