"""The k-nearest-neighbour lookup."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array, lax

from memejax.core.checks import require_size

Distance = Callable[[Array, Array], Array]


def euclidean(first: Array, second: Array) -> Array:
    return jnp.sqrt(((first - second) ** 2).sum())


@jax.jit(static_argnames=("k", "distance"))
def nearest(
    queries: Array, points: Array, k: int = 1, valid: Array | None = None, distance: Distance = euclidean
) -> tuple[Array, Array]:
    """The distances and indices of the `k` points nearest to each query, nearest first."""
    require_size("k", k)

    def one(query: Array) -> tuple[Array, Array]:
        distances = jax.vmap(distance, (None, 0))(query, points)
        closeness, indices = lax.top_k(-distances if valid is None else jnp.where(valid, -distances, -jnp.inf), k)
        return -closeness, indices

    return lax.map(one, queries)
