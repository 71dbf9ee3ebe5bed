"""The meme whose records promise the most gain for each evaluation."""

import jax
import jax.numpy as jnp
from jax import Array

from memejax.core.algorithm import Task
from memejax.core.pytree import static
from memejax.memetic.selector import Candidates, Experience, Pick
from memejax.memetic.selectors.learner import Learner
from memejax.memetic.selectors.neighbors import Archive
from memejax.memetic.selectors.records import Records


class Evolvability(Learner):
    """Weigh each meme's records by the density of a Gaussian mutation of the individual."""

    capacity: int = static(default=128)

    def init(self, task: Task, memes: int) -> Archive:
        return Archive(self.blank(memes), Records.empty(task, self.capacity))

    def choose(self, task: Task, memes: int, memory: Archive, candidates: Candidates, key: Array) -> Pick:
        records, points = memory.records, candidates.parents.points
        steps = (records.points[None] - points[:, None]) / candidates.radius[:, None, None]
        own = records.meme[None, None] == jnp.arange(memes)[None, :, None]
        weights = jax.nn.softmax(-0.5 * (steps**2).sum(axis=2)[:, None] + jnp.where(own, 0, -jnp.inf))
        value = jnp.nan_to_num(weights * records.reward[None, None]).sum(axis=2)
        return Pick(self.explore(memory.tally, value.argmax(axis=1).astype(jnp.int32), key)[:, None], points)

    def learn(self, task: Task, memes: int, memory: Archive, experience: Experience) -> Archive:
        tally, reward = self.count(memory.tally, experience)
        return Archive(tally, memory.records.add(experience, reward))
