"""Mutations of vectors. Each is `(key, domain, points, widths) -> points`, and moves every gene as if it were real.

`spaces.variation.make_discrete` then turns the moves of integers, bits and choices into changes of value.
"""

from collections.abc import Callable

from jax import Array

from memejax.core import random
from memejax.spaces.domain import Domain

type Mutation = Callable[[Array, Domain, Array, Array], Array]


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
