"""The protocol of a space whose points are more than numbers in a box, such as programs."""

from typing import Any

from jax import Array


class Structure:
    """A hashable space whose point is `width` floats, which only its own methods may vary."""

    @property
    def width(self) -> int:
        raise NotImplementedError

    def unravel(self, values: Any) -> Any:
        """Points from flat values on the last axis, in NumPy or JAX as the values are."""
        raise NotImplementedError

    def ravel(self, point: Any) -> Any:
        """The flat values of a point that the user gave as `x0`."""
        raise NotImplementedError

    @property
    def cheapest(self) -> Any:
        """The flat values of a point that costs little to evaluate."""
        raise NotImplementedError

    def draw(self, key: Array, count: int) -> Array:
        """The flat values of `count` random points."""
        raise NotImplementedError

    def vary(self, key: Array, parents: Array, mates: Array | None, crossover_rate: Any, mutation_rate: Any) -> Array:
        """A child for each row of flat values. With no mates there is only mutation."""
        raise NotImplementedError

    def complexity(self, values: Array) -> Array:
        """A whole number for each point. Of two with equal scores, the less complex is preferred."""
        raise NotImplementedError
