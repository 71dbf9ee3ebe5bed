"""Adam, with a rate that adapts so that it converges."""

__lazy_modules__ = ["optax"]

from typing import Any

import jax.numpy as jnp
import optax
from jax import Array

from memejax.core.checks import require_range
from memejax.core.outcome import worst
from memejax.core.plan import Needs
from memejax.core.pytree import Struct, select
from memejax.core.task import Task
from memejax.memetic.meme import Feedback, Meme
from memejax.memetic.memes.moves import alone, epsilon, finite, pinned, resolution, unknown

# Until the first setback the rate grows this many times as fast, in logarithms.
_WARM_UP = 8
_CLIFF = 1e3


class AdamState(Struct):
    """The iterate `trial`, and the best `point` that it has passed.

    Attributes:
        mean: The first moment of the gradient and `square` the second, in units of `scale`, after `count` steps.
        misses: The steps since the last gain or cut in the rate. `warming` holds until the first of them.
    """

    point: Array
    value: Array
    trial: Array
    mean: Array
    square: Array
    scale: Array
    count: Array
    rate: Array
    misses: Array
    warming: Array
    done: Array


class Adam(Meme):
    """Adam (Kingma and Ba 2015): steps of `rate * m / sqrt(v)`, from running moments of the gradient.

    It needs gradients, and copes with kinks that stop a line search. The rate starts at the search's radius and grows
    while steps gain. When they stop gaining, it is cut and the search returns to its best point.

    Args:
        b1: The decay of the first moment, and `b2` of the second.
        growth: The factor on the rate after a gain. 1 keeps the rate until a stall.
        decay: The factor on the rate at a stall.
        patience: How many steps without a gain make a stall.
    """

    b1: Any = 0.9
    b2: Any = 0.99
    growth: Any = 1.1
    decay: Any = 0.3
    patience: Any = 8

    def __post_init__(self) -> None:
        require_range("b1", self.b1, 0, 0.9999)
        require_range("b2", self.b2, 0, 0.99999)
        require_range("growth", self.growth, 1, 2)
        require_range("decay", self.decay, 0.001, 0.99)
        require_range("patience", self.patience, 1, 2**24)

    def applies(self, task: Task) -> bool:
        return task.gradients

    def needs(self, task: Task) -> Needs:
        return "gradient"

    def window(self, task: Task) -> int:
        return 30

    def init(self, task: Task, point: Array, radius: Array) -> AdamState:
        zeros, zero, scale = jnp.zeros_like(point), jnp.int32(0), jnp.zeros((), float)
        return AdamState(point, unknown(), point, zeros, zeros, scale, zero, radius, zero, jnp.bool(1), jnp.bool(0))

    def resume(self, task: Task, state: AdamState, point: Array, radius: Array) -> AdamState:
        mean = jnp.where((point == state.point).all(), state.mean, 0)
        return state.replace(point=point, value=unknown(), trial=point, mean=mean, done=jnp.bool(False))

    def propose(self, task: Task, state: AdamState, key: Array) -> tuple[Array, Array]:
        return alone(state.trial)

    def hear(self, task: Task, state: AdamState, points: Array, feedback: Feedback) -> AdamState:
        assert feedback.gradient is not None
        tried, heard = points[0], feedback.value[0]
        gradient, gained = finite(feedback.gradient[0]), heard < state.value
        # A cliff counts as a failure, since its gradient would swamp the second moment for thousands of steps.
        failed = (heard >= worst()) | ((heard > state.value) & (jnp.abs(gradient).max() > _CLIFF * state.scale))
        gradient = jnp.where(failed | pinned(task.domain, tried, gradient), 0, gradient)
        point, value = select(gained, (tried, heard), (state.point, state.value))

        # The moments follow the size of the gradient, so that no square overflows or vanishes.
        scale = jnp.maximum(jnp.abs(gradient).max(), state.scale * jnp.sqrt(state.square.max()))
        rescale, gradient = finite(state.scale / scale), finite(gradient / scale)
        moments = optax.ScaleByAdamState(state.count, state.mean * rescale, state.square * rescale**2)
        direction, moments = optax.scale_by_adam(self.b1, self.b2, eps=epsilon() ** 2).update(gradient, moments)

        misses = jnp.where(gained, 0, state.misses + 1)
        stalled = failed | (misses >= self.patience)
        growth = jnp.where(state.warming, self.growth**_WARM_UP, self.growth)
        rate = state.rate * jnp.where(stalled, self.decay, jnp.where(gained & (state.value < worst()), growth, 1))
        rate = jnp.minimum(rate, jnp.maximum(1, jnp.abs(point).max()))
        trial = jnp.where(stalled, point, task.domain.clip(tried - rate * direction))

        stationary = (tried == point).all() & (gradient == 0).all()
        futile = ~failed & (heard - value <= epsilon() * jnp.abs(value))
        done = stationary | (stalled & (futile | (rate <= resolution(point)).all()))
        mean, misses = jnp.where(stalled, 0, moments.mu), jnp.where(stalled, 0, misses)
        warming = state.warming & gained
        return AdamState(point, value, trial, mean, moments.nu, scale, moments.count, rate, misses, warming, done)
