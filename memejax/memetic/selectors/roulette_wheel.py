"""Reward-proportionate choice."""

from jax import Array

from memejax.core import random
from memejax.core.algorithm import Task
from memejax.memetic.selector import Candidates, Experience, Pick
from memejax.memetic.selectors.learner import Learner, Tally


class Roulette(Learner):
    """Each meme is drawn in proportion to its accumulated reward."""

    def init(self, task: Task, memes: int) -> Tally:
        return self.blank(memes)

    def choose(self, task: Task, memes: int, memory: Tally, candidates: Candidates, key: Array) -> Pick:
        spin_key, key = random.split(key)
        chosen = random.roulette(spin_key, memory.reward, candidates.fresh.shape)
        return Pick(self.explore(memory, chosen, key)[:, None], candidates.parents.points)

    def learn(self, task: Task, memes: int, memory: Tally, experience: Experience) -> Tally:
        return self.count(memory, experience)[0]
