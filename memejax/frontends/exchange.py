"""Hands out an algorithm's points one by one, and takes results in any order.

No point is handed out twice, unless the objective is noisy. The host keeps the books here, since the algorithm hears
some results late and asks for some points that are already known.
"""

import collections
import functools
import math
from typing import Any

import jax
import numpy as np
from jax import Array

from memejax.core import driver
from memejax.core.algorithm import Algorithm
from memejax.core.ask_tell import Query, ask_for_changes, ask_through, tell_in_turn, tell_out_of_turn
from memejax.core.compiled import compiled_for
from memejax.core.count import Count
from memejax.core.driver import State
from memejax.core.mesh import float64
from memejax.core.outcome import Outcome
from memejax.core.plan import is_asynchronous
from memejax.core.problem import Evaluation, Problem
from memejax.frontends.runner import Milestone, Stretch, Watched
from memejax.frontends.spares import key_of, spare_point
from memejax.frontends.trials import Trials, has_failed, standing, violation
from memejax.spaces.values import scales
from memejax.storage.journal import Trial

_GUESTS_AT_ONCE = 4
# A result counts as that of a point which is out if no variable differs by more than this share of its range.
_ROUNDING = 0.006
# After this many ticks without a new point, a spare one is handed out.
_MOST_BARREN_TICKS = 32


def _observe(watched: Watched, problem: Problem, state: State, values: Array, live: Array, got: Evaluation) -> State:
    return tell_out_of_turn(watched, problem, state, problem.domain.encode(values), values, live, got)


