"""The k-nearest-neighbour lookup: exact, by brute force, in tiles that stay in the cache."""

import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from memejax.core.checks import require_size
from memejax.core.outcome import worst

Distance = Callable[[Array, Array], Array]

_POINTS_PER_TILE = 256
# The coordinates that are summed in one fused pass.
_SLAB = 32
# The distances that are held at once.
_MAX_DISTANCES = 2**19
# Up to this many neighbours, a pass over a float64 vector for each is faster than sorting it.
_MAX_PASSES = 32


@jax.jit(static_argnames=("k", "distance"))
def nearest(
    queries: ArrayLike, points: ArrayLike, k: int = 1, valid: ArrayLike | None = None, distance: Distance | None = None
) -> tuple[Array, Array]:
    """The distances and indices of the `k` points nearest to each query, nearest first.

    Distances come from the differences themselves. The expanded square `|a|^2 - 2 a.b + |b|^2` would lose the
    neighbours of a tight cluster far from the origin. Queries go in blocks, so memory stays near the inputs' size.

    Args:
        queries: An array [queries, dimensions], or one vector.
        points: An array [points, dimensions].
        k: How many neighbours, at most the number of points.
        valid: Which points count. Where fewer than `k` do, the rest have the distance inf and the index -1.
        distance: A JAX function of two vectors. Euclidean if left out. A NaN counts as farther than any number.

    Returns:
        Distances and int32 indices, each [queries, k], or [k] for one vector.

    Example:
        >>> import memejax as mj
        >>> import jax.numpy as jnp
        >>> points = jnp.array([[0.0, 0.0], [6.0, 8.0], [3.0, 4.0]])
        >>> distances, indices = mj.selectors.nearest(jnp.zeros(2), points, k=2)
        >>> distances.tolist(), indices.tolist()
        ([0.0, 5.0], [0, 2])
    """
    queries = jnp.asarray(queries, float)
    points = jnp.asarray(points, float)
    if points.ndim != 2 or queries.ndim not in (1, 2) or queries.shape[-1] != points.shape[1] or not points.size:
        raise ValueError(
            f"queries must be [queries, dimensions] and points [points, dimensions], with at least one point; "
            f"not {queries.shape} and {points.shape}"
        )
    require_size("k", k)
    if k > len(points):
        raise ValueError(f"k must be at most the number of points, {len(points)}, not {k}")
    valid = jnp.ones(len(points), bool) if valid is None else jnp.asarray(valid, bool)
    if valid.shape != (len(points),):
        raise ValueError(f"valid must have one entry for each of the {len(points)} points, not the shape {valid.shape}")
    tiles = _tiled(points).swapaxes(1, 2)
    valid = _tiled(valid)
    # Finite marks, which sort last: for a distance that is too large or NaN, and for a point that does not count.
    beyond = worst() / 2
    absent = worst()

    def search(block: Array) -> tuple[Array, Array]:
        distances = _squared(block, tiles) if distance is None else _measured(distance, block, tiles)
        distances = jnp.where(valid[:, None], jnp.where(distances < beyond, distances, beyond), absent)
        return jax.vmap(_least_of_tiles, (1, None))(distances, k)

    def unblocked(part: Array) -> Array:
        return part.reshape(-1, k)[: len(flat)].reshape(*queries.shape[:-1], k)

    flat = queries.reshape(-1, points.shape[1])
    # A user's distance may hold a whole vector for each pair.
    numbers = valid.size * (1 if distance is None else points.shape[1])
    blocks = _tiled(flat, max(1, _MAX_DISTANCES // numbers))
    found, indices = jax.tree.map(unblocked, lax.map(search, blocks))
    distances = jnp.where(found < beyond, jnp.sqrt(found) if distance is None else found, jnp.inf)
    return distances, jnp.where(found < absent, indices, -1)


def _tiled(array: Array, most: int = _POINTS_PER_TILE) -> Array:
    """The rows in equal groups of at most `most`, the last one padded with zeros."""
    count = max(1, math.ceil(len(array) / most))
    width = max(1, math.ceil(len(array) / count))
    padding = [(0, count * width - len(array))] + [(0, 0)] * (array.ndim - 1)
    return jnp.pad(array, padding).reshape(count, width, *array.shape[1:])


def _squared(block: Array, tiles: Array) -> Array:
    """Squared distances [tiles, queries, width]. A written-out sum vectorises across points; a reduction does not."""

    def add_slab(total: Array, first: ArrayLike, count: int) -> Array:
        queries, points = (lax.dynamic_slice_in_dim(part, first, count, axis=1) for part in (block, tiles))
        for axis in range(count):
            total += (queries[None, :, axis, None] - points[:, None, axis]) ** 2
        return total

    slabs, rest = divmod(block.shape[1], _SLAB)
    total = add_slab(jnp.zeros((len(tiles), len(block), tiles.shape[2]), float), slabs * _SLAB, rest)
    if slabs <= 1:
        return add_slab(total, 0, slabs * _SLAB)
    return lax.fori_loop(0, slabs, lambda slab, total: add_slab(total, slab * _SLAB, _SLAB), total)


def _measured(distance: Distance, block: Array, tiles: Array) -> Array:
    to_tile = jax.vmap(jax.vmap(distance, (None, 1)), (0, None))
    return jnp.asarray(jax.vmap(to_tile, (None, 0))(block, tiles), float)


def _least_of_tiles(values: Array, k: int) -> tuple[Array, Array]:
    """The `k` least of a matrix and their flat indices. They lie in the `k` columns with the least minima."""
    width = values.shape[1]
    if len(values) == 1 or k >= width:
        return _least(values.reshape(-1), k)
    _, columns = _least(values.min(axis=0), k)
    found, places = _least(values[:, columns].reshape(-1), k)
    return found, places // k * width + columns[places % k]


def _least(values: Array, k: int) -> tuple[Array, Array]:
    """The `k` least of a finite vector, in order, and their indices."""
    if values.dtype == jnp.float32 or k > _MAX_PASSES:
        negated, indices = lax.top_k(-values, k)
        return -negated, indices

    # On a CPU `top_k` sorts all of a float64 vector, which takes ten times as long as a few passes over it.
    def remove_least(values: Array, _: None) -> tuple[Array, tuple[Array, Array]]:
        least = values.min()
        index = jnp.where(values == least, jnp.arange(len(values), dtype=float), jnp.inf).min().astype(jnp.int32)
        return values.at[index].set(jnp.inf), (least, index)

    return lax.scan(remove_least, values, length=k)[1]
