"""Adam, with a rate that adapts so that it converges."""

__lazy_modules__ = ["optax"]


import jax.numpy as jnp
import optax
from jax import Array

from memejax.core.checks import require_range
from memejax.core.outcome import worst
from memejax.core.plan import Needs
from memejax.core.pytree import Struct, select
from memejax.core.task import Task
from memejax.memetic.meme import Feedback, Meme
from memejax.memetic.memes.moves import epsilon, finite_or_zero, pinned, resolution, single_proposal, unknown_value

# Until the first setback the rate grows this many times as fast, in logarithms.
_WARM_UP = 8
# A worse point is on a cliff if its gradient is this many times the usual size.
_CLIFF = 1e3


class AdamState(Struct):
    """The iterate `trial`, and the best `point` that it has passed.

    Attributes:
        mean: The first moment of the gradient, in units of `scale`.
        square: The second moment, likewise.
        count: How many steps the moments have seen.
        misses: The steps since the last gain or cut in the rate.
        warming_up: No step has missed yet.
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
    warming_up: Array
    done: Array


class Adam(Meme[AdamState]):
    """Adam (Kingma and Ba 2015): steps of `rate * m / sqrt(v)`, from running moments of the gradient.

    It needs gradients, and copes with kinks that stop a line search. The rate starts at the search's radius and grows
    while steps gain. When they stop gaining, it is cut and the search returns to its best point.

    Args:
        b1: The decay of the first moment.
        b2: The decay of the second moment.
        growth: The factor on the rate after a gain. 1 keeps the rate until a stall.
        decay: The factor on the rate at a stall.
        patience: How many steps without a gain make a stall.

    Example:
        >>> import memejax as mj
        >>> meme = mj.memes.Adam(decay=0.5)
        >>> algorithm = mj.Memetic(mj.Hopping(), memes=[meme])
        >>> problem = mj.Problem(mj.problems.sphere, [(-5, 5)] * 3)
        >>> meme.applies(problem.task)
        True
        >>> meme.applies(mj.Problem(mj.problems.sphere, [(-5, 5)] * 3, grad=False).task)
        False
    """

    b1: float = 0.9
    b2: float = 0.99
    growth: float = 1.1
    decay: float = 0.3
    patience: int = 8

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
        zeros = jnp.zeros_like(point)
        zero = jnp.int32(0)
        scale = jnp.zeros((), float)
        return AdamState(
            point=point,
            value=unknown_value(),
            trial=point,
            mean=zeros,
            square=zeros,
            scale=scale,
            count=zero,
            rate=radius,
            misses=zero,
            warming_up=jnp.bool(True),
            done=jnp.bool(False),
        )

    def resume(self, task: Task, state: AdamState, point: Array, radius: Array) -> AdamState:
        mean = jnp.where((point == state.point).all(), state.mean, 0)
        return state.replace(point=point, value=unknown_value(), trial=point, mean=mean, done=jnp.bool(False))

    def propose(self, task: Task, state: AdamState, key: Array) -> tuple[Array, Array]:
        return single_proposal(state.trial)

    def hear(self, task: Task, state: AdamState, points: Array, feedback: Feedback) -> AdamState:
        assert feedback.gradient is not None
        tried = points[0]
        heard = feedback.value[0]
        gradient = finite_or_zero(feedback.gradient[0])
        gained = heard < state.value
        # A cliff counts as a failure, since its gradient would swamp the second moment for thousands of steps.
        on_cliff = (heard > state.value) & (jnp.abs(gradient).max() > _CLIFF * state.scale)
        failed = (heard >= worst()) | on_cliff
        gradient = jnp.where(failed | pinned(task.domain, tried, gradient), 0, gradient)
        point, value = select(gained, (tried, heard), (state.point, state.value))

        # The moments follow the size of the gradient, so that no square overflows or vanishes.
        scale = jnp.maximum(jnp.abs(gradient).max(), state.scale * jnp.sqrt(state.square.max()))
        rescale = finite_or_zero(state.scale / scale)
        gradient = finite_or_zero(gradient / scale)
        moments = optax.ScaleByAdamState(state.count, state.mean * rescale, state.square * rescale**2)
        direction, moments = optax.scale_by_adam(self.b1, self.b2, eps=epsilon() ** 2).update(gradient, moments)

        misses = jnp.where(gained, 0, state.misses + 1)
        stalled = failed | (misses >= self.patience)
        growth = jnp.where(state.warming_up, self.growth**_WARM_UP, self.growth)
        # The first value is only that of the start, which is no gain.
        factor = jnp.where(gained & (state.value < worst()), growth, 1)
        rate = state.rate * jnp.where(stalled, self.decay, factor)
        rate = jnp.minimum(rate, jnp.maximum(1, jnp.abs(point).max()))
        trial = jnp.where(stalled, point, task.domain.clip(tried - rate * direction))

        stationary = (tried == point).all() & (gradient == 0).all()
        futile = ~failed & (heard - value <= epsilon() * jnp.abs(value))
        too_slow = (rate <= resolution(point)).all()
        done = stationary | (stalled & (futile | too_slow))
        mean = jnp.where(stalled, 0, moments.mu)
        misses = jnp.where(stalled, 0, misses)
        warming_up = state.warming_up & gained
        return AdamState(
            point=point,
            value=value,
            trial=trial,
            mean=mean,
            square=moments.nu,
            scale=scale,
            count=moments.count,
            rate=rate,
            misses=misses,
            warming_up=warming_up,
            done=done,
        )
