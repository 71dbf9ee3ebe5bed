"""Copies of an algorithm that search side by side and trade their best points."""

from typing import Any, Literal, Self

import jax
import jax.numpy as jnp
from jax import Array

from memejax.core import random
from memejax.core.algorithm import Algorithm, Population, Task
from memejax.core.checks import require_instance, require_one_of, require_range, require_size
from memejax.core.mesh import dealt_out
from memejax.core.outcome import Score
from memejax.core.plan import Batch, Loop, Plan, Update, batched, focus_on
from memejax.core.pytree import Struct, rows, static, take
from memejax.evolvers.de import DE


class IslandsState(Struct):
    batch: Batch
    since_migration: Array


class Islands(Algorithm):
    """Several populations whose points are evaluated in one batch.

    Args:
        algorithm: What runs on each island; `DE` if left out.
        count: The number of islands.
        interval: The generations between migrations.
        migrants: How many of its best points each island sends. They replace worse ones.
        topology: "ring" sends to the next island, and "random" to one that is drawn anew each time.
    """

    algorithm: Algorithm = None  # type: ignore[assignment]
    count: int = static(default=4)
    interval: int = 20
    migrants: int = static(default=1)
    topology: Literal["ring", "random"] = static(default="ring")

    def __post_init__(self) -> None:
        self._set(algorithm=DE() if self.algorithm is None else self.algorithm)
        require_instance("algorithm", self.algorithm, Algorithm, "mj.DE()")
        require_size("count", self.count)
        require_range("interval", self.interval, 1)
        require_size("migrants", self.migrants, 0)
        require_one_of("topology", self.topology, ("ring", "random"))

    def _each(self, method: Any, task: Task, state: IslandsState, *arguments: Any) -> Any:
        return jax.vmap(lambda *rest: method(task, *rest))(state.batch.members, *arguments)

    def _by_island(self, tree: Any) -> Any:
        return jax.tree.map(lambda leaf: leaf.reshape(self.count, -1, *leaf.shape[1:]), tree)

    def init(self, task: Task, key: Array, start: Array) -> IslandsState:
        keys = random.split(key, self.count + 1)
        starts = task.domain.sample(keys[0], self.count).at[0].set(start)
        members = jax.vmap(self.algorithm.init, (None, 0, 0))(task, keys[1:], starts)
        return IslandsState(Batch.of(members, self.algorithm.plan(task)), jnp.int32(0))

    def plan(self, task: Task) -> Plan:
        def migrate(state: IslandsState, key: Array) -> IslandsState:
            populations = self._each(self.algorithm.population, task, state)
            leaving = jax.vmap(lambda own: take(own, own.score.order()[: self.migrants]))(populations)
            hops = 1 if self.topology == "ring" else 1 + random.integers(key, (), self.count - 1)
            arriving = jax.tree.map(lambda leaf: jnp.roll(leaf, hops, axis=0), leaving)
            members = self._each(self.algorithm.inject, task, state, arriving)
            return IslandsState(state.batch.replace(members=members), jnp.int32(0))

        def deal(state: IslandsState, key: Array) -> IslandsState:
            return state.replace(batch=state.batch.replace(members=dealt_out(task.mesh, state.batch.members)))

        evolve = (Update(deal), *focus_on("batch", batched(self.algorithm.plan(task))))
        if self.count == 1 or self.migrants == 0:
            return evolve
        count_generation = Update(lambda state, key: state.replace(since_migration=state.since_migration + 1))
        return (
            *evolve,
            count_generation,
            Loop(lambda state: state.since_migration >= self.interval, (Update(migrate),)),
        )

    def population(self, task: Task, state: IslandsState) -> Population:
        populations = self._each(self.algorithm.population, task, state)
        return jax.tree.map(lambda leaf: leaf.reshape(-1, *leaf.shape[2:]), populations)

    def inject(self, task: Task, state: IslandsState, newcomers: Population, slots: Array | None = None) -> Any:
        islands = jnp.arange(self.count, dtype=jnp.int32)
        size = rows(self.population(task, state)) // self.count
        # Newcomers without a row are dealt out in turn, so that one good point does not take over every island.
        homes = jnp.arange(rows(newcomers), dtype=jnp.int32) % self.count if slots is None else slots // size

        def receive(task: Task, member: Any, island: Array) -> Any:
            return self.algorithm.inject(
                task, member, newcomers.only(homes == island), None if slots is None else slots % size
            )

        return state.replace(batch=state.batch.replace(members=self._each(receive, task, state, islands)))

    def rescore(self, task: Task, state: IslandsState, score: Score) -> IslandsState:
        members = self._each(self.algorithm.rescore, task, state, self._by_island(score))
        return state.replace(batch=state.batch.replace(members=members))

    def converged(self, task: Task, state: IslandsState) -> Array:
        return self._each(self.algorithm.converged, task, state).all()

    def recommend(self, task: Task, state: IslandsState) -> Population:
        return self._each(self.algorithm.recommend, task, state).best()

    def optimum(self, task: Task, state: IslandsState) -> Population:
        return self._each(self.algorithm.optimum, task, state).best()

    def report(self, task: Task, state: IslandsState) -> dict[str, Any]:
        """Each figure, with an axis over the islands."""
        return self._each(self.algorithm.report, task, state)

    def resized(self, task: Task, factor: float) -> Self:
        return self.replace(algorithm=self.algorithm.resized(task, factor))
