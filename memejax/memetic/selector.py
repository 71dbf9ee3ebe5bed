"""The protocol of a selector: it picks the memes for each lane, and hears what they achieved."""

from typing import cast

import jax.numpy as jnp
from jax import Array

from memejax.core.population import Population
from memejax.core.pytree import Struct
from memejax.core.settings import Settings
from memejax.core.task import Task

# Fills the places of a chain beyond its last meme.
NO_MEME = -1


class Candidates(Struct):
    """The individuals that memes are wanted for, one row for each lane.

    Attributes:
        parents: Their points, [lanes, variables], and scores. One not yet evaluated has the worst score.
        fresh: True for a new individual, False where a search that has not converged goes on.
        radius: A sensible step for each lane, in coordinates.
        population: The evolver's whole population.
        converged: Whether each meme has already converged on each individual, [lanes, memes]. If such a meme
            is picked, its search starts from a perturbation.
        depth: The evaluations of a whole turn, the same for all lanes.

    Example:
        >>> import memejax as mj
        >>> import jax.numpy as jnp
        >>> parents = mj.Population(jnp.zeros((1, 3)), mj.Score(jnp.ones(1)))
        >>> candidates = mj.selectors.Candidates(
        ...     parents=parents,
        ...     fresh=jnp.array([True]),
        ...     radius=jnp.array([0.1]),
        ...     population=parents,
        ...     converged=jnp.array([[False, True]]),
        ...     depth=jnp.array(50.0),
        ... )
        >>> candidates.has_converged(jnp.array([1])).tolist()
        [True]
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
        chain: The memes to apply in turn, [lanes, chain_length], as int32 indices into the pool. `NO_MEME` pads it.
        points: The starts, [lanes, variables]: the individuals' own points, or variations of them. A variation is
            used only for an individual that is fresh or on which the first meme has converged.
        effort: For each place in the chain, the share of `Memetic`'s depth that it gets. All of it if left out.

    Example:
        >>> import memejax as mj
        >>> import jax.numpy as jnp
        >>> chain = jnp.array([[0, 1], [1, mj.selectors.NO_MEME]], jnp.int32)
        >>> mj.selectors.Pick(chain, points=jnp.zeros((2, 3))).chain.tolist()
        [[0, 1], [1, -1]]
    """

    chain: Array
    points: Array
    effort: Array | None = None


class ChainResults(Struct):
    """What the chains of memes achieved, in the objective's own units.

    `valid` and `fresh` are [lanes], `points` is [lanes, variables], and the others are [lanes, chain_length].

    Attributes:
        valid: The lanes whose chain has just ended. Ignore the others.
        fresh: As in `Candidates`, when the chain was picked.
        chain: The memes that ran; `NO_MEME` beyond them.
        points: Where each chain started.
        before: The value before each meme, or the violation if it started infeasible. Finite; lower is better.
        after: The same measure after it. It is never higher, and it equals `before` if the start failed.
        cost: The evaluations that each meme took.

    Example:
        >>> import memejax as mj
        >>> import jax.numpy as jnp
        >>> results = mj.selectors.ChainResults(
        ...     valid=jnp.array([True]),
        ...     fresh=jnp.array([True]),
        ...     chain=jnp.array([[0]]),
        ...     points=jnp.zeros((1, 3)),
        ...     before=jnp.array([[9.0]]),
        ...     after=jnp.array([[4.0]]),
        ...     cost=jnp.array([[10.0]]),
        ... )
        >>> ((results.before - results.after) / results.cost).tolist()
        [[0.5]]
    """

    valid: Array
    fresh: Array
    chain: Array
    points: Array
    before: Array
    after: Array
    cost: Array


class Selector[Memory](Settings):
    """Base of the ways to choose a meme. Its memory is kept apart from the population.

    A subclass defines `choose`, and also `init` and `learn` if it learns. The memory is a pytree of fixed shape. For a
    type checker the subclass may name it, as in `Selector[MyMemory]`.

    Example:
        >>> import memejax as mj
        >>> import jax.numpy as jnp
        >>> class First(mj.selectors.Selector[None]):
        ...     def choose(self, task, memes, memory, candidates, key):
        ...         chain = jnp.zeros((len(candidates.fresh), 1), jnp.int32)
        ...         return mj.selectors.Pick(chain, candidates.parents.points)
        >>> mj.Memetic(mj.DE(), selector=First()).selector
        First()
    """

    @property
    def chain_length(self) -> int:
        """The most memes in one pick, which a lane applies one after another."""
        return 1

    def for_pool(self, memes: int) -> "Selector":
        """The selector to run on a pool of `memes` memes: itself, or a cheaper one that would choose the same."""
        return self

    def init(self, task: Task, memes: int) -> Memory:
        """An empty memory for a pool of `memes` memes. By default there is none."""
        return cast(Memory, None)

    def choose(self, task: Task, memes: int, memory: Memory, candidates: Candidates, key: Array) -> Pick:
        """The memes for each of the candidates, out of a pool of `memes` memes."""
        raise NotImplementedError

    def learn(self, task: Task, memes: int, memory: Memory, results: ChainResults) -> Memory:
        """The memory after the chains that have just ended."""
        return memory

    def weights(self, task: Task, memes: int, memory: Memory) -> Array | None:
        """How much it now favours each meme, as shares that sum to 1, for `info.details`."""
        return None
