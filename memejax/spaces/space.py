"""The protocol of a space whose points are more than numbers in a box, such as programs or permutations."""

import functools
import math
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from memejax.core import random
from memejax.core.checks import namespace
from memejax.core.pytree import select

type Values = Array | np.ndarray


class Space[Point]:
    """Base of spaces whose points only the space itself may vary. Define `sample` and `mutate`.

    A point is an array, or a pytree of arrays, of fixed shapes. It is stored as a row of floats, so whole numbers in it
    must be below 2**24. Make the class a frozen dataclass, so that equal spaces share their compiled code.

    Attributes:
        differentiable: Whether a small step along the objective's gradient leads to another point of the space.

    Example:
        >>> import dataclasses, jax, jax.numpy as jnp, memejax as mj
        >>> @dataclasses.dataclass(frozen=True)
        ... class Orders(mj.Space):
        ...     size: int
        ...     def sample(self, key, count):
        ...         return jnp.argsort(jax.random.uniform(key, (count, self.size)), axis=1)
        ...     def mutate(self, key, point):
        ...         pair = jax.random.randint(key, (2,), 0, self.size)
        ...         return point.at[pair].set(point[pair[::-1]])
        >>> def disorder(order):
        ...     return jnp.abs(order - jnp.arange(5)).sum()
        >>> mj.minimize(disorder, Orders(5), max_evals=2000).x.tolist()
        [0, 1, 2, 3, 4]
    """

    differentiable: ClassVar[bool] = False

    def sample(self, key: Array, count: int) -> Point:
        """`count` random points, along a new first axis."""
        raise NotImplementedError

    def mutate(self, key: Array, point: Point) -> Point:
        """A random neighbour of one point."""
        raise NotImplementedError

    def cross(self, key: Array, point: Point, mate: Point) -> Point:
        """A child of two points. By default it is a mutation of the first."""
        return self.mutate(key, point)

    def distance(self, point: Point, other: Point) -> Array:
        """0 for the same point. By default it is the largest difference between their numbers."""
        return jnp.abs(self.ravel(point) - self.ravel(other)).max()

    # The methods below work on flat values, [..., width]. A space may override them to be faster.

    @property
    def width(self) -> int:
        """How many numbers a point has."""
        return sum(math.prod(leaf.shape) for leaf in jax.tree.leaves(_shapes(self)))

    def ravel(self, point: Point) -> Values:
        """The flat values of one point."""
        xp = namespace(point)
        flat = jax.tree.map(lambda _, leaf: xp.ravel(xp.asarray(leaf, float)), _shapes(self), point)
        return xp.concatenate(jax.tree.leaves(flat))

    def unravel(self, values: Values) -> Point:
        """Points from flat values, in NumPy or JAX as the values are."""
        shapes = _shapes(self)
        leaves = []
        start = 0
        for like in jax.tree.leaves(shapes):
            stop = start + math.prod(like.shape)
            kind = {"b": bool, "i": int, "u": int}.get(like.dtype.kind, values.dtype)
            leaves.append(values[..., start:stop].reshape(values.shape[:-1] + like.shape).astype(kind))
            start = stop
        return jax.tree.unflatten(jax.tree.structure(shapes), leaves)

    def draw(self, key: Array, count: int) -> Array:
        """The flat values of `count` random points."""
        return jnp.asarray(jax.vmap(self.ravel)(self.sample(key, count)))

    def vary(
        self, key: Array, parents: Array, mates: Array | None, crossover_rate: ArrayLike, mutation_rate: ArrayLike
    ) -> Array:
        """For each row of flat values, a mutation; or else a child with its mate, if any; or else a copy."""
        count = len(parents)
        mutation_key, crossover_key, chance_key = random.split(key, 3)
        chances = random.uniform(chance_key, (2, count))
        points = self.unravel(parents)
        children = parents
        if mates is not None:
            crossed = jax.vmap(self.cross)(random.split(crossover_key, count), points, self.unravel(mates))
            children = select(chances[0] < crossover_rate, jnp.asarray(jax.vmap(self.ravel)(crossed)), children)
        mutants = jax.vmap(self.mutate)(random.split(mutation_key, count), points)
        return select(chances[1] < mutation_rate, jnp.asarray(jax.vmap(self.ravel)(mutants)), children)

    def complexity(self, values: Values) -> Values | None:
        """A whole number for each point, or None. Of two points with equal scores, the less complex is preferred."""
        return None

    @property
    def cheapest(self) -> Values:
        """The flat values of a point that costs little to evaluate. It stands in wherever a point is not in use."""
        return _any_point(self)


@functools.lru_cache(maxsize=64)
def _shapes[Point](space: Space[Point]) -> Point:
    return jax.eval_shape(lambda: jax.tree.map(lambda leaf: leaf[0], space.sample(jax.random.key(0), 1)))


@functools.lru_cache(maxsize=64)
def _any_point(space: Space) -> np.ndarray:
    # In one precision, since `jax.random` draws other numbers in the other.
    with jax.core.eval_context(), jax.enable_x64(False):
        return np.asarray(space.draw(jax.random.key(0), 1)[0])
