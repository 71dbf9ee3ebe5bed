"""Whether the objective of a resumed run is still the one that its checkpoint was made with.

It is judged by its values, since code and traces change with a fixed crash or another version of JAX. The best point
is the telling one: far from it, large values hide a change that moves the optimum.
"""

import math
from collections.abc import Callable

import numpy as np

from memejax.core.outcome import Outcome
from memejax.core.problem import Problem
from memejax.frontends.coarseness import fits_float32
from memejax.frontends.probing import BATCH, Prober
from memejax.frontends.trials import Caller, has_failed, violation
from memejax.frontends.workers import Pool
from memejax.spaces.values import nearest
from memejax.storage.checkpoint import RunFolder
from memejax.storage.journal import Trial

# Another machine or compiler may round differently, by up to this many units in the last place.
_ROUNDING = 100
# With two calls that differ by noise, a gap of this many times their difference is a change in any case; and one of
# the smaller multiple is a change if it also exceeds the spread of the stored values around the best point.
_SURE_GAP = 1000
_LIKELY_GAP = 10
_NEIGHBOURS = 16


def _refuse(folder: RunFolder, before: np.ndarray, now: np.ndarray) -> None:
    if before.shape != now.shape:
        folder.refuse("objective", ", which returns other constraints or residuals")
    waiver = " (if that is only noise, resume with mj.Checkpoint(folder, verify=False))"
    at = int(np.argmax(np.nan_to_num(np.abs(now - before), nan=math.inf)))
    folder.refuse("objective", f": at the best point it gave {before[at]:.15g}, and now gives {now[at]:.15g}{waiver}")


def _agree(first: np.ndarray, second: np.ndarray, tolerance: float | np.ndarray) -> bool:
    if first.shape != second.shape:
        return False
    with np.errstate(invalid="ignore"):
        is_near = np.abs(first - second) <= tolerance
    return bool((is_near | (first == second) | (np.isnan(first) & np.isnan(second))).all())


def _rounding_of(prober: Prober) -> float:
    objective = prober.problem.objective
    dtype = np.float32 if objective is not None and objective.value_dtype == np.float32 else np.float64
    return _ROUNDING * float(np.finfo(dtype).eps)


def verify_at_random_points(prober: Prober, folder: RunFolder) -> None:
    """For a JAX objective. A new folder is given the values to hold later runs against."""
    # Drawn even where some are stored, since processes that share a mesh must make the same calls.
    points = prober.random_values()
    points = np.array(folder.choices.get("probes", points))
    outcomes = prober(points)
    found = np.append(outcomes[:, 0], outcomes[:, 1:])
    if "probes" not in folder.choices:
        folder.record(probes=points.tolist(), probed=found.tolist())
    expected = np.array(folder.choices["probed"])
    if folder.settings.verify and not _agree(found, expected, _rounding_of(prober) * np.abs(expected)):
        folder.refuse("objective")


def verify_at_best_point(prober: Prober, folder: RunFolder, values: np.ndarray, expected: np.ndarray) -> None:
    """For a JAX objective. `expected` is the value, and any constraints that were stored with it."""
    rounding = _rounding_of(prober)
    # Where terms cancel, rounding moves a value far more than its size suggests. Nudges of the point show how far.
    nudges = rounding * np.random.default_rng(0).choice([-1, 1], (BATCH - 1, len(values)))
    nudges[1] = -nudges[0]
    is_real = prober.domain.smooth
    outcomes = prober(np.vstack([values, np.where(is_real, nearest(prober.domain, values * (1 + nudges)), values)]))
    found, *nudged = outcomes[:, : len(expected)]
    with np.errstate(invalid="ignore"):
        moved = np.nan_to_num(np.abs(nudged - found), nan=0, posinf=0).max(axis=0)
    # Under noise the nudged points have other samples.
    tolerance = rounding * np.abs(expected) + (0 if prober.problem.noisy else moved)
    if not _agree(found, expected, tolerance):
        _refuse(folder, expected, found)


