"""Hill climbing on ordered integers."""

import jax.numpy as jnp
from jax import Array

from memejax.core.outcome import worst
from memejax.core.pytree import Struct, select
from memejax.core.task import Task
from memejax.memetic.meme import Feedback, Meme
from memejax.memetic.memes.moves import next_in, one_hot, single_proposal, unknown_value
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


class IntegerClimber(Meme[IntegerClimberState]):
    """Compass search on ordered integers, with a step for each variable.

    A step doubles while it gains, and halves when it fails, so a distance n takes about `log(n)` evaluations.
    It is done when no change of one variable by 1 improves the point.

    Example:
        >>> import memejax as mj
        >>> meme = mj.memes.IntegerClimber()
        >>> algorithm = mj.Memetic(mj.Hopping(), memes=[meme])
        >>> problem = mj.Problem(lambda count: abs(count - 7), mj.Box(0, 20, integer=True))
        >>> meme.applies(problem.task)
        True
        >>> meme.applies(mj.Problem(mj.problems.sphere, [(-5, 5)] * 3).task)
        False
    """

    def applies(self, task: Task) -> bool:
        return task.domain.has_integer

    def window(self, task: Task) -> int:
        return 8 * task.domain.size + 10

    def init(self, task: Task, point: Array, radius: Array) -> IntegerClimberState:
        domain = task.domain
        false = jnp.bool(False)
        span = 0.5 * domain.decode(point + radius) - 0.5 * domain.decode(point - radius)
        steps = jnp.maximum(jnp.round(span), 1)
        movable = _movable(domain)
        return IntegerClimberState(
            point=point,
            value=unknown_value(),
            steps=steps,
            variable=next_in(movable, -1),
            turned=false,
            unsettled=movable,
            done=false,
        )

    def resume(self, task: Task, state: IntegerClimberState, point: Array, radius: Array) -> IntegerClimberState:
        return self.init(task, point, radius).replace(steps=state.steps, variable=state.variable)

    def propose(self, task: Task, state: IntegerClimberState, key: Array) -> tuple[Array, Array]:
        domain = task.domain
        values = domain.decode(state.point)
        moving = one_hot(state.variable, domain.size) & _movable(domain) & (state.value < worst())
        moved = domain.encode(values + _inward(domain, values, state.steps))
        return single_proposal(jnp.where(moving, moved, state.point))

    def hear(self, task: Task, state: IntegerClimberState, points: Array, feedback: Feedback) -> IntegerClimberState:
        domain = task.domain
        heard = feedback.value[0]
        here = one_hot(state.variable, domain.size)
        values = domain.decode(state.point)
        gained = heard < state.value
        point, value = select(gained, (points[0], heard), (state.point, state.value))
        at_end = (values <= domain.low_value) | (values >= domain.high_value)
        # It leaves a variable that has failed in every direction that is open to it.
        leaving = ~gained & (state.turned | (here & at_end).any())

        steps = _inward(domain, values, state.steps)
        doubled = jnp.minimum(2 * jnp.abs(steps), domain.high_value - domain.low_value)
        after_failure = jnp.where(leaving, jnp.floor(0.5 * jnp.abs(steps)), jnp.abs(steps))
        length = jnp.where(gained, doubled, after_failure)
        steps = jnp.copysign(jnp.maximum(length, 1), jnp.where(gained, steps, -steps))
        just_settled = here & leaving & (length == 0)
        unsettled = jnp.where(gained, _movable(domain), state.unsettled & ~just_settled)
        variable = jnp.where(leaving, next_in(unsettled, state.variable), state.variable)
        steps = jnp.where(here, steps, state.steps)
        stepped = IntegerClimberState(
            point=point,
            value=value,
            steps=steps,
            variable=variable,
            turned=~leaving,
            unsettled=unsettled,
            done=~unsettled.any(),
        )
        # The first value that it hears is that of its start, which is no trial.
        started = state.replace(value=heard, done=heard >= worst())
        return select(state.value >= worst(), started, stepped)


def _movable(domain: Domain) -> Array:
    return domain.free & domain.discrete & ~domain.unordered


def _inward(domain: Domain, values: Array, steps: Array) -> Array:
    """The steps, turned round where a value is at the end that they point to."""
    blocked = jnp.where(steps > 0, values >= domain.high_value, values <= domain.low_value)
    return jnp.where(blocked, -steps, steps)
