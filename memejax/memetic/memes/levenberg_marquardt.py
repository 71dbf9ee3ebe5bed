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
from memejax.memetic.memes.moves import epsilon, finite_or_zero, pinned, single_proposal, unknown_value
from memejax.spaces.domain import Domain

_DAMPING_ITERATIONS = 8
# How often one step is solved, each time with more variables held on their bounds.
_MAX_SOLVES = 4
# A gain below this share of the rounding error is not worth a trial.
_NEGLIGIBLE = 0.1
# The trust region follows the agreement, which is the gain of a step over the gain that the model predicted.
_POOR_AGREEMENT = 0.25
_GOOD_AGREEMENT = 0.75
_EXACT_TOLERANCE = 0.01
# The factors on the length of the last step that give the next radius.
_AFTER_REJECTED = 0.25
_AFTER_POOR = 0.5
_AFTER_GOOD = 2
_AFTER_EXACT = 10


class BoundedStep(Struct):
    """A step while it is being fitted inside the bounds.

    Attributes:
        held: The variables that stay where `trial` has them.
        futile: The first solution was too short to matter.
        unfinished: The last solution crossed a bound, and another is due.
    """

    trial: Array
    held: Array
    futile: Array
    unfinished: Array
    num_solves: Array


class Linearisation(Struct):
    """The residuals r and their Jacobian J at a point, free of their units.

    Attributes:
        weights: The metric of the trust region: the largest column norm so far, or less for far weaker columns.
        columns: `J / weights`.
        length: The norm of r.
        target: The unit vector along -r.
    """

    weights: Array
    columns: Array
    target: Array
    length: Array

    @classmethod
    def of(cls, residuals: Array, jacobian: Array, weights: Array) -> "Linearisation":
        length = finite_or_zero(_norm(residuals))
        norms = finite_or_zero(_norm(finite_or_zero(jacobian)))
        # Equal weights keep a variable whose column has faded from running away. The cap keeps it in the model.
        weights = jnp.maximum(weights, norms.max())
        weights = jnp.where(norms > 0, jnp.minimum(weights, norms / epsilon() ** 0.5), weights)
        columns = jnp.where(norms[None] > 0, finite_or_zero(jacobian / weights[None]), 0)
        return cls(weights=weights, columns=columns, target=finite_or_zero(-residuals / length), length=length)

    def _image(self, step: Array) -> Array:
        return (self.columns * finite_or_zero(step * self.weights / self.length)[None]).sum(axis=1)

    def predicted_gain(self, step: Array) -> Array:
        """The share of the sum of squares that a step should remove."""
        image = self._image(step)
        return (image * (2 * self.target - image)).sum()

    def trial(self, domain: Domain, point: Array, trust: Array) -> tuple[Array, Array]:
        """The next point, and whether the step to it is too short to matter.

        Variables that would cross a bound are put on it, and the step of the others is solved again.
        """
        radius = jnp.clip(finite_or_zero(trust / self.length), epsilon() ** 2, 1 / epsilon())

        def solve(last: BoundedStep) -> BoundedStep:
            held = last.held
            target = self.target - self._image(jnp.where(held, last.trial - point, 0))
            scaled = _damped_solution(jnp.where(held[None], 0, self.columns), target, radius)
            step = jnp.where(held, 0, finite_or_zero(scaled * (self.length / self.weights)))
            too_short = (jnp.abs(step) <= epsilon() * jnp.abs(point)).all()
            futile = too_short | ~(self.predicted_gain(step) > _NEGLIGIBLE * epsilon())
            crossing = (point + step < domain.lower) | (point + step > domain.upper)
            return BoundedStep(
                trial=jnp.where(held, last.trial, domain.clip(point + step)),
                held=held | crossing,
                futile=jnp.where(last.num_solves == 0, futile, last.futile),
                unfinished=crossing.any() & (last.num_solves + 1 < _MAX_SOLVES),
                num_solves=last.num_solves + 1,
            )

        gradient = -(self.columns * self.target[:, None]).sum(axis=0)
        held = pinned(domain, point, gradient) | (self.columns == 0).all(axis=0)
        start = BoundedStep(
            trial=point, held=held, futile=jnp.bool(False), unfinished=jnp.bool(True), num_solves=jnp.int32(0)
        )
        solved = lax.while_loop(lambda last: last.unfinished, solve, start)
        return solved.trial, solved.futile


def _norm(numbers: Array) -> Array:
    """Euclidean norms down the first axis, without overflow or underflow."""
    largest = jnp.abs(numbers).max(axis=0, keepdims=True)
    return largest[0] * jnp.sqrt(((numbers / jnp.where(largest > 0, largest, 1)) ** 2).sum(axis=0))


