"""What the choice of a default algorithm depends on."""

import dataclasses

from memejax.core.count import UNLIMITED
from memejax.core.task import Task

_BUDGET_PER_VARIABLE = 10_000
_MOST_BUDGET = 2_000_000


def default_budget(task: Task) -> int:
    """The evaluations of a run that is given no limit."""
    return min(_BUDGET_PER_VARIABLE * (task.domain.size + 1), _MOST_BUDGET)


@dataclasses.dataclass(frozen=True)
class Situation:
    """A problem, and the circumstances of its run.

    Args:
        task: A `Problem`'s.
        max_evals: The user's limit, if there is one.
        in_python: The objective is plain Python, and not JAX.
        workers: How many evaluations of a Python objective run at once.
        may_stop_early: The run ends once it seems to have found the only optimum.

    Example:
        >>> import memejax as mj
        >>> situation = mj.presets.Situation(mj.Problem(mj.problems.sphere, [(-5, 5)] * 3).task)
        >>> situation.budget
        40000
        >>> print(mj.presets.constrained(situation))
        Portfolio(members=[Restarts(algorithm=DE()), GrowingCMAES()])
    """

    task: Task
    max_evals: float | None = None
    in_python: bool = False
    workers: int = 1
    may_stop_early: bool = False

    @property
    def size(self) -> int:
        return self.task.domain.size

    @property
    def budget(self) -> int:
        return default_budget(self.task) if self.max_evals is None else int(min(self.max_evals, UNLIMITED))
