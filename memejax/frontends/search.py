"""The host's side of `minimize`: it runs the stages of a search in stretches, and decides when to stop."""

import contextlib
import copy
import dataclasses
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np

from memejax.composites.restarts import Restarts
from memejax.core.algorithm import Algorithm
from memejax.core.count import UNLIMITED
from memejax.frontends.agreement import Agreement
from memejax.frontends.dtypes import state_in
from memejax.frontends.grouping import discovery_for, with_groups
from memejax.frontends.logbook import Logbook
from memejax.frontends.progress import ProgressBar
from memejax.frontends.result import Result
from memejax.frontends.runner import Runner, is_costly
from memejax.presets.recipes import least_evaluations
from memejax.presets.situation import default_budget
from memejax.storage.checkpoint import RunFolder

# How long the search runs between looks at the clock, the progress bar and Ctrl-C.
_STRETCH_SECONDS = 0.1
# With no limit given, the search stops after this share of the default budget without a relative gain of this size.
_STALL_SHARE = {"device": 0.2, "python": 0.05, "costly": 0.005}
_STALL_GAIN = 1e-8
# A relative gain below this may be rounding alone.
_ROUNDING = 64 * np.finfo(float).eps
# The searches' agreement is looked at after this many evaluations, or after this share of those so far.
_EVALUATIONS_BETWEEN_POLLS = 40
_SHARE_BETWEEN_POLLS = 0.05
# The most of a time limit that the search for groups may take.
_GROUPING_SHARE = 0.3
# A run that reaches its time limit with fewer has an objective too slow to probe afterwards.
_FEW_EVALUATIONS = 1000


class Limits(NamedTuple):
    max_evals: float | None
    max_time: float | None
    target: float | None
    tol: float | None

    @property
    def may_stop_early(self) -> bool:
        """Without a `tol`, a limit is there to be used, and a target says that there is more to find."""
        return self.tol is not None or (self.max_evals is None and self.max_time is None and self.target is None)


@dataclasses.dataclass
class Progress:
    """Where the host stands. Checkpoints hold these fields by name, so a change to them needs a migration.

    Attributes:
        review_at: The count at which the best score is next held against `reviewed`.
        poll_at: The count at which the searches' agreement is next looked at.
        stage_start: The count at which this stage began. `stage_lengths` are those of the stages before it.
        is_grouping: The stage that finds the groups of variables is under way. It leaves each one's group in `labels`.
        verdict: Why the search has ended, if it has.
        stage_has_ended: The stage converged just as a limit was reached, so the next has yet to begin.
    """

    review_at: int
    reviewed: tuple[float, float] = (math.nan, math.nan)
    stage_start: int = 0
    stage_lengths: list[int] = dataclasses.field(default_factory=list)
    is_grouping: bool = False
    labels: np.ndarray | None = None
    verdict: str = ""
    stage_has_ended: bool = False
    poll_at: int = 0