def _damped_solution(matrix: Array, target: Array, radius: Array) -> Array:
    """The z that minimises `|matrix @ z - target|` subject to `|z| <= radius`."""
    left, singular, axes = jnp.linalg.svd(matrix, full_matrices=False)
    norms = _norm(matrix)
    kept = singular > epsilon() * jnp.where(norms > 0, norms, 1).min()
    numerators = jnp.where(kept, singular * (left * target[:, None]).sum(axis=0), 0)
    squares = jnp.where(kept, singular**2, 1)

    def refine(_: int, damping: Array) -> Array:
        # Newton's method on 1 / |z|, which is nearly linear in the damping and converges from below.
        solution = numerators / (squares + damping)
        norm = _norm(solution)
        rate = ((solution / norm) ** 2 / (squares + damping)).sum()
        return damping + finite_or_zero(jnp.maximum(norm / radius - 1, 0) / rate)

    damping = lax.fori_loop(0, _DAMPING_ITERATIONS, refine, jnp.zeros((), float))
    return (axes * (numerators / (squares + damping))[:, None]).sum(axis=0)


class GaussNewtonState(Struct):
    """The last accepted point and its model. `trust` is the radius in the model's metric, `radius` in coordinates."""

    point: Array
    value: Array
    model: Linearisation
    trial: Array
    trust: Array
    radius: Array
    done: Array


class GaussNewton(Meme[GaussNewtonState]):
    """Gauss-Newton steps inside a trust region, on Jacobians that it is given."""

    def needs(self, task: Task) -> Needs:
        return "jacobian"

    def window(self, task: Task) -> int:
        return 10

    def init(self, task: Task, point: Array, radius: Array) -> GaussNewtonState:
        zero = jnp.zeros((), float)
        columns = jnp.zeros((task.residuals, len(point)), float)
        model = Linearisation(weights=jnp.zeros_like(point), columns=columns, target=columns[:, 0], length=zero)
        return GaussNewtonState(
            point=point,
            value=unknown_value(),
            model=model,
            trial=point,
            trust=zero,
            radius=radius,
            done=jnp.bool(False),
        )

    def resume(self, task: Task, state: GaussNewtonState, point: Array, radius: Array) -> GaussNewtonState:
        return self.init(task, point, radius).replace(model=state.model, trust=state.trust)

    def propose(self, task: Task, state: GaussNewtonState, key: Array) -> tuple[Array, Array]:
        return single_proposal(state.trial)

    def hear(self, task: Task, state: GaussNewtonState, points: Array, feedback: Feedback) -> GaussNewtonState:
        assert feedback.residuals is not None and feedback.jacobian is not None
        tried = points[0]
        residuals = feedback.residuals[0]
        old = state.model
        accepted = (feedback.value[0] < state.value) & jnp.isfinite(residuals).all()
        new = Linearisation.of(residuals, feedback.jacobian[0], old.weights)
        point, value, model = select(accepted, (tried, feedback.value[0], new), (state.point, state.value, old))

        step = tried - state.point
        gain = 1 - (new.length / old.length) ** 2
        agreement = jnp.where(accepted, finite_or_zero(gain / old.predicted_gain(step)), 0)
        step_length = _norm(step * old.weights)
        growth = jnp.where(agreement > _GOOD_AGREEMENT, _AFTER_GOOD, 0)
        growth = jnp.where(jnp.abs(agreement - 1) < _EXACT_TOLERANCE, _AFTER_EXACT, growth)
        grown = jnp.maximum(state.trust, growth * step_length)
        shrunk = jnp.where(accepted, _AFTER_POOR, _AFTER_REJECTED) * jnp.minimum(state.trust, step_length)
        trust = jnp.where(agreement < _POOR_AGREEMENT, shrunk, grown)
        # At the start there is no step to judge by, so the search's own radius sets the region.
        first_trust = jnp.maximum(state.trust, state.radius * _norm(model.weights))
        trust = jnp.where(state.value >= worst(), first_trust, trust)
        trust = jnp.minimum(trust, worst())

        trial, futile = model.trial(task.domain, point, trust)
        done = futile | (value >= worst())
        return GaussNewtonState(
            point=point, value=value, model=model, trial=trial, trust=trust, radius=state.radius, done=done
        )


class LevenbergMarquardt(Delegating):
    """Levenberg-Marquardt as a trust-region method (Moré 1978), for objectives that return residuals r.

    A step minimises `|r + J s|` subject to `|D s| <= radius`. Coordinates are already scaled, so D is uniform, except
    that it lifts columns of J that rounding would hide. The step comes from the singular values of `J / D`, so the
    condition number is never squared. The radius follows how well the model predicted the last step. Variables that
    press on a bound are held there. J comes from JAX where it can, and from finite differences otherwise.

    Args:
        batch: With finite differences, the most points of a stencil that are asked for at once.

    Example:
        >>> import memejax as mj
        >>> def misfit(x):
        ...     return mj.Outcome(((x - 1) ** 2).sum(), residuals=x - 1)
        >>> meme = mj.memes.LevenbergMarquardt()
        >>> algorithm = mj.Memetic(mj.Hopping(), memes=[meme])
        >>> problem = mj.Problem(misfit, [(-5, 5)] * 3)
        >>> meme.applies(problem.task)
        True
        >>> meme.applies(mj.Problem(mj.problems.sphere, [(-5, 5)] * 3).task)
        False
    """

    def applies(self, task: Task) -> bool:
        return task.residuals > 0 and task.domain.has_smooth

    def delegate(self, task: Task) -> Meme:
        return GaussNewton() if task.jacobians else FiniteDifferences(GaussNewton(), self.batch)
