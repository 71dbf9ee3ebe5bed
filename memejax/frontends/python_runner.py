"""Runs a search on a plain Python objective: the same ticks, from a loop, with one jitted call for each."""

import functools
import math
import time
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from memejax.core import driver, random
from memejax.core.algorithm import Algorithm, Task, Wrapper
from memejax.core.ask_tell import Query, ask, tell_in_turn
from memejax.core.count import Count
from memejax.core.driver import State
from memejax.core.objective import standardise
from memejax.core.outcome import Outcome
from memejax.core.plan import Plan, Update, focus_on
from memejax.core.problem import Evaluation, Problem
from memejax.core.pytree import Struct
from memejax.frontends.packing import Packing, pack
from memejax.frontends.runner import Milestone, Stretch

# On a state of up to this many numbers a tick is all overhead, so optimising its code would only slow the start.
_SMALL_STATE = 5000


class _WatchedState(Struct):
    inner: Any
    milestone: Milestone


class _Watched(Wrapper):
    """Keeps each generation's milestone, since `ask` runs on past the generation's end."""

    algorithm: Algorithm
    problem: Problem

    @property
    def inner(self) -> Algorithm:
        return self.algorithm

    def _watch(self, inner: Any) -> _WatchedState:
        return _WatchedState(inner, Milestone.of(self.algorithm, self.problem, inner))

    def init(self, task: Task, key: Array, start: Array) -> _WatchedState:
        return self._watch(self.algorithm.init(task, key, start))

    def plan(self, task: Task) -> Plan:
        return (*focus_on("inner", self.algorithm.plan(task)), Update(lambda state, key: self._watch(state.inner)))


def _view(watched: _Watched, state: State, query: Query) -> tuple[Any, ...]:
    """What the loop reads at each tick. The head is fixed, so that it can be read without unpacking."""
    milestone = state.search.milestone
    head = (state.generation, state.done, state.best.aux, milestone.converged)
    return head, query.live, query.values, Stretch(state.best.value, state.evaluations, milestone)


def _tick(packing: Packing, watched: _Watched, packed: Array, results: Array) -> tuple[Array, Array]:
    """Tell and ask again. A row of `results` is: heard, the call's number, value, constraints, residuals."""
    state, query = packing.unpack(packed)
    problem = watched.problem
    outcome = Packing.of(problem.outputs.replace(aux=None)).unpack(results[:, 2:]).replace(aux=results[:, 1])
    heard = query.replace(live=results[:, 0] > 0)
    state = tell_in_turn(watched, problem, state, heard, Evaluation(outcome))
    query, state = ask(watched, problem, state)
    return pack((state, query)), pack(_view(watched, state, query))


@functools.lru_cache(maxsize=64)
def _jitted_tick(packing: Packing, structure: Any) -> Callable[..., tuple[Array, Array]]:
    """`_tick` on bare arrays, so that a call walks no pytree."""
    small = sum(math.prod(shape) for shape, _ in packing.leaves) <= _SMALL_STATE
    return jax.jit(
        lambda *arrays: _tick(packing, structure.unflatten(arrays[:-2]), *arrays[-2:]),
        compiler_options={"xla_backend_optimization_level": 0} if small and jax.default_backend() == "cpu" else None,
    )


@jax.jit
def _random_values(problem: Problem, words: Array) -> Array:
    return problem.domain.decode(problem.domain.sample(random.from_words(words), 1))[0]


def _float64() -> Any:
    """Entered around each of our own calls, so that an objective which uses JAX keeps its caller's setting."""
    return jax.enable_x64(True)


class FirstOutcome(Exception):
    """A point and its outcome, which has constraints or residuals that the failed calls before it did not show."""


