"""Runs a search whose evaluations are costly or parallel: whenever a worker is free, it gets the next point."""

import contextlib
import math
import time
from concurrent import futures
from typing import Any, NamedTuple

import numpy as np

from memejax.core.algorithm import Algorithm
from memejax.core.driver import State
from memejax.core.problem import Problem
from memejax.frontends.exchange import Exchange, key_of
from memejax.frontends.runner import Reshaped, Runner, Stretch
from memejax.frontends.trials import Caller, Trials, violation
from memejax.frontends.workers import Pool
from memejax.storage.journal import Trial


class _Job(NamedTuple):
    values: np.ndarray
    number: int


def _timeout(end: float) -> float | None:
    return None if end == math.inf else max(end - time.perf_counter(), 0)


class ExchangeRunner(Runner):
    """Its history has a row for each result. A journal is replayed through the same loop, in its own order."""

    trials: Trials

    def __init__(self, exchange: Exchange, caller: Caller, pool: Pool) -> None:
        self._exchange, self._caller, self._pool = exchange, caller, pool
        self.trials, self.workers, self.seconds = exchange.trials, pool.size, 0.0
        self._longest, self._deadline = 0.0, math.inf
        self._waiting: list[_Job] = []
        self._running: dict[futures.Future, tuple[_Job, float]] = {}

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
        return self._exchange.enter(trial, is_new=False)

    def _fill(self) -> None:
        while len(self._running) < self._pool.size and self.trials.count + len(self._running) < self._budget:
            if not self._waiting and not self._propose():
                return
            job, started = self._waiting[0], time.perf_counter()
            arguments = self._caller.arguments(self.problem.layout, *job)
            self._running[self._pool.submit(self._caller.fun, *arguments)] = self._waiting.pop(0), started

    def _collect(self, future: futures.Future, clock: float) -> bool:
        job, started = self._running.pop(future)
        self._pool.require_sound(future)
        value, details, error = self._caller.outcome(future.result)
        self.trials.check(value, details)
        seconds = time.perf_counter() - started
        self._longest = max(self._longest, seconds)
        return self._exchange.enter(Trial(job.values, value, details, seconds, clock, self._exchange.asked, error))

    def advance(self, generations: int, pause_at: int, deadline: float) -> Stretch:
        """One result, however many generations are allowed."""
        self._deadline = deadline
        if self.trials.upcoming is not None:
            reshaped = self._replay()
        else:
            origin = time.perf_counter() - self.seconds
            try:
                # What has come back goes into the books before any time is spent on new points.
                if not any(future.done() for future in self._running):
                    self._fill()
                self.exhausted = not self._running
                ready = futures.wait(self._running, _timeout(origin + deadline), futures.FIRST_COMPLETED).done
                first = next((future for future in self._running if future in ready), None)
                reshaped = first is not None and self._collect(first, time.perf_counter() - origin)
            finally:
                self.seconds = time.perf_counter() - origin
        if reshaped:
            raise Reshaped
        return self._exchange.news(even_if_none=True)

    def finish(self, wait: bool) -> Stretch | None:
        """Past a time limit it waits twice as long as any evaluation has taken, and then gives the rest up."""
        trials, errors = self.trials, []
        while (
            trials.upcoming is not None
            and trials.count < self._budget
            and trials.upcoming.asked <= self._exchange.asked
        ):
            self._replay()
        origin = time.perf_counter() - self.seconds
        timeout = _timeout(origin + self._deadline + (2 * self._longest or self._deadline)) if wait else 0
        with contextlib.suppress(TimeoutError):
            for future in futures.as_completed(list(self._running), timeout):
                try:
                    self._collect(future, time.perf_counter() - origin)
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
