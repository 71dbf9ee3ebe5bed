"""A smooth map from all of space onto the box, so that a Gaussian can search it without knowing of bounds.

It is the identity in the interior, a parabola near each face, and mirrored beyond. An optimum on a face becomes an
ordinary smooth minimum. The idea is that of pycma's `BoundTransform`.
"""

import jax.numpy as jnp
from jax import Array

from memejax.core.domain import Domain

# How far the parabola reaches to either side of a face, as a share of the range.
_MARGIN = 0.05


def _faces(domain: Domain, like: Array) -> tuple[Array, ...]:
    # Rounding already flattens the ends of a discrete range, so a plain mirror serves there.
    margin = jnp.where(domain.smooth, _MARGIN, 0.0)
    return tuple(jnp.broadcast_to(vector, like.shape) for vector in (domain.lower, domain.upper, margin))


def fold(domain: Domain, points: Array) -> Array:
    """The points of the box that unbounded ones stand for."""
    lower, upper, margin = _faces(domain, points)
    low, high = lower - margin, upper + margin
    period = 2 * jnp.maximum(high - low, _MARGIN)
    points = points - period * jnp.floor((points - (low + high) / 2) / period + 0.5)
    points = jnp.minimum(jnp.maximum(points, 2 * low - points), 2 * high - points)
    above, below = points - low, high - points
    points = jnp.where(above < 2 * margin, lower + above**2 / (4 * _MARGIN), points)
    points = jnp.where(below < 2 * margin, upper - below**2 / (4 * _MARGIN), points)
    return domain.clip(points)


def unfold(domain: Domain, point: Array, near: Array) -> Array:
    """Of the unbounded points that `fold` maps to `point`, the one nearest to `near`."""
    lower, upper, margin = _faces(domain, point)
    low, high = lower - margin, upper + margin
    above, below = jnp.maximum(point - lower, 0), jnp.maximum(upper - point, 0)
    point = jnp.where(above < margin, low + jnp.sqrt(4 * _MARGIN * above), point)
    point = jnp.where(below < margin, high - jnp.sqrt(4 * _MARGIN * below), point)
    period = 2 * jnp.maximum(high - low, _MARGIN)
    mirrored = jnp.where(near - low < high - near, 2 * low, 2 * high) - point
    point, mirrored = (image + period * jnp.round((near - image) / period) for image in (point, mirrored))
    return jnp.where(jnp.abs(mirrored - near) < jnp.abs(point - near), mirrored, point)
