"""The host's side of `minimize`: it runs the stages of a search in stretches, and decides when to stop."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from memejax.composites.restarts import Restarts
from memejax.core.algorithm import Algorithm
from memejax.core.count import UNLIMITED
from memejax.frontends.defaults import default_algorithm, default_budget
from memejax.frontends.logbook import Logbook
from memejax.frontends.progress import ProgressBar
from memejax.frontends.result import Result
from memejax.frontends.runner import Runner

# How long the search runs between looks at the clock, the progress bar and Ctrl-C.
_STRETCH_SECONDS = 0.1
# With no limit given, the search stops after this share of the default budget without a relative gain of this size.
_STALL_SHARE = {True: 0.2, False: 0.05}
_STALL_GAIN = 1e-8
# The most of a time limit that a prelude may take.
_PRELUDE_SHARE = 0.3


class Search:
    def __init__(
        self,
        runner: Runner,
        algorithm: Algorithm | None,
        max_evals: int | None,
        max_time: float | None,
        target: float | None,
        rng: np.random.Generator,
        on_device: bool,
    ) -> None:
        task = runner.problem.task
        self.runner, self.target, self.logbook = runner, target, Logbook(task.domain)
        self.stops_itself = max_evals is None and max_time is None
        self.max_time = math.inf if max_time is None else max_time
        self.budget = int(min(default_budget(task) if self.stops_itself else max_evals or UNLIMITED, UNLIMITED))
        self.stall = int(self.budget * _STALL_SHARE[on_device]) if self.stops_itself and not task.noisy else UNLIMITED
        if algorithm is None:
            algorithm = default_algorithm(task, default_budget(task) if max_evals is None else self.budget)
        self.chosen, self.rng, self.prelude = algorithm, rng, algorithm.prelude(task, self.budget)
        self.algorithm = self.prelude or self._first_stage(algorithm)
        runner.begin(self.algorithm, rng.integers(2**32, size=2, dtype=np.uint32), self.budget, target)

    def _first_stage(self, algorithm: Algorithm) -> Algorithm:
        task = self.runner.problem.task
        self.restarts = isinstance(algorithm, Restarts) and not task.noisy
        outer = algorithm if self.restarts and isinstance(algorithm, Restarts) else Restarts(algorithm, "same")
        self.stages = outer.stages(task, self.rng)
        return next(self.stages)

    def run(self, bar: ProgressBar, callback: Callable[[Result], Any] | None) -> Result:
        try:
            return self.result(self._until_stopped(bar, callback))
        except BaseException as error:
            partial = self.result(f"stopped by {type(error).__name__}", interrupted=True)
            error.result = partial  # type: ignore[attr-defined]
            error.add_note(f"memejax: the best of {partial.nfev} evaluations is in this exception's `result`")
            raise
        finally:
            bar.close()

    def _until_stopped(self, bar: ProgressBar, callback: Callable[[Result], Any] | None) -> str:
        runner = self.runner
        generations, stage_start, review_at, reviewed = 1, 0, self.stall, (math.nan, math.nan)
        while True:
            before = runner.seconds
            stretch = runner.advance(generations, review_at, self.max_time)
            self.logbook.add(stretch)
            spent = int(stretch.evaluations[-1])
            bar.update(
                runner.seconds,
                max(spent / self.budget, runner.seconds / max(self.max_time, 1e-9)),
                spent,
                stretch.best[-1],
            )
            if callback is not None and _asks_to_stop(callback, self.result("still running")):
                return "the callback stopped the search"
            if runner.done:
                return f"the budget of {self.budget:,} evaluations is spent"
            if runner.seconds >= self.max_time:
                return f"the time limit of {self.max_time:g} s is reached"
            # Reviews fall at set counts, so that the answer does not depend on how the stretches were cut.
            if spent >= review_at:
                result = self.result("")
                standing = (result.violation, result.fun)
                if self.prelude is None and np.allclose(standing, reviewed, rtol=_STALL_GAIN, atol=0):
                    return f"converged: no gain in the last {self.stall:,} evaluations"
                review_at, reviewed = spent + self.stall, standing
            ended = stretch.milestones.converged[-1]
            if self.prelude is not None and (ended or runner.seconds > _PRELUDE_SHARE * self.max_time):
                self.algorithm = self._first_stage(self.chosen.informed(self.prelude, runner.snapshot()[0].search))
                runner.restart(self.algorithm, from_x0=True)
                self.prelude, generations, stage_start = None, 1, spent
                review_at, reviewed = spent + self.stall, (math.nan, math.nan)
            elif ended:
                if self.stops_itself and not self.restarts:
                    return "converged"
                self.algorithm, stage_start = self.stages.send(spent - stage_start), spent
                runner.restart(self.algorithm, from_x0=False)
                generations = max(1, generations // 4)
            elif callback is None:
                pace = (runner.seconds - before) / len(stretch.best)
                room = min(_STRETCH_SECONDS, self.max_time - runner.seconds)
                generations = max(1, min(16 * generations, int(room / max(pace, 1e-9))))

    def result(self, message: str, interrupted: bool = False) -> Result:
        state, aux = self.runner.snapshot()
        sign, best = self.runner.problem.sign, state.best
        fun, violation = float(best.value), 0.0 if best.violation is None else float(best.violation)
        success = False
        if not math.isfinite(fun):
            message = f"no finite value was seen; {message}"
        elif violation > 0:
            message = f"no feasible point was found: the least constraint violation is {violation:.6g}; {message}"
        elif self.target is not None and sign * fun > sign * self.target:
            message = f"the target was not reached; {message}"
        elif not interrupted:
            success, message = True, message if self.target is None else "the target was reached"
        counts = int(state.evaluations), int(state.gradient_evaluations)
        x = best.layout.to_python(np.asarray(best.values))
        seconds = self.runner.seconds
        return Result(
            x, fun, *counts, success, message, violation, aux, seconds, state, self.algorithm, sign, self.logbook
        )


def _asks_to_stop(callback: Callable[[Result], Any], result: Result) -> bool:
    try:
        return bool(callback(result))
    except StopIteration:
        return True
