"""Runs a search whose evaluations are costly or parallel: whenever a worker is free, it gets the next point."""

import math
import threading
import time
from concurrent import futures
from typing import Any, NamedTuple

import numpy as np

from memejax.core.algorithm import Algorithm
from memejax.core.driver import State
from memejax.core.problem import Problem
from memejax.frontends.exchange import Exchange
from memejax.frontends.runner import Reshaped, Runner, Stretch
from memejax.frontends.spares import key_of
from memejax.frontends.trials import Caller, Trials, violation
from memejax.frontends.workers import RECOUNT_SECONDS, Pool
from memejax.storage.journal import Trial

# How long calls that are under way are waited for, as a multiple of the longest so far, and at least in seconds: once
# the answer no longer depends on them, and while it still may.
_BRIEF_WAIT = (2, 2.0)
_LONG_WAIT = (10, 10.0)


class _Job(NamedTuple):
    values: np.ndarray
    number: int


class ExchangeRunner(Runner):
    """Its history has a row for each result. A journal is replayed through the same loop, in its own order."""

    trials: Trials

    def __init__(self, exchange: Exchange, caller: Caller, pool: Pool) -> None:
        self._exchange, self._caller, self._pool = exchange, caller, pool
        self.trials, self.workers, self.seconds = exchange.trials, pool.planned_size, 0.0
        self._longest, self._deadline = 0.0, math.inf
        self._waiting: list[_Job] = []
        self._running: dict[futures.Future, tuple[_Job, float]] = {}
        self._any_returned = threading.Event()

    @property
    def problem(self) -> Problem:  # type: ignore[override]
        return self._exchange.problem

    def begin(self, algorithm: Algorithm, key: Any, max_evals: int, target: float | None) -> None:
        self._budget, self._target = max_evals, target
        self._exchange.begin(algorithm, key)

    def restart(self, algorithm: Algorithm, from_x0: bool) -> None:
        self._exchange.restart(algorithm, from_x0)

    def _propose(self) -> bool:
        # The last few evaluations of a noisy search measure its answer.
        closing = self._exchange.asked >= self._budget - min(1 + self._budget // 25, 16)
        values = self._exchange.propose(to_measure=closing and self.problem.noisy)
        if values is not None:
            self._waiting.append(_Job(values, self._exchange.asked))
        return values is not None

    def _replay(self) -> bool:
        trial = self.trials.replayed()
        while self._exchange.asked < trial.asked and self._propose():
            pass
        # If the search has taken another path, as after an upgrade, the result stands in for the oldest request.
        keys = [key_of(job.values) for job in self._waiting]
        if self._waiting:
            job = self._waiting.pop(keys.index(key_of(trial.values)) if key_of(trial.values) in keys else 0)
            if key_of(job.values) != key_of(trial.values):
                self._exchange.withdraw(key_of(job.values))
        self.seconds = trial.clock
        if not trial.error:
            self._longest = max(self._longest, trial.seconds)
        return self._exchange.enter(trial, is_new=False)

    def _fill(self) -> bool:
        """Give each free worker a point. False if one stays free, since the budget or the space is used up."""
        self.trials.claim()
        while len(self._running) < self._pool.size:
            if self.trials.count + len(self._running) >= self._budget or not (self._waiting or self._propose()):
                return False
            arguments = self._caller.arguments(self.problem.layout, *self._waiting[0])
            started = time.perf_counter()
            future = self._pool.submit(self._caller.fun, *arguments)
            self._running[future] = self._waiting.pop(0), started
            future.add_done_callback(lambda _, event=self._any_returned: event.set())  # type: ignore[misc]
        return self.trials.count + len(self._running) < self._budget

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

    def _collect(self, future: futures.Future, origin: float) -> bool:
        job, started = self._running.pop(future)
        if future.done():
            self._pool.require_sound(future)
            value, details, error = self._caller.outcome(future.result)
        else:
            future.cancel()
            value, details, error = math.nan, None, "TimeoutError: it was given up, long after all others had returned"
        self.trials.check(value, details)
        now = time.perf_counter()
        if not error:
            self._longest = max(self._longest, now - started)
        trial = Trial(job.values, value, details, now - started, now - origin, self._exchange.asked, error)
        return self._exchange.enter(trial)

    def _next_call(self, deadline: float) -> futures.Future | None:
        """One that has ended, or is given up since the run waits for nothing else. None at the deadline or the end."""
        # What has come back goes into the books before any time is spent on new points.
        future = self._returned(0)
        has_more = True
        while future is None:
            has_more = has_more and self._fill()
            if not self._running:
                self.exhausted = True
                return None
            given_up_at = math.inf if has_more else self._given_up_at()
            future = self._returned(min(deadline, given_up_at, time.perf_counter() + RECOUNT_SECONDS))
            if future is None and time.perf_counter() >= deadline:
                return None
            if future is None and time.perf_counter() >= given_up_at:
                return next(iter(self._running))
        return future

    def advance(self, generations: int, pause_at: int, deadline: float) -> Stretch:
        """One result, however many generations are allowed."""
        self._deadline = deadline
        if self.trials.upcoming is not None:
            reshaped = self._replay()
        else:
            origin = time.perf_counter() - self.seconds
            try:
                future = self._next_call(origin + deadline)
                reshaped = future is not None and self._collect(future, origin)
            finally:
                self.seconds = time.perf_counter() - origin
        if reshaped:
            raise Reshaped
        return self._exchange.news(even_if_none=True)

    def finish(self, wait: bool) -> Stretch | None:
        """Calls that it stops waiting for are not recorded, so a resumed run makes them again."""
        trials = self.trials
        while (
            trials.upcoming is not None
            and trials.count < self._budget
            and trials.upcoming.asked <= self._exchange.asked
        ):
            self._replay()
        origin = time.perf_counter() - self.seconds
        errors = []
        while self._running:
            out_of_time = origin + self._deadline + (2 * self._longest or self._deadline)
            until = min(out_of_time, self._hopeless_at(_BRIEF_WAIT) if self.done else self._given_up_at())
            future = self._returned(until if wait else 0)
            if future is None:
                break
            try:
                self._collect(future, origin)
            except (Exception, KeyboardInterrupt) as error:
                errors.append(error)
            self.seconds = time.perf_counter() - origin
        self._running = {}
        if errors:
            raise errors[0]
        return self._exchange.news() if self._exchange.has_news else None

    @property
    def done(self) -> bool:
        best, sign = self._exchange.best, self.problem.sign
        reached = self._target is not None and best is not None and sign * best.value <= sign * self._target
        reached = reached and best is not None and violation(best) <= 0 and self._exchange.is_measured
        return reached or self.exhausted or self.trials.count >= self._budget

    def snapshot(self) -> tuple[State, Any]:
        return self._exchange.snapshot()
