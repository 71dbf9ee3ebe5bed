"""What the learning selectors share: rewards, their decay, and exploration."""

import jax
import jax.numpy as jnp
from jax import Array

from memejax.core import random
from memejax.core.checks import require_range
from memejax.core.outcome import worst
from memejax.core.pytree import Struct, static
from memejax.memetic.selector import Experience, Selector


class Tally(Struct):
    """Each meme's accumulated `reward` and `turns`, and the recent gain per evaluation."""

    reward: Array
    turns: Array
    pace: Array


class Learner(Selector):
    """Base of the selectors that learn from rewards."""

    decay: float = 0.5
    floor: float = 0.05
    scale_free: bool = static(default=True)

    def __post_init__(self) -> None:
        require_range("decay", self.decay, 0, 1)
        require_range("floor", self.floor, 0, 1)

    def blank(self, memes: int) -> Tally:
        return Tally(jnp.zeros(memes, float), jnp.zeros(memes, float), jnp.zeros((), float))

    def count(self, tally: Tally, experience: Experience) -> tuple[Tally, Array]:
        ran = experience.valid[:, None] & (experience.chain >= 0)
        reward = jnp.where(ran, jnp.clip(experience.before - experience.after, 0, worst() * 1e-8), 0)
        rate = reward / jnp.maximum(experience.cost, 1)
        pace = jnp.where(ran.any(), jnp.maximum(tally.pace / 4, rate.max()), tally.pace)
        if self.scale_free:
            reward = jnp.where(rate > 0, rate / pace, 0)
        own = ran[..., None] & (experience.chain[..., None] == jnp.arange(len(tally.turns))[None, None])
        turns = own.sum(axis=(0, 1)).astype(float)
        kept = jnp.where(turns > 0, 1 - self.decay, 1)
        total = jnp.minimum(kept * tally.reward + (own * reward[..., None]).sum(axis=(0, 1)), worst() * 1e-8)
        return Tally(total, kept * tally.turns + turns, pace), reward

    def explore(self, tally: Tally, chosen: Array, key: Array) -> Array:
        chance_key, key = random.split(key)
        untried = tally.turns == 0
        exploring = untried.any() | (random.uniform(chance_key, chosen.shape) < self.floor)
        return jnp.where(exploring, random.roulette(key, untried, chosen.shape), chosen)


def spin_rows(key: Array, weights: Array) -> Array:
    return jax.vmap(random.roulette)(random.split(key, len(weights)), weights)
