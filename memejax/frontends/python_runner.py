"""Runs a search on a plain Python objective: the same ticks, from a loop, with one jitted call for each."""

import copy
import functools
import math
import time
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from memejax.core import driver
from memejax.core.algorithm import Algorithm
from memejax.core.ask_tell import Query, next_query, tell_in_turn
from memejax.core.compiled import compiled_for
from memejax.core.count import UNLIMITED, Count
from memejax.core.driver import State
from memejax.core.mesh import float64
from memejax.core.outcome import Outcome
from memejax.core.problem import Evaluation, Problem
from memejax.frontends.known_points import KnownPoints
from memejax.frontends.packing import Packing, pack
from memejax.frontends.runner import Diverged, Reshaped, Runner, Stretch, Watched
from memejax.frontends.spares import spare_point
from memejax.frontends.trials import Caller, Trials, has_failed, standing, violation
from memejax.spaces.values import can_repeat
from memejax.storage.files import CheckpointError
from memejax.storage.journal import Trial
from memejax.storage.snapshots import named_leaves

# On a state of up to this many numbers a tick is all overhead, so optimising its code would only slow the start.
_SMALL_STATE = 10_000


def _view(watched: Watched, state: State, query: Query) -> tuple[Any, ...]:
    """What the loop reads at each tick. The head is fixed, so that it can be read without unpacking."""
    milestone = state.search.milestone
    head = (state.generation, state.done, state.best.aux, milestone.converged)
    return head, query.live, query.values, Stretch(state.best.value, state.evaluations, milestone)


def _tick(ask: Callable[..., Any], packing: Packing, structure: Any, *arrays: Array) -> tuple[Array, Array]:
    """Tell and ask again. It takes bare arrays, so that a call walks no pytree.

    They are the leaves of a `Watched`, the packed state and query, and the results. A row of those is: heard, the
    call's number, value, constraints, residuals.
    """
    *settings, packed, results = arrays
    watched = structure.unflatten(settings)
    state, query = packing.unpack(packed)
    problem = watched.problem
    outcome = Packing.of(problem.outputs.replace(aux=None)).unpack(results[:, 2:]).replace(aux=results[:, 1])
    heard = query.replace(live=results[:, 0] > 0)
    state = tell_in_turn(watched, problem, state, heard, Evaluation(outcome))
    query, state = ask(watched, problem, state)
    return pack((state, query)), pack(_view(watched, state, query))


def _random_values(problem: Problem, words: Array) -> Array:
    return problem.domain.random_values(words, 1)[0]


