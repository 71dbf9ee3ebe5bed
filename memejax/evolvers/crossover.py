"""Crossovers of vectors. Each is `(key, domain, mothers, fathers) -> children`, with one child for each row."""

from collections.abc import Callable

import jax.numpy as jnp
from jax import Array

from memejax.core import random
from memejax.spaces.domain import Domain
from memejax.spaces.variation import between

type Crossover = Callable[[Array, Domain, Array, Array], Array]

# The share of children that `uniform_or_line` puts on a line, and their standard deviation in parents' distances.
_LINE_SHARE = 0.2
_LINE_SPREAD = 3


def uniform(key: Array, domain: Domain, mothers: Array, fathers: Array) -> Array:
    """Each gene from either parent, with equal chances."""
    return jnp.where(random.bits(key, mothers.shape) & 1, fathers, mothers)


def one_point(key: Array, domain: Domain, mothers: Array, fathers: Array) -> Array:
    """The mother's genes up to a random cut, and the father's after it."""
    cut = 1 + random.integers(key, (len(mothers), 1), domain.size - 1)
    return jnp.where(jnp.arange(domain.size)[None] < cut, mothers, fathers)


def two_point(key: Array, domain: Domain, mothers: Array, fathers: Array) -> Array:
    """The father's genes between two different cuts of the genome, seen as a ring."""
    start_key, length_key = random.split(key)
    start = random.integers(start_key, (len(mothers), 1), domain.size)
    length = 1 + random.integers(length_key, (len(mothers), 1), domain.size - 1)
    offset = jnp.arange(domain.size)[None] - start
    offset_on_ring = jnp.where(offset < 0, offset + domain.size, offset)
    return jnp.where(offset_on_ring < length, fathers, mothers)


def blend(key: Array, domain: Domain, mothers: Array, fathers: Array) -> Array:
    """BLX-0.5 (Eshelman and Schaffer, 1993): uniform on the parents' interval, widened by half on either side."""
    return between(domain, mothers, fathers, 2 * random.uniform(key, mothers.shape) - 0.5)


def simulated_binary(key: Array, domain: Domain, mothers: Array, fathers: Array) -> Array:
    """SBX (Deb and Agrawal, 1995) with index 3: each gene near one parent's, in proportion to their distance."""
    words = random.bits(key, mothers.shape)
    chance = random.to_unit(words)
    spread = jnp.sqrt(jnp.sqrt(jnp.where(chance < 0.5, 2 * chance, 0.5 / (1 - chance))))
    return between(domain, mothers, fathers, (1 + jnp.where(words & 1, spread, -spread)) / 2)


def uniform_or_line(key: Array, domain: Domain, mothers: Array, fathers: Array) -> Array:
    """Uniform, but the real genes of one child in five lie on the line through its parents, at a normal distance.

    Uniform crossover solves separable problems, and lines follow the valleys that it cannot.
    """
    uniform_key, chance_key, line_key = random.split(key, 3)
    children = uniform(uniform_key, domain, mothers, fathers)
    if not domain.has_smooth:
        return children
    on_line = (random.uniform(chance_key, (len(mothers), 1)) < _LINE_SHARE) & domain.smooth[None]
    line = mothers + _LINE_SPREAD * random.normal(line_key, (len(mothers), 1)) * (fathers - mothers)
    return jnp.where(on_line, domain.clip(line), children)


CROSSOVERS: dict[str, Crossover] = {
    "uniform_or_line": uniform_or_line,
    "uniform": uniform,
    "one_point": one_point,
    "two_point": two_point,
    "blend": blend,
    "sbx": simulated_binary,
}
