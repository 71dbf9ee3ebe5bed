"""The books of a run. Only they decide which point is best, and whether the target or the budget is reached."""

import jax
import jax.numpy as jnp
from jax import Array

from memejax.core.archive import Best
from memejax.core.count import Count
from memejax.core.objective import violation_of
from memejax.core.outcome import Score, worst
from memejax.core.plan import Needs, Reply
from memejax.core.problem import Evaluation, Problem
from memejax.core.pytree import Struct, learned


def reaches[Number: (float, Array)](value: Number, violation: Number | float, target: Number) -> Number | bool:
    """Whether an outcome is as good as a target, where lower is better. It takes plain floats too."""
    return (violation <= 0) & (value <= target)


class Ledger(Struct):
    """What a run has found, what it has spent, and its limits.

    Attributes:
        archive: What is kept of the points.
        target: It is signed so that lower is better.
        done: The budget is spent or the target reached.
    """

    archive: Best = learned("best")
    evaluations: Count = learned("evaluations")
    gradients: Count = learned("gradients")
    budget: Count = learned("budget")
    target: Array = learned("target")
    done: Array = learned("done")

    @classmethod
    def open(cls, problem: Problem, start: Array, budget: Count, target: Array) -> "Ledger":
        zero = Count(jnp.int32(0), jnp.int32(0))
        return cls(
            archive=Best.empty(problem, start),
            evaluations=zero,
            gradients=zero,
            budget=budget,
            target=jnp.clip(problem.sign * jnp.asarray(target, float), -worst(), worst()),
            done=zero.until(budget) <= 0,
        )

    @property
    def left(self) -> Array:
        """How many more evaluations may begin. It is exact up to 2**30."""
        return jnp.where(self.done, 0, self.evaluations.until(self.budget))

    def affordable(self, live: Array | None, lanes: int) -> Array:
        """The first of the live lanes, as many as the budget allows."""
        if live is None:
            return jnp.arange(lanes, dtype=jnp.int32) < self.left
        return live & (jnp.cumsum(live, dtype=jnp.int32) <= self.left)

    def with_limits(self, problem: Problem, budget: Count, target: Array, trusted: Array | bool = True) -> "Ledger":
        """The same books under other limits. Only a best point that is `trusted` can reach the target."""
        return self.replace(budget=budget, target=target, done=jnp.bool(False))._reviewed(problem, trusted)

    def _reviewed(self, problem: Problem, trusted: Array | bool) -> "Ledger":
        best = self.archive.score(problem)
        reached = ~best.failed & reaches(best.value, 0.0 if best.violation is None else best.violation, self.target)
        return self.replace(done=self.done | (reached & trusted) | (self.evaluations.until(self.budget) <= 0))

    def record(
        self,
        problem: Problem,
        values: Array,
        heard: Array,
        evaluation: Evaluation,
        needs: Needs,
        answer: bool = False,
        provisional: Array | bool = False,
    ) -> tuple["Ledger", Reply]:
        """Enter a batch, and give the reply for the algorithm.

        A lucky sample of a noisy objective never reaches the target, nor replaces a value that was measured.

        Args:
            answer: The batch holds copies of a noisy search's recommendation.
            provisional: No answer has been measured yet, so the best sample may stand in for one.
        """
        outcome = evaluation.outcome
        score = Score.of(jnp.where(heard, problem.sign * outcome.value, jnp.inf), violation_of(outcome))
        pull_back = jax.vmap(problem.domain.pull_back)
        gradient = evaluation.gradient if needs == "gradient" else None
        jacobian = evaluation.jacobian if needs == "jacobian" else None
        reply = Reply(
            score=score,
            heard=heard,
            outcome=outcome,
            gradient=None if gradient is None else pull_back(values, gradient),
            jacobian=None if jacobian is None else pull_back(values, jacobian),
        )
        if answer:
            archive = self.archive.measured(problem, values, outcome.aux, score)
        else:
            archive = self.archive.admit(problem, values, outcome.aux, score, provisional | (not problem.noisy))
        cost = reply.cost.sum(dtype=jnp.int32)
        ledger = self.replace(
            archive=archive,
            evaluations=self.evaluations.add(cost),
            gradients=self.gradients.add(cost) if needs in ("gradient", "jacobian") else self.gradients,
        )
        return ledger._reviewed(problem, trusted=answer or not problem.noisy), reply
