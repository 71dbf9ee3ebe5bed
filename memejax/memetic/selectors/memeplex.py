"""Chains of memes on a weighted graph."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from memejax.core import random
from memejax.core.checks import is_traced, require_range, require_size
from memejax.core.pytree import select, static
from memejax.core.task import Task
from memejax.memetic.selector import NO_MEME, Candidates, ChainResults, Pick
from memejax.memetic.selectors.learner import Memory, draw_by_weight, relative
from memejax.memetic.selectors.rewards import RewardHistory, Turns
from memejax.memetic.selectors.roulette_wheel import Roulette


class Memeplex(Roulette):
    """Applies a chain of memes, which is a walk on a directed graph (Chen and Ong).

    The first meme is drawn by the node weights a, and each next one by the current meme's link weights b. In
    `Memeplex.literal()`, a gains each application's own reward, and each link walked gains the whole chain's reward
    over its length. With scale-free rewards, a link's weight is the geometric mean of what its chains and its target
    have earned, since most links are seldom walked. `Roulette` and `Learner` have the other settings.

    Args:
        graph: A square matrix over the pool, not 0 where the row's meme links to the column's. If left out, each meme
            links to all, itself included.
        length: The most memes in a chain. It also ends at a meme with no links.
        initial: The first weight of each node and link, where rewards are raw.

    Example:
        >>> import memejax as mj
        >>> alternate = [[0, 1], [1, 0]]
        >>> selector = mj.selectors.Memeplex(graph=alternate, length=3)
        >>> algorithm = mj.Memetic(mj.DE(), [mj.memes.Coordinate(), mj.memes.NelderMead()], selector)
        >>> selector.chain_length
        3
    """

    graph: Array | np.ndarray | Sequence[Sequence[float]] | None = None
    length: int = static(default=2)
    initial: float = 1.0

    def __post_init__(self) -> None:
        super().__post_init__()
        require_size("length", self.length)
        require_range("initial", self.initial, 0, 1e30)
        if self.graph is not None:
            graph = (jnp if is_traced(self.graph) else np).asarray(self.graph)
            if graph.ndim != 2 or graph.shape[0] != graph.shape[1] or graph.dtype.kind not in "biuf":
                raise ValueError(f"graph must be a square matrix with a row for each meme, not {self.graph!r}")
            self._set(graph=graph != 0)

    @classmethod
    def _published(cls) -> dict[str, object]:
        return super()._published() | {"warmup": 0}

    @property
    def chain_length(self) -> int:
        return self.length

    def init(self, task: Task, memes: int) -> Memory[RewardHistory | None]:
        if self.graph is not None and len(self.graph) != memes:
            raise ValueError(f"graph has {len(self.graph)} rows, but {memes} memes of the pool apply to this problem")
        return super().init(task, memes).replace(own=RewardHistory.empty(memes * memes))

    def choose(
        self, task: Task, memes: int, memory: Memory[RewardHistory | None], candidates: Candidates, key: Array
    ) -> Pick:
        first_key, *keys = random.split(key, self.length)
        pick = super().choose(task, memes, memory, candidates, first_key)
        chain = [pick.chain[:, 0]]
        efforts = [pick.effort]
        # A chain that starts with a perturbation leaves the point on which memes have converged.
        perturbed = candidates.has_converged(chain[0])
        onward = candidates.replace(converged=candidates.converged & ~perturbed[:, None])
        links = self._links(memory, memes)
        graph = jnp.ones((memes, memes), bool) if self.graph is None else self.graph
        for key in keys:
            current = chain[-1]
            options = jnp.asarray(graph)[current] & (current != NO_MEME)[:, None]
            worth = jnp.where(options, self._discount_converged(links[current], onward), 0)
            weights = jnp.where(options, relative(worth) ** self.sharpness, 0)
            total = weights.sum(axis=1, keepdims=True)
            num_options = jnp.maximum(options.sum(axis=1, keepdims=True), 1)
            floor = jnp.where(memory.num_turns < self.warmup, 1, self.floor)
            meme = draw_by_weight(key, (1 - floor) * weights + floor * options * total / num_options)
            chain.append(jnp.where(options.any(axis=1), meme, NO_MEME))
            node_worth = self._discount_converged(self._worth(memory), onward)
            efforts.append(self._effort(memory, node_worth, meme[:, None]))
        return Pick(jnp.stack(chain, axis=1), pick.points, jnp.hstack(jax.tree.leaves(efforts)))

    def learn(
        self, task: Task, memes: int, memory: Memory[RewardHistory | None], results: ChainResults
    ) -> Memory[RewardHistory | None]:
        memory = super().learn(task, memes, memory, results)
        if self.length == 1:
            return memory
        chain = results.chain
        turns = Turns.of(results)
        ran = results.valid[:, None] & (chain != NO_MEME)
        turns = select(ran, turns, Turns.empty(*chain.shape))
        length = jnp.maximum(ran.sum(axis=1), 1)
        # Each link that was walked is credited with the whole chain, as if that were one turn.
        last = jnp.take_along_axis(turns.after, length[:, None] - 1, axis=1)[:, 0]
        whole = Turns(turns.before[:, 0], last, turns.cost.sum(axis=1))
        reward = turns.gain.sum(axis=1) / length
        walked = jnp.where(ran[:, 1:], chain[:, :-1] * memes + chain[:, 1:], NO_MEME).ravel()
        whole, reward = jax.tree.map(lambda leaf: jnp.repeat(leaf, self.length - 1), (whole, reward))
        assert memory.own is not None
        return memory.replace(own=memory.own.add(walked, whole, reward, self.decay))

    def _worth(self, memory: Memory[RewardHistory | None]) -> Array:
        return super()._worth(memory) + (0 if self.scale_free else self.initial)

    def _links(self, memory: Memory[RewardHistory | None], memes: int) -> Array:
        """The weights [from, to]."""
        history = memory.own
        assert history is not None
        if not self.scale_free:
            return (self.initial + history.total).reshape(memes, memes)
        targets = jnp.tile(self._worth(memory), memes)
        chains = jnp.where(history.untried, targets, history.rates(memory.estimate, self.decay))
        return jnp.sqrt(chains * targets).reshape(memes, memes)
