"""The baseline that learns nothing."""

from jax import Array

from memejax.core import random
from memejax.core.task import Task
from memejax.memetic.selector import Candidates, Pick, Selector


class Uniform(Selector[None]):
    """Every meme is equally likely, whatever it has achieved.

    Example:
        >>> import memejax as mj
        >>> mj.Memetic(mj.DE(), selector=mj.selectors.Uniform()).selector
        Uniform()
    """

    def choose(self, task: Task, memes: int, memory: None, candidates: Candidates, key: Array) -> Pick:
        num_lanes = len(candidates.fresh)
        return Pick(random.integers(key, (num_lanes, 1), memes), candidates.parents.points)
