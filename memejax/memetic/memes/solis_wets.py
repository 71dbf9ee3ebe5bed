"""The random local search of Solis and Wets."""

import jax.numpy as jnp
from jax import Array

from memejax.core import random
from memejax.core.checks import require_range
from memejax.core.outcome import worst
from memejax.core.pytree import Struct, select
from memejax.core.task import Task
from memejax.memetic.meme import Feedback, Meme
from memejax.memetic.memes.moves import resolution, single_proposal, unknown_value
from memejax.spaces.domain import Domain

# The search ends after this many trials without a gain, or when its spread is this share of the shortest useful move.
_MAX_MISSES = 100
_MIN_SPREAD = 0.1
# The published updates of the bias.
_BIAS_WEIGHT = 0.2
_STEP_WEIGHT = 0.4
_BIAS_DECAY = 0.5
# How many of the variables that are on a bound may leave it in one step, on average.
_RELEASED_PER_STEP = 0.5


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


class SolisWets(Meme[SolisWetsState]):
    """Gaussian steps that drift towards past gains (Solis and Wets 1981). Its cost is linear in the dimension.

    It tries a step and, if that fails, its opposite. A gain by the step s makes the mean `0.2 * bias + 0.4 * s`, one
    by its opposite `bias - 0.4 * s`, and two failures halve it. The deviation changes after every such round.

    Args:
        growth: The factor on the deviation after a gain.
        decay: The factor after a step and its opposite have both failed.

    Example:
        >>> import memejax as mj
        >>> meme = mj.memes.SolisWets(growth=2.0)
        >>> algorithm = mj.Memetic(mj.Hopping(), memes=[meme])
        >>> problem = mj.Problem(mj.problems.sphere, [(-5, 5)] * 3, grad=False)
        >>> meme.applies(problem.task)
        True
        >>> meme.applies(mj.Problem(lambda bits: bits.sum(), mj.Bits(8)).task)
        False
    """

    growth: float = 1.4
    decay: float = 0.7

    def __post_init__(self) -> None:
        require_range("growth", self.growth, 1, 10)
        require_range("decay", self.decay, 0.01, 0.99)

    def applies(self, task: Task) -> bool:
        return task.domain.has_smooth

    def window(self, task: Task) -> int:
        return 4 * task.domain.size + 30

    def init(self, task: Task, point: Array, radius: Array) -> SolisWetsState:
        zeros = jnp.zeros_like(point)
        false = jnp.bool(False)
        return SolisWetsState(
            point=point,
            value=unknown_value(),
            bias=zeros,
            spread=radius,
            step=zeros,
            mirroring=false,
            misses=jnp.int32(0),
            done=false,
        )

    def resume(self, task: Task, state: SolisWetsState, point: Array, radius: Array) -> SolisWetsState:
        return self.init(task, point, state.spread).replace(bias=state.bias)

    def propose(self, task: Task, state: SolisWetsState, key: Array) -> tuple[Array, Array]:
        domain = task.domain
        point = state.point
        step_key, release_key = random.split(key)
        step = state.bias + state.spread * random.normal(step_key, point.shape)
        # Variables on a bound mostly stay there. Otherwise nearly every step would lose by moving one of them.
        on_bound = _on_bounds(domain, point)
        stays = random.uniform(release_key, point.shape) * on_bound.sum() > _RELEASED_PER_STEP
        step = jnp.where(on_bound & stays, 0, step)
        moved = domain.clip(point + jnp.where(state.mirroring, -state.step, step))
        return single_proposal(jnp.where(domain.smooth & (state.value < worst()), moved, point))

    def hear(self, task: Task, state: SolisWetsState, points: Array, feedback: Feedback) -> SolisWetsState:
        heard = feedback.value[0]
        step = points[0] - state.point
        gained = heard < state.value
        moved = (step != 0).any()
        point, value = select(gained, (points[0], heard), (state.point, state.value))
        failed = ~gained & state.mirroring
        bias_after_gain = jnp.where(state.mirroring, 1, _BIAS_WEIGHT) * state.bias + _STEP_WEIGHT * step
        bias = jnp.where(gained & moved, bias_after_gain, state.bias)
        bias = jnp.where(failed, _BIAS_DECAY * bias, bias)
        # A failure to leave a bound says nothing about the spread.
        left_bound = _on_bounds(task.domain, state.point) & ((step != 0) | (state.step != 0))
        overshot = failed & ~left_bound.any()
        factor = jnp.where(gained & moved, self.growth, jnp.where(overshot, self.decay, 1))
        spread = state.spread * factor
        spread = jnp.minimum(spread, jnp.maximum(1, jnp.abs(point).max()))
        misses = jnp.where(gained, 0, state.misses + 1)
        done = (misses >= _MAX_MISSES) | (spread <= _MIN_SPREAD * resolution(point)).all() | (value >= worst())
        mirroring = ~gained & ~state.mirroring & moved
        return SolisWetsState(
            point=point, value=value, bias=bias, spread=spread, step=step, mirroring=mirroring, misses=misses, done=done
        )


def _on_bounds(domain: Domain, point: Array) -> Array:
    return domain.smooth & ((point <= domain.lower) | (point >= domain.upper))
