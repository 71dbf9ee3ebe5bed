"""Reward-proportionate choice."""

from typing import Any

from jax import Array

from memejax.core import random
from memejax.core.checks import require_range
from memejax.core.task import Task
from memejax.memetic.selector import Candidates, Pick, Selector
from memejax.memetic.selectors.learner import Learner, Memory, relative, spin
from memejax.memetic.selectors.uniform import Uniform


class Roulette(Learner):
    """Draws each meme in proportion to a power of its rewards, and uniformly while there are none.

    `Roulette.literal()` is `P(meme) = R(meme) / sum(R)`, where R is the accumulated `before - after`, once the warm-up
    is over (Gupta and Ong, "Memetic Computation", chapter 3). `Learner` has the other settings.

    Args:
        sharpness: The power. At 1, a meme that earns half as much as the best gets half as many turns.
    """

    sharpness: Any = 8.0

    def __post_init__(self) -> None:
        super().__post_init__()
        require_range("sharpness", self.sharpness, 0.01, 100)

    @classmethod
    def _published(cls) -> dict[str, Any]:
        return super()._published() | {"sharpness": 1.0}

    def for_pool(self, memes: int) -> Selector:
        return Uniform() if memes == 1 and self.chain_length == 1 else self

    def choose(self, task: Task, memes: int, memory: Memory, candidates: Candidates, key: Array) -> Pick:
        spin_key, key = random.split(key)
        worth = self._usable(self._worth(memory), candidates)
        return self._pick(memory, candidates, worth, spin(spin_key, relative(worth) ** self.sharpness), key)

    def weights(self, task: Task, memes: int, memory: Memory) -> Array:
        weights = relative(self._worth(memory)) ** self.sharpness
        return (1 - self.floor) * weights / weights.sum() + self.floor / memes
