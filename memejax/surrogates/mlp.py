"""A small neural network as a surrogate."""

__lazy_modules__ = ["flax", "optax"]

from typing import cast

import jax
import jax.numpy as jnp
import optax
from flax import linen
from jax import Array, lax

from memejax.core import random
from memejax.core.checks import require_range, require_size
from memejax.core.pytree import Struct, learned, static
from memejax.surrogates.model import Samples, Surrogate

# Far samples have small weights but would still swamp a step.
_MAX_INPUT = 30.0

# A field that named optax itself, even in quotes, would import it with this module.
type _Parameters = optax.Params
type _OptimiserState = optax.OptState


class NetworkState(Struct):
    parameters: _Parameters = learned("parameters")
    optimiser: _OptimiserState = learned("optimiser")


def _initial_weights(key: Array, shape: tuple[int, ...], dtype: object = None) -> Array:
    return random.normal(key, shape) / shape[0] ** 0.5


def _dense(width: int) -> "linen.Dense":
    return linen.Dense(width, kernel_init=_initial_weights, param_dtype=jnp.result_type(float))


class MLP(Surrogate[NetworkState]):
    """A Flax perceptron with swish units. Each fit takes Adam steps on the Huber loss, from the last fit's weights.

    Args:
        hidden: The width of each hidden layer.
        steps: The Adam steps in each fit. Each one uses every sample.
        learning_rate: The size of those steps.

    Example:
        >>> import memejax as mj
        >>> models = [mj.surrogates.MLP(hidden=(32, 32), steps=8), mj.surrogates.Quadratic()]
        >>> mj.SurrogateAssisted(models=models).ensemble.names
        ['MLP', 'Quadratic']
    """

    hidden: tuple[int, ...] = static(default=(24,))
    steps: int = static(default=4)
    learning_rate: float = 0.03

    def __post_init__(self) -> None:
        self._set(hidden=(self.hidden,) if isinstance(self.hidden, int) else tuple(self.hidden))
        for width in self.hidden:
            require_size("each hidden layer", width)
        require_size("steps", self.steps)
        require_range("learning_rate", self.learning_rate)

    def _network(self) -> "linen.Sequential":
        hidden_layers = [layer for width in self.hidden for layer in (_dense(width), linen.swish)]
        return linen.Sequential([*hidden_layers, _dense(1)])

    def init(self, rows: int, features: int, key: Array) -> NetworkState:
        parameters = self._network().init(key, jnp.zeros((1, features)))
        return NetworkState(parameters, optax.adam(self.learning_rate).init(parameters))

    def fit(self, state: NetworkState, samples: Samples) -> NetworkState:
        def loss(parameters: _Parameters) -> Array:
            errors = self.predict(state.replace(parameters=parameters), samples.inputs) - samples.values
            return optax.huber_loss(errors * jnp.sqrt(samples.weights)).mean()

        def step(_: Array, state: NetworkState) -> NetworkState:
            gradient = jax.grad(loss)(state.parameters)
            updates, optimiser = optax.adam(self.learning_rate).update(gradient, state.optimiser)
            return NetworkState(optax.apply_updates(state.parameters, updates), optimiser)

        return lax.fori_loop(0, self.steps, step, state)

    def predict(self, state: NetworkState, inputs: Array) -> Array:
        # A row of inputs has a length of about 1, and the network expects that of each entry.
        inputs = jnp.clip(inputs, -_MAX_INPUT, _MAX_INPUT) * inputs.shape[1] ** 0.5
        outputs = cast(Array, self._network().apply(state.parameters, inputs))
        return outputs[:, 0]
