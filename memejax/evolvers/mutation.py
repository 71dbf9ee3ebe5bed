"""Mutations of vectors. Each is `(key, domain, points, widths) -> points`, and moves every gene as if it were real.

`make_discrete` then turns the moves of integers, bits and choices into changes of value.
"""

from collections.abc import Callable

import jax.numpy as jnp
from jax import Array

from memejax.core import random
from memejax.core.domain import Domain

Mutation = Callable[[Array, Domain, Array, Array], Array]


def gaussian(key: Array, domain: Domain, points: Array, widths: Array) -> Array:
    """Normal steps, with the widths as standard deviations."""
    return points + widths * random.normal(key, points.shape)


def cauchy(key: Array, domain: Domain, points: Array, widths: Array) -> Array:
    """Cauchy steps, half of them longer than the width."""
    return points + widths * random.cauchy(key, points.shape)


def reset(key: Array, domain: Domain, points: Array, widths: Array) -> Array:
    """New values, uniform in the home region. The widths are not used."""
    return domain.sample(key, len(points))


MUTATIONS: dict[str, Mutation] = {"gaussian": gaussian, "cauchy": cauchy, "reset": reset}


def make_discrete(key: Array, domain: Domain, points: Array, moved: Array) -> Array:
    """`moved`, with every free discrete gene at another value than in `points`.

    A bit flips, and a choice takes any other option. An integer whose move was too short takes one step that way, or
    the other way from a bound.
    """
    if not domain.has_discrete:
        return moved
    low, high = domain.low_value[None], domain.high_value[None]
    old = new = domain.decode(points)
    if domain.has_integer:
        upward = ((moved > points) | (old <= low)) & (old < high)
        new = domain.decode(moved)
        new = jnp.where(new == old, old + jnp.where(upward, 1, -1), new)
    if domain.has_unordered:
        other = low + jnp.floor(random.uniform(key, points.shape) * (high - low))
        new = jnp.where(domain.unordered[None], other + (other >= old), new)
    return jnp.where(domain.discrete[None], domain.encode(new), moved)
