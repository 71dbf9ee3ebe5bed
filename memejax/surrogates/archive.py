"""The points that were evaluated, in arrays of fixed size."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from memejax.core.outcome import Score
from memejax.core.population import Population
from memejax.core.pytree import Struct, learned, rows, take
from memejax.core.task import Task
from memejax.spaces.domain import Domain

_MIN_ASKED_ROWS = 128
# Values are squashed to below the first, so that an infeasible row is evicted before any feasible one.
_MAX_FEASIBLE_BADNESS = 1e3
_INFEASIBLE_BADNESS = 2e3


def hashes_of(domain: Domain, points: Array) -> Array:
    """A 32-bit hash of each point, which two points share if they stand for the same values."""
    values = domain.decode(points)
    # Negative zero has other bits than zero.
    values = jnp.where(values == 0, 0, values)
    words = lax.bitcast_convert_type(values, np.uint32).reshape(len(points), -1)
    odd_factors = np.random.default_rng(0).integers(2**31, size=(1, words.shape[1]), dtype=np.uint32) * 2 + 1
    return ((words ^ (words >> 15)) * odd_factors).sum(axis=1, dtype=np.uint32)


class Archive(Struct):
    """Evaluated points, and the latest ones that were asked for, whose results may not be back.

    Attributes:
        outputs: Each point's value, then its constraints. They count only where `complete`.
        arrivals: Each row's place in the order of arrival, from 1. 0 marks an empty row.
        num_arrived: How many results have been entered, including those that have since been evicted.
        asked: A ring buffer of points, to which `num_asked` have been written.
    """

    population: Population = learned("population")
    outputs: Array = learned("outputs")
    complete: Array = learned("complete")
    hashes: Array = learned("prints")
    arrivals: Array = learned("stamps")
    num_arrived: Array = learned("count")
    asked: Array
    asked_hashes: Array
    num_asked: Array

    @classmethod
    def empty(cls, task: Task, size: int, batch_size: int) -> "Archive":
        asked_rows = max(_MIN_ASKED_ROWS, batch_size)
        zero = jnp.int32(0)
        return cls(
            population=Population(jnp.zeros((size, task.domain.size)), task.unheard(size)),
            outputs=jnp.zeros((size, 1 + task.constraints)),
            complete=jnp.zeros(size, bool),
            hashes=jnp.zeros(size, jnp.uint32),
            arrivals=jnp.zeros(size, jnp.int32),
            num_arrived=zero,
            asked=jnp.zeros((asked_rows, task.domain.size)),
            asked_hashes=jnp.zeros(asked_rows, jnp.uint32),
            num_asked=zero,
        )

    def _rows_to_overwrite(self, count: int) -> Array:
        """The empty rows first, and then the worst of the older half."""
        size = len(self.arrivals)
        is_old = self.arrivals <= self.num_arrived - size // 2
        score = self.population.score
        squashed = jnp.arcsinh(score.value).clip(max=_MAX_FEASIBLE_BADNESS)
        badness = jnp.where(score.feasible, squashed, _INFEASIBLE_BADNESS)
        badness = jnp.where(is_old, badness, -jnp.inf)
        badness = jnp.where(self.arrivals == 0, jnp.inf, badness)
        return lax.top_k(badness.astype(jnp.float32), min(count, size))[1]

    def with_results(self, domain: Domain, points: Array, score: Score, heard: Array, outputs: Array) -> "Archive":
        """Enter the `heard` rows. When the archive is full they replace the worst of its older half."""
        size = len(self.arrivals)
        order = jnp.cumsum(heard, dtype=jnp.int32) - 1
        free_rows = self._rows_to_overwrite(len(heard))
        targets = take(free_rows, jnp.clip(order, 0, len(free_rows) - 1))
        # A write past the end is dropped.
        targets = jnp.where(heard & (order < size), targets, size)

        def written[Tree](old: Tree, new: Tree) -> Tree:
            return jax.tree.map(lambda whole, part: whole.at[targets].set(part, mode="drop"), old, new)

        complete = ~score.failed & jnp.isfinite(outputs).all(axis=1)
        return self.replace(
            population=written(self.population, Population(points, score)),
            outputs=written(self.outputs, jnp.where(complete[:, None], outputs, 0)),
            complete=written(self.complete, complete),
            hashes=written(self.hashes, hashes_of(domain, points)),
            arrivals=written(self.arrivals, self.num_arrived + 1 + order),
            num_arrived=self.num_arrived + order[-1] + 1,
        )

    def with_requests(self, domain: Domain, points: Array) -> "Archive":
        targets = (self.num_asked + jnp.arange(len(points), dtype=jnp.int32)) % len(self.asked)
        return self.replace(
            asked=self.asked.at[targets].set(points),
            asked_hashes=self.asked_hashes.at[targets].set(hashes_of(domain, points)),
            num_asked=self.num_asked + rows(points),
        )

    @property
    def was_asked(self) -> Array:
        """Which rows of `asked` hold a point."""
        return jnp.arange(len(self.asked)) < self.num_asked

    def holds(self, hashes: Array) -> Array:
        """Whether the point with each of these hashes was evaluated or asked for."""
        known = jnp.append(self.hashes, self.asked_hashes)
        used = jnp.append(self.arrivals > 0, self.was_asked)
        return ((hashes[:, None] == known[None]) & used[None]).any(axis=1)
