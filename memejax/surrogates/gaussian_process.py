"""A Gaussian process that learns how smooth, how quadratic and how noisy the objective is."""

__lazy_modules__ = ["optax"]

from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax import Array, lax

from memejax.core.checks import require_range, require_size
from memejax.core.pytree import Struct, learned, static
from memejax.surrogates.kernels import Expansion, cholesky, covariance_of, matern, products, slack_of, squares
from memejax.surrogates.model import Samples, Surrogate

# The logarithms of the length, of the variances of the plane, the bowl and the cross terms, and of the noise that is
# the same for all samples and that which follows their weights: the mean of each one's prior, and its deviation.
_PRIOR = (1.0, -2.0, -3.0, -5.0, -9.0, -9.0)
_DEVIATION = (1.0, 4.0, 4.0, 4.0, 4.0, 4.0)


class ProcessState(Struct):
    """`settings` holds the logarithms above, then that of each feature's own length."""

    expansion: Expansion = learned("expansion")
    settings: Array = learned("settings")
    optimiser: Any = learned("optimiser")


def _kernel(settings: Array, left: Array, right: Array) -> Array:
    length, plane, bowl, cross = jnp.exp(settings[:4])
    left, right = (points * jnp.exp(-settings[None, len(_PRIOR) :]) for points in (left, right))
    linear = products(left, right)
    trend = plane * linear + bowl * squares(left)[:, None] * squares(right)[None] + cross * linear**2
    return 1 + matern(left / length, right / length) + trend


class GaussianProcess(Surrogate):
    """A Matérn 5/2 process around a quadratic trend, with a length for each feature.

    Each fit takes Adam steps on the marginal likelihood, from where the last fit left off.

    Args:
        steps: How many, each of which factorises the covariance.
        relevance: The prior deviation of the logarithm of each feature's length.
    """

    steps: int = static(default=1)
    learning_rate: Any = 0.15
    relevance: Any = 0.5

    def __post_init__(self) -> None:
        require_size("steps", self.steps)
        require_range("learning_rate", self.learning_rate)
        require_range("relevance", self.relevance, 1e-3)

    @property
    def _optimiser(self) -> Any:
        return optax.scale_by_adam(b1=0.5, b2=0.9)

    def init(self, rows: int, features: int, key: Array) -> ProcessState:
        settings = jnp.pad(jnp.array(_PRIOR), (0, features))
        return ProcessState(Expansion.blank(rows, features), settings, self._optimiser.init(settings))

    def fit(self, state: ProcessState, samples: Samples) -> ProcessState:
        used, features = samples.weights > 0, samples.inputs.shape[1]
        values, identity = jnp.where(used, samples.values, 0), jnp.eye(len(used))
        mean = jnp.pad(jnp.array(_PRIOR), (0, features))
        deviation = jnp.append(jnp.array(_DEVIATION), jnp.full(features, self.relevance))

        def covariance(settings: Array) -> Array:
            noise = jnp.exp(settings[4]) + jnp.exp(settings[5]) * slack_of(samples)
            return covariance_of(_kernel(settings, samples.inputs, samples.inputs), noise, used)

        def step(_: Any, state: ProcessState) -> ProcessState:
            # The step comes first and uses the last gradient, so that one factorisation serves both purposes.
            moments = state.optimiser
            direction = moments.mu / (jnp.sqrt(moments.nu) + 1e-8)
            settings = state.settings - self.learning_rate * jnp.minimum(deviation, 2) * jnp.clip(direction, -1, 1)
            matrix, pull_back = jax.vjp(covariance, settings)
            half = lax.linalg.triangular_solve(cholesky(matrix), identity, left_side=True, lower=True)
            whitened = (half * values[None]).sum(axis=1)
            coefficients = (half * whitened[:, None]).sum(axis=0)
            # The overall variance has a closed form.
            variance = jnp.square(whitened).sum() / jnp.maximum(used.sum(), 1) + 1e-20
            slope = products(half.T, half.T) - coefficients[:, None] * coefficients[None] / variance
            gradient = pull_back(slope / 2)[0] + (settings - mean) / deviation**2
            sound = jnp.isfinite(gradient).all() & jnp.isfinite(coefficients).all()
            moments = self._optimiser.update(jnp.clip(jnp.where(sound, gradient, settings - mean), -30, 30), moments)[1]
            return ProcessState(Expansion(samples.inputs, jnp.where(sound, coefficients, 0)), settings, moments)

        return step(0, state) if self.steps == 1 else lax.fori_loop(0, self.steps, step, state)

    def predict(self, state: ProcessState, inputs: Array) -> Array:
        expansion = state.expansion
        return (_kernel(state.settings, inputs, expansion.centres) * expansion.coefficients[None]).sum(axis=1)
