"""Differential evolution with success-history adaptation."""

import jax.numpy as jnp
from jax import Array, lax

from memejax.core import random
from memejax.core.algorithm import Algorithm
from memejax.core.checks import require_range, require_size
from memejax.core.plan import Reply, Request
from memejax.core.population import Population
from memejax.core.pytree import Struct, learned, select, static, take
from memejax.core.summary import Summary
from memejax.core.task import Task
from memejax.evolvers.stagnation import Stagnation, is_point
from memejax.spaces.domain import Domain
from memejax.spaces.variation import make_discrete

_MIN_POPULATION = 4
# The scale of F's Cauchy distribution and of CR's normal one, around a remembered pair.
_CONTROL_SCALE = 0.1
_MIN_WEIGHT = 1e-6
# The share of trials in which a discrete gene takes a step of its own.
_DISCRETE_STEP_SHARE = 0.5
# The search has converged after this many generations without a record, plus this many for each variable.
_STAGNANT_GENERATIONS = 100
_STAGNANT_GENERATIONS_PER_VARIABLE = 10


class Controls(Struct):
    """Differential weights F and crossover rates CR, one of each to a row."""

    weight: Array = learned("weight")
    crossover: Array = learned("crossover")

    def draw(self, key: Array, count: int) -> "Controls":
        """Controls near random rows of these: F is Cauchy and positive, CR is normal, and both have the scale 0.1."""
        row_key, weight_key, crossover_key = random.split(key, 3)
        centre = take(self, random.integers(row_key, (count,), len(self.weight)))
        # The Cauchy's quantile function, on only those angles that give a positive weight.
        least = -jnp.arctan((1 / _CONTROL_SCALE) * centre.weight)
        angle = least + random.uniform(weight_key, (count,)) * (jnp.pi / 2 - 1e-6 - least)
        weight = centre.weight + _CONTROL_SCALE * jnp.tan(angle)
        crossover = centre.crossover + _CONTROL_SCALE * random.normal(crossover_key, (count,))
        return Controls(jnp.clip(weight, _MIN_WEIGHT, 1), jnp.clip(crossover, 0, 1))

    def mean(self, gains: Array) -> "Controls":
        """The Lehmer mean of F and the plain mean of CR, weighted by gains that are not all 0."""
        # The cap keeps the reciprocal, which XLA may divide by, from flushing to zero.
        gains = jnp.minimum(gains, 1e30)
        shares = gains / jnp.maximum(gains.max(), jnp.finfo(gains.dtype).tiny)
        # The two numerators and then the two denominators, summed in one kernel.
        sums = jnp.stack([shares * self.weight**2, shares * self.crossover, shares * self.weight, shares]).sum(axis=1)
        weight, crossover = sums[:2] / jnp.maximum(sums[2:], 1e-30)
        return Controls(weight, crossover)


class DEState(Struct):
    """The population, and the `memory` of controls that succeeded, whose row `oldest` is replaced next."""

    population: Population = learned("population")
    memory: Controls = learned("memory")
    oldest: Array = learned("oldest")
    stagnation: Stagnation = learned("stagnation")


