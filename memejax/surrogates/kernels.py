"""Models that are one linear solve: a weighted sum of a kernel, centred on each sample."""

__lazy_modules__ = ["jax.scipy.linalg"]

import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.linalg import cho_solve

from memejax.core.checks import require_range
from memejax.core.pytree import Struct, learned, static
from memejax.surrogates.model import Samples, Surrogate

# The diagonal of a Gram matrix grows by this many rounding errors, so that the matrix stays positive definite.
_JITTER_EPSILONS = 300
# The prior variances of a quadratic's round bowl and of its other second-order terms. That of its plane is 1.
_BOWL_VARIANCE = 0.1
_CURVATURE_VARIANCE = 0.03


class Expansion(Struct):
    """The function `sum(coefficients[i] * kernel(x, centres[i]))`."""

    centres: Array = learned("centres")
    coefficients: Array = learned("coefficients")

    def combined(self, kernel_values: Array) -> Array:
        """Its values, from those of the kernel between some points and the centres."""
        return jnp.matmul(kernel_values, self.coefficients, precision="highest")

    @classmethod
    def blank(cls, rows: int, features: int) -> "Expansion":
        return cls(jnp.zeros((rows, features)), jnp.zeros(rows))


def inner_products(left: Array, right: Array) -> Array:
    """Of each row of `left` with each row of `right`."""
    return lax.dot_general(left, right, (((1,), (1,)), ((), ())), precision=lax.Precision.HIGHEST)


def squared_norms(points: Array) -> Array:
    return jnp.square(points).sum(axis=1)


def matern(left: Array, right: Array, length: Array | float) -> Array:
    """The Matérn 5/2 kernel. The length comes in last, so that the products are shared with other kernels."""
    eps = jnp.finfo(left.dtype).eps
    norms = squared_norms(left)[:, None] + squared_norms(right)[None]
    # The terms in eps cover the rounding of the difference, and keep derivatives finite at a sample.
    squared_distance = (1 + 8 * eps) * norms - 2 * inner_products(left, right)
    scaled = jnp.sqrt(5 * (squared_distance * length**-2.0 + eps))
    return (1 + scaled + scaled**2 / 3) * jnp.exp(-scaled)


def covariance_of(gram: Array, noise: Array, used: Array) -> Array:
    """A Gram matrix with noise on its diagonal. Unused rows become those of the identity."""
    jitter = _JITTER_EPSILONS * jnp.finfo(gram.dtype).eps * gram
    diagonal = jnp.where(used[None], gram + jitter + noise[None], 1)
    off_diagonal = jnp.where(used[:, None] & used[None], gram, 0)
    return jnp.where(jnp.eye(len(gram), dtype=bool), diagonal, off_diagonal)


def relative_variances(samples: Samples) -> Array:
    """The squared error that each sample may have, which is the inverse of its weight."""
    return 1 / jnp.where(samples.weights > 0, samples.weights, 1)


def cholesky(matrix: Array) -> Array:
    return lax.linalg.cholesky(matrix.T, symmetrize_input=False)


class _KernelModel(Surrogate[Expansion]):
    """Kernel ridge regression. A subclass gives the kernel."""

    noise: float

    def __post_init__(self) -> None:
        require_range("noise", self.noise)

    def kernel(self, left: Array, right: Array) -> Array:
        raise NotImplementedError

    def init(self, rows: int, features: int, key: Array) -> Expansion:
        return Expansion.blank(rows, features)

    def fit(self, state: Expansion, samples: Samples) -> Expansion:
        used = samples.weights > 0
        gram = self.kernel(samples.inputs, samples.inputs)
        factor = cholesky(covariance_of(gram, self.noise * relative_variances(samples), used))
        coefficients = cho_solve((factor, True), jnp.where(used, samples.values, 0))
        return Expansion(samples.inputs, jnp.where(jnp.isfinite(coefficients), coefficients, 0))

    def predict(self, state: Expansion, inputs: Array) -> Array:
        return state.combined(self.kernel(inputs, state.centres))


class Quadratic(_KernelModel):
    """A weighted least-squares quadratic. With too few samples, it is the one nearest to a plane or a round bowl.

    Args:
        noise: The ridge penalty.
        separable: Whether to leave out the cross terms, so that 2n + 1 samples determine it in n variables.

    Example:
        >>> import memejax as mj
        >>> import jax, jax.numpy as jnp
        >>> x = jnp.linspace(-1, 1, 9)
        >>> samples = mj.surrogates.Samples(x[:, None], x**2, weights=jnp.ones(9))
        >>> model = mj.surrogates.Quadratic()
        >>> state = jax.jit(model.fit)(model.init(9, 1, jax.random.key(0)), samples)
        >>> round(model.predict(state, jnp.array([[0.6]])).item(), 2)
        0.36
    """

    noise: float = 1e-9
    separable: bool = static(default=False)

    @property
    def name(self) -> str:
        return "Separable" if self.separable else "Quadratic"

    @property
    def axis_aligned(self) -> bool:
        return self.separable

    def kernel(self, left: Array, right: Array) -> Array:
        linear = inner_products(left, right)
        bowl = _BOWL_VARIANCE * squared_norms(left)[:, None] * squared_norms(right)[None]
        curvature = inner_products(left**2, right**2) if self.separable else linear**2
        return 1 + linear + bowl + _CURVATURE_VARIANCE * curvature


class RadialBasis(_KernelModel):
    """Matérn 5/2 radial basis functions and a constant.

    Args:
        noise: The ridge penalty. With 0 the model interpolates, and with more it smooths.
        length: The length scale of each function, in the units of the inputs.

    Example:
        >>> import memejax as mj
        >>> import jax, jax.numpy as jnp
        >>> x = jnp.linspace(-1, 1, 9)
        >>> samples = mj.surrogates.Samples(x[:, None], jnp.sin(x), weights=jnp.ones(9))
        >>> model = mj.surrogates.RadialBasis(length=1.0)
        >>> state = jax.jit(model.fit)(model.init(9, 1, jax.random.key(0)), samples)
        >>> round(model.predict(state, jnp.array([[0.5]])).item(), 2)
        0.48
    """

    noise: float = 1e-8
    length: float = 8.0

    def __post_init__(self) -> None:
        super().__post_init__()
        require_range("length", self.length, 1e-6)

    def kernel(self, left: Array, right: Array) -> Array:
        return 1 + matern(left, right, self.length)
