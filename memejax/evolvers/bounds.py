"""A smooth map from all of space onto the box, so that a Gaussian can search it without knowing of bounds.

It is the identity in the interior, a parabola near each face, and mirrored beyond. An optimum on a face becomes an
ordinary smooth minimum. The idea is that of pycma's `BoundTransform`.
"""

import jax.numpy as jnp
from jax import Array

from memejax.spaces.domain import Domain

# How far the parabola reaches to either side of a face, as a share of the range.
_MARGIN = 0.05


def _faces(domain: Domain) -> tuple[Array, ...]:
    """The bounds, the margins, the two mirrors, and the distance at which the map repeats."""
    # Rounding already flattens the ends of a discrete range, so a plain mirror serves there.
    margin = jnp.where(domain.smooth, _MARGIN, 0.0)
    low = domain.lower - margin
    high = domain.upper + margin
    return domain.lower, domain.upper, margin, low, high, 2 * jnp.maximum(high - low, _MARGIN)


def fold(domain: Domain, point: Array) -> Array:
    """The point of the box that an unbounded one stands for."""
    lower, upper, margin, low, high, period = _faces(domain)
    point = point - period * jnp.floor((point - (low + high) / 2) * (1 / period) + 0.5)
    point = jnp.where(point < low, 2 * low - point, jnp.where(point > high, 2 * high - point, point))
    above = point - low
    below = high - point
    point = jnp.where(above < 2 * margin, lower + above**2 * (0.25 / _MARGIN), point)
    point = jnp.where(below < 2 * margin, upper - below**2 * (0.25 / _MARGIN), point)
    return domain.clip(point)


def unfold(domain: Domain, point: Array, near: Array) -> Array:
    """Of the unbounded points that `fold` maps to `point`, the one nearest to `near`."""
    lower, upper, margin, low, high, period = _faces(domain)
    above = jnp.maximum(point - lower, 0)
    below = jnp.maximum(upper - point, 0)
    point = jnp.where(above < margin, low + jnp.sqrt(4 * _MARGIN * above), point)
    point = jnp.where(below < margin, high - jnp.sqrt(4 * _MARGIN * below), point)
    mirrored = jnp.where(near - low < high - near, 2 * low, 2 * high) - point
    point = point + period * jnp.round((near - point) / period)
    mirrored = mirrored + period * jnp.round((near - mirrored) / period)
    return jnp.where(jnp.abs(mirrored - near) < jnp.abs(point - near), mirrored, point)
