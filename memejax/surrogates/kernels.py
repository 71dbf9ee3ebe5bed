"""Models that are one linear solve: a weighted sum of a kernel, centred on each sample."""

from typing import Any

import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.linalg import cho_solve

from memejax.core.checks import require_range
from memejax.core.pytree import Struct, learned, static
from memejax.surrogates.model import Samples, Surrogate


class Expansion(Struct):
    centres: Array = learned("centres")
    coefficients: Array = learned("coefficients")

    @classmethod
    def blank(cls, rows: int, features: int) -> "Expansion":
        return cls(jnp.zeros((rows, features)), jnp.zeros(rows))


def products(left: Array, right: Array) -> Array:
    return jnp.matmul(left, right.T, precision="highest")


def squares(points: Array) -> Array:
    return jnp.square(points).sum(axis=1)


def matern(left: Array, right: Array) -> Array:
    """The Matérn 5/2 kernel of unit length."""
    eps, sizes = jnp.finfo(left.dtype).eps, squares(left)[:, None] + squares(right)[None]
    # The slack covers the rounding of the difference, and keeps second derivatives finite at a sample.
    reach = jnp.sqrt(5 * ((1 + 8 * eps) * sizes - 2 * products(left, right) + eps))
    return (1 + reach + reach**2 / 3) * jnp.exp(-reach)


def covariance_of(gram: Array, noise: Array, used: Array) -> Array:
    """A Gram matrix with noise on its diagonal. Unused rows become those of the identity."""
    rounding = 300 * jnp.finfo(gram.dtype).eps * gram
    diagonal = jnp.where(used[None], gram + rounding + noise[None], 1)
    return jnp.where(jnp.eye(len(gram), dtype=bool), diagonal, jnp.where(used[:, None] & used[None], gram, 0))


def slack_of(samples: Samples) -> Array:
    return 1 / jnp.where(samples.weights > 0, samples.weights, 1)


def cholesky(matrix: Array) -> Array:
    return lax.linalg.cholesky(matrix.T, symmetrize_input=False)


class _KernelModel(Surrogate):
    noise: Any

    def __post_init__(self) -> None:
        require_range("noise", self.noise)

    def kernel(self, left: Array, right: Array) -> Array:
        raise NotImplementedError

    def init(self, rows: int, features: int, key: Array) -> Expansion:
        return Expansion.blank(rows, features)

    def fit(self, state: Expansion, samples: Samples) -> Expansion:
        used, gram = samples.weights > 0, self.kernel(samples.inputs, samples.inputs)
        root = cholesky(covariance_of(gram, self.noise * slack_of(samples), used))
        coefficients = cho_solve((root, True), jnp.where(used, samples.values, 0))
        return Expansion(samples.inputs, jnp.where(jnp.isfinite(coefficients), coefficients, 0))

    def predict(self, state: Expansion, inputs: Array) -> Array:
        return (self.kernel(inputs, state.centres) * state.coefficients[None]).sum(axis=1)


class Quadratic(_KernelModel):
    """A weighted least-squares quadratic. With too few samples, it is the one nearest to a plane or a round bowl.

    Args:
        noise: The ridge.
        separable: No cross terms, so that 2n + 1 samples determine it.
    """

    noise: Any = 1e-9
    separable: bool = static(default=False)

    @property
    def name(self) -> str:
        return "Separable" if self.separable else "Quadratic"

    @property
    def axis_aligned(self) -> bool:
        return self.separable

    def kernel(self, left: Array, right: Array) -> Array:
        linear = products(left, right)
        curved = products(left**2, right**2) if self.separable else linear**2
        return 1 + linear + 0.1 * squares(left)[:, None] * squares(right)[None] + 0.03 * curved


class RadialBasis(_KernelModel):
    """Matérn 5/2 radial basis functions and a constant.

    Args:
        noise: 0 interpolates, and more smooths.
        length: The reach of each function.
    """

    noise: Any = 1e-8
    length: Any = 8.0

    def __post_init__(self) -> None:
        super().__post_init__()
        require_range("length", self.length, 1e-6)

    def kernel(self, left: Array, right: Array) -> Array:
        return 1 + matern(left / self.length, right / self.length)
