"""The books of a run: what was spent, what may be spent, and the best point so far."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from memejax.core.count import Count
from memejax.core.objective import violation_of
from memejax.core.outcome import Score, worst
from memejax.core.plan import Needs, Reply
from memejax.core.problem import Evaluation, Problem
from memejax.core.pytree import Struct, select, static, take
from memejax.spaces.layout import Layout


class Best(Struct):
    """The best point, in the user's terms. `value` is infinite until a finite one is seen.

    Attributes:
        violation: The sum of the constraints that it breaks, or None where there are none.
        aux: What the objective returned beside the value.
        values: The point as one flat vector.
    """

    value: Array
    violation: Array | None
    aux: Any
    values: Array
    layout: Layout = static()

    @property
    def x(self) -> Any:
        return self.layout.unravel(self.values)


class Ledger(Struct):
    """`target` is signed so that lower is better. `done` says that the budget is spent or the target reached."""

    best: Best
    evaluations: Count
    gradients: Count
    budget: Count
    target: Array
    done: Array

    @classmethod
    def open(cls, problem: Problem, start: Array, budget: Count, target: Array) -> "Ledger":
        nothing = jnp.asarray(problem.sign * jnp.inf, float)
        aux = jax.tree.map(lambda leaf: jnp.zeros(leaf.shape, leaf.dtype), problem.outputs.aux)
        best = Best(nothing, problem.task.unheard().violation, aux, start, problem.layout)
        zero = Count(jnp.int32(0), jnp.int32(0))
        target = jnp.clip(problem.sign * jnp.asarray(target, float), -worst(), worst())
        return cls(best, zero, zero, budget, target, zero.until(budget) <= 0)

    def score(self, problem: Problem) -> Score:
        return Score.of(problem.sign * self.best.value, self.best.violation)

    def reached_target(self, problem: Problem) -> Array:
        score = self.score(problem)
        return score.feasible & (score.value <= self.target)

    def affordable(self, live: Array | None, lanes: int) -> Array:
        """The first of the live lanes, as many as the budget allows."""
        left = jnp.where(self.done, 0, self.evaluations.until(self.budget))
        if live is None:
            return jnp.arange(lanes, dtype=jnp.int32) < left
        return live & (jnp.cumsum(live, dtype=jnp.int32) <= left)

    def record(
        self, problem: Problem, values: Array, heard: Array, evaluation: Evaluation, needs: Needs, answer: bool = False
    ) -> tuple["Ledger", Reply]:
        """Enter a batch, and give the reply for the algorithm.

        A lucky sample never becomes the best point of a noisy problem. There, the batch marked as the `answer` holds
        copies of the recommendation, and their mean replaces the best.
        """
        outcome = evaluation.outcome
        score = Score.of(jnp.where(heard, problem.sign * outcome.value, jnp.inf), violation_of(outcome))
        leader = score.argbest(problem.domain.complexity(values))
        top = take(score, leader)
        wins = top.beats(self.score(problem), problem.domain.is_simpler(take(values, leader), self.best.values))
        if problem.noisy and answer:
            top = jax.tree.map(lambda leaf: jnp.mean(leaf, where=~score.failed), score)
            wins = ~score.failed.all()
        elif problem.noisy:
            wins &= self.score(problem).failed
        found = Best(problem.sign * top.value, top.violation, *take((outcome.aux, values), leader), problem.layout)
        count = heard.sum(dtype=jnp.int32)
        differentiated = needs in ("gradient", "jacobian")
        ledger = self.replace(
            best=select(wins, found, self.best),
            evaluations=self.evaluations.add(count),
            gradients=self.gradients.add(count) if differentiated else self.gradients,
        )
        done = ledger.evaluations.until(self.budget) <= 0
        if answer or not problem.noisy:
            done |= ledger.reached_target(problem)
        pull_back: Any = jax.vmap(problem.domain.pull_back)
        reply = Reply(
            score,
            heard,
            gradient=pull_back(values, evaluation.gradient) if needs == "gradient" else None,
            residuals=outcome.residuals if needs in ("residuals", "jacobian") else None,
            jacobian=pull_back(values, evaluation.jacobian) if needs == "jacobian" else None,
            constraints=outcome.constraints,
        )
        return ledger.replace(done=self.done | done), reply
