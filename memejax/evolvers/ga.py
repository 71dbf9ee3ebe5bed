"""The genetic algorithm."""

import math

import jax.numpy as jnp
from jax import Array, lax

from memejax.core import random
from memejax.core.algorithm import Algorithm
from memejax.core.checks import require_one_of, require_range, require_size
from memejax.core.outcome import Score
from memejax.core.plan import Reply, Request
from memejax.core.population import Population, admit
from memejax.core.pytree import Struct, concatenate, learned, repeat, select, static, take
from memejax.core.summary import Summary
from memejax.core.task import Task
from memejax.evolvers.crossover import CROSSOVERS
from memejax.evolvers.mutation import MUTATIONS, gaussian
from memejax.evolvers.selection import proportionate, tournament, worst_of
from memejax.evolvers.stagnation import Stagnation
from memejax.spaces.domain import Domain
from memejax.spaces.variation import make_discrete

# The standard deviation of the small step that real genes take, at first and at most, as a share of each range.
_FIRST_CREEP = 0.003
_MAX_CREEP = 0.1
# The standard deviation of the logarithm of a child's creep about its parents' mean.
_CREEP_CHANGE = 0.6
# A child's mutation width is log-uniform between `mutation_width` and this share of it.
_NARROWEST = 0.05
_PROGRAM_POPULATION = 256
_SUBTREE_MUTATION_RATE = 0.2
# The search has converged after this many generations without a record, and more if genes outnumber individuals.
_STAGNANT_GENERATIONS = 50


class GAState(Struct):
    """The population, and what the search has learned about it.

    Attributes:
        creep: For each individual, the standard deviation of the small step that all its real genes took.
        started: Whether a generation has been told.
        window: The worst score of each recent generation, for roulette selection; None for tournaments.
    """

    population: Population = learned("population")
    creep: Array = learned("creep")
    started: Array = learned("started")
    window: Score | None = learned("window")
    stagnation: Stagnation = learned("stagnation")


