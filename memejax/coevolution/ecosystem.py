"""The plan of a step of cooperative coevolution: turns, then at the end of a round regrouping, deaths and births."""

import functools
from typing import cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from memejax.coevolution.emergence import Emergence, EmergenceState
from memejax.coevolution.kinds import Kind
from memejax.coevolution.scheduler import Scheduler
from memejax.coevolution.species import MAX_GENERATIONS, Species, TurnPlanner, TurnState, random_individual
from memejax.core import random
from memejax.core.outcome import worst
from memejax.core.plan import Batch, Loop, Plan, Reply, Request, Tick, Update, batched, focus
from memejax.core.population import Population
from memejax.core.pytree import Struct, columns, learned, repeat, select, static, take, with_entry
from memejax.core.task import Task

# A step ends with its round, or with the generation that reaches this many evaluations, so that the host is not kept
# waiting. The next one goes on with the same turn.
_STEP_EVALUATIONS = 256
# The default length of a turn.
_TURN_EVALUATIONS = 100
_TURN_EVALUATIONS_PER_VARIABLE = 20


class Rules(Struct):
    """The settings of `Cooperative` that hold whatever the groups are.

    Attributes:
        strangers: Whether each individual is also tried with random partners.
        together: Whether all species of a kind take their turns in one batch.
    """

    turn: int | None
    fair_share: float
    regroup_after: int
    emergence: Emergence | None
    strangers: bool = static()
    together: bool = static()
    refresh: str = static()


class EcosystemState(Struct):
    """The state of a `Cooperative`.

    Attributes:
        context: The best collaboration. It `needs_evaluation` at first, and after a birth or a death.
        species: An entry for each kind, with a row for each member.
        turns: For each kind, the turn of one member, or a batch of all its members' turns if they go together.
        rounds: How many have ended since the groups were drawn.
        in_turn: Whether the current species has begun its turn.
        step_evaluations: What turns have spent in this step.
    """

    context: Population = learned("context")
    needs_evaluation: Array
    species: tuple[Species, ...] = learned("species")
    turns: tuple[TurnState | Batch, ...]
    scheduler: Scheduler = learned("scheduler")
    rounds: Array = learned("rounds")
    emergence: EmergenceState | None = learned("census")
    in_turn: Array
    step_evaluations: Array


