"""One species, and its turn: its algorithm's requests are set among the other species' representatives."""

from typing import NamedTuple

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

# A loop needs a bound. This one is for loops that a count of evaluations ends long before.
MAX_GENERATIONS = 2**20


class Species(Struct):
    """An algorithm's state on some variables.

    Attributes:
        indices: Its variables, padded with the size of the whole problem.
        seen: Its own part of the best collaboration, and that collaboration's score, when its last turn ended.
    """

    indices: Array = learned("indices", "variables")
    inner: object = learned("inner")
    seen: Population = learned("seen")

    @classmethod
    def start(cls, algorithm: Algorithm, task: Task, indices: Array, context: Array, key: Array) -> "Species":
        point = columns(context, indices)
        return cls(indices, init_state(algorithm, task, key, point), Population(point, task.unheard()))

    def in_context(self, points: Array, context: Array) -> Array:
        """Whole points: rows of its own variables, with the others from `context`."""
        return repeat(context, len(points)).at[:, self.indices].set(points, mode="drop")


class TurnState(Struct):
    """A species during its turn.

    Attributes:
        context: The best collaboration: every species' representative, and their score.
        first_score: That score when the turn began.
        random_partners: A whole point made of a random individual of each species, or None.
        max_evaluations: The turn is over when its `evaluations` reach this. It is 0 for a dead species.
    """

    species: Species
    task: Task
    context: Population
    first_score: Score
    random_partners: Array | None
    max_evaluations: Array
    evaluations: Array

    def with_inner(self, inner: object) -> "TurnState":
        return self.replace(species=self.species.replace(inner=inner))

    def representative(self) -> Population:
        """The species' own part of the best collaboration, with that collaboration's score."""
        return self.context.replace(points=columns(self.context.points, self.species.indices))


class TurnPlanner(NamedTuple):
    """Builds the plans of a turn, which act on a `TurnState`.

    Attributes:
        whole: The task of all species together.
        template: A task with the shape of this species' own, whose values are known only from the state.
    """

    whole: Task
    template: Task
    algorithm: Algorithm
    refresh: str

    def opening(self) -> Plan:
        """Catch up with what the other species have done."""
        adopt = Loop(self._has_new_representative, (Update(self._adopt_representative),))
        if self.whole.noisy:
            return (adopt,)
        if self.refresh == "evaluate":
            refresh = self._collaborating((Tick(self._ask_again, self._tell_again),))
        else:
            refresh = (Update(self._shift_scores),)
        return Loop(self._has_stale_scores, refresh), adopt

    def generation(self) -> Plan:
        def plan_for(task: Task) -> Plan:
            return focus(self.algorithm.plan(task), lambda turn: turn.species.inner, TurnState.with_inner)

        return self._collaborating(depending_on(lambda turn: plan_for(turn.task), plan_for(self.template)))

    def closing(self) -> Plan:
        return (Update(self._finish),)

    def whole_turn(self) -> Plan:
        search = Loop(lambda turn: turn.evaluations < turn.max_evaluations, self.generation(), MAX_GENERATIONS)
        return *self.opening(), search, *self.closing()

    def _collaborating(self, plan: Plan) -> Plan:
        """The same plan, with every request completed by the other species."""

        def lift(step: Tick | Update | Loop) -> Tick | Update | Loop:
            if isinstance(step, Tick):
                return self._collaborating_tick(step)
            if isinstance(step, Loop):
                return step._replace(body=self._collaborating(step.body))
            return step

        return tuple(map(lift, plan))

    def _collaborating_tick(self, tick: Tick) -> Tick:
        domain = self.whole.domain

        def ask(turn: TurnState, key: Array) -> Request:
            own_request = tick.ask(turn, key)
            partners = [each for each in (turn.context.points, turn.random_partners) if each is not None]
            batches = [(turn.species.in_context(own_request.points, each), own_request.live) for each in partners]
            points, live = concatenate(*batches)
            return Request(points, live, memo=own_request)

        def tell(turn: TurnState, request: Request, reply: Reply, key: Array) -> TurnState:
            own_request = request.memo
            context = turn.context
            if not self.whole.noisy:
                context = context.or_better(domain, Population(request.points, reply.score).best(domain))
            turn = turn.replace(context=context, evaluations=turn.evaluations + reply.cost.sum(dtype=jnp.int32))
            if turn.random_partners is not None:
                count = rows(own_request.points)
                with_best = take(reply, slice(count))
                with_random = take(reply, slice(count, None))
                reply = select(with_random.score.beats(with_best.score), with_random, with_best)
            indices = turn.species.indices
            reply = reply.replace(gradient=columns(reply.gradient, indices), jacobian=columns(reply.jacobian, indices))
            return tick.tell(turn, own_request, reply, key)

        return Tick(ask, tell, tick.needs)

    def _population(self, turn: TurnState) -> Population:
        return self.algorithm.summary(turn.task, turn.species.inner).population

    def _has_stale_scores(self, turn: TurnState) -> Array:
        seen = turn.species.seen.score
        now = turn.context.score
        is_alive = turn.max_evaluations > 0
        return is_alive & ~seen.failed & (seen.beats(now) | now.beats(seen))

    def _rescored(self, turn: TurnState, score: Score) -> TurnState:
        return turn.with_inner(self.algorithm.rescore(turn.task, turn.species.inner, score))

    def _shift_scores(self, turn: TurnState, key: Array) -> TurnState:
        """Move the stored scores with the collaboration's, which is exact where the species do not interact."""

        def shifted(stored: Array, seen: Array, now: Array) -> Array:
            gap = jnp.maximum(stored - seen, 0)
            return jnp.where(stored < worst(), jnp.minimum(now + gap, worst()), stored)

        score = jax.tree.map(shifted, self._population(turn).score, turn.species.seen.score, turn.context.score)
        return self._rescored(turn, score)

    def _ask_again(self, turn: TurnState, key: Array) -> Request:
        population = self._population(turn)
        return Request(population.points, ~population.score.failed)

    def _tell_again(self, turn: TurnState, request: Request, reply: Reply, key: Array) -> TurnState:
        # These evaluations do not shorten the turn.
        return self._rescored(turn, reply.score).replace(max_evaluations=turn.max_evaluations + turn.evaluations)

    def _has_new_representative(self, turn: TurnState) -> Array:
        """This holds for a new species, and after a migrant or a random collaboration has taken the lead."""
        seen = turn.species.seen
        is_alive = turn.max_evaluations > 0
        has_moved = (seen.points != turn.representative().points).any()
        return is_alive & (seen.score.failed | has_moved)

    def _adopt_representative(self, turn: TurnState, key: Array) -> TurnState:
        return turn.with_inner(inject(self.algorithm, turn.task, turn.species.inner, repeat(turn.representative(), 1)))

    def _finish(self, turn: TurnState, key: Array) -> TurnState:
        has_searched = turn.evaluations > 0
        if self.whole.noisy:
            # The best sample is only the luckiest, so the algorithm's recommendation represents the species.
            recommended = self.algorithm.summary(turn.task, turn.species.inner).recommendation
            point = turn.species.in_context(recommended.points[None], turn.context.points)[0]
            turn = turn.replace(context=select(has_searched, Population(point, recommended.score), turn.context))
        seen = select(has_searched, turn.representative(), turn.species.seen)
        return turn.replace(species=turn.species.replace(seen=seen))


def random_individual(algorithm: Algorithm, task: Task, species: Species, key: Array) -> Array:
    population = algorithm.summary(task, species.inner).population
    return take(population.points, random.integers(key, (), rows(population)))
