"""Tests for a search that has run its course. None depends on the scale of the objective."""

import jax.numpy as jnp
from jax import Array

from memejax.core.outcome import Score
from memejax.core.pytree import Struct, learned, select
from memejax.core.task import Task
from memejax.spaces.domain import Domain

# How much farther a search looks, in coordinates, after each generation without one finite value.
BLIND_REACH = 0.05


def resolution() -> float:
    """The relative difference below which two values count as equal."""
    return max(4 * float(jnp.finfo(jnp.result_type(float)).eps), 1e-13)


def clearly_beats(score: Score, other: Score, share: float | Array | None = None) -> Array:
    """Better by more than a `share` of the score, or by default than rounding could explain."""
    share = resolution() if share is None else share
    return score.gain_over(other) > share * score.size_beside(other)


def is_point(widths: Array, centre: Array) -> Array:
    """For each coordinate, whether a width around `centre` is too small to be worth searching."""
    eps = float(jnp.finfo(widths.dtype).eps)
    return widths <= jnp.maximum(2 * eps * jnp.abs(centre), max(eps**1.5, 1e-15))


class Stagnation(Struct):
    """Counts the generations since a score last set a record."""

    record: Score = learned("record")
    age: Array = learned("age")

    @classmethod
    def start(cls, task: Task) -> "Stagnation":
        return cls(task.unheard(), jnp.int32(0))

    def after(self, score: Score, share: float | Array | None = None) -> "Stagnation":
        improved = clearly_beats(score, self.record, share)
        return Stagnation(select(improved, score, self.record), jnp.where(improved, 0, self.age + 1))

    def region(self, domain: Domain) -> Domain:
        """Where to draw random points: the home region, which widens toward the bounds until a value is finite."""
        reach = jnp.where(self.record.failed, BLIND_REACH * self.age, 0)
        lower = domain.clip(domain.home_lower - reach)
        upper = domain.clip(domain.home_upper + reach)
        return domain.replace(home_lower=lower, home_upper=upper)
