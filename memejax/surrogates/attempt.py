"""One run of a surrogate-assisted search, from a first design until it stalls."""

from typing import Any

import jax.numpy as jnp
from jax import Array

from memejax.core.population import Population
from memejax.core.pytree import Struct, learned, select, take
from memejax.core.task import Task
from memejax.evolvers.stagnation import clearly_beats
from memejax.surrogates.proposals import latin_hypercube

# In units of the region being searched.
_FIRST_RADIUS, _LEAST_RADIUS, _MOST_RADIUS = 2.0, 0.3, 12.0
_LONGEST_WAIT = 6
# The generations that a result buys, over the square root of the models' error; and their limits.
_PACE, _LEAST_PACE, _MOST_PACE = 0.13, 0.03, 1.5
MOST_GENERATIONS = 64


class TrustRegion(Struct):
    """Around the champion. A leap to its predicted optimum is paid for often while leaps succeed, and else seldom.

    Attributes:
        wait: The requests until the next leap, and `patience` what that starts from.
        leap: The last one with its predicted score, while its result is not back.
    """

    radius: Array = learned("radius")
    wait: Array = learned("wait")
    patience: Array = learned("patience")
    leap: Population

    def is_due(self, task: Task) -> Array:
        return (self.wait <= 0) & (self.leap.score.failed | (self.wait < -4 * task.domain.size))

    def after_requests(self, count: int, due: Array, leap: Population) -> "TrustRegion":
        return self.replace(wait=jnp.where(due, self.patience, self.wait - count), leap=select(due, leap, self.leap))

    def after_results(self, results: Population, heard: Array, champion: Population) -> "TrustRegion":
        # People round the points that they are given.
        length, misses = (
            jnp.abs(each - self.leap.points[None]).max(axis=1) for each in (champion.points[None], results.points)
        )
        landed = heard & ~self.leap.score.failed & (misses <= 0.1 * length)
        score = take(results.score, landed.argmax())
        success, gain = score.beats(champion.score), score.gain_over(champion.score)
        growth = jnp.where(success, jnp.where(2 * gain > self.leap.score.gain_over(champion.score), 2, 1), 0.5)
        patience = jnp.where(success, 1, jnp.minimum(self.patience + 1, _LONGEST_WAIT))
        radius = jnp.clip(self.radius * growth, _LEAST_RADIUS, _MOST_RADIUS)
        return select(landed.any(), TrustRegion(radius, self.wait, patience, self.leap.only(jnp.bool(False))), self)


class Attempt(Struct):
    """Where the run stands.

    Attributes:
        since: The archive's count when it began. The models see only what came after.
        designed: How many points it has asked for before it had models.
        begun: Whether the design is over and the inner search has started.
        champion: Its best point, and `idle` the results since that clearly improved. `refits` are the fits since then.
        credit: The generations that the inner search may still take on the models.
    """

    since: Array = learned("since")
    design: Array
    designed: Array = learned("designed")
    begun: Array = learned("begun")
    champion: Population = learned("best")
    idle: Array = learned("idle")
    refits: Array = learned("refits")
    credit: Array = learned("credit")
    region: TrustRegion = learned("region")

    @classmethod
    def start(cls, task: Task, key: Array, size: int, since: Array) -> "Attempt":
        design, zero = latin_hypercube(task, key, size), jnp.int32(0)
        nobody = Population(design[0], task.unheard())
        region = TrustRegion(jnp.asarray(_FIRST_RADIUS, float), zero, zero + 1, nobody)
        return cls(since, design, zero, jnp.bool(False), nobody, zero, zero, jnp.zeros(()), region)

    def after_results(self, task: Task, results: Population, heard: Array, error: Array, pace: Any) -> "Attempt":
        best, count = results.best(), heard.sum(dtype=jnp.int32)
        gained = clearly_beats(best.score, self.champion.score)
        earned = pace * count * jnp.clip(_PACE / jnp.sqrt(error), _LEAST_PACE, _MOST_PACE)
        return self.replace(
            champion=self.champion.or_better(task.domain, best),
            idle=jnp.where(gained, 0, self.idle + count),
            refits=jnp.where(gained, 0, self.refits),
            credit=jnp.minimum(self.credit + earned, MOST_GENERATIONS),
            region=self.region.after_results(results, heard, self.champion),
        )
