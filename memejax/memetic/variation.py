"""Ways to vary the start of a local search, each with the density of what it makes."""

import jax.numpy as jnp
from jax import Array

from memejax.core import random
from memejax.spaces.domain import Domain
from memejax.spaces.variation import Mutation


class UniformCrossover:
    """Takes each variable from the parent or from a random mate. Its density is flat on the population's box."""

    def vary(self, key: Array, domain: Domain, parent: Array, step_size: Array, population: Array) -> Array:
        mate_key, gene_key = random.split(key)
        mate = population[random.integers(mate_key, (), len(population))]
        return domain.cross(gene_key, parent[None], mate[None])[0]

    def log_density(self, domain: Domain, child: Array, parent: Array, step_size: Array, population: Array) -> Array:
        values = domain.decode(child)
        low = domain.decode(population.min(axis=0))
        high = domain.decode(population.max(axis=0))
        inside = ((low <= values) & (values <= high)).all()
        return jnp.where(inside, jnp.zeros((), float), -jnp.inf)


GAUSSIAN = Mutation(random.normal, lambda steps: -0.5 * steps**2)
OPERATORS: dict[str, Mutation | UniformCrossover] = {
    "gaussian": GAUSSIAN,
    "cauchy": Mutation(random.cauchy, lambda steps: -jnp.log1p(steps**2)),
    "crossover": UniformCrossover(),
}
