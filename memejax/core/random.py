"""Random numbers from ordinary JAX keys, by a counter hash that XLA fuses into whatever uses them.

On a CPU each `jax.random` call is a loop of its own, which costs more to run and to compile than a cheap objective.
This hash suits search and not cryptography.
"""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

Shape = tuple[int, ...]

_GOLDEN = np.uint32(0x9E3779B9)


def _mix(word: Array) -> Array:
    """An invertible xorshift-multiply round, with the constants of Chris Wellons's `lowbias32`."""
    for shift, factor in ((16, 0x7FEB352D), (15, 0x846CA68B)):
        word = lax.mul(lax.bitwise_xor(word, lax.shift_right_logical(word, np.uint32(shift))), np.uint32(factor))
    return lax.bitwise_xor(word, lax.shift_right_logical(word, np.uint32(16)))


def from_words(words: Array) -> Array:
    """The JAX key whose data are two uint32 words."""
    return jax.random.wrap_key_data(words, impl="threefry2x32")


@jax.jit(static_argnums=1, inline=True)
def bits(key: Array, shape: Shape = ()) -> Array:
    """Uniform uint32 words."""
    words = jax.random.key_data(key)
    first, second = (words[0], words[1]) if len(words) == 2 else (words[::2].sum(), words[1::2].sum())
    counter = lax.iota(np.uint32, math.prod(shape)).reshape(shape)
    return _mix(_mix((counter + np.uint32(1)) * _GOLDEN + first) ^ second)


def split(key: Array, count: int = 2) -> Array:
    """`count` independent keys, which `jax.random` takes too."""
    return from_words(bits(key, (count, 2)))


def to_unit(words: Array) -> Array:
    """Words as floats strictly inside (0, 1). The nine lowest bits are left for other uses."""
    return ((words >> 9).astype(jnp.int32).astype(float) + 0.5) * 2.0**-23


def uniform(key: Array, shape: Shape = ()) -> Array:
    """Uniform on (0, 1), in the current precision, with 23 random bits each."""
    return to_unit(bits(key, shape))


def normal(key: Array, shape: Shape = ()) -> Array:
    """Standard normal. Single precision is all that 23 bits carry, and it vectorises far better."""
    centred = (2 * uniform(key, shape) - 1).astype(jnp.float32)
    return (np.float32(math.sqrt(2)) * lax.erf_inv(centred)).astype(float)


def cauchy(key: Array, shape: Shape = ()) -> Array:
    """Standard Cauchy."""
    return jnp.tan(math.pi * (uniform(key, shape) - 0.5))


def integers(key: Array, shape: Shape, count: ArrayLike) -> Array:
    """Uniform int32 in [0, count), for a count far below 2**32."""
    return (bits(key, shape) % jnp.maximum(count, 1).astype(jnp.uint32)).astype(jnp.int32)


def roulette(key: Array, weights: Array, shape: Shape = ()) -> Array:
    """Indices drawn in proportion to `weights`, or uniformly where no weight is positive.

    Negative and NaN weights count as 0, and infinite ones as the largest float.
    """
    weights = jnp.asarray(weights, float)
    if weights.ndim != 1 or weights.size == 0:
        raise ValueError(f"weights must be a vector that is not empty, not an array of shape {weights.shape}")
    # The cap keeps the reciprocal, which XLA may divide by, from flushing to zero.
    weights = jnp.where(weights > 0, weights, 0)
    weights = jnp.where(
        weights.max() > 2.0**64, jnp.minimum(weights, jnp.finfo(jnp.result_type(float)).max) * 2.0**-64, weights
    )
    weights = jnp.where(weights.max() > 0, weights / weights.max(), 1)
    # A parallel prefix sum rounds unevenly; the running maximum keeps zero weights from ever being drawn.
    edges = lax.cummax(jnp.where(weights > 0, jnp.cumsum(weights), 0))
    spins = uniform(key, shape) * edges[-1]
    return jnp.searchsorted(edges, spins, method="compare_all" if weights.size <= 64 else "scan").astype(jnp.int32)
