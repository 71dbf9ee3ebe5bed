"""The protocol of a surrogate model."""

from jax import Array

from memejax.core.pytree import Struct
from memejax.core.settings import Settings


class Samples(Struct):
    """What a model is trained on, in units in which the points that matter have inputs and values of about 1.

    Attributes:
        inputs: [rows, features], all finite.
        values: [rows], all finite.
        weights: [rows], from 0 to 1, in inverse proportion to the squared error that each row may have. A weight of 0
            marks an empty row.

    Example:
        >>> import memejax as mj
        >>> import jax.numpy as jnp
        >>> samples = mj.surrogates.Samples(jnp.zeros((3, 2)), jnp.zeros(3), weights=jnp.array([1.0, 0.5, 0.0]))
        >>> int((samples.weights > 0).sum())
        2
    """

    inputs: Array
    values: Array
    weights: Array


class Surrogate[State](Settings):
    """Base of regression models. Settings are fields, and what is learned is in a state of fixed shape.

    A model defines `init`, `fit` and `predict`. Its state may be any pytree. For a type checker, name the state's type
    in the base, as in `Surrogate[jax.Array]`.

    Example:
        >>> import memejax as mj
        >>> import jax.numpy as jnp
        >>> class Mean(mj.surrogates.Surrogate):
        ...     def init(self, rows, features, key):
        ...         return jnp.zeros(())
        ...     def fit(self, state, samples):
        ...         return jnp.average(samples.values, weights=samples.weights)
        ...     def predict(self, state, inputs):
        ...         return jnp.full(len(inputs), state)
        >>> mj.surrogates.Ensemble([Mean(), mj.surrogates.Quadratic()]).names
        ['Mean', 'Quadratic']
    """

    @property
    def name(self) -> str:
        return type(self).__name__

    @property
    def axis_aligned(self) -> bool:
        """Whether it needs the problem's own axes. The others get inputs in which the search is round."""
        return False

    def init(self, rows: int, features: int, key: Array) -> State:
        """The state before any training, for samples whose inputs are [rows, features]."""
        raise NotImplementedError

    def fit(self, state: State, samples: Samples) -> State:
        """Train again, from whatever of the last state still helps."""
        raise NotImplementedError

    def predict(self, state: State, inputs: Array) -> Array:
        """A value for each row of `inputs`. JAX must be able to differentiate it twice."""
        raise NotImplementedError
