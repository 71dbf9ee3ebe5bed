"""The parts of mutation and crossover that depend on the kind of each variable."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from memejax.core import random
from memejax.spaces.domain import Domain


def make_discrete(key: Array, domain: Domain, points: Array, moved: Array) -> Array:
    """`moved`, with every free discrete gene at another value than in `points`.

    A bit flips, and a choice takes any other option. An integer whose move was too short takes one step that way, or
    the other way from a bound.
    """
    if not domain.has_discrete:
        return moved
    low = domain.low_value[None]
    high = domain.high_value[None]
    old = new = domain.decode(points)
    if domain.has_integer:
        upward = ((moved > points) | (old <= low)) & (old < high)
        new = domain.decode(moved)
        new = jnp.where(new == old, old + jnp.where(upward, 1, -1), new)
    if domain.has_unordered:
        other = low + jnp.floor(random.uniform(key, points.shape) * (high - low))
        new = jnp.where(domain.unordered[None], other + (other >= old), new)
    return jnp.where(domain.discrete[None], domain.encode(new), moved)


def between(domain: Domain, mothers: Array, fathers: Array, share: Array) -> Array:
    """Children at a `share` of the way from their mothers to their fathers."""
    children = domain.clip(mothers + share * (fathers - mothers))
    if domain.has_unordered:
        # Nothing lies between two choices.
        children = jnp.where(domain.unordered[None], jnp.where(share < 0.5, mothers, fathers), children)
    return children


class Mutation(NamedTuple):
    """Adds `width * noise` to each ordered variable, and redraws each bit or choice with a chance near `width`."""

    noise: Callable[[Array, random.Shape], Array]
    log_shape: Callable[[Array], Array]

    def vary(self, key: Array, domain: Domain, parent: Array, width: Array, population: Array) -> Array:
        noise_key, chance_key, sample_key = random.split(key, 3)
        child = parent + _widths(domain, width) * self.noise(noise_key, parent.shape)
        child = domain.reflect(child)
        child = domain.vary_structures(noise_key, child[None], parent[None])[0]
        if not domain.has_unordered:
            return child
        redrawn = random.uniform(chance_key, parent.shape) < _chance(domain, width)
        return jnp.where(domain.unordered, jnp.where(redrawn, domain.sample(sample_key, 1)[0], parent), child)

    def log_density(self, domain: Domain, child: Array, parent: Array, width: Array, population: Array) -> Array:
        """The logarithm of the child's density over that of the likeliest child. Reflection is left out."""
        terms = self.log_shape((child - parent) / _widths(domain, width))
        if domain.has_unordered:
            chance = _chance(domain, width)
            each = chance / (domain.high_value - domain.low_value + 1)
            changed = domain.decode(child) != domain.decode(parent)
            terms = jnp.where(domain.unordered, jnp.where(changed, jnp.log(each / (1 - chance + each)), 0), terms)
        return terms.sum()


def _widths(domain: Domain, width: Array) -> Array:
    """An integer's steps are wide enough to change it now and then."""
    return jnp.maximum(width, 0.3 * domain.cells) if domain.has_integer else width


def _chance(domain: Domain, width: Array) -> Array:
    return jnp.minimum(jnp.maximum(width, 2 / domain.size), 1)