class PythonRunner(Runner):
    """Building one evaluates the first point, which shows what the objective returns."""

    trials: Trials

    def __init__(
        self, caller: Caller, trials: Trials, space: Any, x0: Any, rng: np.random.Generator, **settings: Any
    ) -> None:
        self._build, self._caller, self.trials = functools.partial(Problem, None, space, **settings), caller, trials
        with float64():
            self.problem = problem = self._build(x0=x0)
            words = copy.deepcopy(rng).integers(2**32, size=4, dtype=np.uint32)[2:]
            start = np.asarray(
                compiled_for(problem).jit(_random_values)(problem, words) if x0 is None else problem.start
            )
        domain = jax.device_get(problem.domain)
        self._known = KnownPoints(domain) if can_repeat(domain) and not problem.noisy else None
        self._calls, self._origin = 0, time.perf_counter()
        self._start_from(self._trial(start))
        self.seconds = time.perf_counter() - self._origin

    def _trial(self, values: np.ndarray) -> Trial:
        trials, caller, started = self.trials, self._caller, time.perf_counter()
        if trials.upcoming is not None:
            if not np.array_equal(trials.upcoming.values, values):
                raise Diverged
            trial = trials.replayed()
            self._origin = started - trial.clock
            trials.add(trial, is_new=False)
            return trial
        trials.claim()
        started = time.perf_counter()
        number = trials.count + 1
        value, details, error = caller.outcome(caller.fun, *caller.arguments(self.problem.layout, values, number))
        ended = time.perf_counter()
        trial = Trial(values.copy(), value, details, ended - started, ended - self._origin, number, error)
        trials.add(trial)
        return trial

    def _recalled(self, values: np.ndarray) -> Trial | None:
        """The outcome at a point that has been paid for. A journal of format 1 may have paid for it again."""
        upcoming = self.trials.upcoming
        if self._known is None or (upcoming is not None and np.array_equal(upcoming.values, values)):
            return None
        return self._known.recall(values)

    @property
    def repeats(self) -> int:
        return 0 if self._known is None else self._known.repeats

    def _start_from(self, trial: Trial) -> None:
        """Shape the problem after a trial, whose point will be the first of the search."""
        self._first: Trial | None = trial
        self._began_at = self._calls
        # The aux stays on the host, where it can be anything. The device holds the number of its call.
        returns = (self.trials.example or Outcome(0.0)).replace(aux=0.0)
        given = self.problem.has_x0 and self._calls == 0
        with float64():
            self.problem = self._build(x0=self.problem.layout.to_python(trial.values), returns=returns)
        self.problem._set(has_x0=given)
        self._auxes: dict[float, Any] = {}

    def begin(self, algorithm: Algorithm, key: Any, max_evals: int, target: float | None) -> None:
        self._budget = max_evals
        self._key = key
        self._goal = -np.inf if target is None or self.problem.noisy else self.problem.sign * target
        watched = Watched(algorithm, self.problem)
        with float64():
            # The ledger counts repeats too, so where there can be any, the budget is kept here.
            state = driver.init(watched, self.problem, key, max_evals if self._known is None else UNLIMITED, target)
            self._load(watched, state.replace(ledger=state.ledger.replace(evaluations=Count.of(self._calls))))

    def restart(self, algorithm: Algorithm, from_x0: bool) -> None:
        watched = Watched(algorithm, self.problem)
        with float64():
            self._load(watched, driver.restart(watched, self.problem, self._state(), from_x0))

    def _load(self, watched: Watched, state: State) -> None:
        """Pack a new search and ask for its first points, off the clock."""
        self._compiled = compiled_for(watched, self.problem)
        # Jitted, so that the tick reuses the trace that gives the query's shapes.
        ask = self._compiled.jit(next_query)
        shapes = jax.eval_shape(ask, watched, self.problem, state)[0]
        unasked = jax.tree.map(lambda leaf: np.full(leaf.shape, -1).astype(leaf.dtype), shapes)
        self._packing = Packing.of((state, unasked))
        self._settings, structure = jax.tree.flatten(jax.device_put(watched))
        is_small = sum(math.prod(shape) for shape, _ in self._packing.leaves) <= _SMALL_STATE
        options = {"xla_backend_optimization_level": 0} if is_small else {}
        self._tick = self._compiled.jit(_tick, ask, self._packing, structure, **options)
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
        with float64():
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
        """Fill in the results of the open query, stopping early at a limit."""
        lanes = self._lanes
        results = self._now[2]
        points = self._view[4 + lanes : 4 + lanes * (1 + self.problem.domain.size)].reshape(lanes, -1)
        if self._known is not None and self._known.needs_spares and self._try_spare(self._known, deadline):
            return
        for lane in self._view[4 : 4 + lanes].nonzero()[0].tolist():
            recalled = None if self._first else self._recalled(points[lane])
            trial = recalled or self._first or self._trial(points[lane])
            self._first = None
            results[lane, :3] = 1, self._calls, trial.value
            if trial.details is not None:
                self._enter(trial, trial.details, results[lane])
            if recalled is None and self._count(trial, deadline):
                break

    def _count(self, trial: Trial, deadline: float) -> bool:
        """Count a trial that was paid for. True if the search must stop at it."""
        self._calls += 1
        if self._known is not None:
            self._known.add(trial)
            self.exhausted = self._known.is_complete
        reached = -np.inf < self.problem.sign * trial.value <= self._goal and violation(trial) <= 0
        return reached or trial.clock > deadline or self._calls >= self._budget or self.exhausted

    def _try_spare(self, known: KnownPoints, deadline: float) -> bool:
        """Pay for a point that the algorithm did not ask for, and so does not hear of. True if the search must stop."""
        # Seeded by the count, so that a resumed run draws the same.
        rng = np.random.default_rng([*self._key, self._calls])
        domain = self.problem.domain
        values = spare_point(self._compiled, domain, np.zeros(domain.size), known.is_new, rng)
        if values is None:
            self.exhausted = True
            return True
        trial = self._trial(values)
        if trial.details is not None:
            self._enter(trial, trial.details, self._blank_results()[0])
        state, query = self._packing.unpack(np.asarray(self._now[0]))
        best = state.best
        holder = Trial(best.values, float(best.value), Outcome(best.value, best.violation))
        if not has_failed(trial) and standing(trial, self.problem.sign) < standing(holder, self.problem.sign):
            broken = None if best.violation is None else violation(trial)
            best = best.replace(value=trial.value, violation=broken, aux=self._calls, values=values)
            state = state.replace(ledger=state.ledger.replace(best=best))
            self._now = (pack((state, query), np), *self._now[1:])
        return self._count(trial, deadline)

    def _enter(self, trial: Trial, details: Outcome, row: np.ndarray) -> None:
        """Write the rest of an outcome into its row."""
        if math.isfinite(trial.value):
            numbers = pack(details.replace(aux=None), np)
            if len(numbers) != len(row) - 2:
                self._start_from(trial)
                raise Reshaped
            row[2:] = numbers
        if details.aux is not None:
            self._auxes[self._calls] = details.aux

    def advance(self, generations: int, pause_at: int, deadline: float) -> Stretch:
        self._origin = time.perf_counter() - self.seconds
        tail = 4 + self._lanes * (1 + self.problem.domain.size)
        rows: list[np.ndarray] = []
        counts: list[int] = []
        while True:
            generation = self._view[0]
            self._evaluate(deadline)
            self._tell()
            ended = self._view[0] != generation
            converged = self._view[3]
            over = self.done or time.perf_counter() - self._origin > deadline
            if ended or over:
                rows.append(self._view[tail:].copy())
                counts.append(self._calls)
            if over or (ended and (converged or len(rows) >= generations or self._calls + self.repeats >= pause_at)):
                break
        stretch = self._stretch_packing.unpack(np.stack(rows))
        self.seconds = time.perf_counter() - self._origin
        return stretch.replace(evaluations=np.array(counts))

    @property
    def done(self) -> bool:
        return bool(self._view[1]) or self._calls >= self._budget or self.exhausted

    def _state(self) -> State:
        return self._packing.unpack(np.asarray(self._now[0]))[0]

    def snapshot(self) -> tuple[State, Any]:
        if self._now[2][:, 0].any():
            self._tell()
        state = self._state()
        ledger = state.ledger.replace(evaluations=Count.of(self._calls), budget=Count.of(self._budget))
        return state.replace(search=state.search.inner, ledger=ledger), self._auxes.get(self._view[2])

    def export(self) -> dict[str, Any]:
        assert self.trials.journal is not None
        self.trials.journal.sync()
        layout = [[name, *np.shape(leaf)] for name, leaf in named_leaves(self._state()).items()]
        books = {"calls": self._calls, "began_at": self._began_at, "seconds": self.seconds, "layout": str(layout)}
        if self._known is not None:
            books["repeats"] = [self._known.repeats, self._known.surplus]
        return books | {"packed": np.asarray(self._now[0]), "view": self._view}

    def accepts(self, exported: dict[str, Any], same_limits: bool) -> bool:
        """The limits have shaped the open query, so under new ones the whole journal is replayed instead."""
        assert self.trials.journal is not None
        if self.trials.journal.count < exported["calls"]:
            raise CheckpointError(
                f"the journal has lost evaluations: it holds {self.trials.journal.count} of the {exported['calls']} "
                "that were paid for. Delete the snapshots beside it to go on from those"
            )
        # Format 1 paid for repeats, and kept the budget in the ledger.
        counts_alike = ("repeats" in exported) == (self._known is not None)
        return same_limits and counts_alike and exported["began_at"] == self._began_at

    def restore(self, exported: dict[str, Any]) -> None:
        if exported["layout"] != self.export()["layout"]:
            raise Diverged
        self._now = (exported["packed"], exported["view"], self._blank_results())
        best, trial = self._view[2], self._first
        while trial is not None:
            if self._known is not None:
                self._known.add(trial)
            if self.trials.count - 1 == best and trial.details is not None:
                self._auxes = {best: trial.details.aux}
            trial = self.trials.replayed() if self.trials.count < exported["calls"] else None
            if trial is not None:
                self.trials.add(trial, is_new=False)
        self._first, self._calls, self.seconds = None, exported["calls"], exported["seconds"]
        if self._known is not None:
            self._known.repeats, self._known.surplus = exported["repeats"]
            self.exhausted = self._known.is_complete
