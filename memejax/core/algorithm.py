"""The protocol of an algorithm: pure methods over a state of fixed shape, which never call the objective."""

import functools
from typing import Any, ClassVar, Protocol, Self, cast

from jax import Array

from memejax.core import random
from memejax.core.outcome import Score
from memejax.core.plan import Plan, Reply, Request, Tick
from memejax.core.population import Population, admit
from memejax.core.pytree import Struct, learned
from memejax.core.settings import Settings
from memejax.core.summary import Summary
from memejax.core.task import Task


class _HasPopulation(Protocol):
    population: Population

    def replace(self, **changes: object) -> Self: ...


class Algorithm[State](Settings):
    """Base of all algorithms. Settings are fields, and everything that changes is in the state.

    The rest of the library calls five methods: `init`, `plan`, `observe`, `rescore` and `summary`. A simple algorithm
    defines only `init`, `ask` and `tell`, and keeps a `Population` in `state.population`. The other methods then work
    as they are. Points are rows of coordinates, [points, task.domain.size], and scores are always minimised.

    Attributes:
        searches_any_space: Set it to True on the class if points are varied only through the domain's own methods,
            such as `mutate`. Otherwise `init` refuses a space that is more than numbers, such as programs.

    Example:
        >>> import memejax as mj
        >>> class Kept(mj.Struct):
        ...     population: mj.Population
        >>> class RandomSearch(mj.Algorithm):
        ...     def init(self, task, key, start):
        ...         return Kept(mj.Population(task.domain.sample(key, 8), task.unheard(8)))
        ...     def ask(self, task, state, key):
        ...         return mj.Request(task.domain.sample(key, 8))
        ...     def tell(self, task, state, request, reply, key):
        ...         return self.observe(task, state, request.points, reply)
        >>> mj.minimize(mj.problems.sphere, [(-1, 1)] * 2, algorithm=RandomSearch(), max_evals=800).fun < 0.05
        True
    """

    searches_any_space: ClassVar[bool] = False

    def init(self, task: Task, key: Array, start: Array) -> State:
        """The first state. `start` is `x0`, or a random point. The driver evaluates an `x0` itself."""
        raise NotImplementedError

    def ask(self, task: Task, state: State, key: Array) -> Request:
        """The points of a generation, for an algorithm without a `plan` of its own."""
        raise NotImplementedError

    def tell(self, task: Task, state: State, request: Request, reply: Reply, key: Array) -> State:
        """Learn from the reply to what `ask` gave."""
        raise NotImplementedError

    def plan(self, task: Task) -> Plan:
        """One generation, which must ask for at least one point. By default it is one tick of `ask` and `tell`."""
        return (Tick(functools.partial(self.ask, task), functools.partial(self.tell, task)),)

    def observe(self, task: Task, state: State, points: Array, reply: Reply, slots: Array | None = None) -> State:
        """Take in points that it did not ask for just now: `x0`, migrants, late results and refined individuals.

        By default each replaces the row of the population in `slots`, or one of the worst, if it is better.
        """
        own = cast(_HasPopulation, state)
        population = admit(own.population, Population(points, reply.score), slots, task.domain)
        return cast(State, own.replace(population=population))

    def rescore(self, task: Task, state: State, score: Score) -> State:
        """Replace the scores of the summary's population, because what they were measured against has changed."""
        own = cast(_HasPopulation, state)
        return cast(State, own.replace(population=own.population.replace(score=score)))

    def summary(self, task: Task, state: State) -> Summary:
        """What others may read of a state."""
        return Summary(task, cast(_HasPopulation, state).population)


def init_state[State](algorithm: Algorithm[State], task: Task, key: Array, start: Array) -> State:
    """`algorithm.init`, unless the algorithm cannot search the space. Parents start their children with it."""
    if not algorithm.searches_any_space:
        task.domain.require_arithmetic(type(algorithm).__name__)
    return algorithm.init(task, key, start)


def init_at_random[State](algorithm: Algorithm[State], task: Task, key: Array) -> State:
    """The state for a restart."""
    start_key, state_key = random.split(key)
    return init_state(algorithm, task, state_key, task.domain.sample(start_key, 1)[0])


def inject[State](
    algorithm: Algorithm[State], task: Task, state: State, newcomers: Population, slots: Array | None = None
) -> State:
    """Let an algorithm `observe` points of which only the scores are known."""
    return algorithm.observe(task, state, newcomers.points, Reply(newcomers.score, ~newcomers.score.failed), slots)


class WrapperState(Struct):
    """Base of a `Wrapper`'s state."""

    inner: Any = learned("inner")


class Wrapper[State: WrapperState](Algorithm[State]):
    """Base of algorithms around one other. It passes on everything but `init` and `plan`."""

    searches_any_space = True

    @property
    def inner(self) -> Algorithm:
        raise NotImplementedError

    def observe(self, task: Task, state: State, points: Array, reply: Reply, slots: Array | None = None) -> State:
        return state.replace(inner=self.inner.observe(task, state.inner, points, reply, slots))

    def rescore(self, task: Task, state: State, score: Score) -> State:
        return state.replace(inner=self.inner.rescore(task, state.inner, score))

    def summary(self, task: Task, state: State) -> Summary:
        return self.inner.summary(task, state.inner)
