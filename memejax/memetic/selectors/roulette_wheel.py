"""Reward-proportionate choice."""

from jax import Array

from memejax.core import random
from memejax.core.checks import require_range
from memejax.core.task import Task
from memejax.memetic.selector import Candidates, Pick, Selector
from memejax.memetic.selectors.learner import Learner, Memory, draw_by_weight, relative
from memejax.memetic.selectors.rewards import RewardHistory
from memejax.memetic.selectors.uniform import Uniform


# It keeps nothing of its own in the memory. Its subclass `Memeplex` keeps the rewards of its links there.
class Roulette(Learner[RewardHistory | None]):
    """Draws each meme in proportion to a power of its rewards, and uniformly while there are none.

    `Roulette.literal()` is `P(meme) = R(meme) / sum(R)`, where R is the accumulated `before - after`, once the warm-up
    is over (Gupta and Ong, "Memetic Computation", chapter 3). `Learner` has the other settings.

    Args:
        sharpness: The power. At 1, a meme that earns half as much as the best gets half as many turns.

    Example:
        >>> import memejax as mj
        >>> task = mj.Problem(mj.problems.sphere, [(-5, 5)] * 3).task
        >>> selector = mj.selectors.Roulette.literal()
        >>> memory = selector.init(task, memes=4)
        >>> selector.weights(task, 4, memory).tolist()
        [0.25, 0.25, 0.25, 0.25]
    """

    sharpness: float = 8.0

    def __post_init__(self) -> None:
        super().__post_init__()
        require_range("sharpness", self.sharpness, 0.01, 100)

    @classmethod
    def _published(cls) -> dict[str, object]:
        return super()._published() | {"sharpness": 1.0}

    def for_pool(self, memes: int) -> Selector:
        return Uniform() if memes == 1 and self.chain_length == 1 else self

    def choose(
        self, task: Task, memes: int, memory: Memory[RewardHistory | None], candidates: Candidates, key: Array
    ) -> Pick:
        draw_key, key = random.split(key)
        worth = self._discount_converged(self._worth(memory), candidates)
        favourite = draw_by_weight(draw_key, relative(worth) ** self.sharpness)
        return self._pick(memory, candidates, worth, favourite, key)

    def weights(self, task: Task, memes: int, memory: Memory[RewardHistory | None]) -> Array:
        weights = relative(self._worth(memory)) ** self.sharpness
        return (1 - self.floor) * weights / weights.sum() + self.floor / memes
