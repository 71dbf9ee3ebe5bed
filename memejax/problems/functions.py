"""Classic test functions of a vector. The least value of each is 0."""

import math

import jax.numpy as jnp
from jax import Array


def sphere(x: Array) -> Array:
    """The sum of squares, `sum(x**2)`.

    Args:
        x: A vector of any length.

    Example:
        >>> import jax.numpy as jnp
        >>> import memejax as mj
        >>> float(mj.problems.sphere(jnp.array([3.0, 4.0])))
        25.0
    """
    return jnp.sum(x**2)


def ellipsoid(x: Array, condition: float = 1e6) -> Array:
    """A quadratic whose curvatures span `condition`. Rotate `x` first to couple the variables.

    Args:
        x: A vector of any length.
        condition: The last variable's weight. The first one's is 1, and those between rise geometrically.

    Example:
        >>> import jax.numpy as jnp
        >>> import memejax as mj
        >>> round(float(mj.problems.ellipsoid(jnp.ones(3), condition=100)))
        111
    """
    return jnp.sum(condition ** jnp.linspace(0, 1, x.size) * x**2)


def rosenbrock(x: Array) -> Array:
    """A curved valley that ends at (1, ..., 1): the sum of `100 * (x[i+1] - x[i]**2)**2 + (1 - x[i])**2`.

    Args:
        x: A vector of two or more variables.

    Example:
        >>> import jax.numpy as jnp
        >>> import memejax as mj
        >>> float(mj.problems.rosenbrock(jnp.ones(5)))
        0.0
    """
    return jnp.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)


def rastrigin(x: Array) -> Array:
    """A bowl with a local minimum near every point of the integer grid: `sum(x**2 + 10 - 10 * cos(2 * pi * x))`.

    Args:
        x: A vector of any length.

    Example:
        >>> import jax.numpy as jnp
        >>> import memejax as mj
        >>> round(float(mj.problems.rastrigin(jnp.array([0.0, 0.5]))), 2)
        20.25
    """
    # The same as 10 - 10 cos(2 pi x), without the cancellation near the optimum.
    return jnp.sum(x**2 + 20 * jnp.sin(math.pi * x) ** 2)


def max_abs(x: Array) -> Array:
    """The largest magnitude: not smooth, and flat in all variables but one.

    Args:
        x: A vector of any length.

    Example:
        >>> import jax.numpy as jnp
        >>> import memejax as mj
        >>> float(mj.problems.max_abs(jnp.array([1.0, -3.0])))
        3.0
    """
    return jnp.max(jnp.abs(x))
