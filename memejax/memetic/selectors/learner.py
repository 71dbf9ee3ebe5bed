"""What the learning selectors share: their settings, what they hear, and how they explore."""

from typing import Self

import jax
import jax.numpy as jnp
from jax import Array, lax

from memejax.core import random
from memejax.core.checks import require_range
from memejax.core.pytree import Struct, learned, static
from memejax.core.task import Task
from memejax.memetic.selector import NO_MEME, Candidates, ChainResults, Pick, Selector
from memejax.memetic.selectors.rewards import OptimumEstimate, RewardHistory, Turns

# Trials lengthen by this share of their first length with each turn, since some memes are slow to start.
_TRIAL_GROWTH = 0.03
# The count of turns stops here, so that it never overflows.
_MAX_TURNS = 2**30


class Memory[Own](Struct):
    """What a learner knows.

    Attributes:
        history: Each meme's rewards.
        estimate: The guess at the least value, which scale-free rewards are measured against.
        num_turns: How many turns there have been.
        waited_evals: For each meme, the evaluations since its last turn.
        own: What only this kind of selector keeps.
    """

    history: RewardHistory = learned("rewards")
    estimate: OptimumEstimate = learned("horizon")
    num_turns: Array = learned("heard")
    waited_evals: Array = learned("waited")
    own: Own = learned("own", default=None)