class Search:
    """One run of an algorithm, with its restarts.

    Args:
        planned: The budget that the algorithm was chosen for.
        state_dtype: The caller's precision, if the state in a result must be converted to it.
    """

    def __init__(
        self,
        runner: Runner,
        algorithm: Algorithm,
        limits: Limits,
        planned: int,
        rng: np.random.Generator,
        folder: RunFolder | None,
        state_dtype: np.dtype | None,
    ) -> None:
        self._state_dtype = state_dtype
        task = runner.problem.task
        self.runner = runner
        self.limits = limits
        self.logbook = Logbook(task.domain)
        self.folder = folder
        self.stops_itself = limits.max_evals is None and limits.max_time is None
        self.max_time = math.inf if limits.max_time is None else limits.max_time
        self.budget = int(min(default_budget(task) if self.stops_itself else limits.max_evals or UNLIMITED, UNLIMITED))
        self._grouping_budget = planned if limits.max_evals or self.stops_itself else UNLIMITED
        share = _STALL_SHARE[
            "device" if runner.trials is None else "costly" if is_costly(algorithm, task) else "python"
        ]
        self.stall = int(self.budget * share) if self.stops_itself and not task.noisy else UNLIMITED
        self.chosen = algorithm
        self.agreement = Agreement()
        self._domain = jax.device_get(task.domain)
        self.rng = copy.deepcopy(rng)
        # Whether the runner and the logbook agree, so that a snapshot would be sound.
        self._in_step = True
        self._start(self.rng.integers(2**32, size=2, dtype=np.uint32))

    def _first_stage(self, labels: np.ndarray | None) -> Algorithm:
        """The chosen algorithm, with any groups that were found, at the first size of its restarts."""
        task = self.runner.problem.task
        algorithm = self.chosen if labels is None else with_groups(self.chosen, task, self._grouping_budget, labels)
        self.restarts = isinstance(algorithm, Restarts) and not task.noisy
        outer = algorithm if self.restarts and isinstance(algorithm, Restarts) else Restarts(algorithm, "same")
        self.stages = outer.stages(task, self.rng)
        return next(self.stages)

    def _start(self, key: np.ndarray) -> None:
        """From the newest snapshot that the runner can use, or from the beginning."""
        runner = self.runner
        snapshots = () if self.folder is None else self.folder.snapshots()
        saved = next((each for each in snapshots if runner.accepts(each["runner"], self.budget)), None)
        # A run that is resumed with another budget goes on as it began.
        if saved is not None:
            self.progress = Progress(**saved["progress"])
            self.agreement = Agreement(**saved["agreement"])
            self.logbook = self.logbook.restored(saved["logbook"])
            has_groups = self.progress.is_grouping or self.progress.labels is not None
            if has_groups and self._discovery() is None:
                self._grouping_budget = UNLIMITED
            if saved["limits"] != [*self.limits]:
                self.progress.verdict = ""
                self.progress.review_at = self.logbook.evaluations + self.stall
        else:
            self.progress = Progress(review_at=self.stall, is_grouping=self._discovery() is not None)
        discovery = self._discovery() if self.progress.is_grouping else None
        self.algorithm = discovery or self._first_stage(self.progress.labels)
        for length in self.progress.stage_lengths:
            self.algorithm = self.stages.send(length)
        runner.begin(self.algorithm, key, self.budget, self.limits.target)
        if saved is not None and self.folder is not None:
            runner.restore(saved["runner"])
            self.folder.resumed_at(runner.seconds)
            self.progress.verdict = self.progress.verdict or self._limit_reached()
            if self.progress.stage_has_ended and not self.progress.verdict:
                self.progress.stage_has_ended = False
                self.progress.verdict = self._next_stage(self.logbook.evaluations, ended=True)

    def _discovery(self) -> Algorithm | None:
        return discovery_for(self.chosen, self.runner.problem.task, self._grouping_budget)

    def _keep(self, now: bool = False) -> None:
        def contents() -> dict[str, Any] | None:
            exported = self.runner.export()
            own = {"progress": vars(self.progress), "agreement": vars(self.agreement), "limits": [*self.limits]}
            return None if exported is None else own | {"runner": exported, "logbook": self.logbook.export()}

        if self.folder is not None:
            self.folder.keep(self.runner.seconds, contents, now)

    def run(self, bar: ProgressBar, callback: Callable[[Result], Any] | None) -> Result | None:
        """None if the outcomes have turned out to have another shape, for which a new search must be made."""
        try:
            began_ended = bool(self.progress.verdict)
            message = self._until_stopped(bar, callback)
            if message is None:
                return None
            self.logbook.add(self.runner.finish(wait=True))
            if not began_ended:
                self._keep(now=True)
            return self._answer(message)
        except BaseException as error:
            # Other workers' evaluations are paid for. A second failure must not hide the first.
            with contextlib.suppress(Exception, KeyboardInterrupt):
                self.logbook.add(self.runner.finish(wait=isinstance(error, Exception)))
                if self._in_step and self.runner.trials is None and self.logbook.evaluations:
                    self._keep(now=True)
            partial = self.result(f"stopped by {type(error).__name__}", interrupted=True)
            error.result = partial  # type: ignore[attr-defined]
            error.add_note(f"memejax: the best of {partial.nfev} evaluations is in this exception's `result`")
            raise

    def _until_stopped(self, bar: ProgressBar, callback: Callable[[Result], Any] | None) -> str | None:
        runner = self.runner
        generations = 1
        while not self.progress.verdict:
            before = runner.seconds
            pause_at = min(self.progress.review_at, max(self._poll_at, self.logbook.evaluations + 1))
            stretch = runner.advance(generations, pause_at, self.max_time)
            if stretch is None:
                return None
            self._in_step = False
            self.logbook.add(stretch)
            self.agreement.add(self._domain, stretch.milestones, len(self.progress.stage_lengths), self.limits.tol)
            spent = self.logbook.evaluations
            ended = bool(stretch.milestones.converged[-1])
            share = max(spent / self.budget, runner.seconds / max(self.max_time, 1e-9))
            bar.update(runner.seconds, share, spent, stretch.best[-1])
            shown = None if callback is None else self.result("still running")
            limit = self._limit_reached()
            asked = spent + runner.repeats
            verdict = (
                limit or self._poll(asked, stretch.best[-1]) or self._review(asked) or self._next_stage(spent, ended)
            )
            self.progress.verdict = verdict
            self.progress.stage_has_ended = ended and bool(limit)
            self._in_step = True
            if callback is not None and shown is not None and _asks_to_stop(callback, shown):
                return "the callback stopped the search"
            if not self.progress.verdict:
                self._keep()
            if spent == self.progress.stage_start:
                generations = max(1, generations // 4) if self.progress.stage_lengths else 1
            elif callback is None:
                pace = (runner.seconds - before) / len(stretch.best)
                room = min(_STRETCH_SECONDS, self.max_time - runner.seconds)
                generations = max(1, min(16 * generations, int(room / max(pace, 1e-9))))
        return self.progress.verdict

    def _limit_reached(self) -> str:
        if self.runner.exhausted:
            return "every point of the space has been evaluated"
        if self.runner.done:
            return f"the budget of {self.budget:,} evaluations is spent"
        return f"the time limit of {self.max_time:g} s is reached" if self.runner.seconds >= self.max_time else ""

    @property
    def _poll_at(self) -> int:
        could_agree = self.limits.tol is not None or (self.limits.may_stop_early and self.agreement.is_unanimous)
        return self.progress.poll_at if could_agree else UNLIMITED

    def _poll(self, spent: int, best: float) -> str:
        """At set counts, as reviews are."""
        if spent < self._poll_at:
            return ""
        self.progress.poll_at = spent + max(_EVALUATIONS_BETWEEN_POLLS, int(_SHARE_BETWEEN_POLLS * spent))
        problem = self.runner.problem
        has_explored = spent >= least_evaluations(problem.task)
        return self.agreement.verdict(problem.sign * float(best), has_explored, self.limits.tol)

    def _review(self, spent: int) -> str:
        """Reviews fall at set counts, so that the answer does not depend on how the stretches were cut."""
        if spent < self.progress.review_at:
            return ""
        result = self.result("")
        standing = (result.violation, result.fun)
        if not self.progress.is_grouping and self._has_stalled(result):
            return f"converged: no gain in the last {self.stall:,} evaluations"
        self.progress.review_at = spent + self.stall
        self.progress.reviewed = standing
        return ""

    def _has_stalled(self, result: Result) -> bool:
        violation, value = self.progress.reviewed
        best = result.history.best
        values = best[np.isfinite(best)]
        size = abs(result.fun) if values.size else 0.0
        # Beside a large constant part, a gain is held against all that has been gained.
        whole_gain = float(np.ptp(values.astype(float))) if values.size else 0.0
        least_gain = max(_STALL_GAIN * min(size, whole_gain), _ROUNDING * size)
        same_value = math.isclose(result.fun, value, rel_tol=0, abs_tol=least_gain)
        return same_value and math.isclose(result.violation, violation, rel_tol=_STALL_GAIN)

    def _next_stage(self, spent: int, ended: bool) -> str:
        runner = self.runner
        progress = self.progress
        if progress.is_grouping and (ended or runner.seconds > _GROUPING_SHARE * self.max_time):
            labels = np.asarray(runner.snapshot()[0].search.labels)
            self.algorithm = self._first_stage(labels)
            runner.restart(self.algorithm, from_x0=True)
            self.progress = Progress(review_at=spent + runner.repeats + self.stall, stage_start=spent, labels=labels)
        elif ended:
            if self.stops_itself and not self.restarts and self.limits.tol is None:
                return "converged"
            progress.stage_lengths.append(spent - progress.stage_start)
            self.algorithm = self.stages.send(progress.stage_lengths[-1])
            progress.stage_start = spent
            runner.restart(self.algorithm, from_x0=False)
        return ""

    def result(self, message: str, interrupted: bool = False) -> Result:
        runner = self.runner
        state, aux = runner.snapshot()
        target = None if self.limits.target is None else runner.problem.rounded(self.limits.target)
        sign = runner.problem.sign
        trials = runner.trials
        seconds = runner.seconds
        made = Result.of(state, aux, sign, self.algorithm, self.logbook, trials, message, seconds, target, interrupted)
        if self._state_dtype is None:
            return made
        return dataclasses.replace(made, state=state_in(self._state_dtype, state))

    def _answer(self, message: str) -> Result:
        """The last result, which does not claim more than the precision of its values allows."""
        result = self.result(message)
        if not math.isfinite(result.fun) or result.violation > 0 or self.runner.problem.noisy:
            return result
        # A JAX objective is evaluated for this, which a run of few evaluations has no time left for.
        if self.runner.trials is None and result.seconds >= self.max_time and result.nfev < _FEW_EVALUATIONS:
            return result
        coarseness = self.runner.coarseness(np.asarray(result.state.best.values, float), result.fun)
        if coarseness is None:
            return result
        reason = self.result("no more was gained" if message.startswith("converged") else message).message
        success = result.success and not coarseness.is_avoidable
        return dataclasses.replace(result, success=success, message=f"{reason}; but {coarseness}")


def _asks_to_stop(callback: Callable[[Result], Any], result: Result) -> bool:
    try:
        return bool(callback(result))
    except StopIteration:
        return True
