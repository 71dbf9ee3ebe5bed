"""A small neural network as a surrogate."""

__lazy_modules__ = ["flax", "optax"]

from typing import Any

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
_LARGEST_INPUT = 30.0


class NetworkState(Struct):
    parameters: Any = learned("parameters")
    optimiser: Any = learned("optimiser")


class MLP(Surrogate):
    """A Flax perceptron with swish units. Each fit takes Adam steps on the Huber loss, from the last fit's weights.

    Args:
        hidden: The width of each hidden layer.
        steps: The steps in each fit, all on every sample.
    """

    hidden: tuple[int, ...] = static(default=(24,))
    steps: int = static(default=4)
    learning_rate: Any = 0.03

    def __post_init__(self) -> None:
        self._set(hidden=(self.hidden,) if isinstance(self.hidden, int) else tuple(self.hidden))
        for width in self.hidden:
            require_size("each hidden layer", width)
        require_size("steps", self.steps)
        require_range("learning_rate", self.learning_rate)

    def _network(self) -> Any:
        def dense(width: int) -> Any:
            def start(key: Array, shape: Any, dtype: Any = None) -> Array:
                return random.normal(key, shape) / shape[0] ** 0.5

            return linen.Dense(width, kernel_init=start, param_dtype=jnp.result_type(float))

        return linen.Sequential([*(part for width in self.hidden for part in (dense(width), linen.swish)), dense(1)])

    def init(self, rows: int, features: int, key: Array) -> NetworkState:
        parameters = self._network().init(key, jnp.zeros((1, features)))
        return NetworkState(parameters, optax.adam(self.learning_rate).init(parameters))

    def fit(self, state: NetworkState, samples: Samples) -> NetworkState:
        def loss(parameters: Any) -> Array:
            errors = self.predict(state.replace(parameters=parameters), samples.inputs) - samples.values
            return optax.huber_loss(errors * jnp.sqrt(samples.weights)).mean()

        def step(_: Any, state: NetworkState) -> NetworkState:
            updates, optimiser = optax.adam(self.learning_rate).update(
                jax.grad(loss)(state.parameters), state.optimiser
            )
            return NetworkState(optax.apply_updates(state.parameters, updates), optimiser)

        return lax.fori_loop(0, self.steps, step, state)

    def predict(self, state: NetworkState, inputs: Array) -> Array:
        inputs = jnp.clip(inputs, -_LARGEST_INPUT, _LARGEST_INPUT) * inputs.shape[1] ** 0.5
        return self._network().apply(state.parameters, inputs)[:, 0]
