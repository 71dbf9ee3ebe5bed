"""Chains of memes on a weighted graph."""

import jax.numpy as jnp
from jax import Array

from memejax.core import random
from memejax.core.algorithm import Task
from memejax.core.pytree import Struct, static
from memejax.memetic.selector import Candidates, Experience, Pick
from memejax.memetic.selectors.learner import Learner, Tally, spin_rows


class Network(Struct):
    tally: Tally
    links: Array


class Memeplex(Learner):
    """The first meme is drawn by its weight, and each next one by the weights of the current meme's links."""

    length: int = static(default=2)

    @property
    def chain_length(self) -> int:
        return self.length

    def init(self, task: Task, memes: int) -> Network:
        return Network(self.blank(memes), jnp.zeros((memes, memes), float))

    def choose(self, task: Task, memes: int, memory: Network, candidates: Candidates, key: Array) -> Pick:
        first_key, explore_key, *keys = random.split(key, self.length + 1)
        first = random.roulette(first_key, memory.tally.reward, candidates.fresh.shape)
        chain = [self.explore(memory.tally, first, explore_key)]
        for key in keys:
            chain.append(spin_rows(key, memory.links[chain[-1]]))
        return Pick(jnp.stack(chain, axis=1), candidates.parents.points)

    def learn(self, task: Task, memes: int, memory: Network, experience: Experience) -> Network:
        tally, reward = self.count(memory.tally, experience)
        share = jnp.broadcast_to(reward.mean(axis=1, keepdims=True), reward[:, 1:].shape)
        return Network(tally, memory.links.at[experience.chain[:, :-1], experience.chain[:, 1:]].add(share))
