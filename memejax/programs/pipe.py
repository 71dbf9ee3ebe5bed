"""Probabilistic incremental program evolution."""

import math
from typing import Self

import jax.numpy as jnp
from jax import Array

from memejax.core import random
from memejax.core.algorithm import Algorithm
from memejax.core.checks import require_range, require_size
from memejax.core.outcome import Score
from memejax.core.plan import Loop, Plan, Reply, Request, Update
from memejax.core.population import Population
from memejax.core.pytree import Struct, concatenate, learned, repeat, select, static, take
from memejax.core.summary import Details, Summary
from memejax.core.task import Task
from memejax.evolvers.stagnation import Stagnation
from memejax.programs.prototype import Prototype
from memejax.programs.space import Programs, is_one_program, program_parts

_MAX_ELITIST_STEPS = 256
_REPORTED_LEVELS = 3


class PIPEState(Struct):
    """The prototype, and the last generation's `samples`.

    Attributes:
        elite: The best program so far.
        injected: The best program from outside since the last generation. It competes with the next one's samples.
        elitist: Whether the next step learns from the elite.
        may_prune: Whether some symbol is so likely that there may be subtrees to prune.
    """

    prototype: Prototype = learned("prototype")
    samples: Population = learned("samples")
    elite: Population = learned("elite")
    injected: Population
    elitist: Array
    may_prune: Array
    stagnation: Stagnation = learned("stagnation")


