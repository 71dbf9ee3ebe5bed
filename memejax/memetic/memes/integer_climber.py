"""Hill climbing on ordered integers."""

import jax.numpy as jnp
from jax import Array

from memejax.core.outcome import worst
from memejax.core.pytree import Struct, select
from memejax.core.task import Task
from memejax.memetic.meme import Feedback, Meme
from memejax.memetic.memes.moves import alone, next_in, one_hot, unknown
from memejax.spaces.domain import Domain


class IntegerClimberState(Struct):
    """The best point, and each variable's signed step in whole numbers.

    Attributes:
        turned: The current `variable` has already been tried in one direction.
        unsettled: The variables that have not failed both ways with a step of 1 since the last gain.
    """

    point: Array
    value: Array
    steps: Array
    variable: Array
    turned: Array
    unsettled: Array
    done: Array


class IntegerClimber(Meme):
    """Compass search on ordered integers, with a step for each variable.

    A step doubles while it gains, and halves when it fails, so a distance n takes about `log(n)` evaluations.
    It is done when no change of one variable by 1 improves the point.
    """

    def applies(self, task: Task) -> bool:
        return task.domain.has_integer

    def window(self, task: Task) -> int:
        return 8 * task.domain.size + 10

    def init(self, task: Task, point: Array, radius: Array) -> IntegerClimberState:
        domain, no = task.domain, jnp.bool(False)
        span = 0.5 * domain.decode(point + radius) - 0.5 * domain.decode(point - radius)
        steps, movable = jnp.maximum(jnp.round(span), 1), _movable(domain)
        return IntegerClimberState(point, unknown(), steps, next_in(movable, -1), no, movable, no)

    def resume(self, task: Task, state: IntegerClimberState, point: Array, radius: Array) -> IntegerClimberState:
        return self.init(task, point, radius).replace(steps=state.steps, variable=state.variable)

    def propose(self, task: Task, state: IntegerClimberState, key: Array) -> tuple[Array, Array]:
        domain = task.domain
        values = domain.decode(state.point)
        moving = one_hot(state.variable, domain.size) & _movable(domain) & (state.value < worst())
        return alone(jnp.where(moving, domain.encode(values + _inward(domain, values, state.steps)), state.point))

    def hear(self, task: Task, state: IntegerClimberState, points: Array, feedback: Feedback) -> IntegerClimberState:
        domain, heard = task.domain, feedback.value[0]
        here, values = one_hot(state.variable, domain.size), domain.decode(state.point)
        gained = heard < state.value
        point, value = select(gained, (points[0], heard), (state.point, state.value))
        one_way = (here & ((values <= domain.low_value) | (values >= domain.high_value))).any()
        leaving = ~gained & (state.turned | one_way)

        steps = _inward(domain, values, state.steps)
        doubled = jnp.minimum(2 * jnp.abs(steps), domain.high_value - domain.low_value)
        length = jnp.where(gained, doubled, jnp.where(leaving, jnp.floor(0.5 * jnp.abs(steps)), jnp.abs(steps)))
        steps = jnp.copysign(jnp.maximum(length, 1), jnp.where(gained, steps, -steps))
        unsettled = jnp.where(gained, _movable(domain), state.unsettled & ~(here & leaving & (length == 0)))
        variable = jnp.where(leaving, next_in(unsettled, state.variable), state.variable)
        steps = jnp.where(here, steps, state.steps)
        going = IntegerClimberState(point, value, steps, variable, ~leaving, unsettled, ~unsettled.any())
        return select(state.value >= worst(), state.replace(value=heard, done=heard >= worst()), going)


def _movable(domain: Domain) -> Array:
    return domain.free & domain.discrete & ~domain.unordered


def _inward(domain: Domain, values: Array, steps: Array) -> Array:
    """The steps, turned round where a value is at the end that they point to."""
    return jnp.where(jnp.where(steps > 0, values >= domain.high_value, values <= domain.low_value), -steps, steps)
