"""BFGS with the whole inverse Hessian."""

import jax.numpy as jnp
from jax import Array

from memejax.core.checks import require_range
from memejax.memetic.memes.descent import Descent, Secant


class BFGS(Descent[Array]):
    """Dense BFGS. It needs gradients, and fewer of them than `LBFGS` on ill-conditioned problems.

    Its time and memory for each step grow with the square of the dimension.

    Args:
        boldness: The first model is this many times the inverse of the curvature along the first step. A larger one
            takes fewer steps on ill-conditioned problems, and more trials on well-conditioned ones.

    Example:
        >>> import memejax as mj
        >>> meme = mj.memes.BFGS(boldness=100.0)
        >>> algorithm = mj.Memetic(mj.Hopping(), memes=[meme])
        >>> problem = mj.Problem(mj.problems.sphere, [(-5, 5)] * 3)
        >>> meme.applies(problem.task)
        True
        >>> meme.applies(mj.Problem(mj.problems.sphere, [(-5, 5)] * 3, grad=False).task)
        False
    """

    boldness: float = 10.0

    def __post_init__(self) -> None:
        require_range("boldness", self.boldness, 1e-6, 1e6)

    def init_curvature(self, point: Array) -> Array:
        return jnp.zeros((len(point), len(point)), float)

    def precondition(self, curvature: Array, secant: Secant, gradient: Array) -> tuple[Array, Array]:
        step = secant.step
        change = secant.change
        product = (step * change).sum()
        first_scale = self.boldness * product / (change * change).sum()
        first_inverse = jnp.eye(len(step), dtype=float) * first_scale
        inverse = jnp.where(secant.first, first_inverse, curvature / secant.rescale)
        # Sums of products, since a GPU's default matrix product has too few digits for this.
        image = (inverse * change[None]).sum(axis=1)
        # The BFGS update has rank two, and is written as `outer(partner, step) + outer(step, partner)`.
        step_weight = 0.5 * (1 + (change * image).sum() / product)
        partner = (step_weight * step - image) / product
        update = partner[:, None] * step[None] + step[:, None] * partner[None]
        inverse = jnp.where(secant.usable, inverse + update, inverse)
        inverse = jnp.where(jnp.isfinite(inverse), inverse, 0)
        return inverse, (inverse * gradient[None]).sum(axis=1)