class DE(Algorithm[DEState]):
    """SHADE: differential evolution that learns its weight F and crossover rate CR from the trials that succeed.

    Each individual x is crossed with the mutant `x + F * (leader - x) + F * (a - b)`, and replaced by the trial unless
    that is worse. The leader is one of the best few, and a and b are two other individuals, a the better. See Tanabe
    and Fukunaga (2013), "Success-history based parameter adaptation for differential evolution". It has no archive.

    With a noisy objective, each generation measures the parents again, beside their trials.

    Args:
        population_size: At least 4. None is 5 for each variable, within [20, 100].
        leaders: The best share of the population that leaders are drawn from; two individuals at least.
        memory_size: For how many generations successful controls are remembered.

    Example:
        >>> import memejax as mj
        >>> problem = mj.Problem(mj.problems.sphere, [(-5, 5)] * 3)
        >>> algorithm = mj.DE(population_size=20)
        >>> state, history = mj.run(algorithm, problem, mj.init(algorithm, problem, 0), 50)
        >>> bool(state.best.value < 0.01)
        True
    """

    population_size: int | None = static(default=None)
    leaders: float | Array = 0.05
    memory_size: int = static(default=4)

    def __post_init__(self) -> None:
        require_size("population_size", self.population_size, _MIN_POPULATION)
        require_range("leaders", self.leaders, 0, 1)
        require_size("memory_size", self.memory_size)

    def size(self, task: Task) -> int:
        """How many individuals there are."""
        return self.population_size or min(max(5 * task.domain.size, 20), 100)

    def init(self, task: Task, key: Array, start: Array) -> DEState:
        size = self.size(task)
        rows = self.memory_size
        # Crossover rates start spread out, as separable problems want low ones and the rest want high ones.
        memory = Controls(jnp.full(rows, 0.5, float), (jnp.arange(rows, dtype=float) + 0.5) / rows)
        population = Population(task.domain.sample(key, size), task.unheard(size))
        return DEState(population=population, memory=memory, oldest=jnp.int32(0), stagnation=Stagnation.start(task))

    def ask(self, task: Task, state: DEState, key: Array) -> Request:
        control_key, mutant_key, cross_key, fresh_key = random.split(key, 4)
        parents = state.population
        size = self.size(task)
        controls = state.memory.draw(control_key, size)
        mutants = self._mutants(task.domain, mutant_key, parents, controls.weight)
        trials = _cross(task.domain, cross_key, parents.points, mutants, controls.crossover)
        # Until a trial has given a finite value, there is nothing for the empty rows to move toward.
        fresh = parents.score.failed & state.stagnation.record.failed
        trials = select(fresh, state.stagnation.region(task.domain).sample(fresh_key, size), trials)
        return Request(jnp.concatenate([trials, parents.points]) if task.noisy else trials, memo=controls)

    def _mutants(self, domain: Domain, key: Array, population: Population, weight: Array) -> Array:
        leader_key, pair_key = random.split(key)
        points = population.points
        size = len(population.points)
        leaders = jnp.maximum(jnp.asarray(self.leaders * size + 0.5, jnp.int32), 2)
        leader = take(population.score.order(), random.integers(leader_key, (size,), leaders))
        first, second = two_others(pair_key, size)
        swap = take(population.score, second).beats(take(population.score, first))
        better = jnp.where(swap, second, first)
        worse = jnp.where(swap, first, second)
        # The barrier keeps the work for each row out of the kernel for each gene.
        leader, better, worse, weight = lax.optimization_barrier((leader, better, worse, weight))
        difference = take(points, leader) - points + take(points, better) - take(points, worse)
        mutants = points + weight[:, None] * difference
        # Halfway to a bound that was crossed, so that the population does not pile up on it.
        inside = domain.clip(mutants)
        return jnp.where(inside == mutants, mutants, (points + inside) / 2)

    def tell(self, task: Task, state: DEState, request: Request, reply: Reply, key: Array) -> DEState:
        parents = state.population
        size = self.size(task)
        trials, heard = take((Population(request.points, reply.score), reply.heard), slice(size))
        if task.noisy:
            again = take(reply, slice(size, None))
            parents = parents.replace(score=select(again.heard, again.score, parents.score))
        gains = jnp.where(parents.score.failed, 0, jnp.maximum(trials.score.gain_over(parents.score), 0))
        succeeded = gains.max() > 0
        written = succeeded & (jnp.arange(self.memory_size) == state.oldest)
        return DEState(
            population=select(heard & ~parents.score.beats(trials.score), trials, parents),
            memory=select(written, request.memo.mean(gains), state.memory),
            oldest=(state.oldest + succeeded) % self.memory_size,
            stagnation=state.stagnation.after(take(trials.score, trials.score.argbest())),
        )

    def summary(self, task: Task, state: DEState) -> Summary:
        return Summary(task, state.population, converged=lambda: self._has_converged(task, state))

    def _has_converged(self, task: Task, state: DEState) -> Array:
        points = state.population.points
        collapsed = is_point(jnp.ptp(points, axis=0), points[0]).all()
        max_generations = _STAGNANT_GENERATIONS + _STAGNANT_GENERATIONS_PER_VARIABLE * task.domain.size
        return collapsed | (state.stagnation.age >= max_generations)


def two_others(key: Array, size: int) -> tuple[Array, Array]:
    """For each row, two rows that differ from it and from each other."""
    first_key, second_key = random.split(key)
    first = 1 + random.integers(first_key, (size,), size - 1)
    second = 1 + random.integers(second_key, (size,), size - 2)
    own = jnp.arange(size, dtype=jnp.int32)
    return (own + first) % size, (own + second + (second >= first)) % size


def _cross(domain: Domain, key: Array, parents: Array, mutants: Array, rate: Array) -> Array:
    """Binomial crossover: each gene from the mutant with the row's `rate`, and one of them for certain."""
    gene_key, forced_key, step_key, discrete_key = random.split(key, 4)
    forced = jnp.arange(domain.size)[None] == random.integers(forced_key, (len(parents), 1), domain.size)
    if not domain.is_continuous:
        # Differences cannot bring back a value that the whole population has lost, so some trials take a step.
        steps = forced & (random.uniform(step_key, (len(parents), 1)) < _DISCRETE_STEP_SHARE)
        mutants = jnp.where(steps, make_discrete(discrete_key, domain, parents, mutants), mutants)
    return jnp.where(forced | (random.uniform(gene_key, parents.shape) < rate[:, None]), mutants, parents)
