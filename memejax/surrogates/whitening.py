"""The inputs of the models: coordinates in which the region being searched is a unit ball."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from memejax.core.pytree import Struct, learned
from memejax.core.task import Task
from memejax.evolvers.covariance import Covariance

# With more variables than this, a covariance is diagonal.
MAX_CORRELATED_VARIABLES = 64
# A `Choice` with more options than this is shown to the models as a number.
_MAX_ONE_HOT_OPTIONS = 32
_MAX_FEATURE = 1e3

# The standard deviations start at this many coordinates, and stay above this share of a discrete variable's cell.
_INITIAL_WIDTH = 0.25
_MIN_WIDTH_IN_CELLS = 0.3
# A covariance's size is quicker to measure than its shape, so it averages over fewer points.
_SHAPE_POINTS_PER_VARIABLE = 12
_SIZE_POINTS = 40
_MAX_RATE = 0.5
# These limit what outliers can do to the covariance.
_MAX_WHITENED_STEP = 10
_VARIANCE_RATIO_LIMITS = (0.1, 10)


def _one_hot_features(task: Task) -> tuple[np.ndarray, np.ndarray]:
    """The variable and the option of each indicator that stands in for a `Choice`."""
    if task.layout is None:
        return np.empty(0, int), np.empty(0, int)
    return task.layout.indicators(_MAX_ONE_HOT_OPTIONS)


def feature_count(task: Task) -> int:
    return task.domain.size + len(_one_hot_features(task)[0])


def _is_numeric(task: Task) -> Array:
    """Which variables the models see as numbers."""
    return task.domain.free & ~np.isin(np.arange(task.domain.size), _one_hot_features(task)[0])


class Whitening(Struct):
    """The centre and the covariance of the points that a search has proposed of late."""

    centre: Array = learned("centre", "point")
    covariance: Covariance = learned("covariance")

    @classmethod
    def around(cls, centre: Array) -> "Whitening":
        is_diagonal = len(centre) > MAX_CORRELATED_VARIABLES
        return cls(centre, Covariance.of(jnp.full_like(centre, _INITIAL_WIDTH), is_diagonal))

    def updated(self, task: Task, centre: Array, points: Array, live: Array) -> "Whitening":
        """The whitening after a batch of proposals around a new centre."""
        old = self.covariance
        domain = task.domain
        count = live.sum()
        offsets = jnp.where(_is_numeric(task)[None], points - centre[None], 0)
        steps = jnp.clip(jax.vmap(old.whiten)(offsets), -_MAX_WHITENED_STEP, _MAX_WHITENED_STEP)

        shape_rate = jnp.minimum(count / (_SHAPE_POINTS_PER_VARIABLE * domain.size), _MAX_RATE)
        scatter = old.scatter(steps, live * shape_rate / jnp.maximum(count, 1))
        # The other variables take no steps, so their variances would decay without this.
        top_up = shape_rate * ~_is_numeric(task)
        if old.factor is not None:
            top_up = jnp.diag(top_up)
        new = old.learn(1 - shape_rate, scatter + top_up, shape_rate)

        sum_of_squares = jnp.where(live[:, None], steps**2, 0).sum()
        variance_ratio = sum_of_squares / jnp.maximum(count * _is_numeric(task).sum(), 1)
        size_rate = jnp.minimum(count / _SIZE_POINTS, _MAX_RATE)
        widths = new.widths * jnp.clip(variance_ratio, *_VARIANCE_RATIO_LIMITS) ** (size_rate / 2)

        limits = jnp.finfo(widths.dtype)
        resolution = limits.eps * (abs(centre) + limits.eps)
        min_widths = jnp.maximum(_MIN_WIDTH_IN_CELLS * domain.cells, resolution)
        return Whitening(centre, new.replace(widths=jnp.clip(widths, min_widths, limits.max**0.25)))

    def inputs(self, task: Task, points: Array) -> tuple[Array, Array]:
        """The features of points, and the same without the rotation, each [points, features]."""
        offsets = jnp.where(_is_numeric(task)[None], points - self.centre[None], 0)
        variables, options = _one_hot_features(task)
        indicators = [task.domain.decode(points)[:, variables] == options[None]] if len(variables) else []

        def features(steps: Array) -> Array:
            joined = jnp.hstack([steps, *indicators])
            return jnp.clip(joined / task.domain.size**0.5, -_MAX_FEATURE, _MAX_FEATURE)

        rotated = features(jax.vmap(self.covariance.whiten)(offsets))
        aligned = features(offsets / self.covariance.widths[None])
        return rotated, aligned

    def moved(self, task: Task, point: Array, steps: Array) -> Array:
        """Where steps in the rotated features lead from a point. They may leave the bounds."""
        offsets = jax.vmap(self.covariance.stretch)(steps * task.domain.size**0.5)
        return point[None] + jnp.where(_is_numeric(task)[None], offsets, 0)
