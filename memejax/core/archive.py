"""What a ledger keeps of the points that it has seen. With one objective, that is the best of them."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from memejax.core.outcome import Score
from memejax.core.problem import Problem
from memejax.core.pytree import Struct, learned, select, static, take
from memejax.spaces.layout import Layout


class Best(Struct):
    """The best point, in the user's terms. `value` is infinite until a finite one is seen.

    Attributes:
        violation: The sum of the constraints that it breaks, or None where there are none.
        aux: What the objective returned beside the value.
        values: The point as one flat vector.
    """

    value: Array = learned("value")
    violation: Array | None = learned("violation")
    aux: Any = learned("aux")
    values: Array = learned("values")
    layout: Layout = static()

    @classmethod
    def empty(cls, problem: Problem, start: Array) -> "Best":
        return cls(
            value=jnp.asarray(problem.sign * jnp.inf, float),
            violation=problem.task.unheard().violation,
            aux=jax.tree.map(lambda leaf: jnp.zeros(leaf.shape, leaf.dtype), problem.outputs.aux),
            values=start,
            layout=problem.layout,
        )

    @property
    def x(self) -> Any:
        return self.layout.unravel(self.values)

    def score(self, problem: Problem) -> Score:
        return Score.of(problem.sign * self.value, self.violation)

    def admit(self, problem: Problem, values: Array, aux: object, score: Score, trusted: Array | bool) -> "Best":
        """The archive after a batch of flat values. Scores that are not `trusted` fill it only while it is empty."""
        domain = problem.domain
        own = self.score(problem)
        leader = score.argbest(domain.complexity(values))
        top = take(score, leader)
        wins = top.beats(own, domain.is_simpler(take(values, leader), self.values)) & (own.failed | trusted)
        return select(wins, self._holding(problem, top, *take((values, aux), leader)), self)

    def measured(self, problem: Problem, values: Array, aux: object, score: Score) -> "Best":
        """The archive after fresh samples of a noisy search's recommendation, whose mean replaces the best."""
        mean = jax.tree.map(lambda leaf: jnp.mean(leaf, where=~score.failed), score)
        return select(score.failed.all(), self, self._holding(problem, mean, *take((values, aux), score.argbest())))

    def _holding(self, problem: Problem, score: Score, values: Array, aux: object) -> "Best":
        return self.replace(value=problem.sign * score.value, violation=score.violation, aux=aux, values=values)
