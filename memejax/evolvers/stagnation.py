"""Tests for a search that has run its course. None depends on the scale of the objective."""

import jax.numpy as jnp
from jax import Array

from memejax.core.algorithm import Task
from memejax.core.outcome import Score
from memejax.core.pytree import Struct, select


def resolution() -> float:
    """The relative difference below which two values count as equal."""
    return max(4 * float(jnp.finfo(jnp.result_type(float)).eps), 1e-13)


def clearly_beats(score: Score, other: Score) -> Array:
    """Better by more than rounding could explain."""
    size = jnp.abs(score.value)
    if score.violation is not None:
        size = jnp.where(score.violation == other.violation, size, score.violation)
    return score.gain_over(other) > resolution() * size


def is_point(widths: Array, centre: Array) -> Array:
    """For each coordinate, whether a width around `centre` is too small to be worth searching."""
    eps = float(jnp.finfo(widths.dtype).eps)
    return widths <= jnp.maximum(2 * eps * jnp.abs(centre), max(eps**1.5, 1e-15))


class Stagnation(Struct):
    """Counts the generations since a score last set a record."""

    record: Score
    age: Array

    @classmethod
    def start(cls, task: Task) -> "Stagnation":
        return cls(task.unheard(), jnp.int32(0))

    def after(self, score: Score) -> "Stagnation":
        improved = clearly_beats(score, self.record)
        return Stagnation(select(improved, score, self.record), jnp.where(improved, 0, self.age + 1))
