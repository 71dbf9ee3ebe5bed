"""Levenberg-Marquardt, for objectives that return residuals."""

import jax.numpy as jnp
from jax import Array, lax

from memejax.core.algorithm import Task
from memejax.core.checks import require_size
from memejax.core.outcome import worst
from memejax.core.plan import Needs
from memejax.core.pytree import Struct, select, static
from memejax.memetic.meme import Feedback, Meme
from memejax.memetic.memes.delegating import Delegating
from memejax.memetic.memes.differences import FiniteDifferences
from memejax.memetic.memes.moves import alone, epsilon, finite, pinned, resolution, unknown

_DAMPING_ITERATIONS = 8


class Linearisation(Struct):
    """The residuals r and their Jacobian J at a point, as `J / weights = U diag(singular) axes`.

    Attributes:
        weights: Each variable's largest column norm so far, which is the metric of the trust region.
        length: The norm of r, and `target` the unit vector along -r in the basis U.
    """

    weights: Array
    singular: Array
    axes: Array
    target: Array
    length: Array

    def step(self, radius: Array) -> Array:
        """The step s that minimises `|r + J s|` subject to `|weights * s| <= radius`."""
        radius = jnp.clip(radius / self.length, epsilon() ** 2, 1 / epsilon())
        pull, squares = self.singular * self.target, jnp.where(self.singular > 0, self.singular**2, 1)

        def refine(_: int, damping: Array) -> Array:
            # Newton's method on 1 / |s|, which is nearly linear in the damping and converges from below.
            step = pull / (squares + damping)
            norm = _norm(step)
            rate = ((step / norm) ** 2 / (squares + damping)).sum()
            return damping + finite(jnp.maximum(norm / radius - 1, 0) / rate)

        step = pull / (squares + lax.fori_loop(0, _DAMPING_ITERATIONS, refine, jnp.zeros((), float)))
        return finite((self.axes * step[:, None]).sum(axis=0) * (self.length / self.weights))

    def promise(self, step: Array) -> Array:
        """The share of the sum of squares that a step should remove."""
        image = self.singular * (self.axes * (step * self.weights / self.length)[None]).sum(axis=1)
        return (image * (2 * self.target - image)).sum()


def _norm(numbers: Array) -> Array:
    """Euclidean norms down the first axis, without overflow or underflow."""
    largest = jnp.abs(numbers).max(axis=0, keepdims=True)
    return largest[0] * jnp.sqrt(((numbers / jnp.where(largest > 0, largest, 1)) ** 2).sum(axis=0))


def _linearise(task: Task, point: Array, residuals: Array, jacobian: Array, weights: Array) -> Linearisation:
    length, norms = finite(_norm(residuals)), finite(_norm(finite(jacobian)))
    # Remembering a column that has faded keeps its variable from running away. The cap keeps it in the model.
    weights = jnp.where(norms > 0, jnp.clip(weights, norms, norms / epsilon() ** 0.5), weights)
    direction, columns = finite(-residuals / length), finite(jacobian / weights[None])
    held = pinned(task.domain, point, -(columns * direction[:, None]).sum(axis=0)) | (norms == 0)
    left, singular, axes = jnp.linalg.svd(jnp.where(held[None], 0, columns), full_matrices=False)
    singular = jnp.where(singular > epsilon() * jnp.maximum(singular[0], epsilon() ** 0.5), singular, 0)
    target = (left * direction[:, None]).sum(axis=0)
    return Linearisation(weights, singular, jnp.where(held[None], 0, finite(axes)), finite(target), length)


class GaussNewtonState(Struct):
    """The last accepted point and its model. `trust` is the radius in the model's metric, `radius` in coordinates."""

    point: Array
    value: Array
    model: Linearisation
    trial: Array
    trust: Array
    radius: Array
    done: Array


class GaussNewton(Meme):
    """Gauss-Newton steps inside a trust region, on Jacobians that it is given."""

    def needs(self, task: Task) -> Needs:
        return "jacobian"

    def window(self, task: Task) -> int:
        return 10

    def init(self, task: Task, point: Array, radius: Array) -> GaussNewtonState:
        rank, zero = min(task.residuals, len(point)), jnp.zeros((), float)
        spectrum = jnp.zeros(rank, float)
        model = Linearisation(jnp.zeros_like(point), spectrum, jnp.zeros((rank, len(point)), float), spectrum, zero)
        return GaussNewtonState(point, unknown(), model, point, zero, radius, jnp.bool(False))

    def resume(self, task: Task, state: GaussNewtonState, point: Array, radius: Array) -> GaussNewtonState:
        return self.init(task, point, radius).replace(model=state.model, trust=state.trust)

    def propose(self, task: Task, state: GaussNewtonState, key: Array) -> tuple[Array, Array]:
        return alone(state.trial)

    def hear(self, task: Task, state: GaussNewtonState, points: Array, feedback: Feedback) -> GaussNewtonState:
        assert feedback.residuals is not None and feedback.jacobian is not None
        tried, residuals, old = points[0], feedback.residuals[0], state.model
        accepted = (feedback.value[0] < state.value) & jnp.isfinite(residuals).all()
        new = _linearise(task, tried, residuals, feedback.jacobian[0], old.weights)
        point, value, model = select(accepted, (tried, feedback.value[0], new), (state.point, state.value, old))

        step = tried - state.point
        agreement = jnp.where(accepted, finite((1 - (new.length / old.length) ** 2) / old.promise(step)), 0)
        taken = _norm(step * old.weights)
        growth = jnp.where(jnp.abs(agreement - 1) < 0.01, 10, jnp.where(agreement > 0.75, 2, 0))
        shrunk = jnp.where(accepted, 0.5, 0.25) * jnp.minimum(state.trust, taken)
        trust = jnp.where(agreement < 0.25, shrunk, jnp.maximum(state.trust, growth * taken))
        trust = jnp.where(state.value >= worst(), jnp.maximum(state.trust, state.radius * _norm(model.weights)), trust)
        trust = jnp.minimum(trust, worst())

        step = model.step(trust)
        done = (jnp.abs(step) <= resolution(point)).all() | ~(model.promise(step) > 0.1 * epsilon())
        return GaussNewtonState(point, value, model, task.domain.clip(point + step), trust, state.radius, done)


class LevenbergMarquardt(Delegating):
    """Levenberg-Marquardt as a trust-region method (Moré 1978), for objectives that return residuals r.

    A step minimises `|r + J s|` subject to `|D s| <= radius`, where D holds the largest norms that the columns of J
    have had. It comes from the singular values of `J / D`, so the condition number is never squared. The radius
    follows how well the model predicted the last step. Variables that press on a bound are held there.
    J comes from JAX where it can, and from finite differences otherwise.

    Args:
        batch: With finite differences, the most points of a stencil that are asked for at once.
    """

    batch: int = static(default=64)

    def __post_init__(self) -> None:
        require_size("batch", self.batch)

    @property
    def superlinear(self) -> bool:
        return True

    def applies(self, task: Task) -> bool:
        return task.residuals > 0 and task.domain.has_real

    def delegate(self, task: Task) -> Meme:
        return GaussNewton() if task.jacobians else FiniteDifferences(GaussNewton(), self.batch)
