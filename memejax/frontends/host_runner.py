"""The loop around a Python objective. Each result comes from the journal, from a call here, or from a worker."""

import math
import threading
import time
from concurrent import futures
from typing import NamedTuple

import numpy as np

from memejax.core.algorithm import Algorithm
from memejax.core.driver import State
from memejax.core.outcome import Outcome
from memejax.core.problem import Problem
from memejax.core.waiting import search_clock, seconds_waited
from memejax.frontends.exchange import Exchange
from memejax.frontends.runner import Runner, Stretch
from memejax.frontends.spares import key_of
from memejax.frontends.stepper import SECONDS_BEFORE_PREPARING
from memejax.frontends.trials import Caller, Trials
from memejax.frontends.workers import RECOUNT_SECONDS, Pool
from memejax.storage.files import CheckpointError
from memejax.storage.journal import Trial
from memejax.storage.migrations import Stored

# How long calls that are under way are waited for, as a multiple of the longest so far, and at least in seconds: once
# the answer no longer depends on them, and while it still may.
_BRIEF_WAIT = (2, 2.0)
_LONG_WAIT = (10, 10.0)


class _Job(NamedTuple):
    values: np.ndarray
    number: int


class HostRunner(Runner):
    """Building one on a serial exchange evaluates the first point, which shows what the objective returns."""

    trials: Trials

    def __init__(self, exchange: Exchange, caller: Caller, pool: Pool, rng: np.random.Generator) -> None:
        self._exchange = exchange
        self._caller = caller
        self._pool = pool
        self._layout = exchange.problem.layout
        self.trials = exchange.trials
        self.workers = pool.planned_size
        self.seconds = 0.0
        self._longest = 0.0
        self._deadline = math.inf
        self._is_used_up = False
        self._waiting: list[_Job] = []
        self._running: dict[futures.Future, tuple[_Job, float]] = {}
        self._any_returned = threading.Event()
        if exchange.serial:
            self._waiting.append(_Job(exchange.first_point(rng), exchange.asked))
            self._start_clock()
            self._take_result()

    @property
    def problem(self) -> Problem:  # type: ignore[override]
        return self._exchange.problem

    @property
    def exhausted(self) -> bool:  # type: ignore[override]
        return self._is_used_up or self._exchange.is_exhausted

    @property
    def repeats(self) -> int:
        return self._exchange.repeats

    @property
    def done(self) -> bool:
        return not self._exchange.books.left or self.exhausted

    def begin(self, algorithm: Algorithm, key: np.ndarray, max_evals: int, target: float | None) -> None:
        self._budget = max_evals
        # The books are compiled beside the search, so that they add nothing to the wait.
        with futures.ThreadPoolExecutor(1) as beside:
            limited = beside.submit(self._exchange.books.limit, max_evals, target)
            self._exchange.begin(algorithm, key)
        limited.result()

    def restart(self, algorithm: Algorithm, from_x0: bool) -> None:
        self._exchange.restart(algorithm, from_x0)

    def _start_clock(self) -> None:
        self._zero = search_clock() - self.seconds

    @property
    def _origin(self) -> float:
        """When the run's clock was at 0, as if there had been no wait for the compiler since."""
        return self._zero + seconds_waited()

    def _propose(self) -> bool:
        exchange = self._exchange
        # The last few evaluations of a costly, noisy search measure its answer.
        is_closing = not exchange.serial and exchange.asked >= self._budget - min(1 + self._budget // 25, 16)
        values = exchange.propose(to_measure=is_closing and self.problem.noisy)
        if values is not None:
            self._waiting.append(_Job(values, exchange.asked))
        return values is not None

    def _take_result(self) -> None:
        """Enter one result, unless there is none to be had now."""
        if self.trials.upcoming is not None:
            self._replay(self.trials.upcoming)
            return
        try:
            if self._exchange.serial:
                self._call_here()
            elif (future := self._next_call()) is not None:
                self._collect(future)
        finally:
            self.seconds = time.perf_counter() - self._origin

    def _replay(self, trial: Trial) -> None:
        exchange = self._exchange
        if exchange.serial:
            if not (self._waiting or self._propose() or exchange.is_exhausted):
                return
        else:
            while exchange.asked < trial.asked and self._propose():
                pass
        self.trials.replayed()
        # If the search has taken another path, as after an upgrade, the result stands in for the oldest request.
        keys = [key_of(job.values) for job in self._waiting]
        key = key_of(trial.values)
        if key in keys:
            del self._waiting[keys.index(key)]
        elif keys:
            del self._waiting[0]
            exchange.withdraw(keys[0])
        self.seconds = trial.clock
        if not trial.error:
            self._longest = max(self._longest, trial.seconds)
        exchange.enter(trial, is_new=False)

    def _call_here(self) -> None:
        """Without a future, which would cost a cheap objective more than its own time."""
        self.trials.claim()
        if self._exchange.is_plain:
            self._exchange.serve(self._evaluate, self._deadline)
        elif self._waiting or self._propose():
            trial = self._evaluate(*self._waiting[0])
            del self._waiting[0]
            self._exchange.enter(trial)

    def _evaluate(self, values: np.ndarray, number: int) -> Trial:
        caller = self._caller
        started = time.perf_counter()
        outcome = caller.outcome(caller.fun, *caller.arguments(self._layout, values, number))
        return self._trial(values, outcome, started)

    def _trial(self, values: np.ndarray, outcome: tuple[float, Outcome | None, str], started: float) -> Trial:
        value, details, error = outcome
        now = time.perf_counter()
        self.trials.check(value, details)
        if not error and now - started > self._longest:
            self._longest = now - started
        return Trial(values, value, details, now - started, now - self._origin, self._exchange.asked, error)

    def _fill(self) -> bool:
        """Give each free worker a point. False if one stays free, since the budget or the space is used up."""
        self.trials.claim()
        while len(self._running) < self._pool.size:
            if len(self._running) >= self._exchange.books.left or not (self._waiting or self._propose()):
                return False
            arguments = self._caller.arguments(self._layout, *self._waiting[0])
            started = time.perf_counter()
            future = self._pool.submit(self._caller.fun, *arguments)
            self._running[future] = self._waiting.pop(0), started
            future.add_done_callback(lambda _, event=self._any_returned: event.set())  # type: ignore[misc]
        return len(self._running) < self._exchange.books.left

    def _returned(self, until: float) -> futures.Future | None:
        """The oldest call that has ended, waiting for one up to that time. `futures.wait` misses a cancelled one."""
        while True:
            self._any_returned.clear()
            future = next((future for future in self._running if future.done()), None)
            if future is not None or time.perf_counter() >= until:
                return future
            self._any_returned.wait(min(until - time.perf_counter(), RECOUNT_SECONDS))

    def _hopeless_at(self, wait: tuple[int, float]) -> float:
        """When every call that is under way will have taken far longer than any other."""
        multiple, least = wait
        return max(started for _, started in self._running.values()) + max(multiple * self._longest, least)

    def _given_up_at(self) -> float:
        """For calls that may still matter. With a timeout they end by themselves, and the first may take any time."""
        return self._hopeless_at(_LONG_WAIT) if self._pool.timeout is None and self._longest else math.inf

    def _collect(self, future: futures.Future) -> None:
        job, started = self._running.pop(future)
        if future.done():
            self._pool.require_sound(future)
            outcome = self._caller.outcome(future.result)
        else:
            future.cancel()
            outcome = (math.nan, None, "TimeoutError: it was given up, long after all others had returned")
        self._exchange.enter(self._trial(job.values, outcome, started))

    def _next_call(self) -> futures.Future | None:
        """One that has ended, or is given up since the run waits for nothing else. None at the deadline or the end."""
        # What has come back goes into the books before any time is spent on new points.
        future = self._returned(0)
        has_more = True
        while future is None:
            has_more = has_more and self._fill()
            if not self._running:
                self._is_used_up = True
                return None
            deadline = self._origin + self._deadline
            given_up_at = math.inf if has_more else self._given_up_at()
            future = self._returned(min(deadline, given_up_at, time.perf_counter() + RECOUNT_SECONDS))
            if future is None and time.perf_counter() >= deadline:
                return None
            if future is None and time.perf_counter() >= given_up_at:
                return next(iter(self._running))
        return future

    def advance(self, generations: int, pause_at: int, deadline: float) -> Stretch | None:
        """A serial run pauses only between generations. Any other pauses after each result."""
        exchange = self._exchange
        self._deadline = deadline
        self._start_clock()
        generation = exchange.generation
        while not self.done:
            is_replayed = self.trials.upcoming is not None
            self._take_result()
            if is_replayed:
                self._start_clock()
            if exchange.is_reshaped:
                return None
            if self.seconds > SECONDS_BEFORE_PREPARING:
                exchange.search.prepare_all()
            if not exchange.serial or self.seconds > deadline:
                break
            if exchange.generation != generation:
                generation = exchange.generation
                is_review = self.trials.count + self.repeats >= pause_at
                if exchange.has_converged or exchange.rows_waiting >= generations or is_review:
                    break
        return exchange.news(up_to_date=True)

    def finish(self, wait: bool) -> Stretch | None:
        """Calls that it stops waiting for are not recorded, so a resumed run makes them again."""
        trials = self.trials
        exchange = self._exchange
        while trials.upcoming is not None and trials.count < self._budget and trials.upcoming.asked <= exchange.asked:
            self._replay(trials.upcoming)
        self._start_clock()
        errors = []
        # A result that shows constraints opens new books, which have no limits yet.
        was_done = self.done
        while self._running:
            out_of_time = self._origin + self._deadline + (2 * self._longest or self._deadline)
            until = min(out_of_time, self._hopeless_at(_BRIEF_WAIT) if was_done or self.done else self._given_up_at())
            future = self._returned(until if wait else 0)
            if future is None:
                break
            try:
                self._collect(future)
            except (Exception, KeyboardInterrupt) as error:
                errors.append(error)
            self.seconds = time.perf_counter() - self._origin
        self._running = {}
        if errors:
            raise errors[0]
        return exchange.news() if exchange.rows_waiting else None

    def snapshot(self) -> tuple[State, object]:
        return self._exchange.snapshot()

    def export(self) -> Stored | None:
        if not self._exchange.serial or self.trials.journal is None:
            return None
        self.trials.journal.sync()
        return self._exchange.export() | {"seconds": self.seconds}

    def accepts(self, exported: Stored, max_evals: int) -> bool:
        assert self.trials.journal is not None
        if self.trials.journal.count < exported["calls"]:
            raise CheckpointError(
                f"the journal has lost evaluations: it holds {self.trials.journal.count} of the {exported['calls']} "
                "that were paid for. Delete the snapshots beside it to go on from those"
            )
        # Under a smaller budget, the journal is replayed only that far.
        return exported["calls"] <= max_evals and self._exchange.accepts(exported)

    def restore(self, exported: Stored) -> None:
        self._exchange.restore(exported)
        self.seconds = exported["seconds"]
