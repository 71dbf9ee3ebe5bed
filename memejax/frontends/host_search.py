"""An algorithm that the host steps through one tick at a time. It holds no books, and never runs out of budget."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from memejax.core.algorithm import Algorithm, Wrapper, WrapperState, init_state
from memejax.core.ask_tell import Query, ask_for_changes, ask_through, next_query, tell_in_turn, tell_out_of_turn
from memejax.core.compiled import compiled_for
from memejax.core.driver import State
from memejax.core.mesh import float64
from memejax.core.plan import Plan, Update, focus_on
from memejax.core.problem import Evaluation, Problem
from memejax.core.task import Task
from memejax.frontends.packing import Packing, pack
from memejax.frontends.runner import Milestone
from memejax.storage.journal import Trial

_LATE_AT_ONCE = 4
# On a state of up to this many numbers a tick is all overhead, so optimising its code would only slow the start.
_SMALL_STATE = 10_000

# For each lane of a query its result, or None.
type Results = Sequence[Trial | None]


class WatchedState(WrapperState):
    milestone: Milestone


class Watched(Wrapper[WatchedState]):
    """Keeps each generation's milestone, since `ask` runs on past the generation's end."""

    algorithm: Algorithm
    problem: Problem

    @property
    def inner(self) -> Algorithm:
        return self.algorithm

    def _watch(self, inner: object) -> WatchedState:
        return WatchedState(inner, Milestone.of(self.algorithm, self.problem, inner))

    def init(self, task: Task, key: Array, start: Array) -> WatchedState:
        return self._watch(init_state(self.algorithm, task, key, start))

    def plan(self, task: Task) -> Plan:
        return (*focus_on("inner", self.algorithm.plan(task)), Update(lambda state, key: self._watch(state.inner)))


class Asked(NamedTuple):
    """A query, as the host reads it.

    Attributes:
        lanes: The live ones, and `values` the flat values of all.
        is_answer: They are copies of a noisy search's recommendation.
        milestone: That of the last generation, as one vector. `converged` is a part of it.
    """

    lanes: list[int]
    values: np.ndarray
    is_answer: bool
    generation: int
    converged: bool
    milestone: np.ndarray


def _view(state: State, query: Query) -> tuple[object, ...]:
    milestone = state.search.milestone
    return query.answer, state.generation, milestone.converged, query.live, query.values, milestone


def _evaluation(problem: Problem, table: Array) -> tuple[Array, Evaluation]:
    """From a row for each lane: whether it was heard, its value, its constraints and its residuals."""
    return table[:, 0] > 0, Evaluation(Packing.of(problem.outputs).unpack(table[:, 1:]))


def _tell(watched: Watched, state: State, query: Query, table: Array) -> State:
    heard, got = _evaluation(watched.problem, table)
    return tell_in_turn(watched, watched.problem, state, query.replace(live=heard), got)


def _observe(watched: Watched, state: State, values: Array, table: Array) -> State:
    problem = watched.problem
    return tell_out_of_turn(
        watched, problem, state, problem.domain.encode(values), values, *_evaluation(problem, table)
    )


class HostSearch:
    """One query is open at a time. Until the first `turn`, it is one that asks for nothing."""

    def __init__(self, watched: Watched, state: State) -> None:
        self.problem = watched.problem
        self.compiled = compiled_for(watched)
        self._columns = 1 + sum(leaf.size for leaf in jax.tree.leaves(self.problem.outputs))
        with float64():
            self._watched = jax.device_put(watched)
            self.milestones = Packing.of(state.search.milestone)
            shapes = self._query_shapes(state)
        self.width = len(shapes.live)
        self.load(state, jax.tree.map(lambda leaf: np.full(leaf.shape, -1).astype(leaf.dtype), shapes))
        self._compile()

    def _query_shapes(self, state: State) -> Query:
        # Through the jitted function, so that its trace is made only once.
        return jax.eval_shape(self.compiled.jit(ask_for_changes), self._watched, self.problem, state)[0]

    def _compile(self) -> None:
        """Off the clock, on a state that is then dropped."""
        before = self.current()
        with float64():
            self._observed(before[0], [])
        self.turn([], [])
        self.load(*before)

    def current(self) -> tuple[State, Query]:
        """The state, and its open query."""
        return self._current

    def load(self, state: State, query: Query) -> None:
        self._current = (state, query)

    def asked(self) -> Asked:
        """The open query."""
        return self._read(pack(_view(*self.current()), np))

    def turn(self, results: Results, late: Sequence[Trial]) -> Asked:
        """Close the open query with its results, let the algorithm observe some others, and open the next."""
        state = self.told(results)
        with float64():
            for start in range(0, len(late), _LATE_AT_ONCE):
                state = self._observed(state, late[start : start + _LATE_AT_ONCE])
        query, state = self._ask(state)
        self.load(state, query)
        return self.asked()

    def ask_again(self) -> Asked:
        """Further points for idle workers, while the open query waits."""
        state, query = self.current()
        extra, state = self._ask(state)
        self.load(state, query)
        return self._read(pack(_view(state, extra), np))

    def told(self, results: Results) -> State:
        """The state after these results of the open query. The search itself stays as it is."""
        with float64():
            return self.compiled.jit(_tell)(self._watched, *self.current(), self._table(results, self.width))

    def _ask(self, state: State) -> tuple[Query, State]:
        with float64():
            return ask_through(self.compiled.jit(ask_for_changes), self._watched, self.problem, state)

    def _observed(self, state: State, late: Sequence[Trial]) -> State:
        values = np.zeros((_LATE_AT_ONCE, self.problem.domain.size))
        for row, trial in zip(values, late, strict=False):
            row[:] = trial.values
        return self.compiled.jit(_observe)(self._watched, state, values, self._table(late, _LATE_AT_ONCE))

    def _table(self, results: Results, lanes: int) -> np.ndarray:
        table = np.zeros((lanes, self._columns))
        heard = {lane: trial for lane, trial in enumerate(results) if trial is not None}
        table[list(heard), 0] = 1
        table[list(heard), 1] = [trial.value for trial in heard.values()]
        for lane, trial in heard.items() if self._columns > 2 else ():
            # A failed outcome need not have the constraints and residuals of the others.
            if trial.details is not None and math.isfinite(trial.value):
                table[lane, 1:] = pack(trial.details.replace(aux=None), np)
        return table

    def _read(self, view: np.ndarray) -> Asked:
        values_at = 3 + self.width
        milestone_at = values_at + self.width * self.problem.domain.size
        return Asked(
            lanes=view[3:values_at].nonzero()[0].tolist(),
            values=view[values_at:milestone_at].reshape(self.width, -1),
            is_answer=bool(view[0]),
            generation=int(view[1]),
            converged=bool(view[2]),
            milestone=view[milestone_at:].copy(),
        )


def _packed_turn(ask: Callable[..., Any], packing: Packing, structure: Any, *arrays: Array) -> tuple[Array, Array]:
    """It takes bare arrays, so that a call walks no pytree: a `Watched`'s leaves, the packed state, and the results."""
    *settings, packed, table = arrays
    watched = structure.unflatten(settings)
    state, query = packing.unpack(packed)
    state = _tell(watched, state, query, table)
    query, state = ask(watched, watched.problem, state)
    return pack((state, query)), pack(_view(state, query))


