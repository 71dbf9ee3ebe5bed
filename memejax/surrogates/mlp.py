"""A small neural network as a surrogate."""

__lazy_modules__ = ["optax"]

import itertools

import jax
import jax.numpy as jnp
import optax
from jax import Array, lax, nn

from memejax.core import random
from memejax.core.checks import require_range, require_size
from memejax.core.pytree import Struct, learned, static
from memejax.surrogates.model import Samples, Surrogate

# Far samples have small weights but would still swamp a step.
_MAX_INPUT = 30.0

# Under "params" each layer has a "kernel" and a "bias". Exports hold these names.
type _Parameters = dict[str, dict[str, dict[str, Array]]]
# A field that named optax itself, even in quotes, would import it with this module.
type _OptimiserState = optax.OptState


class NetworkState(Struct):
    parameters: _Parameters = learned("parameters")
    optimiser: _OptimiserState = learned("optimiser")


def _layer_name(depth: int) -> str:
    """Activations count as layers."""
    return f"layers_{2 * depth}"


class MLP(Surrogate[NetworkState]):
    """A perceptron with swish units. Each fit takes Adam steps on the Huber loss, from the last fit's weights.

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

    def init(self, rows: int, features: int, key: Array) -> NetworkState:
        shapes = list(itertools.pairwise([features, *self.hidden, 1]))
        layers = {}
        for depth, (shape, own_key) in enumerate(zip(shapes, random.split(key, len(shapes)), strict=True)):
            kernel = random.normal(own_key, shape) / shape[0] ** 0.5
            layers[_layer_name(depth)] = {"kernel": kernel, "bias": jnp.zeros(shape[1])}
        parameters = {"params": layers}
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
        signals = jnp.clip(inputs, -_MAX_INPUT, _MAX_INPUT) * inputs.shape[1] ** 0.5
        for depth in range(len(self.hidden) + 1):
            layer = state.parameters["params"][_layer_name(depth)]
            signals = (nn.swish(signals) if depth else signals) @ layer["kernel"] + layer["bias"][None]
        return signals[:, 0]
