"""Polynomials that fuse into the kernel around them."""

from typing import Any

import numpy as np
from jax import Array, lax


def polynomial(coefficients: tuple[float, ...], x: Array) -> Array:
    """Horner's rule in single precision, highest power first. `jnp.polyval` would be a loop of its own."""
    total: Any = np.float32(coefficients[0])
    for coefficient in coefficients[1:]:
        total = lax.add(lax.mul(total, x), np.float32(coefficient))
    return total