class Ecosystem:
    """Builds the first state and the plan, once the groups are known. `regroups` says that they are drawn at random."""

    def __init__(self, task: Task, kinds: list[Kind], rules: Rules, regroups: bool) -> None:
        self.task = task
        self.kinds = kinds
        self.rules = rules
        self.regroups = regroups
        self.num_species = sum(len(kind.members) for kind in kinds)

    def _planner(self, kind_index: int) -> TurnPlanner:
        kind = self.kinds[kind_index]
        template = kind.task(self.task, kind.indices[0])
        return TurnPlanner(whole=self.task, template=template, algorithm=kind.algorithm, refresh=self.rules.refresh)

    def _new_species(self, kind: Kind, indices: Array, context: Array, key: Array) -> Species:
        return Species.start(kind.algorithm, kind.task(self.task, indices), indices, context, key)

    def _new_members(self, kind: Kind, context: Array, key: Array) -> Species:
        """All species of a kind, with a row for each."""
        indices = jnp.asarray(kind.indices)
        order_key, key = random.split(key)
        if self.regroups:
            size = self.task.domain.size
            permutation = jnp.argsort(random.bits(order_key, (size,)))
            # The padding, which is `size`, stays as it is.
            indices = jnp.append(permutation, size).astype(jnp.int32)[indices]
        keys = random.split(key, len(indices))
        return jax.vmap(lambda row, key: self._new_species(kind, row, context, key))(indices, keys)

    def init(self, key: Array, start: Array) -> EcosystemState:
        emergence = self.rules.emergence
        if emergence is not None:
            start = emergence.first_point(self.task, start)
        keys = random.split(key, len(self.kinds))
        species = [self._new_members(kind, start, own_key) for kind, own_key in zip(self.kinds, keys, strict=True)]
        zero = jnp.int32(0)
        state = EcosystemState(
            context=Population(start, self.task.unheard()),
            needs_evaluation=jnp.bool(True),
            species=tuple(species),
            turns=(),
            scheduler=Scheduler.start(self.num_species),
            rounds=zero,
            emergence=None if emergence is None else emergence.begin(self.task),
            in_turn=jnp.bool(False),
            step_evaluations=zero,
        )
        return state.replace(turns=tuple(self._new_turn(index, state, key) for index in range(len(self.kinds))))

    def _alive(self, state: EcosystemState) -> Array:
        """Which of all species live. Those before the ones that the mask stands for always do."""
        if self.rules.emergence is None:
            return jnp.ones(self.num_species, bool)
        living = self.rules.emergence.living(self.task, state.context.points)
        return jnp.pad(living, (self.num_species - len(living), 0), constant_values=True)

    def plan(self) -> Plan:
        def begin_step(state: EcosystemState, key: Array) -> EcosystemState:
            return state.replace(step_evaluations=jnp.int32(0))

        def choose_species(state: EcosystemState, key: Array) -> EcosystemState:
            return state.replace(scheduler=state.scheduler.advanced(self._alive(state), self.rules.fair_share))

        def round_is_over(state: EcosystemState) -> Array:
            return state.scheduler.turns >= self._alive(state).sum()

        def step_goes_on(state: EcosystemState) -> Array:
            return ~round_is_over(state) & (state.step_evaluations < _STEP_EVALUATIONS)

        kind_indices = range(len(self.kinds))
        if self.rules.together:
            turns = [step for index in kind_indices for step in self._turns_together(index)]
            return self._evaluate_context(), *turns, *self._end_round()
        generation: Plan = (
            Loop(lambda state: ~state.in_turn, (Update(choose_species),)),
            *(self._generation_alone(index) for index in kind_indices),
        )
        return (
            Update(begin_step),
            self._evaluate_context(),
            Loop(step_goes_on, generation, MAX_GENERATIONS),
            Loop(round_is_over, self._end_round()),
        )

    def _evaluate_context(self) -> Loop:
        """Evaluate the best collaboration, if it needs that."""

        def ask(state: EcosystemState, key: Array) -> Request:
            return Request(state.context.points[None])

        def tell(state: EcosystemState, request: Request, reply: Reply, key: Array) -> EcosystemState:
            context = state.context.replace(score=take(reply.score, 0))
            return state.replace(context=context, needs_evaluation=jnp.bool(False))

        return Loop(lambda state: state.needs_evaluation, (Tick(ask, tell),))

    def _random_partners(self, state: EcosystemState, key: Array) -> Array:
        """A whole point made of a random individual of each species."""

        def individual(kind: Kind, species: Species, key: Array) -> Array:
            return random_individual(kind.algorithm, kind.task(self.task, species.indices), species, key)

        point = state.context.points
        kind_keys = random.split(key, len(self.kinds))
        for kind, members, kind_key in zip(self.kinds, state.species, kind_keys, strict=True):
            keys = random.split(kind_key, len(kind.members))
            individuals = jax.vmap(functools.partial(individual, kind))(members, keys)
            point = point.at[members.indices].set(individuals, mode="drop")
        return point

    def _row(self, kind_index: int, number: Array) -> Array:
        """The row in a kind of the species with this number, or 0 if that is of another kind."""
        return (self.kinds[kind_index].members == number).argmax()

    def _species(self, state: EcosystemState, kind_index: int, number: Array) -> Species:
        return take(state.species[kind_index], self._row(kind_index, number))

    def _with_species(self, state: EcosystemState, kind_index: int, number: Array, species: Species) -> EcosystemState:
        row = self._row(kind_index, number)

        def written(whole: Array, part: Array) -> Array:
            return lax.dynamic_update_index_in_dim(whole, part, row, 0)

        members = jax.tree.map(written, state.species[kind_index], species)
        return state.replace(species=with_entry(state.species, kind_index, members))

    def _turn_evaluations(self, species: Species) -> Array | int:
        if self.rules.turn is not None:
            return self.rules.turn
        if self.rules.together:
            return 1
        num_variables = (species.indices < self.task.domain.size).sum()
        return _TURN_EVALUATIONS + _TURN_EVALUATIONS_PER_VARIABLE * num_variables

    def _new_turn(self, kind_index: int, state: EcosystemState, key: Array) -> TurnState | Batch:
        """The turn of the current species, or a batch of those of all in the kind."""
        kind = self.kinds[kind_index]
        random_partners = self._random_partners(state, key) if self.rules.strangers else None

        def turn_of(species: Species, is_alive: Array) -> TurnState:
            return TurnState(
                species=species,
                task=kind.task(self.task, species.indices),
                context=state.context,
                first_score=state.context.score,
                random_partners=random_partners,
                max_evaluations=jnp.asarray(self._turn_evaluations(species), jnp.int32) * is_alive,
                evaluations=jnp.int32(0),
            )

        if not self.rules.together:
            return turn_of(self._species(state, kind_index, state.scheduler.current), jnp.bool(True))
        turns = jax.vmap(turn_of)(state.species[kind_index], self._alive(state)[kind.members])
        return Batch.of(turns, self._planner(kind_index).whole_turn())

    def _begin_turn(self, kind_index: int) -> Update:
        def begin(state: EcosystemState, key: Array) -> EcosystemState:
            turns = with_entry(state.turns, kind_index, self._new_turn(kind_index, state, key))
            return state.replace(turns=turns, in_turn=jnp.bool(True))

        return Update(begin)

    def _generation_alone(self, kind_index: int) -> Loop:
        """One generation of the current species, if it is of this kind, with the start or the end of its turn."""

        def get(state: EcosystemState) -> TurnState:
            return cast(TurnState, state.turns[kind_index]).replace(context=state.context)

        def put(state: EcosystemState, turn: TurnState) -> EcosystemState:
            return state.replace(
                turns=with_entry(state.turns, kind_index, turn),
                context=turn.context,
                step_evaluations=state.step_evaluations + turn.evaluations - get(state).evaluations,
            )

        def is_of_this_kind(state: EcosystemState) -> Array:
            return (self.kinds[kind_index].members == state.scheduler.current).any()

        def turn_is_over(state: EcosystemState) -> Array:
            turn = get(state)
            return state.in_turn & (turn.evaluations >= turn.max_evaluations)

        def end_turn(state: EcosystemState, key: Array) -> EcosystemState:
            turn = get(state)
            scheduler = state.scheduler.after_turn(
                turn.first_score, state.context.score, turn.evaluations, self.rules.fair_share
            )
            state = self._with_species(state, kind_index, scheduler.current, turn.species)
            return state.replace(scheduler=scheduler, in_turn=jnp.bool(False))

        planner = self._planner(kind_index)
        opening = (self._begin_turn(kind_index), *focus(planner.opening(), get, put))
        closing = (*focus(planner.closing(), get, put), Update(end_turn))
        body = (
            Loop(lambda state: ~state.in_turn, opening),
            *focus(planner.generation(), get, put),
            Loop(turn_is_over, closing),
        )
        return Loop(is_of_this_kind, body)

    def _turns_together(self, kind_index: int) -> Plan:
        """The turns of all species of a kind in one batch, and then an evaluation of their best parts combined."""

        def get(state: EcosystemState) -> Batch:
            return cast(Batch, state.turns[kind_index])

        def put(state: EcosystemState, batch: Batch) -> EcosystemState:
            return state.replace(turns=with_entry(state.turns, kind_index, batch))

        def ask(state: EcosystemState, key: Array) -> Request:
            turns = get(state).members
            parts = jax.vmap(columns)(turns.context.points, turns.species.indices)
            combined = state.context.points.at[turns.species.indices].set(parts, mode="drop")
            return Request(combined[None])

        def tell(state: EcosystemState, request: Request, reply: Reply, key: Array) -> EcosystemState:
            turns = get(state).members
            context = take(Population(request.points, reply.score), 0)
            if not self.task.noisy:
                context = context.or_better(self.task.domain, turns.context.best())
            return state.replace(context=context, species=with_entry(state.species, kind_index, turns.species))

        all_turns = focus(batched(self._planner(kind_index).whole_turn()), get, put)
        return self._begin_turn(kind_index), *all_turns, Tick(ask, tell)

    def _end_round(self) -> Plan:
        emergence = self.rules.emergence

        def count_round(state: EcosystemState, key: Array) -> EcosystemState:
            if emergence is not None and state.emergence is not None:
                state = state.replace(emergence=emergence.review(self.task, state.emergence, state.context.score))
            return state.replace(scheduler=state.scheduler.replace(turns=jnp.int32(0)), rounds=state.rounds + 1)

        def regroup(state: EcosystemState, key: Array) -> EcosystemState:
            members = self._new_members(self.kinds[0], state.context.points, key)
            return state.replace(species=(members,), scheduler=Scheduler.start(self.num_species), rounds=jnp.int32(0))

        plan: Plan = (Update(count_round),)
        if self.regroups:
            plan += (Loop(lambda state: state.rounds >= self.rules.regroup_after, (Update(regroup),)),)
        if emergence is not None:
            plan += (self._deaths(emergence), self._birth(emergence))
        return plan

    def _deaths(self, emergence: Emergence) -> Loop:
        """After a stagnation, the weakest species dies for as long as it contributes too little."""
        task = self.task
        capacity = len(emergence.bits(task))
        # One must be left, unless there are species that always live.
        min_survivors = 1 if capacity == self.num_species else 0

        def cull(state: EcosystemState, contributions: Array) -> EcosystemState:
            assert state.emergence is not None
            living = emergence.living(task, state.context.points)
            survivors = emergence.survivors(living, contributions, min_survivors)
            has_died = (survivors != living).any()
            return state.replace(
                context=state.context.replace(points=emergence.masked(task, state.context.points, survivors)),
                needs_evaluation=has_died,
                emergence=state.emergence.replace(is_culling=has_died),
            )

        def cull_by_rule(state: EcosystemState, key: Array) -> EcosystemState:
            assert emergence.contribution is not None and task.layout is not None
            point = task.layout.unravel(task.domain.decode(state.context.points))
            return cull(state, emergence.contribution(point))

        def ask_without_each(state: EcosystemState, key: Array) -> Request:
            living = emergence.living(task, state.context.points)
            masks = living[None] & ~np.eye(capacity, dtype=bool)
            points = jax.vmap(lambda mask: emergence.masked(task, state.context.points, mask))(masks)
            return Request(points, living & (self._alive(state).sum() > 1))

        def cull_by_loss(state: EcosystemState, request: Request, reply: Reply, key: Array) -> EcosystemState:
            return cull(state, repeat(state.context.score, capacity).gain_over(reply.score))

        step = Tick(ask_without_each, cull_by_loss) if emergence.contribution is None else Update(cull_by_rule)
        return Loop(lambda state: state.emergence.is_culling, (step, self._evaluate_context()), capacity)

    def _birth(self, emergence: Emergence) -> Loop:
        """After a stagnation, a species is born at a random point, if one of the mask's bits is free."""
        task = self.task
        num_permanent = self.num_species - len(emergence.bits(task))

        def is_due(state: EcosystemState) -> Array:
            assert state.emergence is not None
            return state.emergence.is_birth_due & ~emergence.living(task, state.context.points).all()

        def give_birth(state: EcosystemState, key: Array) -> EcosystemState:
            living = emergence.living(task, state.context.points)
            free_bit = living.argmin()
            number = num_permanent + free_bit
            point_key, key = random.split(key)
            start = task.domain.sample(point_key, 1)[0]
            context = emergence.masked(task, state.context.points, living.at[free_bit].set(True))
            # The number is traced, so every kind prepares a newborn, and only the right one keeps it.
            for kind_index, kind in enumerate(self.kinds):
                old = self._species(state, kind_index, number)
                is_here = (kind.members == number).any()
                newborn = self._new_species(kind, old.indices, start, key)
                state = self._with_species(state, kind_index, number, select(is_here, newborn, old))
                with_newborn = newborn.in_context(newborn.seen.points[None], context)[0]
                context = jnp.where(is_here, with_newborn, context)
            return state.replace(
                context=state.context.replace(points=context),
                needs_evaluation=jnp.bool(True),
                scheduler=state.scheduler.replace(gains=state.scheduler.gains.at[number].set(worst())),
            )

        return Loop(is_due, (Update(give_birth), self._evaluate_context()))
