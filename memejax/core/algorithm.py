"""The protocol of an algorithm: pure methods over a state of fixed shape, which never call the objective."""

import functools
from typing import Any, Self

import jax
import jax.numpy as jnp
from jax import Array

from memejax.core import random
from memejax.core.domain import Domain
from memejax.core.layout import Layout
from memejax.core.outcome import Score
from memejax.core.plan import Plan, Reply, Request, Tick
from memejax.core.pytree import Struct, rows, select, static, take


class Task(Struct):
    """What an algorithm knows of a problem. It always minimises, in the domain's coordinates.

    Attributes:
        constraints: How many the objective returns; 0 for none. `residuals` likewise.
        gradients: Whether a tick may ask for the gradient; `jacobians` likewise for the residuals' Jacobian.
        layout: The names and shapes of the user's variables; None for a part of a problem.
        mesh: The devices that share the work, if there are several.
    """

    domain: Domain
    constraints: int = static(default=0)
    noisy: bool = static(default=False)
    residuals: int = static(default=0)
    gradients: bool = static(default=False)
    jacobians: bool = static(default=False)
    layout: Layout | None = static(default=None)
    has_x0: bool = static(default=False)
    mesh: Any = static(default=None)

    @property
    def constrained(self) -> bool:
        return self.constraints > 0

    def unheard(self, *shape: int) -> Score:
        """The score of points that have not been evaluated. It loses to every other."""
        return Score.unheard(shape, self.constrained)


class Population(Struct):
    """Points and their scores, row by row. A row with the worst score is empty."""

    points: Any
    score: Score

    def best(self, domain: Domain | None = None) -> "Population":
        """The best row. Given the domain, a tie goes to the simpler point."""
        return take(self, self.score.argbest(None if domain is None else domain.complexity(self.points)))

    def or_better(self, domain: Domain, other: "Population") -> "Population":
        """Each row, or the other's where that is better, or as good and simpler."""
        return select(other.score.beats(self.score, domain.is_simpler(other.points, self.points)), other, self)

    def only(self, mask: Array) -> "Population":
        """The same, with the rows outside `mask` emptied."""
        empty = Score.unheard(self.score.value.shape, self.score.violation is not None)
        return Population(self.points, select(mask, self.score, empty))

    def spread(self) -> Array:
        """The root mean square of the coordinates' standard deviations."""
        return jnp.sqrt(self.points.var(axis=0).mean())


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


