"""The protocol of a surrogate model."""

from typing import Any

from jax import Array

from memejax.core.pytree import Struct
from memejax.core.settings import Settings


class Samples(Struct):
    """What a model is trained on, in units in which the points that matter have inputs and values of about 1.

    Attributes:
        inputs: [rows, features], all finite.
        values: [rows], all finite.
        weights: From 0 to 1, in inverse proportion to the squared error that each row may have. 0 is an empty row.
    """

    inputs: Array
    values: Array
    weights: Array


class Surrogate(Settings):
    """Base of regression models. Settings are fields; what is learned is in a state of fixed shape."""

    @property
    def name(self) -> str:
        return type(self).__name__

    @property
    def axis_aligned(self) -> bool:
        """Whether it needs the problem's own axes. The others get inputs in which the search is round."""
        return False

    def init(self, rows: int, features: int, key: Array) -> Any:
        """The state before any training."""
        raise NotImplementedError

    def fit(self, state: Any, samples: Samples) -> Any:
        """Train again, from whatever of the last state still helps."""
        raise NotImplementedError

    def predict(self, state: Any, inputs: Array) -> Array:
        """A value for each row of `inputs`. JAX must be able to differentiate it twice."""
        raise NotImplementedError
