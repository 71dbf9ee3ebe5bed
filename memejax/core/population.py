"""Points with their scores."""

import jax
import jax.numpy as jnp
from jax import Array

from memejax.core.outcome import Score
from memejax.core.pytree import Struct, learned, rows, select, take
from memejax.spaces.domain import Domain


class Population(Struct):
    """Points and their scores, row by row. A row with the worst score is empty.

    Attributes:
        points: [rows, variables], in coordinates.
        score: [rows].

    Example:
        >>> import memejax as mj
        >>> import jax.numpy as jnp
        >>> population = mj.Population(jnp.array([[0.0, 0.5], [1.0, 0.25]]), mj.Score(jnp.array([7.0, 3.0])))
        >>> population.best().points.tolist()
        [1.0, 0.25]
    """

    points: Array = learned("points", "point")
    score: Score = learned("score")

    def best(self, domain: Domain | None = None) -> "Population":
        """The best row. Given the domain, a tie goes to the simpler point."""
        return take(self, self.score.argbest(None if domain is None else domain.complexity(self.points)))

    def or_better(self, domain: Domain, other: "Population") -> "Population":
        """Each row, or the other's where that is better, or as good and simpler."""
        return select(other.score.beats(self.score, domain.is_simpler(other.points, self.points)), other, self)

    def only(self, mask: Array) -> "Population":
        """The same, with the rows outside `mask` emptied."""
        empty = Score.unheard(self.score.value.shape, self.score.violation is not None)
        return Population(self.points, select(mask, self.score, empty))

    def spread(self) -> Array:
        """The root mean square of the coordinates' standard deviations."""
        return jnp.sqrt(self.points.var(axis=0).mean())


def admit(
    population: Population, newcomers: Population, slots: Array | None = None, domain: Domain | None = None
) -> Population:
    """`population` with newcomers in the given rows, or in the worst ones, wherever they are better.

    Given the domain, a simpler newcomer also wins a tie.
    """
    size = rows(population)
    if slots is None:
        newcomers = take(newcomers, newcomers.score.order()[:size])
        slots = population.score.order()[::-1][: rows(newcomers)]
    holders = take(population, slots)
    wins = newcomers.score.beats(
        holders.score, None if domain is None else domain.is_simpler(newcomers.points, holders.points)
    )
    # Of several newcomers for one row only the best is written, so that a point keeps its own score.
    ranks = newcomers.score.ranks()
    wins &= ranks == take(jnp.full(size, len(ranks), jnp.int32).at[slots].min(ranks), slots)
    places = jnp.where(wins, slots, size)
    return jax.tree.map(lambda old, new: old.at[places].set(new, mode="drop"), population, newcomers)
