"""A Gaussian process that learns how smooth, how quadratic and how noisy the objective is."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from memejax.core.checks import require_range, require_size
from memejax.core.pytree import Struct, learned, static
from memejax.surrogates.kernels import (
    Expansion,
    cholesky,
    covariance_of,
    inner_products,
    matern,
    relative_variances,
    squared_norms,
)
from memejax.surrogates.model import Samples, Surrogate

# The hyperparameters are one vector of logarithms, each with a normal prior. In order, they are those of:
#   the length scale;
#   the variances of the trend's plane, round bowl and cross terms;
#   the noise that is the same for all samples, and the noise that follows their weights;
#   a further length scale for each feature, whose prior has the mean 0 and the deviation `relevance`.
_PRIOR_MEANS = (1.0, -2.0, -3.0, -5.0, -9.0, -9.0)
_PRIOR_DEVIATIONS = (1.0, 4.0, 4.0, 4.0, 4.0, 4.0)
_COMMON_NOISE_INDEX = 4
_WEIGHTED_NOISE_INDEX = 5

# Adam forgets quickly, because the samples change from fit to fit.
_ADAM_B1 = 0.5
_ADAM_B2 = 0.9
_ADAM_EPSILON = 1e-8
_MAX_GRADIENT = 30
# A hyperparameter's step is in proportion to its prior deviation, up to this one.
_MAX_STEP_SCALE = 2
_MIN_VARIANCE = 1e-20


class Moments(NamedTuple):
    """Adam's running means of the gradient and of its square. Exports hold these names."""

    mu: Array
    nu: Array

    def after(self, gradient: Array) -> "Moments":
        return Moments(
            _ADAM_B1 * self.mu + (1 - _ADAM_B1) * gradient, _ADAM_B2 * self.nu + (1 - _ADAM_B2) * gradient**2
        )


class ProcessState(Struct):
    expansion: Expansion = learned("expansion")
    hyperparameters: Array = learned("settings")
    optimiser: Moments = learned("optimiser")


def _kernel(hyperparameters: Array, left: Array, right: Array) -> Array:
    def scaled(points: Array) -> Array:
        return points * jnp.exp(-hyperparameters[None, len(_PRIOR_MEANS) :])

    length, plane_variance, bowl_variance, cross_variance = jnp.exp(hyperparameters[:_COMMON_NOISE_INDEX])
    left = scaled(left)
    right = scaled(right)
    linear = inner_products(left, right)
    bowl = bowl_variance * squared_norms(left)[:, None] * squared_norms(right)[None]
    trend = plane_variance * linear + bowl + cross_variance * linear**2
    return 1 + matern(left, right, length) + trend


def _prior_means(features: int) -> Array:
    return jnp.pad(jnp.array(_PRIOR_MEANS), (0, features))


class GaussianProcess(Surrogate[ProcessState]):
    """A Matérn 5/2 process around a quadratic trend, with a length scale for each feature.

    Each fit takes Adam steps on the marginal likelihood, from where the last fit left off.

    Args:
        steps: The Adam steps in each fit. Each one factorises the covariance matrix.
        learning_rate: The size of those steps, on the logarithms of the hyperparameters.
        relevance: The prior deviation of the logarithm of each feature's length scale.

    Example:
        >>> import memejax as mj
        >>> import jax, jax.numpy as jnp
        >>> x = jnp.linspace(-1, 1, 9)
        >>> samples = mj.surrogates.Samples(x[:, None], jnp.sin(x), weights=jnp.ones(9))
        >>> model = mj.surrogates.GaussianProcess()
        >>> state = jax.jit(model.fit)(model.init(9, 1, jax.random.key(0)), samples)
        >>> round(model.predict(state, jnp.array([[0.5]])).item(), 1)
        0.5
    """

    steps: int = static(default=1)
    learning_rate: float = 0.15
    relevance: float = 0.5

    def __post_init__(self) -> None:
        require_size("steps", self.steps)
        require_range("learning_rate", self.learning_rate)
        require_range("relevance", self.relevance, 1e-3)

    def init(self, rows: int, features: int, key: Array) -> ProcessState:
        hyperparameters = _prior_means(features)
        zeros = jnp.zeros_like(hyperparameters)
        return ProcessState(Expansion.blank(rows, features), hyperparameters, Moments(zeros, zeros))

    def fit(self, state: ProcessState, samples: Samples) -> ProcessState:
        used = samples.weights > 0
        features = samples.inputs.shape[1]
        values = jnp.where(used, samples.values, 0)
        identity = jnp.eye(len(used))
        prior_means = _prior_means(features)
        prior_deviations = jnp.append(jnp.array(_PRIOR_DEVIATIONS), jnp.full(features, self.relevance))

        def covariance(hyperparameters: Array) -> Array:
            common_noise = jnp.exp(hyperparameters[_COMMON_NOISE_INDEX])
            weighted_noise = jnp.exp(hyperparameters[_WEIGHTED_NOISE_INDEX]) * relative_variances(samples)
            gram = _kernel(hyperparameters, samples.inputs, samples.inputs)
            return covariance_of(gram, common_noise + weighted_noise, used)

        def step(_: Array | int, state: ProcessState) -> ProcessState:
            # The step comes first and uses the last gradient, so that one factorisation gives both the coefficients
            # and the next gradient.
            direction = state.optimiser.mu / (jnp.sqrt(state.optimiser.nu) + _ADAM_EPSILON)
            step_sizes = self.learning_rate * jnp.minimum(prior_deviations, _MAX_STEP_SCALE)
            hyperparameters = state.hyperparameters - step_sizes * jnp.clip(direction, -1, 1)

            matrix, pull_back = jax.vjp(covariance, hyperparameters)
            inverse_factor = lax.linalg.triangular_solve(cholesky(matrix), identity, left_side=True, lower=True)
            whitened = jnp.matmul(inverse_factor, values, precision="highest")
            coefficients = jnp.matmul(whitened, inverse_factor, precision="highest")

            # The gradient of the negative log posterior. The overall variance has a closed form.
            variance = jnp.square(whitened).sum() / jnp.maximum(used.sum(), 1) + _MIN_VARIANCE
            inverse = jnp.matmul(inverse_factor.T, inverse_factor, precision="highest")
            matrix_gradient = (inverse - coefficients[:, None] * coefficients[None] / variance) / 2
            gradient = pull_back(matrix_gradient)[0] + (hyperparameters - prior_means) / prior_deviations**2

            # If the factorisation has failed, head back to the prior.
            is_finite = jnp.isfinite(gradient).all() & jnp.isfinite(coefficients).all()
            gradient = jnp.where(is_finite, gradient, hyperparameters - prior_means)
            optimiser = state.optimiser.after(jnp.clip(gradient, -_MAX_GRADIENT, _MAX_GRADIENT))
            expansion = Expansion(samples.inputs, jnp.where(is_finite, coefficients, 0))
            return ProcessState(expansion, hyperparameters, optimiser)

        return step(0, state) if self.steps == 1 else lax.fori_loop(0, self.steps, step, state)

    def predict(self, state: ProcessState, inputs: Array) -> Array:
        expansion = state.expansion
        return expansion.combined(_kernel(state.hyperparameters, inputs, expansion.centres))