class GA(Algorithm[GAState]):
    """A genetic algorithm for reals, integers, bits, choices, programs and any mix of them.

    Each child is a crossover of two selected parents, with a few genes mutated. Its other real genes creep by a
    normal step, whose width is `mean(parents' widths) * exp(0.6 N(0, 1))`, so selection adapts that width as it
    does the genes (Schwefel's self-adaptation). Programs get subtree crossover and subtree mutation.

    Args:
        population_size: At least 2. None is 2 for each variable, within [32, 64], or 256 with programs.
        selection: "tournament", or "roulette", which is in proportion to the gain over a recent worst score.
        crossover: "uniform_or_line", "uniform", "one_point", "two_point", "blend" or "sbx". None is the first where
            a child must earn its row (see `elites`), and else the second, since lines would scatter the population.
        mutation: "gaussian", "cauchy" or "reset". Bits flip, and choices take another option, under all three.
        crossover_rate: The chance that a child has two parents.
        mutation_rate: The chance that a gene mutates. None is 1/n for n genes, and half that if any is real.
            For a program it is the chance of a subtree mutation, and None is 0.2.
        mutation_width: The largest scale of a mutation, as a share of each range. Each child draws its own.
        creep: Whether real genes creep.
        elites: Children replace their parents, except for this many of the best. With None, each individual stays
            until the child for its row is as good; if the objective is noisy, none stays.
        tournament_size: None grows with the logarithm of the population, from 3 at 32.
        scaling_window: Over how many generations roulette selection looks for the worst score.

    Example:
        >>> import memejax as mj
        >>> problem = mj.Problem(lambda bits: -1.0 * bits.sum(), mj.Bits(12))
        >>> algorithm = mj.GA(crossover="two_point")
        >>> state, history = mj.run(algorithm, problem, mj.init(algorithm, problem, 0), 40)
        >>> float(state.best.value)
        -12.0
    """

    searches_any_space = True

    population_size: int | None = static(default=None)
    selection: str = static(default="tournament")
    crossover: str | None = static(default=None)
    mutation: str = static(default="gaussian")
    crossover_rate: float | Array = 1.0
    mutation_rate: float | Array | None = None
    mutation_width: float | Array = 0.4
    creep: bool = static(default=True)
    elites: int | None = static(default=None)
    tournament_size: int | None = static(default=None)
    scaling_window: int = static(default=5)

    def __post_init__(self) -> None:
        require_size("population_size", self.population_size, 2)
        require_one_of("selection", self.selection, ("tournament", "roulette"))
        require_one_of("crossover", self.crossover, (None, *CROSSOVERS))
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
        usual = min(max(2 * task.domain.size, 32), 64) if task.domain.supports_arithmetic else _PROGRAM_POPULATION
        return self.population_size or max(usual, 2 * (self.elites or 0))

    def _contests_rows(self, task: Task) -> bool:
        """Whether a child replaces the individual in its row only if it is as good."""
        return self.elites is None and not task.noisy

    def init(self, task: Task, key: Array, start: Array) -> GAState:
        size = self.size(task)
        window = task.unheard(self.scaling_window) if self.selection == "roulette" else None
        return GAState(
            population=Population(task.domain.sample(key, size), task.unheard(size)),
            creep=jnp.full(size, _FIRST_CREEP),
            started=jnp.asarray(False),
            window=window,
            stagnation=Stagnation.start(task),
        )

    def ask(self, task: Task, state: GAState, key: Array) -> Request:
        parent_key, chance_key, cross_key, creep_key, mutate_key, fresh_key = random.split(key, 6)
        population = state.population
        size = self.size(task)
        mothers, fathers = self._parents(state, parent_key, 2 * size).reshape(2, size)
        crossed = random.uniform(chance_key, (size,)) < self.crossover_rate
        fathers = jnp.where(crossed, fathers, mothers)
        creep = (take(state.creep, mothers) + take(state.creep, fathers)) / 2
        creep *= jnp.exp(_CREEP_CHANGE * random.normal(creep_key, (size,)))
        creep = jnp.clip(creep, jnp.finfo(creep.dtype).eps ** 2, _MAX_CREEP)
        # These children are random points, since they have no parent with a finite value.
        fresh = ~state.started | take(population.score, mothers).failed
        # The barriers keep the work for each row out of the kernel for each gene, and that kernel out of its readers.
        mothers, fathers, creep, fresh = lax.optimization_barrier((mothers, fathers, creep, fresh))
        parents = [take(population.points, rows) for rows in (mothers, fathers)]
        crossover = self.crossover or ("uniform_or_line" if self._contests_rows(task) else "uniform")
        children = CROSSOVERS[crossover](cross_key, task.domain, *parents)
        children = self._mutate(task.domain, mutate_key, children, creep)
        rate = _SUBTREE_MUTATION_RATE if self.mutation_rate is None else self.mutation_rate
        children = task.domain.vary_structures(mutate_key, children, parents[0], parents[1], crossed, rate)
        children = select(fresh, state.stagnation.region(task.domain).sample(fresh_key, size), children)
        if task.noisy and self.elites:
            # Elites are measured again, so that none lives on by one lucky value.
            elites = take(population.points, population.score.order()[: self.elites])
            children = children.at[: self.elites].set(select(fresh[: self.elites], children[: self.elites], elites))
        return Request(lax.optimization_barrier(children), memo=(creep, fresh))

    def _parents(self, state: GAState, key: Array, count: int) -> Array:
        score = state.population.score
        if state.window is None:
            size = self.tournament_size or max(len(score.value).bit_length() - 3, 2)
            return tournament(key, score, count, size)
        return proportionate(key, score, count, worst_of(concatenate(state.window, score)))

    def _mutate(self, domain: Domain, key: Array, points: Array, creep: Array) -> Array:
        hit_key, width_key, move_key, discrete_key = random.split(key, 4)
        rate = self.mutation_rate
        if rate is None:
            genes = domain.size - sum(map(len, domain.indivisible))
            rate = min((0.5 if domain.has_smooth else 1) / max(genes, 1), 0.5)
        widths = self.mutation_width * jnp.exp(math.log(_NARROWEST) * random.uniform(width_key, (len(points), 1)))
        moved = MUTATIONS[self.mutation](move_key, domain, points, widths)
        moved = make_discrete(discrete_key, domain, points, moved)
        if self.creep and domain.has_smooth:
            # A gene either mutates or creeps, so one draw serves both.
            points = gaussian(move_key, domain, points, jnp.where(domain.smooth[None], creep[:, None], 0))
        return domain.clip(jnp.where(random.uniform(hit_key, points.shape) < rate, moved, points))

    def tell(self, task: Task, state: GAState, request: Request, reply: Reply, key: Array) -> GAState:
        old = state.population
        creep, fresh = request.memo
        # A random point must not push out a better one that was injected.
        contested = fresh | self._contests_rows(task)
        enters = reply.heard & ~(contested & old.score.beats(reply.score))
        population = select(enters, Population(request.points, reply.score), old)
        if self.elites and not task.noisy:
            # An elite that still holds its row must not be entered twice.
            best = old.score.order()[: self.elites]
            population = admit(population, take(old, best).only(take(enters, best)))
        window = state.window
        if window is not None:
            window = take(concatenate(repeat(worst_of(population.score), 1), window), slice(-1))
        return GAState(
            population=population,
            creep=jnp.where(enters, creep, state.creep),
            started=jnp.asarray(True),
            window=window,
            stagnation=state.stagnation.after(take(reply.score, reply.score.argbest())),
        )

    def summary(self, task: Task, state: GAState) -> Summary:
        max_generations = _STAGNANT_GENERATIONS + _STAGNANT_GENERATIONS * task.domain.size // self.size(task)
        return Summary(task, state.population, converged=lambda: state.stagnation.age >= max_generations)