class Algorithm(Struct):
    """Base of all algorithms. Settings are fields; everything that changes is in the state.

    A simple algorithm defines `init`, `ask` and `tell`, and keeps a `Population` in `state.population`.
    The other methods then work as they are. One with several ticks in a generation defines `plan`.
    """

    def init(self, task: Task, key: Array, start: Any) -> Any:
        """The first state. `start` is `x0`, or a random point; the driver evaluates and injects an `x0` itself."""
        raise NotImplementedError

    def init_at_random(self, task: Task, key: Array) -> Any:
        """The state for a restart."""
        start_key, state_key = random.split(key)
        return self.init(task, state_key, task.domain.sample(start_key, 1)[0])

    def ask(self, task: Task, state: Any, key: Array) -> Request:
        raise NotImplementedError

    def tell(self, task: Task, state: Any, request: Request, reply: Reply, key: Array) -> Any:
        raise NotImplementedError

    def plan(self, task: Task) -> Plan:
        """One generation. It must ask for at least one point."""
        return (Tick(functools.partial(self.ask, task), functools.partial(self.tell, task)),)

    def population(self, task: Task, state: Any) -> Population:
        return state.population

    def inject(self, task: Task, state: Any, newcomers: Population, slots: Array | None = None) -> Any:
        """Accept evaluated points from outside. Each replaces the row in `slots`, or one of the worst, if better."""
        return state.replace(population=admit(state.population, newcomers, slots, task.domain))

    def observe(self, task: Task, state: Any, points: Array, reply: Reply) -> Any:
        """Hear of points that were evaluated out of turn, such as `x0`, with their failures and constraints."""
        return self.inject(task, state, Population(points, reply.score))

    @property
    def steady(self) -> bool:
        """Whether a result serves as well through `observe`, at any later time, as through its own tick."""
        return False

    def rescore(self, task: Task, state: Any, score: Score) -> Any:
        """Replace the stored scores of `population`, because what they were measured against has changed."""
        return state.replace(population=state.population.replace(score=score))

    def converged(self, task: Task, state: Any) -> Array:
        """Whether a restart would now be worth more than going on."""
        return jnp.asarray(False)

    def recommend(self, task: Task, state: Any) -> Population:
        """The one point to answer with when values are noisy, and an estimate of its score."""
        population = self.population(task, state)
        better_half = take(population, population.score.order()[: (rows(population) + 1) // 2])
        median = jnp.quantile(better_half.points, 0.5, axis=0, method="lower")
        if task.domain.structures:
            median = better_half.points[0]
        return Population(median, take(better_half.score, -1))

    def optimum(self, task: Task, state: Any) -> Population:
        """A local optimum that the last generation reached, or an empty row. `result.solutions` collects them."""
        return self.population(task, state).best().only(self.converged(task, state))

    def report(self, task: Task, state: Any) -> dict[str, Any]:
        """Figures about the last generation, for `info.details`."""
        return {}

    def resized(self, task: Task, factor: float) -> Self:
        """The same algorithm with `factor` times the population, where it has one."""
        return self

    def prelude(self, task: Task, budget: int) -> "Algorithm | None":
        """What `minimize` should first run until it converges, to learn something that changes shapes."""
        return None

    def informed(self, prelude: "Algorithm", state: Any) -> Self:
        """The algorithm to run once its prelude has ended in this state."""
        return self

    # The methods below are how `Memetic` works with its evolver.

    def plan_beside_memes(self, task: Task) -> Plan:
        """The evolver's own part of a memetic generation."""
        return self.plan(task)

    def lanes_beside(self, task: Task, state: Any) -> int:
        """How many local searches suit it."""
        return max(1, rows(self.population(task, state)) // 64)

    def starts(self, task: Task, state: Any, key: Array, lanes: int, share: Any) -> Starts:
        """Starts for local searches, drawn from the best `share` of the population and at least one for each lane."""
        population = self.population(task, state)
        size = rows(population)
        eligible = jnp.clip(jnp.asarray(share * size, jnp.int32), min(lanes, size), size)
        # Evenly spaced ranks, so that two lanes never take the same individual while there are others.
        ranks = (random.integers(key, (), eligible) + jnp.arange(lanes, dtype=jnp.int32) * eligible // lanes) % eligible
        slots = take(population.score.order(), ranks)
        best = population.best().score
        # A shade worse than the best, so that a search which only ties with it still runs until it converges.
        limits = jnp.finfo(best.value.dtype)
        record = best.replace(value=jnp.minimum(best.value + limits.eps * abs(best.value) + limits.tiny, limits.max))
        return Starts(take(population, slots), slots, population.spread(), best, record, jnp.zeros((), float))

    def absorb(self, task: Task, state: Any, refined: Refined, key: Array) -> Any:
        """Learn from local searches."""
        return self.inject(task, state, refined.found, refined.slots)


def admit(
    population: Population, newcomers: Population, slots: Array | None = None, domain: Domain | None = None
) -> Population:
    """`population` with newcomers in the given rows, or in the worst ones, wherever they are better.

    Given the domain, a simpler newcomer also wins a tie.
    """
    size = rows(population)
    if slots is None:
        newcomers = take(newcomers, newcomers.score.order()[:size])
        slots = population.score.order()[::-1][: rows(newcomers)]
    holders = take(population, slots)
    wins = newcomers.score.beats(
        holders.score, None if domain is None else domain.is_simpler(newcomers.points, holders.points)
    )
    # Of several newcomers for one row only the best is written, so that a point keeps its own score.
    ranks = newcomers.score.ranks()
    wins &= ranks == take(jnp.full(size, len(ranks), jnp.int32).at[slots].min(ranks), slots)
    places = jnp.where(wins, slots, size)
    return jax.tree.map(lambda old, new: old.at[places].set(new, mode="drop"), population, newcomers)


class Wrapper(Algorithm):
    """Base of algorithms around one other, whose state is `state.inner`. It passes everything on."""

    @property
    def inner(self) -> Algorithm:
        raise NotImplementedError

    def population(self, task: Task, state: Any) -> Population:
        return self.inner.population(task, state.inner)

    def inject(self, task: Task, state: Any, newcomers: Population, slots: Array | None = None) -> Any:
        return state.replace(inner=self.inner.inject(task, state.inner, newcomers, slots))

    def rescore(self, task: Task, state: Any, score: Score) -> Any:
        return state.replace(inner=self.inner.rescore(task, state.inner, score))

    def recommend(self, task: Task, state: Any) -> Population:
        return self.inner.recommend(task, state.inner)

    def optimum(self, task: Task, state: Any) -> Population:
        return self.inner.optimum(task, state.inner)

    def report(self, task: Task, state: Any) -> dict[str, Any]:
        return self.inner.report(task, state.inner)
