"""The line search that the quasi-Newton memes share. It takes one evaluation a tick, so no lane waits for another."""

import jax.numpy as jnp
from jax import Array

from memejax.core.outcome import worst
from memejax.core.plan import Needs
from memejax.core.pytree import Struct, select
from memejax.core.task import Task
from memejax.core.totals import totals
from memejax.memetic.meme import Feedback, Meme
from memejax.memetic.memes.moves import pinned, single_proposal, unknown_value

# A step is accepted if it gains this share of what its slope promised (Armijo's condition).
_SUFFICIENT_DECREASE = 1e-4
# The curvature along a step is taken to be at least this share of what the model expected.
_MIN_CURVATURE = 0.2
# The limits of the factor on a step that was rejected.
_MIN_BACKTRACK = 0.1
_MAX_BACKTRACK = 0.5
# The next step may be this many times as long as one that was accepted.
_STEP_GROWTH = 2
# A gain below this share of the value's rounding error is not worth a trial.
_NEGLIGIBLE = 0.1


class DescentState[Curvature](Struct):
    """The last accepted point, and the step being tried from it.

    Attributes:
        gradient: Over `scale`, its largest entry, so that nothing underflows whatever the objective's units.
        direction: The quasi-Newton step, of which the share `length` is tried.
        max_step: How far a coordinate may move in one step.
        num_steps: How many steps the model has learned from.
        curvature: The model of the inverse Hessian.
    """

    point: Array
    value: Array
    gradient: Array
    scale: Array
    direction: Array
    length: Array
    max_step: Array
    num_steps: Array
    curvature: Curvature
    done: Array


class Secant(Struct):
    """What one accepted step shows of the curvature, in the units of the new gradient.

    Attributes:
        change: The change in the gradient, damped so that `step @ change` is positive.
        rescale: The old gradient's unit over the new one's.
        usable: False where there is no step to learn from.
        first: This is the first usable step.
    """

    step: Array
    change: Array
    rescale: Array
    usable: Array
    first: Array


