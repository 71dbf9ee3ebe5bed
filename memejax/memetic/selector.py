"""The protocol of a selector: it picks the memes for each lane, and hears what they achieved."""

from typing import Any

import jax.numpy as jnp
from jax import Array

from memejax.core.population import Population
from memejax.core.pytree import Struct
from memejax.core.settings import Settings
from memejax.core.task import Task

NO_MEME = -1


class Candidates(Struct):
    """The individuals that memes are wanted for, one row for each lane.

    Attributes:
        parents: Their points and scores. One that has not been evaluated has the worst score.
        fresh: True for a new individual, False where a search that has not converged goes on.
        radius: A sensible step, in coordinates.
        population: The evolver's whole population.
        converged: For each lane and meme, whether the meme has already converged on this individual. If such a meme
            is picked, its search starts from a mutation.
        depth: The evaluations of a whole turn, the same for all lanes.
    """

    parents: Population
    fresh: Array
    radius: Array
    population: Population
    converged: Array
    depth: Array

    def has_converged(self, memes: Array) -> Array:
        """Whether each lane's entry in `memes` has converged on its individual."""
        return jnp.take_along_axis(self.converged, memes[:, None], axis=1, mode="clip")[:, 0]


class Pick(Struct):
    """A selector's answer, one row for each lane.

    Attributes:
        chain: The memes to apply in turn, as int32 indices into the pool, padded with `NO_MEME` to `chain_length`.
        points: Where the searches start: the individuals' own points, or variations of them. A variation is used
            only for an individual that is fresh or on which the first meme has converged.
        effort: For each place in the chain, the share of `Memetic`'s depth that it gets. All of it if left out.
    """

    chain: Array
    points: Array
    effort: Array | None = None


class ChainResults(Struct):
    """What chains achieved, raw. There is a row for each lane, and a column for each place in the chain.

    Attributes:
        valid: The lanes whose chain has just ended. Ignore the others.
        fresh: As in `Candidates`, when the chain was picked.
        chain: The memes that ran; `NO_MEME` beyond them.
        points: Where each chain started.
        before: The value before each meme, or the violation if it started infeasible. Finite; lower is better.
        after: The same measure after it. It is never higher, and it equals `before` if the start failed.
        cost: The evaluations that each meme took.
    """

    valid: Array
    fresh: Array
    chain: Array
    points: Array
    before: Array
    after: Array
    cost: Array


class Selector(Settings):
    """Base of the ways to choose a meme. Its memory is kept apart from the population."""

    @property
    def chain_length(self) -> int:
        return 1

    def for_pool(self, memes: int) -> "Selector":
        """The selector to run on a pool of `memes` memes: itself, or a cheaper one that would choose the same."""
        return self

    def init(self, task: Task, memes: int) -> Any:
        """An empty memory for a pool of `memes` memes."""
        return None

    def choose(self, task: Task, memes: int, memory: Any, candidates: Candidates, key: Array) -> Pick:
        raise NotImplementedError

    def learn(self, task: Task, memes: int, memory: Any, results: ChainResults) -> Any:
        return memory

    def weights(self, task: Task, memes: int, memory: Any) -> Array | None:
        """How much it now favours each meme, as shares that sum to 1, for `info.details`."""
        return None
