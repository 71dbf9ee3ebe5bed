"""The meme that did best nearby."""

import jax.numpy as jnp
from jax import Array

from memejax.core import random
from memejax.core.checks import require_range, require_size
from memejax.core.pytree import static
from memejax.core.task import Task
from memejax.memetic.selector import NO_MEME, Candidates, Pick
from memejax.memetic.selectors.learner import Memory, random_argmax
from memejax.memetic.selectors.lookup import Distance, nearest
from memejax.memetic.selectors.records import RecordKeeper, Records


class Neighbors(RecordKeeper):
    """Uses the meme of the record with the highest reward among the `k` nearest to the individual.

    This is sub-problem decomposition (Gupta and Ong, "Memetic Computation", chapter 3), and
    `Neighbors.literal()` is exactly that after a warm-up of random choices. `Learner` has the other settings.

    Args:
        k: How many records are compared.
        capacity: How many are kept. The oldest make way.
        distance: A JAX function of two points, in coordinates where each range is 1 wide. Euclidean if left out.

    Example:
        >>> import memejax as mj
        >>> selector = mj.selectors.Neighbors(k=3, capacity=64)
        >>> mj.Memetic(mj.DE(), selector=selector).selector
        Neighbors(capacity=64, k=3)
    """

    k: int = static(default=5)
    distance: Distance | None = static(default=None)

    def __post_init__(self) -> None:
        super().__post_init__()
        require_size("k", self.k)
        require_range("k", self.k, 1, self.capacity)
        if self.distance is not None and not callable(self.distance):
            raise ValueError(f"distance must be a function of two points, not {self.distance!r}")

    def choose(self, task: Task, memes: int, memory: Memory[Records], candidates: Candidates, key: Array) -> Pick:
        tie_key, key = random.split(key)
        records = memory.own
        _, near = nearest(candidates.parents.points, records.points, self.k, records.meme != NO_MEME, self.distance)
        rewards = records.weight * self._rewards(memory, records.turns)
        if self.scale_free:
            rewards /= jnp.maximum(records.turns.cost, 1)
        # Which meme each neighbour belongs to, [lanes, k, memes].
        own = records.of_each(memes).T[near] & (near >= 0)[..., None]
        present = own.any(axis=1)
        best = jnp.where(own, rewards[near][..., None], 0).max(axis=1)
        worth = self._discount_converged(self._worth_here(memory, best, present), candidates)
        favourite = random_argmax(tie_key, worth if self.scale_free else jnp.where(present, worth, -1))
        return self._pick(memory, candidates, worth, favourite, key)
