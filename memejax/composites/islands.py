"""Copies of an algorithm that search side by side and trade their best points."""

import functools
from collections.abc import Callable
from typing import Literal

import jax
import jax.numpy as jnp
from jax import Array

from memejax.core import random
from memejax.core.algorithm import Algorithm, init_state, inject
from memejax.core.checks import require_instance, require_one_of, require_range, require_size
from memejax.core.mesh import dealt_out
from memejax.core.outcome import Score
from memejax.core.plan import Batch, Loop, Plan, Reply, Update, batched, focus_on
from memejax.core.population import Population
from memejax.core.pytree import Struct, learned, rows, static, take
from memejax.core.summary import Summary
from memejax.core.task import Task
from memejax.evolvers.de import DE


class IslandsState(Struct):
    """The islands' states, stacked along a first axis, and the generations since the last migration."""

    batch: Batch = learned("")
    since_migration: Array = learned("since_migration")


class Islands(Algorithm[IslandsState]):
    """Several populations whose points are evaluated in one batch.

    Args:
        algorithm: What runs on each island; `DE` if left out.
        count: The number of islands.
        interval: The generations between migrations.
        migrants: How many of its best points each island sends. They replace worse ones.
        topology: "ring" sends to the next island, and "random" to one that is drawn anew each time.

    Example:
        >>> import memejax as mj
        >>> problem = mj.Problem(mj.problems.sphere, [(-5, 5)] * 3)
        >>> algorithm = mj.Islands(mj.DE(10), count=4, interval=5)
        >>> algorithm.summary(problem.task, mj.init(algorithm, problem, 0).search).population.points.shape
        (40, 3)
    """

    searches_any_space = True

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

    def _each[Result](
        self, method: Callable[..., Result], task: Task, state: IslandsState, *arguments: object
    ) -> Result:
        """`method(task, island, *arguments)` for all islands at once. Each argument has a row for each."""
        return jax.vmap(lambda *rest: method(task, *rest))(state.batch.members, *arguments)

    def _read[Part](self, part: Callable[[Summary], Part], task: Task, state: IslandsState) -> Part:
        """One part of each island's summary."""
        return self._each(lambda task, member: part(self.algorithm.summary(task, member)), task, state)

    def _by_island[Tree](self, tree: Tree) -> Tree:
        return jax.tree.map(lambda leaf: leaf.reshape(self.count, -1, *leaf.shape[1:]), tree)

    def init(self, task: Task, key: Array, start: Array) -> IslandsState:
        keys = random.split(key, self.count + 1)
        starts = task.domain.sample(keys[0], self.count).at[0].set(start)
        members = jax.vmap(functools.partial(init_state, self.algorithm, task))(keys[1:], starts)
        return IslandsState(Batch.of(members, self.algorithm.plan(task)), jnp.int32(0))

    def plan(self, task: Task) -> Plan:
        def migrate(state: IslandsState, key: Array) -> IslandsState:
            populations = self._read(lambda island: island.population, task, state)
            leaving = jax.vmap(lambda own: take(own, own.score.order()[: self.migrants]))(populations)
            hops = 1 if self.topology == "ring" else 1 + random.integers(key, (), self.count - 1)
            arriving = jax.tree.map(lambda leaf: jnp.roll(leaf, hops, axis=0), leaving)
            members = self._each(functools.partial(inject, self.algorithm), task, state, arriving)
            return IslandsState(state.batch.replace(members=members), jnp.int32(0))

        def spread_over_devices(state: IslandsState, key: Array) -> IslandsState:
            return state.replace(batch=state.batch.replace(members=dealt_out(task.mesh, state.batch.members)))

        evolve = (Update(spread_over_devices), *focus_on("batch", batched(self.algorithm.plan(task))))
        if self.count == 1 or self.migrants == 0:
            return evolve
        count_generation = Update(lambda state, key: state.replace(since_migration=state.since_migration + 1))
        return (
            *evolve,
            count_generation,
            Loop(lambda state: state.since_migration >= self.interval, (Update(migrate),)),
        )

    def observe(
        self, task: Task, state: IslandsState, points: Array, reply: Reply, slots: Array | None = None
    ) -> IslandsState:
        size = rows(self.summary(task, state).population) // self.count
        # Points without a row are dealt out in turn, so that one good point does not take over every island. The turn
        # starts at another island in each generation, since results may come one at a time.
        turns = state.since_migration + jnp.arange(len(points), dtype=jnp.int32)
        homes = turns % self.count if slots is None else slots // size
        own_slots = None if slots is None else slots % size

        def receive(task: Task, member: object, island: Array) -> object:
            return self.algorithm.observe(task, member, points, reply.only(homes == island), own_slots)

        members = self._each(receive, task, state, jnp.arange(self.count, dtype=jnp.int32))
        return state.replace(batch=state.batch.replace(members=members))

    def rescore(self, task: Task, state: IslandsState, score: Score) -> IslandsState:
        members = self._each(self.algorithm.rescore, task, state, self._by_island(score))
        return state.replace(batch=state.batch.replace(members=members))

    def summary(self, task: Task, state: IslandsState) -> Summary:
        """Each of the details has an axis over the islands."""

        def population() -> Population:
            stacked = self._read(lambda island: island.population, task, state)
            return jax.tree.map(lambda leaf: leaf.reshape(-1, *leaf.shape[2:]), stacked)

        return Summary(
            task,
            population=population,
            converged=lambda: self._read(lambda island: island.converged, task, state).all(),
            recommendation=lambda: self._read(lambda island: island.recommendation, task, state).best(),
            optimum=lambda: self._read(lambda island: island.optimum, task, state).best(),
            details=lambda: self._read(lambda island: island.details, task, state),
        )
