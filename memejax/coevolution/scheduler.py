"""Whose turn it is."""

import jax.numpy as jnp
from jax import Array

from memejax.core.outcome import Score, worst
from memejax.core.pytree import Struct, learned


class Scheduler(Struct):
    """Species take turns in order, and in between the one that has lately gained most gets more.

    Attributes:
        current: The species whose turn it is.
        last_in_order: The last species that had a turn by order.
        gains: Each one's running mean of relative gain per evaluation. It is the largest float before its first turn.
        credit_evaluations: What turns by order are owed of their fair share. The next is by order unless it is below 0.
        turns: How many have been taken in this round, which has one for each living species.
    """

    current: Array = learned("current")
    last_in_order: Array = learned("in_order")
    gains: Array = learned("gains")
    credit_evaluations: Array = learned("credit")
    turns: Array = learned("turns")

    @classmethod
    def start(cls, num_species: int) -> "Scheduler":
        return cls(
            current=jnp.int32(0),
            last_in_order=jnp.int32(-1),
            gains=jnp.full(num_species, worst(), float),
            credit_evaluations=jnp.zeros((), float),
            turns=jnp.int32(0),
        )

    def advanced(self, alive: Array, fair_share: float) -> "Scheduler":
        """With the next species as the current one."""
        later = alive & (jnp.arange(len(alive)) > self.last_in_order)
        next_in_order = jnp.where(later.any(), later.argmax(), alive.argmax()).astype(jnp.int32)
        gains = jnp.where(alive, self.gains, 0)
        by_order = (self.credit_evaluations >= 0) | (fair_share >= 1) | (gains.max() <= 0)
        return self.replace(
            current=jnp.where(by_order, next_in_order, gains.argmax().astype(jnp.int32)),
            last_in_order=jnp.where(by_order, next_in_order, self.last_in_order),
        )

    def after_turn(self, before: Score, after: Score, evaluations: Array, fair_share: float) -> "Scheduler":
        """Book a turn in which the best collaboration's score went from `before` to `after`."""
        cost = jnp.maximum(evaluations, 1).astype(float)
        size = jnp.maximum(before.size_beside(after), after.size_beside(before))
        relative_gain = jnp.minimum(after.gain_over(before) / size, 1)
        gain = jnp.where(after.beats(before), relative_gain, 0) / cost
        old_mean = self.gains[self.current]
        new_mean = jnp.where(old_mean < worst(), (old_mean + gain) / 2, gain)
        # Every turn adds its fair share to the credit, and one that was owed takes its whole cost from it.
        was_owed = self.credit_evaluations >= 0
        return self.replace(
            gains=self.gains.at[self.current].set(new_mean),
            credit_evaluations=self.credit_evaluations + (fair_share - was_owed) * cost,
            turns=self.turns + 1,
        )
