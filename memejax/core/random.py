"""Random numbers from ordinary JAX keys, by a counter hash that XLA fuses into whatever uses them.

On a CPU each `jax.random` call is a loop of its own, which costs more to run and to compile than a cheap objective.
This hash suits search and not cryptography.
"""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from memejax.core.polynomial import polynomial

Shape = tuple[int, ...]

_GOLDEN = np.uint32(0x9E3779B9)

# Fitted polynomials, highest power first. For f in [0, 1], log2(1 + f) = f + f (1 - f) LOG(f). For x in (-1, 1) and
# v = log2(1 - x^2), the normal quantile of (1 + x) / 2 is x NUMERATOR(v) / DENOMINATOR(v).
_LOG = (-0.044245673, 0.14702196, -0.26653787, 0.4418361)
_NUMERATOR = (4.7553006e-07, -0.002711014, 0.036513464, -0.29296454, 1.253305)
_DENOMINATOR = (-0.00014578775, 0.013562376, -0.052198407, 1.0)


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
    return _mix(_mix((counter + (first + np.uint32(1))) * _GOLDEN) ^ second)


def split(key: Array, count: int = 2) -> Array:
    """`count` independent keys, which `jax.random` takes too."""
    # Without the barrier, every kernel that uses a key would hold a copy of all the hashes that led to it.
    return from_words(lax.optimization_barrier(bits(key, (count, 2))))


def to_unit(words: Array) -> Array:
    """Words as floats strictly inside (0, 1). The nine lowest bits are left for other uses."""
    return ((words >> 9).astype(jnp.int32).astype(float) + 0.5) * 2.0**-23


def uniform(key: Array, shape: Shape = ()) -> Array:
    """Uniform on (0, 1), in the current precision, with 23 random bits each."""
    return to_unit(bits(key, shape))


@jax.jit(inline=True)
def to_normal(words: Array) -> Array:
    """Words as standard normal numbers: the quantiles of `to_unit`, to a relative 2e-5.

    It is plain arithmetic in single precision, so it fuses into one kernel where `erf_inv` takes several.
    """
    centred = (2 * to_unit(words) - 1).astype(jnp.float32)
    # The bits of a float, read as a fixed-point number, are its logarithm but for the curve between powers of 2.
    fixed_point = lax.bitcast_convert_type((1 - centred) * (1 + centred), np.int32) - np.int32(127 << 23)
    whole, fraction = (part.astype(jnp.float32) * 2.0**-23 for part in (fixed_point, fixed_point & (2**23 - 1)))
    log = whole + fraction * (1 - fraction) * polynomial(_LOG, fraction)
    return (centred * polynomial(_NUMERATOR, log) / polynomial(_DENOMINATOR, log)).astype(float)


def normal(key: Array, shape: Shape = ()) -> Array:
    """Standard normal, with 23 random bits each."""
    # One flat kernel vectorises whatever the shape, and the barrier keeps it out of the kernels that read it.
    return lax.optimization_barrier(to_normal(bits(key, (math.prod(shape),)))).reshape(shape)


def cauchy(key: Array, shape: Shape = ()) -> Array:
    """Standard Cauchy."""
    return jnp.tan(math.pi * (uniform(key, shape) - 0.5))


def integers(key: Array, shape: Shape, count: ArrayLike) -> Array:
    """Uniform int32 in [0, count), for a count far below 2**32."""
    return (bits(key, shape) % jnp.maximum(count, 1).astype(jnp.uint32)).astype(jnp.int32)


def between(shares: Array, low: Any, high: Any) -> Array:
    """Uniform shares as int32 in [low, high)."""
    return jnp.minimum(low + (shares * (high - low)).astype(jnp.int32), high - 1)


def roulette(key: Array, weights: Array, shape: Shape = ()) -> Array:
    """Indices drawn in proportion to `weights`, or uniformly where no weight is positive.

    Negative and NaN weights count as 0, and infinite ones as the largest float.

    Example:
        >>> import jax, memejax as mj
        >>> mj.selectors.roulette(jax.random.key(0), [0.0, 2.0, 0.0], shape=(3,)).tolist()
        [1, 1, 1]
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
