"""What the selectors remember of each meme or link, and the rewards that follow from it."""

import jax
import jax.numpy as jnp
from jax import Array

from memejax.core.outcome import worst
from memejax.core.pytree import Struct, learned, select
from memejax.memetic.perturbation import rounding
from memejax.memetic.selector import ChainResults

_TURNS_KEPT = 6
# What is left of the last drop in the best value after a whole turn.
_DROP_DECAY = 0.01
# The least and the most such drops that are thought to lie ahead.
_MIN_DROPS_AHEAD = 0.02
_MAX_DROPS_AHEAD = 3.0
# No turn is credited with cutting the distance by more than this factor.
_MAX_CUT = 1e3


def bounded(amount: Array) -> Array:
    """Not negative, and small enough that sums and reciprocals of such numbers stay finite and above zero."""
    return jnp.clip(amount, 0, worst() * 2.0**-24)


class Turns(Struct):
    """The values `before` and `after` some turns, and their `cost` in evaluations. It is 0 in an empty place."""

    before: Array = learned("before")
    after: Array = learned("after")
    cost: Array = learned("cost")

    @classmethod
    def empty(cls, *shape: int) -> "Turns":
        zeros = jnp.zeros(shape, float)
        return cls(zeros, zeros, zeros)

    @classmethod
    def of(cls, results: ChainResults) -> "Turns":
        return cls(results.before, results.after, jnp.maximum(results.cost, 1))

    @property
    def gain(self) -> Array:
        """The raw reward."""
        return bounded(self.before - self.after)


class RewardHistory(Struct):
    """For each arm, a meme or a link: its accumulated raw rewards, and its `recent` turns, newest first."""

    total: Array = learned("total")
    recent: Turns = learned("recent")

    @classmethod
    def empty(cls, arms: int) -> "RewardHistory":
        return cls(jnp.zeros(arms, float), Turns.empty(arms, _TURNS_KEPT))

    @property
    def untried(self) -> Array:
        return self.recent.cost[:, 0] == 0

    @property
    def longest(self) -> Array:
        """The cost of the longest recent turn, which stands for that of a whole one."""
        return jnp.maximum(self.recent.cost.max(), 1)

    def add(self, arms: Array, turns: Turns, rewards: Array, decay: float) -> "RewardHistory":
        """Enter a vector of turns. Those of a negative arm are left out."""
        # Which turns belong to each arm, [arms, turns].
        own = arms[None] == jnp.arange(len(self.total), dtype=jnp.int32)[:, None]
        num_new = own.sum(axis=1, dtype=jnp.int32)
        kept_share = (1 - decay) ** num_new.astype(float)
        total = kept_share * self.total + jnp.where(own, rewards[None], 0).sum(axis=1)

        # New turns take an arm's first places and push the old ones back. Both moves are masks, [arms, to, from].
        places = jnp.arange(_TURNS_KEPT, dtype=jnp.int32)[None]
        rank = jnp.cumsum(own, axis=1, dtype=jnp.int32)
        from_new = own[:, None] & (rank[:, None] == places[..., None] + 1)
        from_old = (places - num_new[:, None])[..., None] == places[None]

        def merged(old: Array, new: Array) -> Array:
            entered = jnp.where(from_new, new[None, None], 0).sum(axis=2)
            shifted = jnp.where(from_old, old[:, None], 0).sum(axis=2)
            return entered + shifted

        return RewardHistory(bounded(total), jax.tree.map(merged, self.recent, turns))

    def rates(self, estimate: "OptimumEstimate", decay: float) -> Array:
        """Each arm's progress for each evaluation, with older turns counting less."""
        weights = (1 - decay) ** jnp.arange(_TURNS_KEPT, dtype=float)[None]
        progress = (weights * estimate.progress(self.recent)).sum(axis=1)
        return progress / jnp.maximum((weights * self.recent.cost).sum(axis=1), 1)


class OptimumEstimate(Struct):
    """A guess at the least value, against which rewards are free of the objective's scale and offset.

    If the `best` value last fell by `drop`, and its drops shrink by the `ratio` r, another `drop * r / (1 - r)` is
    to come (Aitken's extrapolation). Old turns are judged by today's guess, so the polishing of an optimum loses its
    credit as soon as another meme finds a better one.
    """

    best: Array = learned("best")
    drop: Array = learned("drop")
    ratio: Array = learned("ratio")

    @classmethod
    def unknown(cls) -> "OptimumEstimate":
        return cls(jnp.asarray(worst(), float), jnp.zeros((), float), jnp.zeros((), float))

    def after(self, turns: Turns, ran: Array, history: RewardHistory) -> "OptimumEstimate":
        """The guess once the `turns` that `ran` are in the history."""
        # Only recent turns count, so that a lucky value or an earlier walk is forgotten in time.
        best = jnp.where(history.recent.cost > 0, history.recent.after, worst()).min()
        highest_start = jnp.where(ran, turns.before, -worst()).max()
        fall = bounded(jnp.minimum(self.best, highest_start) - best)
        whole_turns = jnp.where(ran, turns.cost, 0).max() / history.longest
        drop = bounded(self.drop * _DROP_DECAY**whole_turns + fall)
        mean_ratio = (self.ratio + jnp.minimum(drop / self.drop, 1)) / 2
        ratio = jnp.where(self.drop > 0, mean_ratio, 0)
        drop, ratio = select(fall > 0, (drop, ratio), (self.drop, self.ratio))
        return OptimumEstimate(best, drop, ratio)

    def progress(self, turns: Turns) -> Array:
        """`log((before - guess) / (after - guess))` for each turn."""
        ahead = self.drop * jnp.clip(self.ratio / (1 - self.ratio), _MIN_DROPS_AHEAD, _MAX_DROPS_AHEAD)
        above_guess = bounded(turns.after - self.best) + ahead
        # The last two terms keep the reward modest for a turn that ends right at the guess.
        left = above_guess + bounded(rounding(self.best)) + turns.gain / _MAX_CUT
        return jnp.log1p(turns.gain / jnp.maximum(left, jnp.finfo(left.dtype).tiny))
