"""Whose turn it is."""

from typing import Any

import jax.numpy as jnp
from jax import Array

from memejax.core.outcome import Score, worst
from memejax.core.pytree import Struct, learned


class Rota(Struct):
    """Species take turns in order, and in between the one that has lately gained most gets more.

    Attributes:
        current: The species whose turn it is, and `in_order` the last that had one by order.
        gains: Each one's running mean of relative gain for each evaluation; the largest float before its first turn.
        credit: The evaluations that turns by order are owed.
        turns: How many have been taken in this round, which has one for each living species.
    """

    current: Array = learned("current")
    in_order: Array = learned("in_order")
    gains: Array = learned("gains")
    credit: Array = learned("credit")
    turns: Array = learned("turns")

    @classmethod
    def start(cls, species: int) -> "Rota":
        return cls(jnp.int32(0), jnp.int32(-1), jnp.full(species, worst(), float), jnp.zeros((), float), jnp.int32(0))

    def advanced(self, alive: Array, fair_share: Any) -> "Rota":
        later = alive & (jnp.arange(len(alive)) > self.in_order)
        following = jnp.where(later.any(), later.argmax(), alive.argmax()).astype(jnp.int32)
        gains = jnp.where(alive, self.gains, 0)
        by_order = (self.credit >= 0) | (fair_share >= 1) | (gains.max() <= 0)
        current = jnp.where(by_order, following, gains.argmax().astype(jnp.int32))
        return self.replace(current=current, in_order=jnp.where(by_order, following, self.in_order))

    def after(self, before: Score, now: Score, spent: Array, fair_share: Any) -> "Rota":
        cost, old = jnp.maximum(spent, 1).astype(float), self.gains[self.current]
        size = jnp.maximum(before.size_beside(now), now.size_beside(before))
        gain = jnp.where(now.beats(before), jnp.minimum(now.gain_over(before) / size, 1), 0) / cost
        gains = self.gains.at[self.current].set(jnp.where(old < worst(), (old + gain) / 2, gain))
        credit = self.credit + (fair_share - (self.credit >= 0)) * cost
        return self.replace(gains=gains, credit=credit, turns=self.turns + 1)
