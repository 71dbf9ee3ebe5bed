"""The meme that did best nearby."""

import jax.numpy as jnp
from jax import Array

from memejax.core import random
from memejax.core.algorithm import Task
from memejax.core.pytree import Struct, static
from memejax.memetic.selector import Candidates, Experience, Pick
from memejax.memetic.selectors.learner import Learner, Tally
from memejax.memetic.selectors.lookup import nearest
from memejax.memetic.selectors.records import Records


class Archive(Struct):
    tally: Tally
    records: Records


class Neighbors(Learner):
    """Use the meme with the highest reward among the `k` records nearest to the individual."""

    k: int = static(default=5)
    capacity: int = static(default=128)

    def init(self, task: Task, memes: int) -> Archive:
        return Archive(self.blank(memes), Records.empty(task, self.capacity))

    def choose(self, task: Task, memes: int, memory: Archive, candidates: Candidates, key: Array) -> Pick:
        records, points = memory.records, candidates.parents.points
        _, near = nearest(points, records.points, self.k, records.meme >= 0)
        best = jnp.take_along_axis(near, records.reward[near].argmax(axis=1)[:, None], axis=1)[:, 0]
        chosen = jnp.where(records.reward[best] > 0, records.meme[best], random.integers(key, best.shape, memes))
        return Pick(self.explore(memory.tally, chosen, random.split(key)[0])[:, None], points)

    def learn(self, task: Task, memes: int, memory: Archive, experience: Experience) -> Archive:
        tally, reward = self.count(memory.tally, experience)
        return Archive(tally, memory.records.add(experience, reward))