class Exchange:
    """One query at a time is open. While it waits, idle workers get further points from the same state.

    Results that no open query wants are `guests`, which the algorithm hears between two ticks. A `steady` algorithm
    hears all its results in that way, so its queries never wait.

    Attributes:
        pending: How often each point is out.
        asked: How many points have been handed out.
        best: The best trial; under noise, the mean of the fresh samples of the latest recommendation.
        milestone: That of the algorithm's last generation.
    """

    def __init__(self, space: Any, x0: Any, trials: Trials, **settings: Any) -> None:
        self._build = functools.partial(Problem, None, space, x0=x0, **settings)
        self.trials, self.asked = trials, 0
        self._entered: list[Trial] = []
        self.pending: collections.Counter[bytes] = collections.Counter()
        self.best: Trial | None = None
        self._known: dict[bytes, Trial] = {}
        self._answers: collections.Counter[bytes] = collections.Counter()
        self._samples: list[Trial] = []
        self._rows: list[tuple[float, int, Milestone]] = []
        self._shape(Outcome(0.0))

    def _shape(self, example: Outcome) -> None:
        with float64():
            self.problem = self._build(returns=example)
        self.domain, self._outputs = jax.device_get(self.problem.domain), self.problem.outputs

    def begin(self, algorithm: Algorithm, key: Any) -> None:
        """Start a search that knows of all trials so far."""
        self._rng = np.random.default_rng(key)
        with float64():
            self._load(algorithm, driver.init(Watched(algorithm, self.problem), self.problem, key))
        self._guests = list(self._entered)
        # The rows so far may be of another algorithm, or of outcomes without constraints.
        self._rows = [(best, count, self.milestone) for best, count, _ in self._rows]

    def restart(self, algorithm: Algorithm, from_x0: bool) -> None:
        with float64():
            self._load(algorithm, driver.restart(Watched(algorithm, self.problem), self.problem, self._state, from_x0))
        self._guests = []

    def _load(self, algorithm: Algorithm, state: State) -> None:
        self._steady, self._watched = (
            is_asynchronous(algorithm.plan(self.problem.task)),
            jax.device_put(Watched(algorithm, self.problem)),
        )
        self._compiled = compiled_for(self._watched, self.problem)
        self._query: Query | None = None
        self._queue: collections.deque[tuple[np.ndarray, bool]] = collections.deque()
        self.milestone: Milestone = jax.device_get(state.search.milestone)
        # Everything is compiled now, off the clock, on a state that is then dropped.
        query, self._state = self._asked(state)
        self._told(query, [None] * len(query.live))
        self._observed([])
        self._state = state

    def _evaluation(self, results: list[Trial | None]) -> tuple[np.ndarray, Evaluation]:
        def column(name: str, shape: Any) -> Any:
            blank = None if shape is None else np.full(shape.shape, np.nan)
            rows = (getattr(trial.details, name) if trial and not has_failed(trial) else blank for trial in results)
            return None if shape is None else np.array(list(rows))

        outputs = self._outputs
        values = np.array([np.nan if trial is None else trial.value for trial in results])
        outcome = Outcome(values, column("constraints", outputs.constraints), column("residuals", outputs.residuals))
        return np.array([trial is not None for trial in results]), Evaluation(outcome)

    def _asked(self, state: State) -> tuple[Query, State]:
        return ask_through(self._compiled.jit(ask_for_changes), self._watched, self.problem, state)

    def _told(self, query: Query, results: list[Trial | None]) -> State:
        heard, got = self._evaluation(results)
        return self._compiled.jit(tell_in_turn)(
            self._watched, self.problem, self._state, query.replace(live=heard), got
        )

    def _observed(self, guests: list[Trial]) -> State:
        values = np.zeros((_GUESTS_AT_ONCE, self.problem.domain.size))
        for row, trial in zip(values, guests, strict=False):
            row[:] = trial.values
        heard, got = self._evaluation([*guests, *[None] * (_GUESTS_AT_ONCE - len(guests))])
        return self._compiled.jit(_observe)(self._watched, self.problem, self._state, values, heard, got)

    def _is_new(self, values: np.ndarray) -> bool:
        key = key_of(values)
        return self.problem.noisy or (key not in self._known and not self.pending[key])

    def _ask(self) -> tuple[Query, dict[int, np.ndarray]]:
        query, self._state = self._asked(self._state)
        live, values, answer = map(np.asarray, (query.live, query.values, query.answer))
        lanes = {lane: values[lane] for lane in live.nonzero()[0].tolist()}
        self._queue.extend((values, bool(answer)) for values in lanes.values())
        return query, lanes

    def _open(self) -> None:
        for start in range(0, len(self._guests), _GUESTS_AT_ONCE):
            self._state = self._observed(self._guests[start : start + _GUESTS_AT_ONCE])
        self._guests, (query, lanes) = [], self._ask()
        self.milestone = jax.tree.map(np.asarray, self._state.search.milestone)
        self._results: list[Trial | None] = [None] * len(query.live)
        self._wanted: dict[bytes, list[int]] = {}
        if self._steady:
            self._state = self._told(query, self._results)
            return
        self._query = query
        for lane, values in lanes.items():
            self._results[lane] = None if self.problem.noisy else self._known.get(key_of(values))
            if self._results[lane] is None:
                self._wanted.setdefault(key_of(values), []).append(lane)

    def _close_if_due(self) -> None:
        """When all its results are in, or so many others that the rest may never come."""
        if self._query is not None and (
            not self._wanted
            or len(self._guests) > 2 * len(self._results) + min(self.pending.total(), 4 * len(self._results))
        ):
            self._state, self._query = self._told(self._query, self._results), None
            self._queue.clear()

    def _next(self) -> tuple[np.ndarray, bool] | None:
        for _ in range(_MOST_BARREN_TICKS):
            self._close_if_due()
            waiting = self._query is not None and not self._queue
            if not self._queue:
                self._ask() if waiting else self._open()
            while self._queue:
                if self._is_new((entry := self._queue.popleft())[0]):
                    return entry
            if waiting:
                break
        centre = np.asarray(self._state.best.values) if self.best is None else self.best.values
        spare = spare_point(self._compiled, self.problem.domain, centre, self._is_new, self._rng)
        return None if spare is None else (spare, False)

    def propose(self, to_measure: bool = False) -> np.ndarray | None:
        """The flat values of the next point to evaluate, or None if no point is left.

        With `to_measure`, it is the best point again, whose value under noise is then that of fresh samples.
        """
        with float64():
            entry = (self.best.values, True) if to_measure and self.best is not None else self._next()
        if entry is None:
            return None
        key = key_of(entry[0])
        self.asked += 1
        self.pending[key] += 1
        if entry[1]:
            self._answers[key] += 1
        return entry[0]

    def _request_behind(self, values: np.ndarray) -> bytes:
        """The point that is out and that these values are, perhaps after rounding; or else their own key."""
        if key_of(values) in self.pending or not self.pending:
            return key_of(values)
        keys, domain = list(self.pending), self.domain
        out = np.frombuffer(b"".join(keys)).reshape(len(keys), -1)
        rounds = domain.smooth & domain.supports_arithmetic
        misses = np.where(rounds, np.abs(out - values) / (_ROUNDING * scales(domain, out)), 2 * (out != values)).max(
            axis=1
        )
        return keys[misses.argmin()] if misses.min() <= 1 else key_of(values)

    def withdraw(self, key: bytes) -> None:
        if self.pending[key] > 1:
            self.pending[key] -= 1
        else:
            self.pending.pop(key, None)

    def enter(self, trial: Trial, is_new: bool = True) -> bool:
        """Take a result. True if it shows constraints or residuals, so that the search must `begin` again."""
        key, unshaped = self._request_behind(trial.values), self.trials.example is None
        # Only the best point and the table of trials need an aux, which may be large.
        bare = trial if trial.details is None else trial._replace(details=trial.details.replace(aux=None))
        self._entered.append(bare)
        self._known[key] = self._known[key_of(trial.values)] = bare
        self.withdraw(key)
        if not has_failed(trial):
            self._challenge(trial, key)
        if self._query is not None and key in self._wanted:
            lanes = self._wanted.pop(key)
            for lane in lanes[:1] if self.problem.noisy else lanes:
                self._results[lane] = bare
            if self.problem.noisy and lanes[1:]:
                self._wanted[key] = lanes[1:]
        else:
            self._guests.append(bare)
        try:
            self.trials.add(trial, is_new)
        finally:
            self._note()
        example = self.trials.example
        reshapes = unshaped and example is not None and len(jax.tree.leaves(example)) > 1
        if reshapes and example is not None:
            self._shape(example)
        return reshapes

    def _note(self) -> None:
        best = self.problem.sign * math.inf if self.best is None else self.best.value
        self._rows.append((best, self.trials.count, self.milestone))

    def news(self, even_if_none: bool = False) -> Stretch:
        """A row of history for each result since the last call."""
        if even_if_none and not self._rows:
            self._note()
        (best, counts, milestones), self._rows = zip(*self._rows, strict=True), []
        return Stretch(np.array(best), np.array(counts), jax.tree.map(lambda *leaves: np.array(leaves), *milestones))

    @property
    def has_news(self) -> bool:
        return bool(self._rows)

    def _challenge(self, trial: Trial, key: bytes) -> None:
        def rank(trial: Trial) -> tuple[float, ...]:
            return *standing(trial, self.problem.sign), self.problem.domain.complexity(trial.values) or 0

        if self._answers[key]:
            self._answers[key] -= 1
            self._samples = [*(each for each in self._samples if np.array_equal(each.values, trial.values)), trial]
            self.best = trial._replace(value=float(np.mean([each.value for each in self._samples])))
        elif self.best is None or (not self._samples and rank(trial) < rank(self.best)):
            self.best = trial

    @property
    def is_measured(self) -> bool:
        """Whether the best value is more than a lucky sample."""
        return not self.problem.noisy or bool(self._samples)

    def snapshot(self) -> tuple[State, Any]:
        """The state in NumPy, with the host's books, and the best point's aux."""
        state = jax.device_get(self._state)
        best = state.best
        if self.best is not None:
            broken = np.float64(violation(self.best)) if self.problem.task.constrained else None
            best = best.replace(value=np.float64(self.best.value), violation=broken, values=self.best.values)
        ledger = state.ledger.replace(best=best, evaluations=Count.of(self.trials.count))
        aux = None if self.best is None else getattr(self.best.details, "aux", None)
        return state.replace(search=state.search.inner, ledger=ledger), aux
