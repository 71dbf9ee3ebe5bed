"""The covariance of CMA-ES, full or diagonal, kept as a factor.

All learning happens in the basis of the standard normal steps, where the covariance stays close to the identity. So
float32 copes with condition numbers at which the covariance itself could not be stored, and a Cholesky factor serves
in place of eigenvectors.
"""

import jax.numpy as jnp
from jax import Array, lax

from memejax.core.pytree import Struct, learned

# Up to this dimension a factorisation costs less than the branch that would put it off.
_ALWAYS_FACTORISE = 24
# Above it, a factorisation is due once the replaced share of the matrix, times the dimension, is more than this.
_MAX_PENDING = 0.5


def _contract(left: Array, right: Array, left_axis: int = 0, right_axis: int = 0) -> Array:
    """A matrix product over the given axes, in full precision on a GPU too."""
    return lax.dot_general(left, right, (((left_axis,), (right_axis,)), ((), ())), precision=lax.Precision.HIGHEST)


class Covariance(Struct):
    """The matrix `B @ pending @ B.T`, where `B = widths[:, None] * factor`. Samples are drawn with B.

    Attributes:
        widths: The standard deviation of each coordinate, step size included.
        factor: The Cholesky factor of the correlations. None for a diagonal covariance.
        path: The evolution path p_c, in the basis of the steps.
        pending: What was learned since the last factorisation. None where every generation has one.
        age: The share of the matrix that `pending` has replaced.
    """

    widths: Array = learned("widths", "length")
    factor: Array | None = learned("factor")
    path: Array = learned("path")
    pending: Array | None = learned("pending", default=None)
    age: Array | None = learned("age", default=None)

    @classmethod
    def of(cls, widths: Array, diagonal: bool) -> "Covariance":
        """Independent coordinates with these standard deviations."""
        identity = None if diagonal else jnp.eye(len(widths))
        is_lazy = not diagonal and len(widths) > _ALWAYS_FACTORISE
        return cls(
            widths=widths,
            factor=identity,
            path=jnp.zeros_like(widths),
            pending=identity if is_lazy else None,
            age=jnp.zeros(()) if is_lazy else None,
        )

    def stretch(self, step: Array) -> Array:
        """A step as a move in coordinates."""
        return self.widths * (step if self.factor is None else _contract(step, self.factor, 0, 1))

    def whiten(self, move: Array) -> Array:
        """A move in coordinates as a step."""
        return move / self.widths if self.factor is None else _solve(self.factor, move / self.widths)

    def square(self, step: Array) -> Array:
        """The outer product of a step with itself, or its diagonal."""
        return step**2 if self.factor is None else step[:, None] * step[None]

    def scatter(self, steps: Array, weights: Array) -> Array:
        """The weighted sum of the rows' `square`."""
        if self.factor is None:
            return (weights[:, None] * steps**2).sum(axis=0)
        # The steps are standard normal, so a GPU's quicker product rounds far less than the sample's own noise.
        return lax.optimization_barrier(weights[:, None] * steps).T @ steps

    def learn(self, kept: Array, update: Array, rate: Array) -> "Covariance":
        """`kept` times this matrix, plus `update` in the basis of the steps. `rate` is c_1 + c_mu."""
        size = len(self.widths)
        if self.factor is None:
            root = jnp.sqrt(jnp.maximum(kept + update, jnp.finfo(update.dtype).eps))
            return Covariance(self.widths * root, None, self.path / root)
        if self.pending is None or self.age is None:
            return self._factorised(kept * jnp.eye(size) + update)
        age = self.age + rate
        waiting = self.replace(pending=kept * self.pending + update, age=age)
        is_due = age * size > _MAX_PENDING
        return lax.cond(is_due, lambda old: old._factorised(old.pending), lambda old: old, waiting)

    def _factorised(self, change: Array) -> "Covariance":
        assert self.factor is not None
        identity = jnp.eye(len(change))
        root = lax.linalg.cholesky(change.T, symmetrize_input=False)
        # A failed factorisation is NaN throughout. That generation's update is dropped.
        root = jnp.where(jnp.isnan(root), identity, root)
        factor = _contract(self.factor, root, 1, 0)
        lengths = jnp.sqrt(jnp.square(factor).sum(axis=1))
        # The floor on the diagonal keeps the factor invertible.
        floor = jnp.where(identity > 0, jnp.finfo(factor.dtype).eps, -1)
        factor = jnp.maximum(factor / lengths[:, None], floor)
        uncorrelated = Covariance.of(self.widths * lengths, diagonal=False)
        return uncorrelated.replace(factor=factor, path=_solve(root, self.path))


def _solve(lower: Array, vector: Array) -> Array:
    return lax.linalg.triangular_solve(lower, vector[:, None], left_side=True, lower=True)[:, 0]
