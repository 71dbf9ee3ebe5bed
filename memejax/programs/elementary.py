"""Single-precision exp, log, sin and cos of a row, in fewer vector instructions than XLA's own take on a CPU.

The polynomials are minimax fits, highest power first. Each function is within 3e-7 of the truth over all floats:
relatively for exp and log, absolutely for sin and cos.
"""

import functools
import math
from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from memejax.core.polynomial import polynomial

_EXP = (0.0083125075, 0.04189027, 0.16667116, 0.4999923, 1.0, 1.0)
_ARTANH = (0.29872152, 0.39977527, 0.66666776, 2.0)
_SINE = (2.6001708e-06, -0.00019807159, 0.008333035, -0.16666658, 1.0)
# Each is a sum of pieces so short that their products with a whole number of periods are exact.
_LOG_2 = (0.693359375, -2.1219444e-4)
_PI = (3.140625, 9.675025939941406e-4, 1.5099580252808664e-7)
LARGEST_ANGLE = 25_000.0
# Adding this rounds a float to a whole number, which is then in its low bits.
_ROUNDER = 1.5 * 2**23


def _bits(x: Array | np.float32) -> Array:
    return lax.bitcast_convert_type(x, np.int32)


def _float(bits: Array) -> Array:
    return lax.bitcast_convert_type(bits, np.float32)


def _remainder(x: Array, periods: Array, pieces: tuple[float, ...]) -> Array:
    for piece in pieces:
        x -= periods * piece
    return x


def exp(x: Array) -> Array:
    x = jnp.where(x > 89, 89, jnp.where(x < -87.5, -87.5, x))
    # Half the power of 2, since the whole would overflow before the result does.
    biased = _bits(x * (1 / math.log(2)) + (_ROUNDER + 126))
    # The mask changes nothing, but keeps XLA from cancelling the rounding.
    doublings = _float(biased & 0x7FFFFFFF) - (_ROUNDER + 126)
    return polynomial(tuple(2 * each for each in _EXP), _remainder(x, doublings, _LOG_2)) * _float(biased << 23)


def log(x: Array) -> Array:
    least = np.float32(math.sqrt(0.5)).view(np.int32)
    shifted = _bits(x) - least
    fraction = _float((shifted & 0x7FFFFF) + least)
    ratio = (fraction - 1) / (fraction + 1)
    result = (shifted >> 23).astype(np.float32) * math.log(2) + ratio * polynomial(_ARTANH, ratio * ratio)
    return jnp.where(x > 0, jnp.where(x < np.inf, result, x), jnp.where(x == 0, -np.inf, np.nan))


def _holds_large_angle(row: Array) -> Array:
    def size(x: Array | np.float32) -> Array:
        """Magnitudes as ordered integers, in which infinity and NaN wrap round to the least."""
        return (_bits(x) << 1).view(np.uint32) + np.uint32(1 << 24)

    # Elementwise maxima of slices vectorise, and a reduction does not.
    sizes = size(row)
    while len(sizes) > 8:
        width = max(8, -(-len(sizes) // 16))
        starts = (min(start, len(sizes) - width) for start in range(0, len(sizes), width))
        sizes = lax.optimization_barrier(functools.reduce(lax.max, (sizes[start : start + width] for start in starts)))
    return sizes.max() > size(np.float32(LARGEST_ANGLE))


def _wave(
    exact: Callable[[Array], Array], shift: float, row: Callable[[], Array], is_small: bool | Array = False
) -> Array:
    """`sin(row() + shift * pi)`. A row with a large angle is left to `exact`, unless it is known to have none.

    The row is read anew in each branch, which spares a copy.
    """

    def quick() -> Array:
        x = row()
        half_turns = lax.round(x * (1 / math.pi) + shift, lax.RoundingMethod.TO_NEAREST_EVEN)
        remainder = _remainder(x, half_turns - shift, _PI)
        # An odd number of half turns flips the sign.
        sign_bit = _bits(half_turns + _ROUNDER) << 31
        angle = _float(_bits(remainder) ^ sign_bit)
        return lax.clamp(np.float32(-1), angle * polynomial(_SINE, angle * angle), np.float32(1))

    large = lax.cond(is_small, lambda: jnp.bool(False), lambda: _holds_large_angle(row()))
    return lax.cond(large, lambda: exact(row()), quick)


# Each takes a function that reads the row, and whether its values are known to be at most `LARGEST_ANGLE`.
QUICK: dict[str, Callable[..., Array]] = {
    "exp": lambda row, is_small=False: exp(row()),
    "log": lambda row, is_small=False: log(row()),
    "sin": functools.partial(_wave, jnp.sin, 0.0),
    "cos": functools.partial(_wave, jnp.cos, 0.5),
}
