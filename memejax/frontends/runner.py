"""What `minimize` needs from the two ways of running a search: on the device, or around a Python objective."""

from typing import Any, Protocol

from jax import Array

from memejax.core.algorithm import Algorithm
from memejax.core.driver import Info, State
from memejax.core.outcome import Score
from memejax.core.problem import Problem
from memejax.core.pytree import Struct


class Milestone(Struct):
    """What is kept of a generation: the algorithm's figures, and any optimum that it reached, as flat values."""

    details: dict[str, Any]
    optimum: Array
    optimum_score: Score
    converged: Array

    @classmethod
    def of(cls, algorithm: Algorithm, problem: Problem, search: Any) -> "Milestone":
        task = problem.task
        optimum = algorithm.optimum(task, search)
        # A restart would throw away the answer to a noisy problem.
        converged = algorithm.converged(task, search) & (not task.noisy)
        return cls(algorithm.report(task, search), problem.domain.decode(optimum.points), optimum.score, converged)


class Stretch(Struct):
    """Some generations in a row, as NumPy arrays with a row for each."""

    best: Any
    evaluations: Any
    milestones: Milestone

    @property
    def history(self) -> Info:
        return Info(self.best, self.evaluations, self.milestones.details)


class Runner(Protocol):
    """`seconds` is the time spent searching so far, without compilation."""

    problem: Problem
    seconds: float

    def begin(self, algorithm: Algorithm, key: Any, max_evals: int | None, target: float | None) -> None: ...

    def restart(self, algorithm: Algorithm, from_x0: bool) -> None: ...

    def advance(self, generations: int, pause_at: int, deadline: float) -> Stretch:
        """Run at most `generations`. Stop after one that converges, ends the run, or passes a limit given here."""

    @property
    def done(self) -> bool: ...

    def snapshot(self) -> tuple[State, Any]:
        """The state with all that has been evaluated, even after an exception, and the best point's aux."""
