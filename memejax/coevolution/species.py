"""One species, and its turn: its algorithm's requests are set among the other species' representatives."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from memejax.core import random
from memejax.core.algorithm import Algorithm, init_state, inject
from memejax.core.outcome import Score, worst
from memejax.core.plan import Loop, Plan, Reply, Request, Tick, Update, depending_on, focus
from memejax.core.population import Population
from memejax.core.pytree import Struct, columns, concatenate, learned, repeat, rows, select, take
from memejax.core.task import Task

_MOST_GENERATIONS = 2**20


class Species(Struct):
    """An algorithm's state on some variables.

    Attributes:
        indices: Its variables, padded with the size of the whole problem.
        seen: Its own part of the best collaboration, and that collaboration's score, when its last turn ended.
    """

    indices: Array = learned("indices", "variables")
    inner: Any = learned("inner")
    seen: Population = learned("seen")

    @classmethod
    def born(cls, algorithm: Algorithm, task: Task, indices: Array, context: Array, key: Array) -> "Species":
        own = columns(context, indices)
        return cls(indices, init_state(algorithm, task, key, own), Population(own, task.unheard()))

    def placed(self, points: Array, context: Array) -> Array:
        """Rows of its own variables, with the others from `context`."""
        return repeat(context, len(points)).at[:, self.indices].set(points, mode="drop")


class Worker(Struct):
    """A species during its turn.

    Attributes:
        context: The best collaboration: every species' representative, and their score.
        began: That score when the turn began.
        stranger: A random individual of each species, or None.
        allowance: The turn is over when it has `spent` this many evaluations. It is 0 for a dead species.
    """

    species: Species
    task: Task
    context: Population
    began: Score
    stranger: Array | None
    allowance: Array
    spent: Array


class Turn(NamedTuple):
    """Builds the plan of a turn, over a `Worker`. `whole` is the task of all species together."""

    whole: Task
    algorithm: Algorithm
    refresh: str

    def opening(self) -> Plan:
        """Catch up with what the other species have done."""
        again = self._collaborating((Tick(self._ask_again, self._hear_again),))
        renew = Loop(self._is_stale, again if self.refresh == "evaluate" else (Update(self._shift),))
        return *(() if self.whole.noisy else (renew,)), Loop(self._is_displaced, (Update(self._adopt),))

    def generation(self, like: Task) -> Plan:
        def own_plan(task: Task) -> Plan:
            return focus(self.algorithm.plan(task), lambda worker: worker.species.inner, _with_inner)

        return self._collaborating(depending_on(lambda worker: own_plan(worker.task), own_plan(like)))

    def closing(self) -> Plan:
        return (Update(self._finish),)

    def in_full(self, like: Task) -> Plan:
        searching = Loop(lambda worker: worker.spent < worker.allowance, self.generation(like), _MOST_GENERATIONS)
        return *self.opening(), searching, *self.closing()

    def _collaborating(self, plan: Plan) -> Plan:
        def lift(step: Tick | Update | Loop) -> Tick | Update | Loop:
            if isinstance(step, Tick):
                return self._collaborate(step)
            return step._replace(body=self._collaborating(step.body)) if isinstance(step, Loop) else step

        return tuple(map(lift, plan))

    def _collaborate(self, tick: Tick) -> Tick:
        def ask(worker: Worker, key: Array) -> Request:
            own = tick.ask(worker, key)
            partners = [each for each in (worker.context.points, worker.stranger) if each is not None]
            points, live = concatenate(*((worker.species.placed(own.points, each), own.live) for each in partners))
            return Request(points, live, own)

        def tell(worker: Worker, request: Request, reply: Reply, key: Array) -> Worker:
            context, indices, count = worker.context, worker.species.indices, rows(request.memo.points)
            if not self.whole.noisy:
                context = context.or_better(
                    self.whole.domain, Population(request.points, reply.score).best(self.whole.domain)
                )
            worker = worker.replace(context=context, spent=worker.spent + reply.cost.sum(dtype=jnp.int32))
            if worker.stranger is not None:
                with_best, with_random = take(reply, slice(count)), take(reply, slice(count, None))
                reply = select(with_random.score.beats(with_best.score), with_random, with_best)
            reply = reply.replace(gradient=columns(reply.gradient, indices), jacobian=columns(reply.jacobian, indices))
            return tick.tell(worker, request.memo, reply, key)

        return Tick(ask, tell, tick.needs)

    def _population(self, worker: Worker) -> Population:
        return self.algorithm.summary(worker.task, worker.species.inner).population

    def _is_stale(self, worker: Worker) -> Array:
        seen, now = worker.species.seen.score, worker.context.score
        return (worker.allowance > 0) & ~seen.failed & (seen.beats(now) | now.beats(seen))

    def _rescored(self, worker: Worker, score: Score) -> Worker:
        return _with_inner(worker, self.algorithm.rescore(worker.task, worker.species.inner, score))

    def _shift(self, worker: Worker, key: Array) -> Worker:
        """Move the stored scores with the collaboration's, which is exact where the species do not interact."""

        def moved(stored: Array, seen: Array, now: Array) -> Array:
            return jnp.where(stored < worst(), jnp.minimum(now + jnp.maximum(stored - seen, 0), worst()), stored)

        scores = self._population(worker).score, worker.species.seen.score, worker.context.score
        return self._rescored(worker, jax.tree.map(moved, *scores))

    def _ask_again(self, worker: Worker, key: Array) -> Request:
        population = self._population(worker)
        return Request(population.points, ~population.score.failed)

    def _hear_again(self, worker: Worker, request: Request, reply: Reply, key: Array) -> Worker:
        return self._rescored(worker, reply.score).replace(allowance=worker.allowance + worker.spent)

    def _own(self, worker: Worker) -> Population:
        return worker.context.replace(points=columns(worker.context.points, worker.species.indices))

    def _is_displaced(self, worker: Worker) -> Array:
        """Its representative is news to it: it is new, or a migrant or a random collaboration has taken the lead."""
        seen = worker.species.seen
        return (worker.allowance > 0) & (seen.score.failed | (seen.points != self._own(worker).points).any())

    def _adopt(self, worker: Worker, key: Array) -> Worker:
        return _with_inner(
            worker, inject(self.algorithm, worker.task, worker.species.inner, repeat(self._own(worker), 1))
        )

    def _finish(self, worker: Worker, key: Array) -> Worker:
        if self.whole.noisy:
            # The best sample is only the luckiest.
            own = self.algorithm.summary(worker.task, worker.species.inner).recommendation
            context = Population(worker.species.placed(own.points[None], worker.context.points)[0], own.score)
            worker = worker.replace(context=select(worker.spent > 0, context, worker.context))
        return worker.replace(
            species=worker.species.replace(seen=select(worker.spent > 0, self._own(worker), worker.species.seen))
        )


def _with_inner(worker: Worker, inner: Any) -> Worker:
    return worker.replace(species=worker.species.replace(inner=inner))


def random_member(algorithm: Algorithm, task: Task, species: Species, key: Array) -> Array:
    population = algorithm.summary(task, species.inner).population
    return take(population.points, random.integers(key, (), rows(population)))
