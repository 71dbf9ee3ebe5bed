"""The line search that the quasi-Newton memes share. It takes one evaluation a tick, so no lane waits for another."""

from typing import Any

import jax.numpy as jnp
from jax import Array

from memejax.core.outcome import worst
from memejax.core.plan import Needs
from memejax.core.pytree import Struct, select
from memejax.core.task import Task
from memejax.core.totals import totals
from memejax.memetic.meme import Feedback, Meme

_SUFFICIENT_DECREASE = 1e-4
_LEAST_CURVATURE = 0.2


class DescentState(Struct):
    """The last accepted point, and the step being tried from it.

    Attributes:
        gradient: Over `scale`, its largest entry, so that nothing underflows whatever the objective's units.
        direction: The quasi-Newton step, of which the share `length` is tried.
        reach: How far a coordinate may move in one step.
        steps: How many have been accepted.
    """

    point: Array
    value: Array
    gradient: Array
    scale: Array
    direction: Array
    length: Array
    reach: Array
    steps: Array
    curvature: Any
    done: Array


class Secant(Struct):
    """What one accepted step shows of the curvature, in the units of the new gradient.

    Attributes:
        change: The change in the gradient, damped so that `step @ change` is positive.
        rescale: The old gradient's unit over the new one's.
        usable: False where there is no step to learn from; `first` marks the first usable one.
    """

    step: Array
    change: Array
    rescale: Array
    usable: Array
    first: Array


class Descent(Meme):
    """Projected quasi-Newton descent with backtracking. A subclass supplies the model of the inverse Hessian."""

    def blank(self, point: Array) -> Any:
        """The model before any step."""
        raise NotImplementedError

    def precondition(self, curvature: Any, secant: Secant, gradient: Array) -> tuple[Any, Array]:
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

    def init(self, task: Task, point: Array, radius: Array) -> DescentState:
        zeros, one = jnp.zeros_like(point), jnp.ones((), float)
        value = jnp.asarray(worst(), float)
        return DescentState(point, value, zeros, one, zeros, one, radius, jnp.int32(0), self.blank(point), jnp.bool(0))

    def resume(self, task: Task, state: DescentState, point: Array, radius: Array) -> DescentState:
        kept = {"curvature": state.curvature, "scale": state.scale, "steps": state.steps}
        # A failed line search leaves a reach too short to show any gain.
        return self.init(task, point, jnp.maximum(state.reach, radius)).replace(**kept)

    def propose(self, task: Task, state: DescentState, key: Array) -> tuple[Array, Array]:
        return task.domain.clip(state.point + state.length * state.direction)[None], jnp.ones(1, bool)

    def hear(self, task: Task, state: DescentState, points: Array, feedback: Feedback) -> DescentState:
        assert feedback.gradient is not None
        domain, eps = task.domain, float(jnp.finfo(points.dtype).eps)
        point, value, raw = points[0], feedback.value[0], feedback.gradient[0]
        starting = state.value >= worst()
        step = point - state.point
        gain = (state.value - value) / state.scale
        free = ~(((point <= domain.lower) & (raw > 0)) | ((point >= domain.upper) & (raw < 0)))
        raw, old = jnp.where(free, raw, 0), jnp.where(free, state.gradient, 0)
        slope, old_slope, new_slope, scale, moved = totals(
            state.gradient * step, old * step, raw * step, largest=(raw, step)
        )

        stationary = scale == 0
        has_gradient = (value < worst()) & (scale > 0) & (scale < worst() * eps) & ~jnp.isnan(new_slope)
        improved = (value < state.value) & (starting | (gain >= -_SUFFICIENT_DECREASE * slope))
        accepted = improved & has_gradient
        scale = jnp.where(accepted, scale, state.scale)
        gradient = jnp.where(accepted, raw / scale, state.gradient)

        # Powell's damping: where the function is flat or concave along the step, learn to step five times as far.
        rescale = state.scale / scale
        seen, expected = new_slope / scale - rescale * old_slope, -state.length * rescale * slope
        blend = jnp.where(seen < _LEAST_CURVATURE * expected, (1 - _LEAST_CURVATURE) * expected / (expected - seen), 1)
        change = blend * (gradient - rescale * old) - (1 - blend) * state.length * rescale * state.gradient
        usable = accepted & ~starting & (expected > 0) & (rescale < eps**-2)
        secant = Secant(step, change, jnp.clip(rescale, eps**2, eps**-2), usable, usable & (state.steps == 0))
        curvature, newton = self.precondition(state.curvature, secant, gradient)

        # A model that has gone wrong, or that has seen nothing yet, gives way to steepest descent.
        newton = jnp.where(free & domain.smooth, newton, 0)
        promise, longest = totals(gradient * newton, largest=(newton,))
        trusted = (state.steps + usable > 0) & (promise > 0) & (longest < worst() * eps)
        reach = jnp.where(starting, state.reach, jnp.maximum(state.reach, 2 * moved))
        length = jnp.where(trusted, jnp.minimum(1, reach / longest), 1)
        forward = (point, value, -jnp.where(trusted, newton, reach * gradient), length, reach)

        # The minimum of the parabola through both values and the slope, within safe limits.
        shrink = jnp.where(slope + gain < 0, jnp.clip(0.5 * slope / (slope + gain), 0.1, 0.5), 0.5)
        backward = (state.point, state.value, state.direction, state.length * shrink, jnp.minimum(state.reach, moved))
        point, value, direction, length, reach = select(accepted, forward, backward)

        trial = length * direction
        hoped, stride = totals(-gradient * trial, largest=(trial / jnp.maximum(jnp.abs(point), eps),))
        futile = trusted & (hoped * scale <= 0.1 * eps * jnp.abs(value))
        done = (stride <= eps) | futile | (improved & stationary)
        steps = jnp.where(trusted | ~accepted, state.steps + usable, 0)
        return DescentState(point, value, gradient, scale, direction, length, reach, steps, curvature, done)
