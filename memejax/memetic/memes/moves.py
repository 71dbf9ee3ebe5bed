"""Small pieces that several memes share."""

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from memejax.core.outcome import worst
from memejax.spaces.domain import Domain


def epsilon() -> float:
    """The relative rounding error in the current precision."""
    return float(jnp.finfo(jnp.result_type(float)).eps)


def unknown_value() -> Array:
    """The value of a point that has not been heard yet."""
    return jnp.asarray(worst(), float)


def resolution(point: Array) -> Array:
    """The shortest move worth making in each coordinate. It has a floor, so that a search towards zero ends."""
    return epsilon() * jnp.maximum(jnp.abs(point), epsilon())


def finite_or_zero(numbers: Array) -> Array:
    """The same, with zero for whatever is not finite."""
    return jnp.where(jnp.isfinite(numbers), numbers, 0)


def single_proposal(point: Array) -> tuple[Array, Array]:
    """A proposal of one point."""
    return point[None], jnp.ones(1, bool)


def inward(domain: Domain, point: Array, step: Array) -> Array:
    """Signed steps, turned round where they would leave the bounds and there is more room the other way."""
    above = domain.upper - point
    below = point - domain.lower
    room_ahead = jnp.where(step > 0, above, below)
    room_behind = jnp.where(step > 0, below, above)
    return jnp.where((jnp.abs(step) > room_ahead) & (room_behind > room_ahead), -step, step)


def pinned(domain: Domain, point: Array, gradient: Array) -> Array:
    """Which variables are on a bound that descent would push them through."""
    return ((point <= domain.lower) & (gradient > 0)) | ((point >= domain.upper) & (gradient < 0))


def one_hot(index: Array, size: int) -> Array:
    """A mask for one place. Unlike an index, it does not become a scatter across lanes."""
    return lax.iota(np.int32, size) == index


def next_in(mask: Array, index: Array | int) -> Array:
    """The first place after `index` where `mask` holds, going round at the end."""
    places = lax.iota(np.int32, len(mask))
    # Places up to `index` are counted as if in a second lap, so that they come last.
    order = jnp.where(places > index, places, places + len(mask))
    return jnp.where(mask, order, 2 * len(mask)).min() % len(mask)
