"""What others may read of an algorithm's state."""

import functools
from collections.abc import Callable

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from memejax.core.population import Population
from memejax.core.pytree import Struct, rows, take
from memejax.core.task import Task

type Lazy[Part] = Part | Callable[[], Part]
# Figures by name, which may be grouped.
type Details = dict[str, Array | Details]

# It is odd, so numbers stay apart when they wrap around.
_ATTEMPT_STRIDE = 1009

PARTS = ("population", "converged", "recommendation", "optimum", "radius", "details", "endings")


class Endings(Struct):
    """The searches that ended in the last generation, from which `minimize` judges whether a problem is solved.

    Attributes:
        count: How many there were, each from a start of its own.
        worst: The worst point at which one ended. It is an empty row if one failed, or if there were none.
        attempt: The same number for all optima that were found by building on each other, as between two restarts.
    """

    count: Array
    worst: Population
    attempt: Array

    @classmethod
    def at(cls, optimum: Population, attempt: ArrayLike = 0) -> "Endings":
        """Of one search, or of none if the row is empty."""
        return cls((~optimum.score.failed).astype(jnp.int32), optimum, jnp.asarray(attempt, jnp.int32))

    def within(self, outer: ArrayLike) -> "Endings":
        """The same inside a parent's attempt or member of this number."""
        return self.replace(attempt=self.attempt * _ATTEMPT_STRIDE + jnp.asarray(outer, jnp.int32))


class Summary:
    """A view of a state. Only the population must be given, and the other parts follow from it.

    Any part may be given as a function without arguments, which is then traced only where that part is read.

    Args:
        population: The points that stand for the search, with their scores.
        converged: Whether a restart would now be worth more than going on.
        recommendation: The one point to answer with when values are noisy, and an estimate of its score. By default it
            is the middle of the better half of the population.
        optimum: A local optimum that the last generation reached, or an empty row. `result.solutions` collects them.
            By default it is the best of a population that has converged.
        radius: A sensible first step for a local search, in coordinates. By default it is the population's spread.
        details: Figures about the last generation, for `info.details`.
        endings: See `Endings`. By default the `optimum` is the only one.

    Example:
        >>> import memejax as mj
        >>> problem = mj.Problem(mj.problems.sphere, [(-5, 5)] * 3)
        >>> algorithm = mj.DE(20)
        >>> summary = algorithm.summary(problem.task, mj.init(algorithm, problem, 0).search)
        >>> summary.population.points.shape, bool(summary.converged)
        ((20, 3), False)
    """

    def __init__(
        self,
        task: Task,
        population: Lazy[Population],
        converged: Lazy[Array | bool] = False,
        recommendation: Lazy[Population] | None = None,
        optimum: Lazy[Population] | None = None,
        radius: Lazy[Array] | None = None,
        details: Lazy[Details] | None = None,
        endings: Lazy[Endings] | None = None,
    ) -> None:
        self._task = task
        self._population = population
        self._converged = converged
        self._recommendation = recommendation
        self._optimum = optimum
        self._radius = radius
        self._details = details
        self._endings = endings

    @property
    def population(self) -> Population:
        return _read(self._population)

    @property
    def converged(self) -> Array:
        return jnp.asarray(_read(self._converged))

    @property
    def recommendation(self) -> Population:
        if self._recommendation is not None:
            return _read(self._recommendation)
        population = self.population
        better_half = take(population, population.score.order()[: (rows(population) + 1) // 2])
        return Population(self._task.domain.middle(better_half.points), take(better_half.score, -1))

    @property
    def optimum(self) -> Population:
        return self.population.best().only(self.converged) if self._optimum is None else _read(self._optimum)

    @property
    def radius(self) -> Array:
        return self.population.spread() if self._radius is None else _read(self._radius)

    @property
    def details(self) -> Details:
        return {} if self._details is None else _read(self._details)

    @property
    def endings(self) -> Endings:
        return Endings.at(self.optimum) if self._endings is None else _read(self._endings)

    def replace(self, **changes: object) -> "Summary":
        """A copy with some parts changed. The others stay as they are, even those that followed from a changed one."""
        kept = {name: functools.partial(getattr, self, name) for name in PARTS}
        return Summary(self._task, **(kept | changes))  # type: ignore[arg-type]


def _read[Part](part: Lazy[Part]) -> Part:
    return part() if callable(part) else part
