"""The ring buffer of the selectors that judge a meme by its turns near a point."""

import jax
import jax.numpy as jnp
from jax import Array

from memejax.core.checks import require_size
from memejax.core.pytree import Struct, learned, static
from memejax.core.task import Task
from memejax.memetic.selector import NO_MEME, ChainResults
from memejax.memetic.selectors.learner import Learner, Memory
from memejax.memetic.selectors.rewards import Turns

# A meme with no record nearby is thought to be worth this share of what it has earned elsewhere.
_ELSEWHERE = 0.5


class Records(Struct):
    """One row for each turn, keyed by the point before refinement. Row `oldest` is replaced next.

    Attributes:
        meme: `NO_MEME` in an empty row.
        weight: What decay has left of the record.
    """

    points: Array = learned("points", "point")
    meme: Array = learned("meme")
    weight: Array = learned("weight")
    turns: Turns = learned("turns")
    oldest: Array = learned("oldest")

    @classmethod
    def empty(cls, task: Task, capacity: int) -> "Records":
        points = jnp.zeros((capacity, task.domain.size), float)
        meme = jnp.full(capacity, NO_MEME, jnp.int32)
        return cls(
            points=points,
            meme=meme,
            weight=jnp.zeros(capacity, float),
            turns=Turns.empty(capacity),
            oldest=jnp.int32(0),
        )

    def of_each(self, memes: int) -> Array:
        """Which rows belong to each meme."""
        return self.meme[None] == jnp.arange(memes, dtype=jnp.int32)[:, None]

    def add(self, results: ChainResults, decay: float) -> "Records":
        capacity = len(self.meme)
        valid = results.valid
        meme = results.chain[:, 0]
        order = jnp.cumsum(valid, dtype=jnp.int32)
        # Of more turns than there are rows, only the last are written, so that no row is written twice.
        written = valid & (order > order[-1] - capacity)
        places = jnp.where(written, (self.oldest + order - 1) % capacity, capacity)
        # Each record decays once for every new turn of its meme.
        num_later = (valid[None] & (meme[None] == self.meme[:, None])).sum(axis=1).astype(float)
        old = (self.points, self.meme, self.weight * (1 - decay) ** num_later, self.turns)
        turns = jax.tree.map(lambda leaf: leaf[:, 0], Turns.of(results))
        new = (results.points, meme, jnp.ones(len(meme), float), turns)
        points, meme, weight, turns = jax.tree.map(lambda kept, row: kept.at[places].set(row, mode="drop"), old, new)
        return Records(
            points=points, meme=meme, weight=weight, turns=turns, oldest=(self.oldest + order[-1]) % capacity
        )


class RecordKeeper(Learner[Records]):
    """A learner that keeps the last `capacity` turns as `Records`."""

    capacity: int = static(default=128)

    def __post_init__(self) -> None:
        super().__post_init__()
        require_size("capacity", self.capacity)

    def init(self, task: Task, memes: int) -> Memory[Records]:
        return super().init(task, memes).replace(own=Records.empty(task, self.capacity))

    def learn(self, task: Task, memes: int, memory: Memory[Records], results: ChainResults) -> Memory[Records]:
        return super().learn(task, memes, memory, results).replace(own=memory.own.add(results, self.decay))

    def _worth_here(self, memory: Memory[Records], nearby: Array, has_records: Array) -> Array:
        """For each lane and meme, what the records `nearby` say. Raw rewards from elsewhere would say nothing."""
        if not self.scale_free:
            return jnp.where(has_records, nearby, 0)
        elsewhere = jnp.where(memory.history.untried, 1, _ELSEWHERE) * self._worth(memory)
        return jnp.where(has_records, nearby, elsewhere[None])
