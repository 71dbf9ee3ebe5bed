"""BFGS with the whole inverse Hessian."""

from typing import Any

import jax.numpy as jnp
from jax import Array

from memejax.core.checks import require_range
from memejax.memetic.memes.descent import Descent, Secant


class BFGS(Descent):
    """Dense BFGS. It needs gradients, and fewer of them than `LBFGS` on ill-conditioned problems.

    Its time and memory for each step grow with the square of the dimension.

    Args:
        boldness: The first model is this many times the inverse of the curvature along the first step. A larger one
            takes fewer steps on ill-conditioned problems, and more trials on well-conditioned ones.
    """

    boldness: Any = 10.0

    def __post_init__(self) -> None:
        require_range("boldness", self.boldness, 1e-6, 1e6)

    def blank(self, point: Array) -> Array:
        return jnp.zeros((len(point), len(point)), float)

    def precondition(self, curvature: Array, secant: Secant, gradient: Array) -> tuple[Array, Array]:
        step, change = secant.step, secant.change
        product = (step * change).sum()
        identity = jnp.eye(len(step), dtype=float) * (self.boldness * product / (change * change).sum())
        inverse = jnp.where(secant.first, identity, curvature / secant.rescale)
        # Sums of products, since a GPU's default matrix product has too few digits for this.
        image = (inverse * change[None]).sum(axis=1)
        pull = (0.5 * (1 + (change * image).sum() / product) * step - image) / product
        update = pull[:, None] * step[None] + step[:, None] * pull[None]
        inverse = jnp.where(secant.usable, inverse + update, inverse)
        inverse = jnp.where(jnp.isfinite(inverse), inverse, 0)
        return inverse, (inverse * gradient[None]).sum(axis=1)