class PythonRunner:
    """Building one evaluates the first point, which shows what the objective returns."""

    def __init__(
        self, fun: Callable[..., Any], space: Any, args: tuple, x0: Any, rng: np.random.Generator, **settings: Any
    ) -> None:
        self._build = functools.partial(Problem, None, space, **settings)
        with _float64():
            self.problem = problem = self._build(x0=x0)
            words = rng.integers(2**32, size=2, dtype=np.uint32)
            start = np.asarray(_random_values(problem, words) if x0 is None else problem.start)
        extra = (rng, *args) if problem.noisy else args
        self._call = lambda values: fun(problem.layout.to_python(values), *extra)
        self._calls = 0
        started = time.perf_counter()
        first = standardise(self._call(start), np)
        self.seconds = time.perf_counter() - started
        self.start_from(start, first)

    def start_from(self, values: np.ndarray, outcome: Outcome) -> None:
        """Shape the problem after an outcome, whose point will be the first of the search."""
        self._first: Outcome | None = outcome
        # The aux stays on the host, where it can be anything. The device holds the number of its call.
        returns = outcome.replace(aux=0.0)
        given = self.problem.has_x0 and self._calls == 0
        with _float64():
            self.problem = self._build(x0=self.problem.layout.to_python(values), returns=returns)
        self.problem._set(has_x0=given)
        self._shapes = jax.tree.map(np.shape, vars(returns.replace(aux=None)))
        self._all_failed = True
        self._auxes: dict[float, Any] = {}

    def begin(self, algorithm: Algorithm, key: Any, max_evals: int | None, target: float | None) -> None:
        self._goal = -np.inf if target is None or self.problem.noisy else self.problem.sign * target
        watched = _Watched(algorithm, self.problem)
        with _float64():
            state = driver.init(watched, self.problem, key, max_evals, target)
            self._load(watched, state.replace(ledger=state.ledger.replace(evaluations=Count.of(self._calls))))

    def restart(self, algorithm: Algorithm, from_x0: bool) -> None:
        watched = _Watched(algorithm, self.problem)
        with _float64():
            self._load(watched, driver.restart(watched, self.problem, self._state(), from_x0))

    def _load(self, watched: _Watched, state: State) -> None:
        """Pack a new search and ask for its first points, off the clock."""
        shapes = ask.eval_shape(watched, self.problem, state)[0]
        unasked = jax.tree.map(lambda leaf: np.full(leaf.shape, -1).astype(leaf.dtype), shapes)
        self._packing = Packing.of((state, unasked))
        self._settings, structure = jax.tree.flatten(jax.device_put(watched))
        self._tick = _jitted_tick(self._packing, structure)
        self._stretch_packing = Packing.of(_view(watched, state, unasked)[-1])
        self._lanes = len(unasked.live)
        self._columns = 2 + sum(leaf.size for leaf in jax.tree.leaves(self.problem.outputs.replace(aux=None)))
        self._now: tuple[Array, Any, np.ndarray] = (
            jnp.asarray(pack((state, unasked), np)),
            None,
            self._blank_results(),
        )
        self._tell()

    def _blank_results(self) -> np.ndarray:
        return np.zeros((self._lanes, self._columns))

    def _tell(self) -> None:
        packed, _, results = self._now
        with _float64():
            packed, view = self._tick(*self._settings, packed, results)
        # One assignment, so that Ctrl-C can neither lose results nor tell them twice.
        self._now = (packed, np.asarray(view), self._blank_results())
        if self._auxes:
            best = self._view[2]
            self._auxes = {best: self._auxes.get(best)}

    @property
    def _view(self) -> Any:
        return self._now[1]

    def _evaluate(self, deadline: float) -> None:
        """Fill in the results of the open query, stopping early at the target or the deadline."""
        lanes, results, sign = self._lanes, self._now[2], self.problem.sign
        points = self._view[4 + lanes : 4 + lanes * (1 + self.problem.domain.size)].reshape(lanes, -1)
        for lane in self._view[4 : 4 + lanes].nonzero()[0].tolist():
            returned, self._first = self._call(points[lane]) if self._first is None else self._first, None
            if isinstance(returned, float) and self._columns == 3:
                results[lane], value = (1, self._calls, returned), returned
                self._all_failed = self._all_failed and not math.isfinite(returned)
            else:
                value = self._enter(points[lane], returned, results[lane])
            self._calls += 1
            if -np.inf < sign * value <= self._goal or time.perf_counter() > deadline:
                break

    def _enter(self, values: np.ndarray, returned: Any, row: np.ndarray) -> float:
        """Write an outcome into its row. Gives its value, or NaN if it is infeasible."""
        outcome = standardise(returned, np)
        numbers = outcome.replace(aux=None)
        if not np.isfinite(outcome.value):
            row[2:] = np.nan
        elif (shapes := jax.tree.map(np.shape, vars(numbers))) == self._shapes:
            row[2:], self._all_failed = pack(numbers, np), False
        elif self._all_failed:
            raise FirstOutcome(values, outcome)
        else:
            raise ValueError(f"the objective's first outcome had the shapes {self._shapes}, but a later one {shapes}")
        if outcome.aux is not None:
            self._auxes[self._calls] = outcome.aux
        row[:2] = 1, self._calls
        return outcome.value if outcome.constraints is None or (outcome.constraints <= 0).all() else np.nan

    def advance(self, generations: int, pause_at: int, deadline: float) -> Stretch:
        started = time.perf_counter()
        deadline += started - self.seconds
        tail = 4 + self._lanes * (1 + self.problem.domain.size)
        rows: list[np.ndarray] = []
        while True:
            generation = self._view[0]
            self._evaluate(deadline)
            self._tell()
            ended, (done, _, converged) = self._view[0] != generation, self._view[1:4]
            over = done or time.perf_counter() > deadline
            if ended or over:
                rows.append(self._view[tail:].copy())
            if over or (ended and (converged or len(rows) >= generations or self._calls >= pause_at)):
                break
        stretch = self._stretch_packing.unpack(np.stack(rows))
        self.seconds += time.perf_counter() - started
        return stretch.replace(evaluations=np.asarray(stretch.evaluations))

    @property
    def done(self) -> bool:
        return bool(self._view[1])

    def _state(self) -> State:
        return self._packing.unpack(np.asarray(self._now[0]))[0]

    def snapshot(self) -> tuple[State, Any]:
        if self._now[2][:, 0].any():
            self._tell()
        state = self._state()
        return state.replace(search=state.search.inner), self._auxes.get(self._view[2])
