"""What `minimize` needs from the ways of running a search: on the device, or around a Python objective."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jax import Array

from memejax.core.algorithm import Algorithm
from memejax.core.driver import Info, State
from memejax.core.outcome import Score
from memejax.core.packing import Parcel
from memejax.core.plan import is_asynchronous
from memejax.core.problem import Problem
from memejax.core.pytree import Struct
from memejax.core.summary import Endings
from memejax.core.task import Task
from memejax.frontends.coarseness import Coarseness, coarseness_of_trials
from memejax.frontends.grouping import cooperatives_in
from memejax.frontends.trials import Trials
from memejax.storage.migrations import Stored


class Milestone(Struct):
    """What is kept of a generation: the algorithm's figures, and any optimum that it reached.

    Points are flat values.
    """

    details: dict[str, Any]
    optimum: Array
    optimum_score: Score
    converged: Array
    endings: Endings

    @classmethod
    def of(cls, algorithm: Algorithm, problem: Problem, search: object) -> "Milestone":
        task = problem.task
        summary = algorithm.summary(task, search)
        optimum = summary.optimum
        # A restart would throw away the answer to a noisy problem.
        converged = summary.converged & (not task.noisy)
        endings = summary.endings
        endings = endings.replace(worst=endings.worst.replace(points=problem.domain.decode(endings.worst.points)))
        return cls(
            details=summary.details,
            optimum=problem.domain.decode(optimum.points),
            optimum_score=optimum.score,
            converged=converged,
            endings=endings,
        )


class Stretch(Struct):
    """Some generations in a row, as NumPy arrays with a row for each."""

    best: np.ndarray
    evaluations: np.ndarray
    milestones: Milestone

    @classmethod
    def row_of(cls, algorithm: Algorithm, problem: Problem, state: State) -> "Stretch":
        """The generation that a state has just ended, inside a jitted function."""
        return cls(state.best.value, state.evaluations, Milestone.of(algorithm, problem, state.search))  # type: ignore[arg-type]

    @classmethod
    def of_rows(cls, rows: Sequence[Parcel]) -> "Stretch":
        stretch = rows[0].packing.unpack((np.stack([row.packed[0] for row in rows]),))
        return stretch.replace(evaluations=np.asarray(stretch.evaluations))

    @property
    def history(self) -> Info:
        return Info(self.best, self.evaluations, self.milestones.details)


def feasible_values(score: Any) -> np.ndarray:
    """Those of scores in NumPy. They are infinite for an empty row, and for a point that breaks a constraint."""
    is_feasible = score.value < np.finfo(score.value.dtype).max if score.violation is None else score.violation <= 0
    return np.where(is_feasible, score.value, np.inf).astype(float)


class Runner:
    """Evaluates what an algorithm asks for.

    Attributes:
        seconds: The time spent searching so far, without compilation.
        trials: Those of a Python objective. On the device there are none.
        workers: How many evaluations of a Python objective run at once.
        exhausted: No point is left that has not been evaluated.
    """

    problem: Problem
    seconds: float
    trials: Trials | None = None
    workers = 1
    exhausted = False

    @property
    def repeats(self) -> int:
        """How many points the search has asked for again, which were neither paid for nor counted."""
        return 0

    def begin(self, algorithm: Algorithm, key: np.ndarray, max_evals: int, target: float | None) -> None:
        raise NotImplementedError

    def restart(self, algorithm: Algorithm, from_x0: bool) -> None:
        raise NotImplementedError

    def advance(self, generations: int, pause_at: int, deadline: float) -> Stretch | None:
        """Run at most `generations`. Stop after one that converges, ends the run, or passes a limit given here.

        `pause_at` counts evaluations and `repeats` together.

        It gives None if an outcome has shown constraints or residuals. Then `problem` is new, and a search must
        `begin` on it.
        """
        raise NotImplementedError

    def finish(self, wait: bool) -> Stretch | None:
        """Take in the evaluations that are under way, or only those that have ended."""
        return None

    @property
    def done(self) -> bool:
        raise NotImplementedError

    def snapshot(self) -> tuple[State, Any]:
        """The state with all that has been evaluated, even after an exception, and the best point's aux."""
        raise NotImplementedError

    def coarseness(self, values: np.ndarray, value: float) -> Coarseness | None:
        """Whether the values around the best point are too coarse to place it."""
        assert self.trials is not None
        return coarseness_of_trials(self.trials.kept, jax.device_get(self.problem.domain), values, value)

    def export(self) -> Stored | None:
        """What `restore` needs, as plain data. None if the journal alone serves."""
        return None

    def accepts(self, exported: Stored, max_evals: int) -> bool:
        """Whether it can go on from there."""
        return False

    def restore(self, exported: Stored) -> None:
        """Take the place of the runner that exported this. It must have begun the same algorithm."""
        raise NotImplementedError


def is_costly(algorithm: Algorithm, task: Task) -> bool:
    """Whether the algorithm is one for costly objectives, whose ticks never wait for their results."""
    # `Cooperative` has no plan until its groups are known, and its ticks always wait.
    return not cooperatives_in(algorithm) and is_asynchronous(algorithm.plan(task))
