"""The points that were paid for, in arrays of fixed size."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from memejax.core.outcome import Score
from memejax.core.population import Population
from memejax.core.pytree import Struct, learned, rows, take
from memejax.core.task import Task
from memejax.spaces.domain import Domain

_LEAST_ASKED = 128


def fingerprints(domain: Domain, points: Array) -> Array:
    """A word for each point, which two points share if they stand for the same values."""
    values = domain.decode(points)
    words = lax.bitcast_convert_type(jnp.where(values == 0, 0, values), np.uint32).reshape(len(points), -1)
    factors = np.random.default_rng(0).integers(2**31, size=(1, words.shape[1]), dtype=np.uint32) * 2 + 1
    return ((words ^ (words >> 15)) * factors).sum(axis=1, dtype=np.uint32)


class Archive(Struct):
    """Evaluated points, and the latest ones that were asked for, whose results may not be back.

    Attributes:
        outputs: Each point's value, then its constraints. They count only where `complete`.
        stamps: Each row's place in the order of arrival, from 1. 0 is an empty row.
        count: How many points have arrived; `asked_count` likewise.
    """

    population: Population = learned("population")
    outputs: Array = learned("outputs")
    complete: Array = learned("complete")
    prints: Array = learned("prints")
    stamps: Array = learned("stamps")
    count: Array = learned("count")
    asked: Array
    asked_prints: Array
    asked_count: Array

    @classmethod
    def empty(cls, task: Task, size: int, batch: int) -> "Archive":
        def points(count: int) -> tuple[Array, Array]:
            return jnp.zeros((count, task.domain.size)), jnp.zeros(count, jnp.uint32)

        (held, prints), zero = points(size), jnp.int32(0)
        outputs, complete, stamps = jnp.zeros((size, 1 + task.constraints)), prints > 0, prints.astype(jnp.int32)
        population = Population(held, task.unheard(size))
        return cls(population, outputs, complete, prints, stamps, zero, *points(max(_LEAST_ASKED, batch)), zero)

    def with_results(self, domain: Domain, points: Array, score: Score, heard: Array, outputs: Array) -> "Archive":
        """Enter the `heard` rows. When it is full they replace the worst of the older half."""
        size, order = len(self.stamps), jnp.cumsum(heard, dtype=jnp.int32) - 1
        old = self.stamps <= self.count - size // 2
        held = self.population.score
        # Squashed, so that an empty row goes before one that broke a constraint, and that before any value.
        badness = jnp.where(held.feasible, jnp.arcsinh(held.value).clip(max=1e3), 2e3)
        badness = jnp.where(self.stamps == 0, jnp.inf, jnp.where(old, badness, -jnp.inf))
        free = lax.top_k(badness.astype(jnp.float32), min(len(heard), size))[1]
        places = jnp.where(heard & (order < size), take(free, jnp.clip(order, 0, len(free) - 1)), size)
        complete = ~score.failed & jnp.isfinite(outputs).all(axis=1)
        new = {"population": Population(points, score), "outputs": jnp.where(complete[:, None], outputs, 0)}
        new |= {"complete": complete, "prints": fingerprints(domain, points), "stamps": self.count + 1 + order}
        rows_now = {name: getattr(self, name) for name in new}
        written = jax.tree.map(lambda whole, part: whole.at[places].set(part, mode="drop"), rows_now, new)
        return self.replace(**written, count=self.count + order[-1] + 1)

    def with_requests(self, domain: Domain, points: Array) -> "Archive":
        places = (self.asked_count + jnp.arange(len(points), dtype=jnp.int32)) % len(self.asked)
        return self.replace(
            asked=self.asked.at[places].set(points),
            asked_prints=self.asked_prints.at[places].set(fingerprints(domain, points)),
            asked_count=self.asked_count + rows(points),
        )

    @property
    def was_asked(self) -> Array:
        """Which rows of `asked` hold a point."""
        return jnp.arange(len(self.asked)) < self.asked_count

    def holds(self, prints: Array) -> Array:
        """Whether each of these fingerprints was evaluated or asked for."""
        known, used = jnp.append(self.prints, self.asked_prints), jnp.append(self.stamps > 0, self.was_asked)
        return ((prints[:, None] == known[None]) & used[None]).any(axis=1)
