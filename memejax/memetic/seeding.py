"""How `Memetic` works with its evolver: where local searches start, and what becomes of their results."""

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from memejax.composites.restarts import Restarts, RestartsState
from memejax.core import random
from memejax.core.algorithm import Algorithm, inject
from memejax.core.outcome import Score
from memejax.core.plan import Plan
from memejax.core.population import Population
from memejax.core.pytree import Struct, repeat, rows, take
from memejax.core.task import Task
from memejax.evolvers.hopping import Hopping, HoppingState
from memejax.programs.pipe import PIPE

# By default, one local search runs for each this many individuals of the population.
_INDIVIDUALS_PER_LANE = 64


class Starts(Struct):
    """Where local searches begin, one row for each lane.

    Attributes:
        parents: The points and what is known of their scores.
        slots: Their rows in the population.
        radius: A sensible first step, in coordinates. This and the rest are the same for all lanes.
        goal: The score that a search must come near to be of use.
        record: The best score. A search that beats it runs until it converges.
        tolerance: A difference in score that the evolver does not care about.
    """

    parents: Population
    slots: Array
    radius: Array
    goal: Score
    record: Score
    tolerance: Array


class Refined(Struct):
    """What local searches bring back, one row for each lane; empty where a lane has nothing new.

    Attributes:
        found: The scores reached, with the refined points (Lamarckian) or the starts (Baldwinian).
        slots: As in `Starts`.
        final: Which searches have ended. The others will report again.
    """

    found: Population
    slots: Array
    final: Array


class Seeding[State]:
    """The evolver has generations of its own, and local searches refine the best of its population."""

    def __init__(self, evolver: Algorithm[State], task: Task) -> None:
        self.evolver = evolver
        self.task = task

    def plan(self) -> Plan:
        """The evolver's part of a memetic generation."""
        return self.evolver.plan(self.task)

    def default_lanes(self, state: State) -> int:
        """How many local searches run at once, unless the user says."""
        # PIPE learns from one program in each generation, however many it samples.
        if isinstance(self.evolver, PIPE):
            return 1
        return max(1, rows(self.evolver.summary(self.task, state).population) // _INDIVIDUALS_PER_LANE)

    def starts(self, state: State, key: Array, num_lanes: int, share: ArrayLike) -> Starts:
        """Starts from the best `share` of the population, and at least one for each lane."""
        summary = self.evolver.summary(self.task, state)
        population = summary.population
        size = rows(population)
        eligible = jnp.clip(jnp.asarray(share * size, jnp.int32), min(num_lanes, size), size)
        # Evenly spaced ranks, so that two lanes never take the same individual while there are others.
        first_rank = random.integers(key, (), eligible)
        ranks = (first_rank + jnp.arange(num_lanes, dtype=jnp.int32) * eligible // num_lanes) % eligible
        slots = take(population.score.order(), ranks)
        best = population.best().score
        # A shade worse than the best, so that a search which only ties with it still runs until it converges.
        limits = jnp.finfo(best.value.dtype)
        just_above = best.value + limits.eps * abs(best.value) + limits.tiny
        record = best.replace(value=jnp.minimum(just_above, limits.max))
        return Starts(
            parents=take(population, slots),
            slots=slots,
            radius=summary.radius,
            goal=best,
            record=record,
            tolerance=jnp.zeros((), float),
        )

    def absorb(self, state: State, refined: Refined, key: Array) -> State:
        """Let the evolver learn from local searches."""
        return inject(self.evolver, self.task, state, refined.found, refined.slots)


class HopSeeding(Seeding[HoppingState]):
    """Basin hopping: each local search starts from a new jump, and the evolver evaluates nothing itself."""

    evolver: Hopping

    def plan(self) -> Plan:
        return ()

    def default_lanes(self, state: HoppingState) -> int:
        return self.evolver.population_size

    def starts(self, state: HoppingState, key: Array, num_lanes: int, share: ArrayLike) -> Starts:
        # A search is filed under its walk, so that one from before a restart is ignored.
        return Starts(
            parents=Population(self.evolver.jumps(self.task, state, key, num_lanes), self.task.unheard(num_lanes)),
            slots=repeat(state.walk, num_lanes),
            radius=state.width,
            goal=take(state.population.score, 0),
            record=state.record,
            tolerance=self.evolver.resolution(state),
        )

    def absorb(self, state: HoppingState, refined: Refined, key: Array) -> HoppingState:
        valid = refined.final & (refined.slots == state.walk)
        return self.evolver.after_descents(self.task, state, refined.found, valid, key)


class _InsideRestarts(Seeding[RestartsState]):
    """Basin hopping restarts itself, so a `Restarts` around it has nothing to do."""

    def __init__(self, inner: Seeding) -> None:
        self.inner = inner

    def plan(self) -> Plan:
        return ()

    def default_lanes(self, state: RestartsState) -> int:
        return self.inner.default_lanes(state.inner)

    def starts(self, state: RestartsState, key: Array, num_lanes: int, share: ArrayLike) -> Starts:
        return self.inner.starts(state.inner, key, num_lanes, share)

    def absorb(self, state: RestartsState, refined: Refined, key: Array) -> RestartsState:
        return state.replace(inner=self.inner.absorb(state.inner, refined, key))


def seeding_for(evolver: Algorithm, task: Task, has_memes: type[Algorithm]) -> Seeding:
    """The seeding that suits an evolver. A `Hopping` inside an algorithm that `has_memes` is already served."""
    if isinstance(evolver, Hopping):
        return HopSeeding(evolver, task)
    parts = jax.tree.leaves(evolver, is_leaf=lambda node: isinstance(node, Hopping | has_memes))
    if not any(isinstance(part, Hopping) for part in parts):
        return Seeding(evolver, task)
    if isinstance(evolver, Restarts):
        return _InsideRestarts(seeding_for(evolver.algorithm, task, has_memes))
    name = type(evolver).__name__
    raise ValueError(
        f"Hopping inside {name} would not hop between the minima that Memetic finds. "
        f"Put mj.Memetic(mj.Hopping()) inside {name} instead"
    )
