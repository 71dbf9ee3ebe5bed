"""Hill climbing on bits and choices."""

import jax.numpy as jnp
from jax import Array

from memejax.core import random
from memejax.core.outcome import worst
from memejax.core.pytree import Struct, select
from memejax.core.task import Task
from memejax.memetic.meme import Feedback, Meme
from memejax.memetic.memes.moves import single_proposal, unknown_value
from memejax.spaces.domain import Domain


class BitClimberState(Struct):
    """The best point and the sweep under way.

    Attributes:
        origin: The variables' values when the sweep began.
        untried: How many other options each variable has left in this sweep.
        gained: The point has changed in this sweep, so another must follow.
    """

    point: Array
    value: Array
    origin: Array
    untried: Array
    gained: Array
    done: Array


class BitClimber(Meme[BitClimberState]):
    """Random bit climbing (Davis 1991), for bits and choices.

    A sweep tries every other option of every variable once, in random order, and keeps each change that gains.
    It is done after a sweep with no gain, when no single change improves the point.

    Example:
        >>> import memejax as mj
        >>> meme = mj.memes.BitClimber()
        >>> algorithm = mj.Memetic(mj.Hopping(), memes=[meme])
        >>> problem = mj.Problem(lambda bits: bits.sum(), mj.Bits(8))
        >>> meme.applies(problem.task)
        True
        >>> meme.applies(mj.Problem(mj.problems.sphere, [(-5, 5)] * 3).task)
        False
    """

    def applies(self, task: Task) -> bool:
        return task.domain.has_unordered

    def window(self, task: Task) -> int:
        return 2 * task.domain.size + 20

    def init(self, task: Task, point: Array, radius: Array) -> BitClimberState:
        false = jnp.bool(False)
        return BitClimberState(
            point=point,
            value=unknown_value(),
            origin=task.domain.decode(point),
            untried=_num_alternatives(task.domain),
            gained=false,
            done=false,
        )

    def resume(self, task: Task, state: BitClimberState, point: Array, radius: Array) -> BitClimberState:
        untried = jnp.where(point == state.point, state.untried, 0)
        gained = state.gained | (point != state.point).any()
        return BitClimberState(
            point=point,
            value=unknown_value(),
            origin=state.origin,
            untried=untried,
            gained=gained,
            done=jnp.bool(False),
        )

    def propose(self, task: Task, state: BitClimberState, key: Array) -> tuple[Array, Array]:
        domain = task.domain
        waiting = state.untried > 0
        drawn = random.integers(key, (), waiting.sum()) + 1
        chosen = waiting & (jnp.cumsum(waiting, dtype=jnp.int32) == drawn)
        # The options are counted from the value at the start of the sweep, going round at the highest.
        option = state.origin + state.untried
        option = jnp.where(option > domain.high_value, option - _num_alternatives(domain) - 1, option)
        return single_proposal(jnp.where(chosen & (state.value < worst()), domain.encode(option), state.point))

    def hear(self, task: Task, state: BitClimberState, points: Array, feedback: Feedback) -> BitClimberState:
        heard = feedback.value[0]
        changed = points[0] != state.point
        better = heard < state.value
        point, value = select(better, (points[0], heard), (state.point, state.value))
        untried = state.untried - changed
        gained = state.gained | (better & changed.any())
        swept = (untried == 0).all()
        new_sweep = (task.domain.decode(point), _num_alternatives(task.domain))
        origin, untried = select(swept, new_sweep, (state.origin, untried))
        done = (swept & ~gained) | (value >= worst())
        return BitClimberState(
            point=point, value=value, origin=origin, untried=untried, gained=gained & ~swept, done=done
        )


def _num_alternatives(domain: Domain) -> Array:
    """How many other options each bit or choice has, and 0 for the other variables."""
    return jnp.where(domain.unordered, domain.high_value - domain.low_value, 0).astype(jnp.int32)
