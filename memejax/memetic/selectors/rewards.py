"""What the selectors remember of each meme or link, and the rewards that follow from it."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from memejax.core.outcome import worst
from memejax.core.pytree import Struct, learned, select
from memejax.memetic.impasse import rounding
from memejax.memetic.selector import ChainResults

_TURNS_KEPT = 6
# What is left of the last drop after a whole turn, and the least and most such drops that are thought to lie ahead.
_FADE = 0.01
_AHEAD = (0.02, 3.0)
# No turn is credited with cutting the distance by more than this factor.
_MOST_CUT = 1e3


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
        return cls(*[jnp.zeros(shape, float)] * 3)

    @classmethod
    def of(cls, results: ChainResults) -> "Turns":
        return cls(results.before, results.after, jnp.maximum(results.cost, 1))

    @property
    def gain(self) -> Array:
        """The raw reward."""
        return bounded(self.before - self.after)


class Tally(Struct):
    """For each arm, a meme or a link: its accumulated raw rewards, and its `recent` turns, newest first."""

    total: Array = learned("total")
    recent: Turns = learned("recent")

    @classmethod
    def empty(cls, arms: int) -> "Tally":
        return cls(jnp.zeros(arms, float), Turns.empty(arms, _TURNS_KEPT))

    @property
    def untried(self) -> Array:
        return self.recent.cost[:, 0] == 0

    @property
    def longest(self) -> Array:
        """The cost of the longest recent turn, which stands for that of a whole one."""
        return jnp.maximum(self.recent.cost.max(), 1)

    def add(self, arms: Array, turns: Turns, rewards: Array, decay: Any) -> "Tally":
        """Enter a vector of turns. Those of a negative arm are left out."""
        own = arms[None] == jnp.arange(len(self.total), dtype=jnp.int32)[:, None]
        count, places = own.sum(axis=1, dtype=jnp.int32), jnp.arange(_TURNS_KEPT, dtype=jnp.int32)[None]
        total = (1 - decay) ** count.astype(float) * self.total + jnp.where(own, rewards[None], 0).sum(axis=1)
        lands = own[:, None] & (jnp.cumsum(own, axis=1, dtype=jnp.int32)[:, None] == places[..., None] + 1)
        shifts = (places - count[:, None])[..., None] == places[None]

        def entered(old: Array, new: Array) -> Array:
            return jnp.where(lands, new[None, None], 0).sum(axis=2) + jnp.where(shifts, old[:, None], 0).sum(axis=2)

        return Tally(bounded(total), jax.tree.map(entered, self.recent, turns))

    def rates(self, horizon: "Horizon", decay: Any) -> Array:
        """Each arm's progress for each evaluation, with older turns counting less."""
        weights = (1 - decay) ** jnp.arange(_TURNS_KEPT, dtype=float)[None]
        progress = (weights * horizon.progress(self.recent)).sum(axis=1)
        return progress / jnp.maximum((weights * self.recent.cost).sum(axis=1), 1)


class Horizon(Struct):
    """A guess at the least value, against which rewards are free of the objective's scale and offset.

    If the `best` value last fell by `drop`, and its drops shrink by the `ratio` r, another `drop * r / (1 - r)` is
    to come (Aitken's extrapolation). Old turns are judged by today's guess, so the polishing of an optimum loses its
    credit as soon as another meme finds a better one.
    """

    best: Array = learned("best")
    drop: Array = learned("drop")
    ratio: Array = learned("ratio")

    @classmethod
    def unknown(cls) -> "Horizon":
        return cls(jnp.asarray(worst(), float), jnp.zeros((), float), jnp.zeros((), float))

    def after(self, turns: Turns, ran: Array, tally: Tally) -> "Horizon":
        """The guess once the `turns` that `ran` are in the tally."""
        # Only recent turns count, so that a lucky value or an earlier walk is forgotten in time.
        best = jnp.where(tally.recent.cost > 0, tally.recent.after, worst()).min()
        fall = bounded(jnp.minimum(self.best, jnp.where(ran, turns.before, -worst()).max()) - best)
        drop = bounded(self.drop * _FADE ** (jnp.where(ran, turns.cost, 0).max() / tally.longest) + fall)
        ratio = jnp.where(self.drop > 0, (self.ratio + jnp.minimum(drop / self.drop, 1)) / 2, 0)
        return Horizon(best, *select(fall > 0, (drop, ratio), (self.drop, self.ratio)))

    def progress(self, turns: Turns) -> Array:
        """`log((before - guess) / (after - guess))` for each turn."""
        ahead = self.drop * jnp.clip(self.ratio / (1 - self.ratio), *_AHEAD)
        left = bounded(turns.after - self.best) + ahead + bounded(rounding(self.best)) + turns.gain / _MOST_CUT
        return jnp.log1p(turns.gain / jnp.maximum(left, jnp.finfo(left.dtype).tiny))
