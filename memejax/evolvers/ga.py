"""The genetic algorithm."""

from typing import Any, Self

import jax.numpy as jnp
from jax import Array

from memejax.core import random
from memejax.core.algorithm import Algorithm, Population, Task, admit
from memejax.core.checks import require_one_of, require_range, require_size
from memejax.core.domain import Domain
from memejax.core.outcome import Score
from memejax.core.plan import Reply, Request
from memejax.core.pytree import Struct, concatenate, repeat, select, static, take
from memejax.evolvers.crossover import CROSSOVERS
from memejax.evolvers.mutation import MUTATIONS, gaussian, make_discrete
from memejax.evolvers.selection import proportionate, tournament, worst_of
from memejax.evolvers.stagnation import Stagnation


class GAState(Struct):
    """The population, and what the search has learned about it.

    Attributes:
        started: Whether a generation has been told.
        creep: The standard deviation of the small step that every real gene takes.
        window: The worst score of each recent generation, for roulette selection; None for tournaments.
    """

    population: Population
    started: Array
    creep: Array
    window: Score | None
    stagnation: Stagnation


class Birth(Struct):
    """How each child came about: its mother's score, and whether it is a random point or holds a mutated gene."""

    mother: Score
    fresh: Array
    mutated: Array


class GA(Algorithm):
    """A genetic algorithm for reals, integers, bits, choices and any mix of them."""

    population_size: int | None = static(default=None)
    selection: str = static(default="tournament")
    crossover: str = static(default="uniform")
    mutation: str = static(default="gaussian")
    crossover_rate: Any = 0.9
    mutation_rate: Any = None
    mutation_width: Any = 0.1
    creep: bool = static(default=True)
    elites: int | None = static(default=None)
    tournament_size: int = static(default=4)
    scaling_window: int = static(default=5)

    def __post_init__(self) -> None:
        require_size("population_size", self.population_size, 2)
        require_one_of("selection", self.selection, ("tournament", "roulette"))
        require_one_of("crossover", self.crossover, CROSSOVERS)
        require_one_of("mutation", self.mutation, MUTATIONS)
        require_range("crossover_rate", self.crossover_rate, 0, 1)
        require_range("mutation_rate", self.mutation_rate, 0, 1)
        require_range("mutation_width", self.mutation_width, 0, 1e6)
        require_size("elites", self.elites, 0)
        require_size("tournament_size", self.tournament_size)
        require_size("scaling_window", self.scaling_window)
        if self.population_size is not None:
            require_range("elites", self.elites, 0, self.population_size - 1)

    def size(self, task: Task) -> int:
        """How many individuals there are."""
        return self.population_size or max(min(max(2 * task.domain.size, 32), 64), 2 * (self.elites or 0))

    def init(self, task: Task, key: Array, start: Array) -> GAState:
        size = self.size(task)
        window = task.unheard(self.scaling_window) if self.selection == "roulette" else None
        population = Population(task.domain.sample(key, size), task.unheard(size))
        return GAState(population, jnp.asarray(False), jnp.asarray(0.01, float), window, Stagnation.start(task))

    def ask(self, task: Task, state: GAState, key: Array) -> Request:
        mother_key, father_key, cross_key, mutate_key, fresh_key = random.split(key, 5)
        population, size = state.population, self.size(task)
        mothers, fathers = (take(population, self._parents(state, key, size)) for key in (mother_key, father_key))
        children = self._cross(task.domain, cross_key, mothers.points, fathers.points)
        children, mutated = self._mutate(task.domain, mutate_key, children, state.creep)
        fresh = ~state.started | mothers.score.failed
        children = select(fresh, task.domain.sample(fresh_key, size), children)
        if task.noisy and self.elites:
            # Elites are measured again, so that none lives on by one lucky value.
            elites = take(population.points, population.score.order()[: self.elites])
            children = children.at[: self.elites].set(elites)
        return Request(children, memo=Birth(mothers.score, fresh, mutated))

    def _parents(self, state: GAState, key: Array, count: int) -> Array:
        score = state.population.score
        if state.window is None:
            return tournament(key, score, count, self.tournament_size)
        return proportionate(key, score, count, worst_of(concatenate(state.window, score)))

    def _cross(self, domain: Domain, key: Array, mothers: Array, fathers: Array) -> Array:
        chance_key, key = random.split(key)
        crossed = random.uniform(chance_key, (len(mothers),)) < self.crossover_rate
        return select(crossed, CROSSOVERS[self.crossover](key, domain, mothers, fathers), mothers)

    def _mutate(self, domain: Domain, key: Array, points: Array, creep: Array) -> tuple[Array, Array]:
        """The mutated points, and which of them took more than creep."""
        hit_key, move_key, discrete_key, creep_key = random.split(key, 4)
        rate = 1 / max(domain.size, 2) if self.mutation_rate is None else self.mutation_rate
        hit = random.uniform(hit_key, points.shape) < rate
        moved = MUTATIONS[self.mutation](move_key, domain, points, self.mutation_width)
        moved = make_discrete(discrete_key, domain, points, moved)
        if self.creep and domain.has_real:
            points = gaussian(move_key, domain, points, jnp.where(domain.discrete, 0, creep)[None])
        return domain.clip(jnp.where(hit, moved, points)), hit.any(axis=1)

    def tell(self, task: Task, state: GAState, request: Request, reply: Reply, key: Array) -> GAState:
        old, birth = state.population, request.memo
        rivalry = self.elites is None and not task.noisy
        enters = reply.heard & ~(old.score.beats(reply.score) & (rivalry | birth.fresh))
        population = select(enters, Population(request.points, reply.score), old)
        if self.elites and not task.noisy:
            # An elite that still holds its row must not be entered twice.
            best = old.score.order()[: self.elites]
            population = admit(population, take(old, best).only(take(enters, best)))
        window = state.window
        if window is not None:
            window = take(concatenate(repeat(worst_of(population.score), 1), window), slice(-1))
        trials = reply.heard & ~birth.fresh & ~birth.mutated
        excess = jnp.where(trials, ~birth.mother.beats(reply.score) - 0.2, 0).sum() / jnp.maximum(trials.sum(), 4)
        creep = jnp.clip(state.creep * jnp.exp(excess), 1e-30, 0.1)
        stagnation = state.stagnation.after(take(reply.score, reply.score.argbest()))
        return GAState(population, state.started | reply.heard.any(), creep, window, stagnation)

    def converged(self, task: Task, state: GAState) -> Array:
        return state.stagnation.age >= 50 + 50 * task.domain.size // self.size(task)

    def resized(self, task: Task, factor: float) -> Self:
        return self.replace(population_size=max(round(self.size(task) * factor), (self.elites or 1) + 1))
