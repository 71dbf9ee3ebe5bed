"""The record of a Python objective's evaluations."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from memejax.core.layout import Layout
from memejax.core.objective import standardise
from memejax.core.outcome import Outcome
from memejax.storage.journal import Journal, Trial

# A run that holds more numbers than this, counting 32 for each trial's own record, no longer keeps its trials.
MOST_NUMBERS = 2**24
_OWN_COLUMNS = ("value", "violation", "failed", "error", "seconds", "aux")


def numbers_of(returned: Any) -> tuple[float, Outcome | None]:
    """The value of what an objective returned, and the whole outcome if there is more to it."""
    if isinstance(returned, float):
        return returned, None
    outcome = standardise(returned, np)
    plain = outcome.constraints is None and outcome.residuals is None and outcome.aux is None
    return float(outcome.value), None if plain else outcome.replace(value=float(outcome.value))


def violation(trial: Trial) -> float:
    if trial.details is None or trial.details.constraints is None:
        return 0.0
    return float(np.maximum(trial.details.constraints, 0).sum())


def has_failed(trial: Trial) -> bool:
    return not (math.isfinite(trial.value) and math.isfinite(violation(trial)))


def _shapes(details: Outcome | None) -> dict[str, Any]:
    parts = {name: getattr(details, name, None) for name in ("constraints", "residuals")}
    return {name: None if part is None else np.shape(part) for name, part in parts.items()}


def _weight(part: Any) -> int:
    """About how many numbers it holds."""
    if isinstance(part, dict | list | tuple):
        return sum(map(_weight, part.values() if isinstance(part, dict) else part))
    return getattr(part, "nbytes", 8) // 8


class Caller:
    """Makes the arguments of each call, and turns what comes of it into a trial."""

    def __init__(self, fun: Callable[..., Any], args: tuple, noise: Any, skip_errors: bool) -> None:
        self.fun, self._args, self._noise, self._skip_errors = fun, args, noise, skip_errors

    def arguments(self, layout: Layout, values: np.ndarray, number: int) -> tuple:
        """Each call of a noisy objective has a generator of its own, so none depends on those before it."""
        noise = () if self._noise is None else (np.random.default_rng([*self._noise, number]),)
        return layout.to_python(values), *noise, *self._args

    def outcome(self, call: Callable[..., Any], *arguments: Any) -> tuple[float, Outcome | None, str]:
        try:
            returned = call(*arguments)
        except Exception as error:
            if not self._skip_errors:
                raise
            return math.nan, None, f"{type(error).__name__}: {error}"
        return *numbers_of(returned), ""


class Trials:
    """Every evaluation in the order of arrival, and in a journal if there is one.

    Attributes:
        example: The first finite outcome, whose shapes all others must have.
        replay: What the journal held when it was opened, from `upcoming` on. These are entered again, not paid for.
    """

    def __init__(self, journal: Journal | None = None) -> None:
        self.journal, self.kept, self.count = journal, list[Trial](), 0
        self.example: Outcome | None = None
        self._shapes, self._is_plain, self.room = _shapes(None), False, float(MOST_NUMBERS)
        self._replay: Iterator[Trial] = iter(()) if journal is None else journal.recorded()
        self.upcoming = next(self._replay, None)

    def __getstate__(self) -> dict[str, Any]:
        """A result can be pickled or copied, without the open file."""
        return vars(self) | {"journal": None, "_replay": None}

    def check(self, value: float, details: Outcome | None, example: Outcome | None = None) -> None:
        example = self.example or example
        if example is not None and math.isfinite(value) and _shapes(details) != _shapes(example):
            raise ValueError(
                f"the objective's first outcome had the shapes {_shapes(example)}, but a later one {_shapes(details)}"
            )

    def replayed(self) -> Trial:
        assert self.upcoming is not None
        trial, self.upcoming = self.upcoming, next(self._replay, None)
        return trial

    def add(self, trial: Trial, is_new: bool = True) -> None:
        if trial.details is not None or not self._is_plain:
            self.check(trial.value, trial.details)
            if self.example is None and math.isfinite(trial.value):
                self.example = (trial.details or Outcome(0.0)).replace(aux=None)
                self._is_plain = _shapes(self.example) == _shapes(None)
        self.count += 1
        self.room -= 32 + len(trial.values)
        if trial.details is not None:
            parts = (trial.details.constraints, trial.details.residuals, trial.details.aux)
            self.room -= sum(map(_weight, parts))
        if self.room >= 0:
            self.kept.append(trial)
        if is_new and self.journal is not None:
            self.journal.append(trial)

    def frame(self, layout: Layout, count: int) -> Any:
        """A DataFrame of the first `count` trials."""
        import pandas as pd  # here, since it is slow to load

        if count > len(self.kept):
            raise ValueError(f"this run was too long to keep its trials: more than {MOST_NUMBERS:,} numbers")
        trials = self.kept[:count]
        table = np.array([trial.values for trial in trials]).reshape(count, len(layout.sorts))
        columns: dict[str, Any] = {}
        for name, column in layout.named_columns(table):
            # Pandas would turn the option None into NaN.
            kind = object if isinstance(column, list) and any(option is None for option in column) else None
            columns[f"x.{name}" if name in _OWN_COLUMNS else name] = pd.Series(column, dtype=kind)
        columns["value"] = np.array([trial.value for trial in trials], float)
        if self.example is not None and self.example.constraints is not None:
            columns["violation"] = [np.nan if has_failed(trial) else violation(trial) for trial in trials]
        columns["failed"] = np.array([has_failed(trial) for trial in trials], bool)
        columns["error"] = [trial.error for trial in trials]
        columns["seconds"] = np.array([trial.seconds for trial in trials], float)
        auxes = [getattr(trial.details, "aux", None) for trial in trials]
        if any(aux is not None for aux in auxes):
            columns["aux"] = pd.Series(auxes, dtype=object)
        return pd.DataFrame(columns)
