"""Levenberg-Marquardt, for objectives that return residuals."""

import jax.numpy as jnp
from jax import Array, lax

from memejax.core.outcome import worst
from memejax.core.plan import Needs
from memejax.core.pytree import Struct, select
from memejax.core.task import Task
from memejax.memetic.meme import Feedback, Meme
from memejax.memetic.memes.delegating import Delegating
from memejax.memetic.memes.differences import FiniteDifferences
from memejax.memetic.memes.moves import alone, epsilon, finite, pinned, unknown
from memejax.spaces.domain import Domain

_DAMPING_ITERATIONS = 8
_MOST_SOLVES = 4


class Linearisation(Struct):
    """The residuals r and their Jacobian J at a point, free of their units.

    Attributes:
        weights: The metric of the trust region: the largest column norm so far, or less for far weaker columns.
        columns: `J / weights`.
        length: The norm of r, and `target` the unit vector along -r.
    """

    weights: Array
    columns: Array
    target: Array
    length: Array

    @classmethod
    def of(cls, residuals: Array, jacobian: Array, weights: Array) -> "Linearisation":
        length, norms = finite(_norm(residuals)), finite(_norm(finite(jacobian)))
        # Equal weights keep a variable whose column has faded from running away. The cap keeps it in the model.
        weights = jnp.maximum(weights, norms.max())
        weights = jnp.where(norms > 0, jnp.minimum(weights, norms / epsilon() ** 0.5), weights)
        columns = jnp.where(norms[None] > 0, finite(jacobian / weights[None]), 0)
        return cls(weights, columns, finite(-residuals / length), length)

    def _image(self, step: Array) -> Array:
        return (self.columns * finite(step * self.weights / self.length)[None]).sum(axis=1)

    def promise(self, step: Array) -> Array:
        """The share of the sum of squares that a step should remove."""
        image = self._image(step)
        return (image * (2 * self.target - image)).sum()

    def trial(self, domain: Domain, point: Array, trust: Array) -> tuple[Array, Array]:
        """The next point, and whether the step to it is too short to matter.

        Variables that would cross a bound are put on it, and the step of the others is solved again.
        """
        radius = jnp.clip(finite(trust / self.length), epsilon() ** 2, 1 / epsilon())

        def solve(carry: tuple[Array, ...]) -> tuple[Array, ...]:
            trial, held, futile, _, solves = carry
            target = self.target - self._image(jnp.where(held, trial - point, 0))
            scaled = _damped_solution(jnp.where(held[None], 0, self.columns), target, radius)
            step = jnp.where(held, 0, finite(scaled * (self.length / self.weights)))
            short = (jnp.abs(step) <= epsilon() * jnp.abs(point)).all() | ~(self.promise(step) > 0.1 * epsilon())
            crossing = (point + step < domain.lower) | (point + step > domain.upper)
            trial = jnp.where(held, trial, domain.clip(point + step))
            again = crossing.any() & (solves + 1 < _MOST_SOLVES)
            return trial, held | crossing, jnp.where(solves == 0, short, futile), again, solves + 1

        held = pinned(domain, point, -(self.columns * self.target[:, None]).sum(axis=0))
        held |= (self.columns == 0).all(axis=0)
        start: tuple[Array, ...] = (point, held, jnp.bool(False), jnp.bool(True), jnp.int32(0))
        trial, _, futile, _, _ = lax.while_loop(lambda carry: carry[3], solve, start)
        return trial, futile


def _norm(numbers: Array) -> Array:
    """Euclidean norms down the first axis, without overflow or underflow."""
    largest = jnp.abs(numbers).max(axis=0, keepdims=True)
    return largest[0] * jnp.sqrt(((numbers / jnp.where(largest > 0, largest, 1)) ** 2).sum(axis=0))


