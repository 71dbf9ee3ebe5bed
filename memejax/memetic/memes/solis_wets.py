"""The random local search of Solis and Wets."""

from typing import Any

import jax.numpy as jnp
from jax import Array

from memejax.core import random
from memejax.core.checks import require_range
from memejax.core.outcome import worst
from memejax.core.pytree import Struct, select
from memejax.core.task import Task
from memejax.memetic.meme import Feedback, Meme
from memejax.memetic.memes.moves import alone, resolution, unknown
from memejax.spaces.domain import Domain

_MOST_MISSES = 100


class SolisWetsState(Struct):
    """The best point, and the mean `bias` and deviation `spread` of the steps from it.

    Attributes:
        step: The last step. If `mirroring`, it failed and its opposite is next.
        misses: The trials since the last gain.
    """

    point: Array
    value: Array
    bias: Array
    spread: Array
    step: Array
    mirroring: Array
    misses: Array
    done: Array


class SolisWets(Meme):
    """Gaussian steps that drift towards past gains (Solis and Wets 1981). Its cost is linear in the dimension.

    It tries a step and, if that fails, its opposite. A gain by the step s makes the mean `0.2 * bias + 0.4 * s`, one
    by its opposite `bias - 0.4 * s`, and two failures halve it. The deviation changes after every such round.

    Args:
        growth: The factor on the deviation after a gain.
        decay: The factor after a step and its opposite have both failed.
    """

    growth: Any = 1.4
    decay: Any = 0.7

    def __post_init__(self) -> None:
        require_range("growth", self.growth, 1, 10)
        require_range("decay", self.decay, 0.01, 0.99)

    def applies(self, task: Task) -> bool:
        return task.domain.has_smooth

    def window(self, task: Task) -> int:
        return 4 * task.domain.size + 30

    def init(self, task: Task, point: Array, radius: Array) -> SolisWetsState:
        zeros, no = jnp.zeros_like(point), jnp.bool(False)
        return SolisWetsState(point, unknown(), zeros, radius, zeros, no, jnp.int32(0), no)

    def resume(self, task: Task, state: SolisWetsState, point: Array, radius: Array) -> SolisWetsState:
        return self.init(task, point, state.spread).replace(bias=state.bias)

    def propose(self, task: Task, state: SolisWetsState, key: Array) -> tuple[Array, Array]:
        domain, point = task.domain, state.point
        step_key, release_key = random.split(key)
        step = state.bias + state.spread * random.normal(step_key, point.shape)
        # Variables on a bound mostly stay there. Otherwise nearly every step would lose by moving one of them.
        bound = _on_bounds(domain, point)
        step = jnp.where(bound & (random.uniform(release_key, point.shape) * bound.sum() > 0.5), 0, step)
        moved = domain.clip(point + jnp.where(state.mirroring, -state.step, step))
        return alone(jnp.where(domain.smooth & (state.value < worst()), moved, point))

    def hear(self, task: Task, state: SolisWetsState, points: Array, feedback: Feedback) -> SolisWetsState:
        heard, step = feedback.value[0], points[0] - state.point
        gained, moved = heard < state.value, (step != 0).any()
        point, value = select(gained, (points[0], heard), (state.point, state.value))
        failed = ~gained & state.mirroring
        bias = jnp.where(gained & moved, jnp.where(state.mirroring, 1, 0.2) * state.bias + 0.4 * step, state.bias)
        # A failure to leave a bound says nothing about the spread.
        overshot = failed & ~(_on_bounds(task.domain, state.point) & ((step != 0) | (state.step != 0))).any()
        spread = state.spread * jnp.where(gained & moved, self.growth, jnp.where(overshot, self.decay, 1))
        spread = jnp.minimum(spread, jnp.maximum(1, jnp.abs(point).max()))
        misses = jnp.where(gained, 0, state.misses + 1)
        done = (misses >= _MOST_MISSES) | (spread <= 0.1 * resolution(point)).all() | (value >= worst())
        mirroring = ~gained & ~state.mirroring & moved
        return SolisWetsState(point, value, jnp.where(failed, 0.5 * bias, bias), spread, step, mirroring, misses, done)


def _on_bounds(domain: Domain, point: Array) -> Array:
    return domain.smooth & ((point <= domain.lower) | (point >= domain.upper))