def _numbers(value: float, details: Outcome | None) -> np.ndarray:
    """The value and any constraints, and a zero for each residual, since the value speaks for those."""
    if details is None or not math.isfinite(value):
        return np.array([value if math.isfinite(value) else math.nan])
    constraints = () if details.constraints is None else details.constraints
    return np.concatenate([[value], constraints, np.zeros(0 if details.residuals is None else len(details.residuals))])


class PythonCheck:
    """Calls a Python objective at the journal's best point: once, and again if the first call disagrees."""

    def __init__(self, folder: RunFolder, problem: Problem) -> None:
        self._folder = folder
        self._problem = problem
        self._unit = np.asarray(problem.domain.unit)

    def _standing(self, trial: Trial) -> tuple[float, float]:
        """Which trial is most worth checking: feasibility first, then value."""
        return (math.inf, math.inf) if has_failed(trial) else (violation(trial), self._problem.sign * trial.value)

    def run(self, caller: Caller, pool: Pool) -> None:
        # A call that crashed says nothing about the objective, which may have been fixed since.
        returned = (trial for trial in self._folder.journal().recorded() if not trial.error)
        best = min(returned, key=self._standing, default=None)
        if best is None:
            return

        def call(number: int) -> np.ndarray:
            future = pool.submit(caller.fun, *caller.arguments(self._problem.layout, best.values, number))
            return _numbers(*caller.outcome(future.result)[:2])

        self._judge(best, call)

    def _judge(self, best: Trial, call: Callable[[int], np.ndarray]) -> None:
        stored = _numbers(best.value, best.details)
        # A noisy objective gets the generator that it had, unless workers returned their results out of order.
        first = call(best.asked)
        if _agree(first, stored, 0):
            return
        table, distances = self._stored_outcomes(best, stored)
        tolerance = self._tolerance(best, stored, table)
        if _agree(first, stored, tolerance):
            return
        second = call(0)
        if _agree(second, stored, tolerance):
            return
        if first.shape == second.shape == stored.shape:
            noise = np.abs(first - second)
            local_spread = np.ptp(table[np.argsort(distances)[:_NEIGHBOURS]], axis=0)
            allowed = np.maximum(_LIKELY_GAP * noise, 2 * local_spread)
            allowed = allowed if self._problem.noisy else np.minimum(allowed, _SURE_GAP * noise)
            if _agree(first, stored, tolerance + allowed):
                return
        _refuse(self._folder, stored, second if np.isnan(first[0]) else first)

    def _stored_outcomes(self, best: Trial, stored: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """A row of numbers for each trial that did not fail, and how far each is from the best."""
        rows = []
        distances = []
        for trial in self._folder.journal().recorded():
            if not has_failed(trial):
                rows.append(_numbers(trial.value, trial.details))
                distances.append(np.abs((trial.values - best.values) / self._unit).max())
        return np.array(rows or [stored]), np.array(distances or [0])

    def _tolerance(self, best: Trial, stored: np.ndarray, table: np.ndarray) -> np.ndarray:
        """What rounding can explain: in the numbers themselves, and in the terms that cancel near an optimum."""
        is_single = fits_float32(table) and (table != np.round(table)).any()
        rounding = _ROUNDING * float(np.finfo(np.float32 if is_single else np.float64).eps)
        # The first trials show how large the numbers are across the box. Over a move of the point's own rounding,
        # a constraint changes in proportion, and the value as a sum of squares does.
        across_box = np.median(np.abs(table[:_NEIGHBOURS]), axis=0)
        move = rounding * min(np.abs(best.values / self._unit).max(), 1)
        cancelled = move * across_box
        in_root = move * math.sqrt(across_box[0])
        cancelled[0] = in_root * (in_root + 2 * math.sqrt(abs(stored[0])))
        return rounding * np.abs(stored) + cancelled
