"""A ring buffer of the turns that memes have had."""

import jax
import jax.numpy as jnp
from jax import Array

from memejax.core.algorithm import Task
from memejax.core.pytree import Struct
from memejax.memetic.selector import NO_MEME, Experience


class Records(Struct):
    """One row for each turn: where it started, its meme (`NO_MEME` in an empty row), and what came of it."""

    points: Array
    meme: Array
    reward: Array
    after: Array
    cost: Array
    oldest: Array

    @classmethod
    def empty(cls, task: Task, capacity: int) -> "Records":
        zeros, none = jnp.zeros(capacity, float), jnp.full(capacity, NO_MEME, jnp.int32)
        return cls(jnp.zeros((capacity, task.domain.size), float), none, zeros, zeros, zeros, jnp.int32(0))

    def add(self, experience: Experience, reward: Array) -> "Records":
        capacity, valid = len(self.meme), experience.valid
        order = jnp.cumsum(valid, dtype=jnp.int32)
        places = jnp.where(valid & (order <= capacity), (self.oldest + order - 1) % capacity, capacity)
        old = (self.points, self.meme, self.reward, self.after, self.cost)
        new = (
            experience.points,
            *(leaf[:, 0] for leaf in (experience.chain, reward, experience.after, experience.cost)),
        )
        rows = jax.tree.map(lambda kept, added: kept.at[places].set(added, mode="drop"), old, new)
        return Records(*rows, (self.oldest + order[-1]) % capacity)