class Learner[Own](Selector[Memory[Own]]):
    """Base of the selectors that learn from rewards. `literal()` gives the published rule, without the extras here.

    Args:
        scale_free: Reward a turn by `log((before - f) / (after - f))` for each evaluation, where f is a running guess
            at the least value. False rewards it by `before - after`.
        decay: The share of their weight that a meme's earlier rewards lose with each of its turns.
        floor: The chance of a uniformly random meme, so that each of n memes has at least `floor / n`.
        warmup: How many turns at the start go to uniformly random memes.
        optimism: The scale-free reward that is expected of a whole turn of an untried meme. They are tried in the
            pool's order, whenever the others earn less than this.
        trial: The share of `Memetic`'s depth that a meme gets at first, and when it is far behind the best.
        retrial: About the share of all evaluations that is spent on more trials of the memes that have waited longest.
        revisit: The factor on a meme's rewards for an individual on which it has converged.

    Example:
        >>> import memejax as mj
        >>> selector = mj.selectors.Roulette.literal(warmup=50)
        >>> isinstance(selector, mj.selectors.Learner)
        True
        >>> selector.scale_free, selector.warmup
        (False, 50)
    """

    scale_free: bool = static(default=True)
    decay: float = 0.5
    floor: float = 0.0
    warmup: int = 0
    optimism: float = 0.6
    trial: float = 0.3
    retrial: float = 0.1
    revisit: float = 0.02

    def __post_init__(self) -> None:
        for name in ("decay", "floor", "retrial", "revisit"):
            require_range(name, getattr(self, name), 0, 1)
        require_range("warmup", self.warmup, 0, _MAX_TURNS)
        require_range("optimism", self.optimism, 0, 1e6)
        require_range("trial", self.trial, 1e-6, 1)

    @classmethod
    def literal(cls, **settings: object) -> Self:
        """The rule as published, on raw rewards and in whole turns, with any `settings` on top."""
        return cls(**(cls._published() | settings))  # type: ignore[arg-type]

    @classmethod
    def _published(cls) -> dict[str, object]:
        return {"scale_free": False, "decay": 0.0, "warmup": 20, "trial": 1.0, "retrial": 0.0, "revisit": 1.0}

    def init(self, task: Task, memes: int) -> Memory[Own]:
        return Memory(
            history=RewardHistory.empty(memes),
            estimate=OptimumEstimate.unknown(),
            num_turns=jnp.int32(0),
            waited_evals=jnp.zeros(memes, float),
        )

    def learn(self, task: Task, memes: int, memory: Memory[Own], results: ChainResults) -> Memory[Own]:
        arms = jnp.where(results.valid[:, None], results.chain, NO_MEME).ravel()
        turns = jax.tree.map(jnp.ravel, Turns.of(results))
        ran = arms != NO_MEME
        history = memory.history.add(arms, turns, turns.gain, self.decay)
        served = (arms[None] == jnp.arange(memes, dtype=jnp.int32)[:, None]).any(axis=1)
        return memory.replace(
            history=history,
            estimate=memory.estimate.after(turns, ran, history),
            num_turns=jnp.minimum(memory.num_turns + ran.sum(dtype=jnp.int32), _MAX_TURNS),
            waited_evals=jnp.where(served, 0, memory.waited_evals + jnp.where(ran, turns.cost, 0).sum()),
        )

    def weights(self, task: Task, memes: int, memory: Memory[Own]) -> Array:
        weights = relative(self._worth(memory))
        return weights / weights.sum()

    def _rewards(self, memory: Memory[Own], turns: Turns) -> Array:
        return memory.estimate.progress(turns) if self.scale_free else turns.gain

    def _worth(self, memory: Memory[Own]) -> Array:
        """What each meme has earned anywhere: recent scale-free rewards for each evaluation, or all the raw ones."""
        history = memory.history
        if not self.scale_free:
            return history.total
        first_untried = history.untried & (jnp.cumsum(history.untried, dtype=jnp.int32) == 1)
        return jnp.where(first_untried, self.optimism / history.longest, history.rates(memory.estimate, self.decay))

    def _discount_converged(self, worth: Array, candidates: Candidates) -> Array:
        """`worth` for each lane, cut down for the memes that have converged on its individual."""
        worth = jnp.broadcast_to(relative(worth), candidates.converged.shape)
        return jnp.where(candidates.converged, self.revisit, 1) * worth

    def _pick(self, memory: Memory[Own], candidates: Candidates, worth: Array, favourite: Array, key: Array) -> Pick:
        """Each lane's `favourite` meme, unless another is due for a trial or a random one for a turn."""
        chance_key, key = random.split(key)
        num_lanes, num_memes = worth.shape
        waited = jnp.where(candidates.converged, 0, memory.waited_evals[None])
        # Every lane that is free takes a meme that is due, so it must have waited long enough for them all.
        trial_evals = self._trial_share(memory) * candidates.depth * num_memes * num_lanes
        due = waited.max(axis=1) * self.retrial > trial_evals
        meme = jnp.where(due, waited.argmax(axis=1).astype(jnp.int32), favourite)
        at_random = (memory.num_turns < self.warmup) | (random.uniform(chance_key, (num_lanes,)) < self.floor)
        meme = jnp.where(at_random, random.integers(key, (num_lanes,), num_memes), meme)
        # The barrier keeps XLA from choosing again in each kernel that reads the choice.
        meme = lax.optimization_barrier(meme)
        return Pick(meme[:, None], candidates.parents.points, self._effort(memory, worth, meme[:, None]))

    def _trial_share(self, memory: Memory[Own]) -> Array:
        """The share of a whole turn that a trial now gets."""
        return jnp.minimum(self.trial * (1 + _TRIAL_GROWTH * memory.num_turns.astype(float)), 1)

    def _effort(self, memory: Memory[Own], worth: Array, chain: Array) -> Array:
        """A whole turn for the best meme, and for the others less in proportion, down to a trial."""
        standing = jnp.take_along_axis(relative(worth), chain, axis=1, mode="clip")
        newcomer = memory.history.untried[chain] & (memory.num_turns > 0)
        return jnp.maximum(jnp.where(newcomer, 0, standing), self._trial_share(memory))


def relative(worth: Array) -> Array:
    """Each row over its largest entry; all 1 where none is positive."""
    top = worth.max(axis=-1, keepdims=True)
    return jnp.where(top > 0, worth / top, 1)


def draw_by_weight(key: Array, weights: Array) -> Array:
    """An index for each row, drawn in proportion to its weights."""
    # The largest of the logarithms with Gumbel noise. It is one kernel, where running sums take eight.
    limits = jnp.finfo(jnp.result_type(float))
    logarithms = jnp.log(jnp.clip(jnp.where(weights > 0, weights, 0), limits.tiny, limits.max))
    return lax.argmax(logarithms - jnp.log(-jnp.log(random.uniform(key, weights.shape))), 1, jnp.int32)


def random_argmax(key: Array, values: Array) -> Array:
    """The index of each row's highest value; a random one among equals."""
    return draw_by_weight(key, (values == values.max(axis=1, keepdims=True)).astype(float))
