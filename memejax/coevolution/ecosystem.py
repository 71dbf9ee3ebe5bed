"""The plan of a step of cooperative coevolution: turns, then at the end of a round regrouping, deaths and births."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from memejax.coevolution.emergence import Census, Emergence
from memejax.coevolution.kinds import Kind
from memejax.coevolution.rota import Rota
from memejax.coevolution.species import Species, Turn, Worker, random_member
from memejax.core import random
from memejax.core.outcome import worst
from memejax.core.plan import Batch, Loop, Plan, Reply, Request, Tick, Update, batched, focus
from memejax.core.population import Population
from memejax.core.pytree import Struct, columns, learned, repeat, select, static, take, with_entry
from memejax.core.task import Task

# A step ends with its round, or with the generation that reaches this many evaluations, so that the host is not kept
# waiting. The next one goes on with the same turn.
_STEP_EVALUATIONS = 256


class Rules(Struct):
    """The settings of `Cooperative` that hold whatever the groups are."""

    turn: Any
    fair_share: Any
    regroup_after: Any
    emergence: Emergence | None
    strangers: bool = static()
    together: bool = static()
    refresh: str = static()


class EcosystemState(Struct):
    """`species` has an entry for each kind, with a row for each member. `workers` holds those whose turn it is.

    Attributes:
        context: The best collaboration. It is `unmeasured` at first, and after a birth or a death.
        rounds: How many have ended since the groups were drawn.
        in_turn: The current species has begun its turn. `spent` counts the evaluations of turns in this step.
    """

    context: Population = learned("context")
    unmeasured: Array
    species: tuple[Species, ...] = learned("species")
    workers: tuple[Any, ...]
    rota: Rota = learned("scheduler")
    rounds: Array = learned("rounds")
    census: Census | None = learned("census")
    in_turn: Array
    spent: Array


class Ecosystem:
    def __init__(self, task: Task, kinds: list[Kind], rules: Rules, regroups: bool) -> None:
        self.task, self.kinds, self.rules, self.regroups = task, kinds, rules, regroups
        self.count = sum(len(kind.members) for kind in kinds)

    def _turn(self, index: int) -> tuple[Turn, Task]:
        """A kind's turn, and a task of the right shape for it."""
        kind = self.kinds[index]
        return Turn(self.task, kind.algorithm, self.rules.refresh), kind.task(self.task, kind.indices[0])

    def _born(self, kind: Kind, indices: Array, context: Array, key: Array) -> Species:
        return Species.born(kind.algorithm, kind.task(self.task, indices), indices, context, key)

    def _all_born(self, kind: Kind, context: Array, key: Array) -> Species:
        indices, (order_key, key) = jnp.asarray(kind.indices), random.split(key)
        if self.regroups:
            size = self.task.domain.size
            indices = jnp.append(jnp.argsort(random.bits(order_key, (size,))), size).astype(jnp.int32)[indices]
        return jax.vmap(lambda own, key: self._born(kind, own, context, key))(indices, random.split(key, len(indices)))

    def init(self, key: Array, start: Array) -> EcosystemState:
        emergence, census = self.rules.emergence, None
        if emergence is not None:
            start, census = emergence.first_point(self.task, start), emergence.begin(self.task)
        keys = random.split(key, len(self.kinds))
        species = tuple(self._all_born(kind, start, own) for kind, own in zip(self.kinds, keys, strict=True))
        context = Population(start, self.task.unheard())
        rota, zero = Rota.start(self.count), jnp.int32(0)
        state = EcosystemState(context, jnp.bool(True), species, (), rota, zero, census, jnp.bool(False), zero)
        return state.replace(workers=tuple(self._hire(index, state, key) for index in range(len(self.kinds))))

    def _alive(self, state: EcosystemState) -> Array:
        if self.rules.emergence is None:
            return jnp.ones(self.count, bool)
        living = self.rules.emergence.living(self.task, state.context.points)
        return jnp.pad(living, (self.count - len(living), 0), constant_values=True)

    def plan(self) -> Plan:
        def next_turn(state: EcosystemState, key: Array) -> EcosystemState:
            return state.replace(rota=state.rota.advanced(self._alive(state), self.rules.fair_share))

        def round_is_over(state: EcosystemState) -> Array:
            return state.rota.turns >= self._alive(state).sum()

        kinds = range(len(self.kinds))
        if self.rules.together:
            return (self._measure(), *(step for index in kinds for step in self._together(index)), *self._end_round())
        choose = Loop(lambda state: ~state.in_turn, (Update(next_turn),))
        generation: Plan = (choose, *(self._alone(index) for index in kinds))
        turns = Loop(lambda state: ~round_is_over(state) & (state.spent < _STEP_EVALUATIONS), generation, 2**20)
        begin = Update(lambda state, key: state.replace(spent=jnp.int32(0)))
        return begin, self._measure(), turns, Loop(round_is_over, self._end_round())

    def _measure(self) -> Loop:
        def tell(state: EcosystemState, request: Request, reply: Reply, key: Array) -> EcosystemState:
            return state.replace(context=state.context.replace(score=take(reply.score, 0)), unmeasured=jnp.bool(False))

        return Loop(
            lambda state: state.unmeasured, (Tick(lambda state, key: Request(state.context.points[None]), tell),)
        )

    def _stranger(self, state: EcosystemState, key: Array) -> Array:
        point = state.context.points
        for kind, species, own in zip(self.kinds, state.species, random.split(key, len(self.kinds)), strict=True):

            def member(one: Species, key: Array, kind: Kind = kind) -> Array:
                return random_member(kind.algorithm, kind.task(self.task, one.indices), one, key)

            members = jax.vmap(member)(species, random.split(own, len(kind.members)))
            point = point.at[species.indices].set(members, mode="drop")
        return point

    def _row(self, index: int, species: Array) -> Array:
        """A species' row in a kind."""
        return (self.kinds[index].members == species).argmax()

    def _hire(self, index: int, state: EcosystemState, key: Array) -> Any:
        """The worker of the species whose turn it is, or a batch of all in the kind."""
        kind, stranger = self.kinds[index], self._stranger(state, key) if self.rules.strangers else None

        def worker(species: Species, alive: Array) -> Worker:
            usual = 1 if self.rules.together else 100 + 20 * (species.indices < self.task.domain.size).sum()
            allowance = jnp.asarray(usual if self.rules.turn is None else self.rules.turn, jnp.int32) * alive
            task, context = kind.task(self.task, species.indices), state.context
            return Worker(species, task, context, context.score, stranger, allowance, jnp.int32(0))

        if not self.rules.together:
            return worker(take(state.species[index], self._row(index, state.rota.current)), jnp.bool(True))
        workers = jax.vmap(worker)(state.species[index], self._alive(state)[kind.members])
        return Batch.of(workers, Turn.in_full(*self._turn(index)))

    def _hiring(self, index: int) -> Update:
        def hire(state: EcosystemState, key: Array) -> EcosystemState:
            workers = with_entry(state.workers, index, self._hire(index, state, key))
            return state.replace(workers=workers, in_turn=jnp.bool(True))

        return Update(hire)

    def _with_species(self, state: EcosystemState, index: int, number: Array, species: Species) -> EcosystemState:
        row = self._row(index, number)
        rows = jax.tree.map(
            lambda all_rows, own: jax.lax.dynamic_update_index_in_dim(all_rows, own, row, 0),
            state.species[index],
            species,
        )
        return state.replace(species=with_entry(state.species, index, rows))

    def _alone(self, index: int) -> Loop:
        """One generation of the current species, if it is of this kind, with the start or the end of its turn."""

        def get(state: EcosystemState) -> Worker:
            return state.workers[index].replace(context=state.context)

        def put(state: EcosystemState, worker: Worker) -> EcosystemState:
            spent = state.spent + worker.spent - state.workers[index].spent
            return state.replace(workers=with_entry(state.workers, index, worker), context=worker.context, spent=spent)

        def dismiss(state: EcosystemState, key: Array) -> EcosystemState:
            worker = state.workers[index]
            rota = state.rota.after(worker.began, state.context.score, worker.spent, self.rules.fair_share)
            state = self._with_species(state, index, rota.current, worker.species)
            return state.replace(rota=rota, in_turn=jnp.bool(False))

        turn, like = self._turn(index)
        opening = Loop(lambda state: ~state.in_turn, (self._hiring(index), *focus(turn.opening(), get, put)))
        closing = Loop(
            lambda state: state.in_turn & (get(state).spent >= get(state).allowance),
            (*focus(turn.closing(), get, put), Update(dismiss)),
        )
        work = (opening, *focus(turn.generation(like), get, put), closing)
        return Loop(lambda state: (self.kinds[index].members == state.rota.current).any(), work)

    def _together(self, index: int) -> Plan:
        def ask(state: EcosystemState, key: Array) -> Request:
            workers = state.workers[index].members
            parts = jax.vmap(columns)(workers.context.points, workers.species.indices)
            return Request(state.context.points.at[workers.species.indices].set(parts, mode="drop")[None])

        def tell(state: EcosystemState, request: Request, reply: Reply, key: Array) -> EcosystemState:
            workers, combined = state.workers[index].members, take(Population(request.points, reply.score), 0)
            context = combined if self.task.noisy else combined.or_better(self.task.domain, workers.context.best())
            return state.replace(context=context, species=with_entry(state.species, index, workers.species))

        def put(state: EcosystemState, batch: Batch) -> EcosystemState:
            return state.replace(workers=with_entry(state.workers, index, batch))

        turns = focus(batched(Turn.in_full(*self._turn(index))), lambda state: state.workers[index], put)
        return self._hiring(index), *turns, Tick(ask, tell)

    def _end_round(self) -> Plan:
        emergence = self.rules.emergence

        def close(state: EcosystemState, key: Array) -> EcosystemState:
            if emergence is not None and state.census is not None:
                state = state.replace(census=emergence.review(self.task, state.census, state.context.score))
            return state.replace(rota=state.rota.replace(turns=jnp.int32(0)), rounds=state.rounds + 1)

        def regroup(state: EcosystemState, key: Array) -> EcosystemState:
            species = (self._all_born(self.kinds[0], state.context.points, key),)
            return state.replace(species=species, rota=Rota.start(self.count), rounds=jnp.int32(0))

        regrouping = Loop(lambda state: state.rounds >= self.rules.regroup_after, (Update(regroup),))
        return (
            Update(close),
            *([regrouping] if self.regroups else []),
            *(self._turnover(emergence) if emergence else ()),
        )

    def _turnover(self, emergence: Emergence) -> Plan:
        """Deaths while there are any, and then a birth."""
        task, places = self.task, len(emergence.bits(self.task))

        def living(state: EcosystemState) -> Array:
            return emergence.living(task, state.context.points)

        def cull(state: Any, contributions: Array) -> EcosystemState:
            survivors = emergence.survivors(living(state), contributions, fewest=int(places == self.count))
            died = (survivors != living(state)).any()
            context = state.context.replace(points=emergence.masked(task, state.context.points, survivors))
            return state.replace(context=context, unmeasured=died, census=state.census.replace(culling=died))

        def cull_by_rule(state: EcosystemState, key: Array) -> EcosystemState:
            assert emergence.contribution is not None and task.layout is not None
            return cull(state, emergence.contribution(task.layout.unravel(task.domain.decode(state.context.points))))

        def ask_without(state: EcosystemState, key: Array) -> Request:
            masks = living(state)[None] & ~np.eye(places, dtype=bool)
            points = jax.vmap(lambda mask: emergence.masked(task, state.context.points, mask))(masks)
            return Request(points, living(state) & (self._alive(state).sum() > 1))

        def cull_by_loss(state: EcosystemState, request: Request, reply: Reply, key: Array) -> EcosystemState:
            return cull(state, repeat(state.context.score, places).gain_over(reply.score))

        def give_birth(state: Any, key: Array) -> EcosystemState:
            place, (point_key, key) = living(state).argmin(), random.split(key)
            number, point = self.count - places + place, task.domain.sample(point_key, 1)[0]
            context = emergence.masked(task, state.context.points, living(state).at[place].set(True))
            for index, kind in enumerate(self.kinds):
                old, is_here = take(state.species[index], self._row(index, number)), (kind.members == number).any()
                newborn = self._born(kind, old.indices, point, key)
                state = self._with_species(state, index, number, select(is_here, newborn, old))
                context = jnp.where(is_here, newborn.placed(newborn.seen.points[None], context)[0], context)
            rota = state.rota.replace(gains=state.rota.gains.at[number].set(worst()))
            return state.replace(context=state.context.replace(points=context), unmeasured=jnp.bool(True), rota=rota)

        judge = Tick(ask_without, cull_by_loss) if emergence.contribution is None else Update(cull_by_rule)
        deaths = Loop(lambda state: state.census.culling, (judge, self._measure()), places)
        return deaths, Loop(
            lambda state: state.census.birth & ~living(state).all(), (Update(give_birth), self._measure())
        )
