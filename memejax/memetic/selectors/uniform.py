"""The baseline that learns nothing."""

from typing import Any

from jax import Array

from memejax.core import random
from memejax.core.task import Task
from memejax.memetic.selector import Candidates, Pick, Selector


class Uniform(Selector):
    """Every meme is equally likely, whatever it has achieved."""

    def choose(self, task: Task, memes: int, memory: Any, candidates: Candidates, key: Array) -> Pick:
        return Pick(random.integers(key, (len(candidates.fresh), 1), memes), candidates.parents.points)
