"""Ways to vary the start of a local search, each with the density of what it makes."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from memejax.core import random
from memejax.core.domain import Domain


class Mutation(NamedTuple):
    """Adds `width * noise` to each ordered variable, and redraws each bit or choice with a chance near `width`."""

    noise: Callable[[Array, random.Shape], Array]
    log_shape: Callable[[Array], Array]

    def vary(self, key: Array, domain: Domain, parent: Array, width: Array, population: Array) -> Array:
        noise_key, chance_key, sample_key = random.split(key, 3)
        child = parent + _widths(domain, width) * self.noise(noise_key, parent.shape)
        # Reflected, since clipping would pile points up on the bounds.
        child = domain.clip(2 * domain.clip(child) - child)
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


class UniformCrossover:
    """Takes each variable from the parent or from a random mate. Its density is flat on the population's box."""

    def vary(self, key: Array, domain: Domain, parent: Array, width: Array, population: Array) -> Array:
        mate_key, gene_key = random.split(key)
        mate = population[random.integers(mate_key, (), len(population))]
        child = jnp.where(random.uniform(gene_key, parent.shape) < 0.5, parent, mate)
        return domain.vary_structures(gene_key, child[None], parent[None], mate[None], mutation_rate=0.0)[0]

    def log_density(self, domain: Domain, child: Array, parent: Array, width: Array, population: Array) -> Array:
        values, low, high = map(domain.decode, (child, population.min(axis=0), population.max(axis=0)))
        return jnp.where(((low <= values) & (values <= high)).all(), jnp.zeros((), float), -jnp.inf)


def _widths(domain: Domain, width: Array) -> Array:
    """An integer's steps are wide enough to change it now and then."""
    if not domain.has_integer:
        return width
    return jnp.where(domain.discrete & ~domain.log, jnp.maximum(width, 0.3 / domain.unit), width)


def _chance(domain: Domain, width: Array) -> Array:
    return jnp.minimum(jnp.maximum(width, 2 / domain.size), 1)


GAUSSIAN = Mutation(random.normal, lambda steps: -0.5 * steps**2)
OPERATORS: dict[str, Mutation | UniformCrossover] = {
    "gaussian": GAUSSIAN,
    "cauchy": Mutation(random.cauchy, lambda steps: -jnp.log1p(steps**2)),
    "crossover": UniformCrossover(),
}
