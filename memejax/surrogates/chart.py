"""The inputs of the models: coordinates in which the region being searched is a unit ball."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from memejax.core.pytree import Struct, learned
from memejax.core.task import Task
from memejax.evolvers.covariance import Covariance

MOST_CORRELATED = 64
_MOST_OPTIONS = 32
_FARTHEST = 1e3
_FIRST_WIDTH = 0.25


def _choices(task: Task) -> tuple[np.ndarray, np.ndarray]:
    """The variable and the option of each indicator that stands in for a `Choice`."""
    return (np.empty(0, int), np.empty(0, int)) if task.layout is None else task.layout.indicators(_MOST_OPTIONS)


def feature_count(task: Task) -> int:
    return task.domain.size + len(_choices(task)[0])


def ordered(task: Task) -> Array:
    """Which variables the models see as numbers."""
    return task.domain.free & ~np.isin(np.arange(task.domain.size), _choices(task)[0])


class Chart(Struct):
    """The centre and the covariance of the points that a search has proposed of late."""

    centre: Array = learned("centre", "point")
    covariance: Covariance = learned("covariance")

    @classmethod
    def around(cls, centre: Array) -> "Chart":
        return cls(centre, Covariance.of(jnp.full_like(centre, _FIRST_WIDTH), len(centre) > MOST_CORRELATED))

    def following(self, task: Task, centre: Array, points: Array, live: Array) -> "Chart":
        """The chart after a batch of proposals around a new centre."""
        old, domain, count = self.covariance, task.domain, live.sum()
        steps = jnp.clip(jax.vmap(old.whiten)(jnp.where(ordered(task)[None], points - centre[None], 0)), -10, 10)
        rate = jnp.minimum(count / (12 * domain.size), 0.5)
        news = old.scatter(steps, live * rate / jnp.maximum(count, 1))
        idle = rate * ~ordered(task)
        new = old.learn(1 - rate, news + (idle if old.factor is None else jnp.diag(idle)), rate)
        # Its size is quicker to measure than its shape.
        size = jnp.where(live[:, None], steps**2, 0).sum() / jnp.maximum(count * ordered(task).sum(), 1)
        widths = new.widths * jnp.clip(size, 0.1, 10) ** (jnp.minimum(count / 40, 0.5) / 2)
        limits = jnp.finfo(widths.dtype)
        least = jnp.maximum(0.3 * domain.cells, limits.eps * (abs(centre) + limits.eps))
        return Chart(centre, new.replace(widths=jnp.clip(widths, least, limits.max**0.25)))

    def inputs(self, task: Task, points: Array) -> tuple[Array, Array]:
        """The features of points, and the same without the rotation."""
        moves = jnp.where(ordered(task)[None], points - self.centre[None], 0)
        variables, options = _choices(task)
        indicators = [task.domain.decode(points)[:, variables] == options[None]] if len(variables) else []

        def features(steps: Array) -> Array:
            return jnp.clip(jnp.hstack([steps, *indicators]) / task.domain.size**0.5, -_FARTHEST, _FARTHEST)

        return features(jax.vmap(self.covariance.whiten)(moves)), features(moves / self.covariance.widths[None])

    def moved(self, task: Task, point: Array, steps: Array) -> Array:
        """Where steps in the first features lead from a point. They may leave the bounds."""
        moves = jax.vmap(self.covariance.stretch)(steps * task.domain.size**0.5)
        return point[None] + jnp.where(ordered(task)[None], moves, 0)