class PackedSearch(HostSearch):
    """The same for cheap objectives. A turn is one call on one array, since a call pays for each array it is given."""

    def _query_shapes(self, state: State) -> Query:
        return jax.eval_shape(self.compiled.jit(next_query), self._watched, self.problem, state)[0]

    def _compile(self) -> None:
        self._settings, structure = jax.tree.flatten(self._watched)
        is_small = self._packed.size <= _SMALL_STATE
        options = {"xla_backend_optimization_level": 0} if is_small else {}
        self._turn = self.compiled.jit(_packed_turn, self.compiled.jit(next_query), self._packing, structure, **options)
        self._after([])

    def _after(self, results: Results) -> tuple[Array, Array]:
        with float64():
            return self._turn(*self._settings, self._packed, self._table(results, self.width))

    def current(self) -> tuple[State, Query]:
        return self._packing.unpack(np.asarray(self._packed))

    def load(self, state: State, query: Query) -> None:
        with float64():
            self._packing = Packing.of((state, query))
            self._packed = jnp.asarray(pack((state, query), np))

    def turn(self, results: Results, late: Sequence[Trial]) -> Asked:
        if late:
            return super().turn(results, late)
        self._packed, view = self._after(results)
        return self._read(np.asarray(view))

    def told(self, results: Results) -> State:
        # By the compiled turn, which goes on to ask. Asking again from there does no harm.
        return self._packing.unpack(np.asarray(self._after(results)[0]))[0]