def _damped_solution(matrix: Array, target: Array, radius: Array) -> Array:
    """The z that minimises `|matrix @ z - target|` subject to `|z| <= radius`."""
    left, singular, axes = jnp.linalg.svd(matrix, full_matrices=False)
    norms = _norm(matrix)
    kept = singular > epsilon() * jnp.where(norms > 0, norms, 1).min()
    pull = jnp.where(kept, singular * (left * target[:, None]).sum(axis=0), 0)
    squares = jnp.where(kept, singular**2, 1)

    def refine(_: int, damping: Array) -> Array:
        # Newton's method on 1 / |z|, which is nearly linear in the damping and converges from below.
        solution = pull / (squares + damping)
        norm = _norm(solution)
        rate = ((solution / norm) ** 2 / (squares + damping)).sum()
        return damping + finite(jnp.maximum(norm / radius - 1, 0) / rate)

    damping = lax.fori_loop(0, _DAMPING_ITERATIONS, refine, jnp.zeros((), float))
    return (axes * (pull / (squares + damping))[:, None]).sum(axis=0)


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
        zero, columns = jnp.zeros((), float), jnp.zeros((task.residuals, len(point)), float)
        model = Linearisation(jnp.zeros_like(point), columns, columns[:, 0], zero)
        return GaussNewtonState(point, unknown(), model, point, zero, radius, jnp.bool(False))

    def resume(self, task: Task, state: GaussNewtonState, point: Array, radius: Array) -> GaussNewtonState:
        return self.init(task, point, radius).replace(model=state.model, trust=state.trust)

    def propose(self, task: Task, state: GaussNewtonState, key: Array) -> tuple[Array, Array]:
        return alone(state.trial)

    def hear(self, task: Task, state: GaussNewtonState, points: Array, feedback: Feedback) -> GaussNewtonState:
        assert feedback.residuals is not None and feedback.jacobian is not None
        tried, residuals, old = points[0], feedback.residuals[0], state.model
        accepted = (feedback.value[0] < state.value) & jnp.isfinite(residuals).all()
        new = Linearisation.of(residuals, feedback.jacobian[0], old.weights)
        point, value, model = select(accepted, (tried, feedback.value[0], new), (state.point, state.value, old))

        step = tried - state.point
        agreement = jnp.where(accepted, finite((1 - (new.length / old.length) ** 2) / old.promise(step)), 0)
        taken = _norm(step * old.weights)
        growth = jnp.where(jnp.abs(agreement - 1) < 0.01, 10, jnp.where(agreement > 0.75, 2, 0))
        shrunk = jnp.where(accepted, 0.5, 0.25) * jnp.minimum(state.trust, taken)
        trust = jnp.where(agreement < 0.25, shrunk, jnp.maximum(state.trust, growth * taken))
        trust = jnp.where(state.value >= worst(), jnp.maximum(state.trust, state.radius * _norm(model.weights)), trust)
        trust = jnp.minimum(trust, worst())

        trial, futile = model.trial(task.domain, point, trust)
        done = futile | (value >= worst())
        return GaussNewtonState(point, value, model, trial, trust, state.radius, done)


class LevenbergMarquardt(Delegating):
    """Levenberg-Marquardt as a trust-region method (Moré 1978), for objectives that return residuals r.

    A step minimises `|r + J s|` subject to `|D s| <= radius`. Coordinates are already scaled, so D is uniform, except
    that it lifts columns of J that rounding would hide. The step comes from the singular values of `J / D`, so the
    condition number is never squared. The radius follows how well the model predicted the last step. Variables that
    press on a bound are held there. J comes from JAX where it can, and from finite differences otherwise.

    Args:
        batch: With finite differences, the most points of a stencil that are asked for at once.
    """

    def applies(self, task: Task) -> bool:
        return task.residuals > 0 and task.domain.has_smooth

    def delegate(self, task: Task) -> Meme:
        return GaussNewton() if task.jacobians else FiniteDifferences(GaussNewton(), self.batch)
