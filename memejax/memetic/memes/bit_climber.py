"""Hill climbing on bits and choices."""

import jax.numpy as jnp
from jax import Array

from memejax.core import random
from memejax.core.outcome import worst
from memejax.core.pytree import Struct, select
from memejax.core.task import Task
from memejax.memetic.meme import Feedback, Meme
from memejax.memetic.memes.moves import alone, unknown
from memejax.spaces.domain import Domain


class BitClimberState(Struct):
    """The best point and the sweep under way.

    Attributes:
        origin: The variables' values when the sweep began, and `untried` how many other options each has left in it.
        gained: The point has changed in this sweep, so another must follow.
    """

    point: Array
    value: Array
    origin: Array
    untried: Array
    gained: Array
    done: Array


class BitClimber(Meme):
    """Random bit climbing (Davis 1991), for bits and choices.

    A sweep tries every other option of every variable once, in random order, and keeps each change that gains.
    It is done after a sweep with no gain, when no single change improves the point.
    """

    def applies(self, task: Task) -> bool:
        return task.domain.has_unordered

    def window(self, task: Task) -> int:
        return 2 * task.domain.size + 20

    def init(self, task: Task, point: Array, radius: Array) -> BitClimberState:
        no = jnp.bool(False)
        return BitClimberState(point, unknown(), task.domain.decode(point), _alternatives(task.domain), no, no)

    def resume(self, task: Task, state: BitClimberState, point: Array, radius: Array) -> BitClimberState:
        untried = jnp.where(point == state.point, state.untried, 0)
        gained = state.gained | (point != state.point).any()
        return BitClimberState(point, unknown(), state.origin, untried, gained, jnp.bool(False))

    def propose(self, task: Task, state: BitClimberState, key: Array) -> tuple[Array, Array]:
        domain, waiting = task.domain, state.untried > 0
        chosen = waiting & (jnp.cumsum(waiting, dtype=jnp.int32) == random.integers(key, (), waiting.sum()) + 1)
        option = state.origin + state.untried
        option = jnp.where(option > domain.high_value, option - _alternatives(domain) - 1, option)
        return alone(jnp.where(chosen & (state.value < worst()), domain.encode(option), state.point))

    def hear(self, task: Task, state: BitClimberState, points: Array, feedback: Feedback) -> BitClimberState:
        heard, changed = feedback.value[0], points[0] != state.point
        better = heard < state.value
        point, value = select(better, (points[0], heard), (state.point, state.value))
        untried, gained = state.untried - changed, state.gained | (better & changed.any())
        swept = (untried == 0).all()
        sweep = select(swept, (task.domain.decode(point), _alternatives(task.domain)), (state.origin, untried))
        return BitClimberState(point, value, *sweep, gained & ~swept, (swept & ~gained) | (value >= worst()))


def _alternatives(domain: Domain) -> Array:
    return jnp.where(domain.unordered, domain.high_value - domain.low_value, 0).astype(jnp.int32)