class Descent[Curvature](Meme[DescentState[Curvature]]):
    """Projected quasi-Newton descent with backtracking. A subclass supplies the model of the inverse Hessian."""

    def init_curvature(self, point: Array) -> Curvature:
        """The model before any step."""
        raise NotImplementedError

    def precondition(self, curvature: Curvature, secant: Secant, gradient: Array) -> tuple[Curvature, Array]:
        """Update the model with the secant if it is usable, and multiply the gradient by it."""
        raise NotImplementedError

    @property
    def superlinear(self) -> bool:
        return True

    def applies(self, task: Task) -> bool:
        return task.gradients and task.domain.has_smooth

    def needs(self, task: Task) -> Needs:
        return "gradient"

    def window(self, task: Task) -> int:
        return 6

    def init(self, task: Task, point: Array, radius: Array) -> DescentState[Curvature]:
        zeros = jnp.zeros_like(point)
        one = jnp.ones((), float)
        return DescentState(
            point=point,
            value=unknown_value(),
            gradient=zeros,
            scale=one,
            direction=zeros,
            length=one,
            max_step=radius,
            num_steps=jnp.int32(0),
            curvature=self.init_curvature(point),
            done=jnp.bool(False),
        )

    def resume(
        self, task: Task, state: DescentState[Curvature], point: Array, radius: Array
    ) -> DescentState[Curvature]:
        # A failed line search leaves a `max_step` too short to show any gain.
        started = self.init(task, point, jnp.maximum(state.max_step, radius))
        return started.replace(curvature=state.curvature, scale=state.scale, num_steps=state.num_steps)

    def propose(self, task: Task, state: DescentState[Curvature], key: Array) -> tuple[Array, Array]:
        return single_proposal(task.domain.clip(state.point + state.length * state.direction))

    def hear(
        self, task: Task, state: DescentState[Curvature], points: Array, feedback: Feedback
    ) -> DescentState[Curvature]:
        assert feedback.gradient is not None
        domain = task.domain
        eps = float(jnp.finfo(points.dtype).eps)
        point = points[0]
        value = feedback.value[0]
        new_gradient = feedback.gradient[0]
        starting = state.value >= worst()
        step = point - state.point
        gain = (state.value - value) / state.scale
        free = ~pinned(domain, point, new_gradient)
        new_gradient = jnp.where(free, new_gradient, 0)
        old_gradient = jnp.where(free, state.gradient, 0)
        slope, old_slope, new_slope, scale, moved = totals(
            state.gradient * step, old_gradient * step, new_gradient * step, largest=(new_gradient, step)
        )

        # Accept the trial if it gains enough and has a gradient that can be worked with.
        stationary = scale == 0
        has_gradient = (value < worst()) & (scale > 0) & (scale < worst() * eps) & ~jnp.isnan(new_slope)
        improved = (value < state.value) & (starting | (gain >= -_SUFFICIENT_DECREASE * slope))
        accepted = improved & has_gradient
        scale = jnp.where(accepted, scale, state.scale)
        gradient = jnp.where(accepted, new_gradient / scale, state.gradient)

        # Powell's damping: where the function is flat or concave along the step, learn to step five times as far.
        rescale = state.scale / scale
        seen = new_slope / scale - rescale * old_slope
        expected = -state.length * rescale * slope
        damped_blend = (1 - _MIN_CURVATURE) * expected / (expected - seen)
        blend = jnp.where(seen < _MIN_CURVATURE * expected, damped_blend, 1)
        measured_change = gradient - rescale * old_gradient
        change = blend * measured_change - (1 - blend) * state.length * rescale * state.gradient
        usable = accepted & ~starting & (expected > 0) & (rescale < eps**-2)
        secant = Secant(
            step=step,
            change=change,
            rescale=jnp.clip(rescale, eps**2, eps**-2),
            usable=usable,
            first=usable & (state.num_steps == 0),
        )
        curvature, newton = self.precondition(state.curvature, secant, gradient)

        # A model that has gone wrong, or that has seen nothing yet, gives way to steepest descent.
        newton = jnp.where(free & domain.smooth, newton, 0)
        promise, longest = totals(gradient * newton, largest=(newton,))
        trusted = (state.num_steps + usable > 0) & (promise > 0) & (longest < worst() * eps)
        max_step = jnp.where(starting, state.max_step, jnp.maximum(state.max_step, _STEP_GROWTH * moved))
        length = jnp.where(trusted, jnp.minimum(1, max_step / longest), 1)
        direction = -jnp.where(trusted, newton, max_step * gradient)
        forward = (point, value, direction, length, max_step)

        # The minimum of the parabola through both values and the slope, within safe limits.
        minimum = jnp.clip(0.5 * slope / (slope + gain), _MIN_BACKTRACK, _MAX_BACKTRACK)
        shrink = jnp.where(slope + gain < 0, minimum, _MAX_BACKTRACK)
        shorter = state.length * shrink
        backward = (state.point, state.value, state.direction, shorter, jnp.minimum(state.max_step, moved))
        point, value, direction, length, max_step = select(accepted, forward, backward)

        # The search is done when the next step would change neither the point nor the value.
        next_step = length * direction
        relative_step = next_step / jnp.maximum(jnp.abs(point), eps)
        predicted_gain, relative_size = totals(-gradient * next_step, largest=(relative_step,))
        futile = trusted & (predicted_gain * scale <= _NEGLIGIBLE * eps * jnp.abs(value))
        done = (relative_size <= eps) | futile | (improved & stationary)
        num_steps = jnp.where(trusted | ~accepted, state.num_steps + usable, 0)
        return DescentState(
            point=point,
            value=value,
            gradient=gradient,
            scale=scale,
            direction=direction,
            length=length,
            max_step=max_step,
            num_steps=num_steps,
            curvature=curvature,
            done=done,
        )