class PIPE(Algorithm[PIPEState]):
    """Learns a tree of probabilities from the best program of each generation (Salustowicz and Schmidhuber 1997).

    A generation samples programs, raises the probability of the best one, b, to
    `P + (1 - P) * learning_rate * (epsilon + f(elite)) / (epsilon + f(b))`, mutates the probabilities at b's nodes,
    and prunes. Ties go to the smaller program. Where the elite's value is negative, both are shifted to make it
    positive. `PIPE.literal()` has the published settings.

    Args:
        population_size: The programs in a generation.
        epsilon: See above. It keeps the ratio finite where a value is 0.
        learning_rate: See above. Each pass over b's nodes moves them by `step_share` of it.
        elitist_rate: The chance that a step learns from the elite instead. It evaluates nothing, so it is taken
            within the `step` before it.
        mutation_rate: Each probability at b's nodes mutates with the chance `mutation_rate / (symbols * sqrt(nodes))`.
        mutation_size: It then gains this share of what it lacks of 1.
        leaf_share: The leaves' share of a new node's probability. With None all symbols are equal.
        constant_threshold: A node offers its stored constant where the probability of a constant is above this.
        prune_threshold: Where a symbol's probability is above this, the subtrees that it does not use are reset.
        dependent: Keep a node's probabilities apart for each function that its parent may be.
        patience: It has converged after this many evaluations without a gain of `least_gain`, as a share of the value.

    Example:
        >>> import memejax as mj
        >>> space = mj.Programs(["x"], ["add", "mul"], max_depth=2, max_nodes=7)
        >>> problem = mj.Problem(lambda program: (space.evaluate(program, [3.0]) - 12) ** 2, space)
        >>> state = mj.init(mj.PIPE(population_size=10), problem, 0)
        >>> state.search.prototype.probabilities.shape  # nodes, rows, symbols
        (7, 1, 4)
    """

    searches_any_space = True

    population_size: int = static(default=64)
    learning_rate: float | Array = 0.02
    epsilon: float | Array = 1e-6
    step_share: float | Array = 0.1
    elitist_rate: float | Array = 0.01
    mutation_rate: float | Array = 0.8
    mutation_size: float | Array = 0.4
    leaf_share: float | Array | None = 0.5
    constant_threshold: float | Array = 0.3
    prune_threshold: float | Array = 0.999999
    dependent: bool = static(default=False)
    patience: float | Array = 20_000
    least_gain: float | Array = 0.01

    def __post_init__(self) -> None:
        require_size("population_size", self.population_size)
        require_range("learning_rate", self.learning_rate, 1e-4, 0.999)
        require_range("epsilon", self.epsilon, 1e-30, 1e30)
        require_range("step_share", self.step_share, 1e-2, 1)
        require_range("leaf_share", self.leaf_share, 1e-3, 1 - 1e-3)
        for name in ("elitist_rate", "mutation_size", "constant_threshold"):
            require_range(name, getattr(self, name), 0, 1)
        require_range("mutation_rate", self.mutation_rate)
        require_range("prune_threshold", self.prune_threshold, 0.5, 1)
        require_range("patience", self.patience, 1)
        require_range("least_gain", self.least_gain, 0, 1)

    @classmethod
    def literal(cls, **settings: object) -> Self:
        """The published settings, without restarts, and any `settings` on top."""
        return cls(10, learning_rate=0.01, mutation_rate=0.4, leaf_share=0.8, patience=math.inf).replace(**settings)

    def init(self, task: Task, key: Array, start: Array) -> PIPEState:
        prototype = Prototype.new(_space_of(task), key, self.leaf_share, self.dependent)
        empty = Population(start, task.unheard())
        return PIPEState(
            prototype=prototype,
            samples=repeat(empty, self.population_size),
            elite=empty,
            injected=empty,
            elitist=jnp.bool(False),
            may_prune=jnp.bool(False),
            stagnation=Stagnation.start(task),
        )

    def ask(self, task: Task, state: PIPEState, key: Array) -> Request:
        points = state.prototype.sample(key, self.population_size, self.constant_threshold).values
        if task.noisy and self.population_size > 1:
            # The elite is measured again, so that it does not live on by one lucky value.
            points = points.at[0].set(select(state.elite.score.failed, points[0], state.elite.points))
        return Request(points)

    def tell(self, task: Task, state: PIPEState, request: Request, reply: Reply, key: Array) -> PIPEState:
        samples = Population(request.points, reply.score)
        best = state.injected.or_better(task.domain, samples.best(task.domain))
        elite = best if task.noisy else state.elite.or_better(task.domain, best)
        state = state.replace(
            samples=samples,
            elite=elite,
            injected=state.injected.only(jnp.bool(False)),
            stagnation=state.stagnation.after(elite.score, self.least_gain),
        )
        return self._learn(task, state, best, key, mutate=True)

    def _learn(self, task: Task, state: PIPEState, target: Population, key: Array, mutate: bool) -> PIPEState:
        mutation_key, elitist_key = random.split(key)
        path = state.prototype.path(_space_of(task).unravel(target.points))
        gain = self.learning_rate * self._closeness(state.elite.score, target.score)
        gain = jnp.where(target.score.failed, 0, gain)
        prototype = state.prototype.toward(path, gain, self.step_share * self.learning_rate)
        if mutate:
            prototype = prototype.mutated(path, mutation_key, self.mutation_rate, self.mutation_size)
        elitist = random.uniform(elitist_key) < self.elitist_rate
        may_prune = prototype.is_sure(path, self.prune_threshold)
        return state.replace(prototype=prototype, elitist=elitist, may_prune=may_prune)

    def _closeness(self, elite: Score, best: Score) -> Array:
        """The ratio `(epsilon + f(elite)) / (epsilon + f(b))`, in a form that also holds for negative values."""
        return 1 / (1 + jnp.maximum(elite.gain_over(best), 0) / (self.epsilon + elite.size_beside(best)))

    def plan(self, task: Task) -> Plan:
        def prune(state: PIPEState, key: Array) -> PIPEState:
            return state.replace(prototype=state.prototype.pruned(self.prune_threshold), may_prune=jnp.bool(False))

        def learn_from_elite(state: PIPEState, key: Array) -> PIPEState:
            return self._learn(task, state, state.elite, key, mutate=False)

        elitist = Loop(lambda state: state.elitist, (Update(learn_from_elite),), _MAX_ELITIST_STEPS)
        return (*super().plan(task), elitist, Loop(lambda state: state.may_prune, (Update(prune),)))

    def _population(self, task: Task, state: PIPEState) -> Population:
        """The elite, then the last samples."""
        return concatenate(repeat(state.elite, 1), state.samples)

    def observe(
        self, task: Task, state: PIPEState, points: Array, reply: Reply, slots: Array | None = None
    ) -> PIPEState:
        best = Population(points, reply.score).best(task.domain)
        return state.replace(
            elite=state.elite.or_better(task.domain, best), injected=state.injected.or_better(task.domain, best)
        )

    def rescore(self, task: Task, state: PIPEState, score: Score) -> PIPEState:
        population = self._population(task, state).replace(score=score)
        injected = state.injected.only(jnp.bool(False))
        return state.replace(
            elite=population.best(task.domain), samples=take(population, slice(1, None)), injected=injected
        )

    def summary(self, task: Task, state: PIPEState) -> Summary:
        """The details are the elite's size, and the first levels' `probabilities`, [nodes, symbols]."""

        def details() -> Details:
            return {
                "elite_size": _space_of(task).complexity(state.elite.points),
                "probabilities": state.prototype.marginals(_REPORTED_LEVELS),
            }

        return Summary(
            task,
            population=lambda: self._population(task, state),
            converged=lambda: state.stagnation.age.astype(float) * self.population_size >= self.patience,
            details=details,
        )


def _space_of(task: Task) -> Programs:
    if not is_one_program(task.domain):
        raise ValueError("PIPE searches one mj.Programs, which may have several outputs. mj.GA takes any other space")
    return program_parts(task.domain)[0][1]
