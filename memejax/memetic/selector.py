"""The protocol of a selector: it picks the memes for each lane, and hears what they achieved."""

from typing import Any

from jax import Array

from memejax.core.algorithm import Population, Task
from memejax.core.pytree import Struct

NO_MEME = -1


class Candidates(Struct):
    """The individuals that memes are wanted for, one row for each lane.

    Attributes:
        parents: Their points and scores. One that has not been evaluated has the worst score.
        fresh: True for a new individual, False where a search that has not converged goes on.
        radius: A sensible step, in coordinates.
        population: The evolver's whole population.
    """

    parents: Population
    fresh: Array
    radius: Array
    population: Population


class Pick(Struct):
    """A selector's answer, one row for each lane.

    Attributes:
        chain: The memes to apply in turn, as int32 indices into the pool, padded with `NO_MEME` to `chain_length`.
        points: Where fresh individuals start: their own points, or variations of them. The others stay put.
    """

    chain: Array
    points: Array


class Experience(Struct):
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


class Selector(Struct):
    """Base of the ways to choose a meme. Its memory is kept apart from the population."""

    @property
    def chain_length(self) -> int:
        return 1

    def init(self, task: Task, memes: int) -> Any:
        """An empty memory for a pool of `memes` memes."""
        return None

    def choose(self, task: Task, memes: int, memory: Any, candidates: Candidates, key: Array) -> Pick:
        raise NotImplementedError

    def learn(self, task: Task, memes: int, memory: Any, experience: Experience) -> Any:
        return memory
