"""Classic test functions of a vector. The least value of each is 0."""

import math

import jax.numpy as jnp
from jax import Array


def sphere(x: Array) -> Array:
    return jnp.sum(x**2)


def ellipsoid(x: Array, condition: float = 1e6) -> Array:
    """A quadratic whose curvatures span `condition`. Rotate `x` first to couple the variables."""
    return jnp.sum(condition ** jnp.linspace(0, 1, x.size) * x**2)


def rosenbrock(x: Array) -> Array:
    """A curved valley that ends at (1, ..., 1)."""
    return jnp.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)


def rastrigin(x: Array) -> Array:
    """A bowl with a local minimum near every point of the integer grid."""
    # The same as 10 - 10 cos(2 pi x), without the cancellation near the optimum.
    return jnp.sum(x**2 + 20 * jnp.sin(math.pi * x) ** 2)


def max_abs(x: Array) -> Array:
    """The largest magnitude: not smooth, and flat in all variables but one."""
    return jnp.max(jnp.abs(x))
