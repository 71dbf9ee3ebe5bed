"""The record of a Python objective's evaluations."""

__lazy_modules__ = ["pandas"]

import copy
import gc
import itertools
import math
import sys
import types
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np
import pandas as pd

from memejax.core.objective import standardise
from memejax.core.outcome import Outcome
from memejax.spaces.layout import Layout
from memejax.storage.journal import Journal, Trial
from memejax.storage.spilling import BYTES_ON_DISK, SpillingList

# About what a trial takes beside its point.
_RECORD_BYTES = 256
# These are shared with the rest of the program, and lead to all of it.
_NEVER_COPIED = (type, types.ModuleType, types.FunctionType, types.BuiltinFunctionType, types.GeneratorType)
_OWN_COLUMNS = ("value", "violation", "failed", "error", "seconds", "aux")


def numbers_of(returned: object) -> tuple[float, Outcome | None]:
    """The value of what an objective returned, and the whole outcome if there is more to it."""
    if isinstance(returned, float):
        return returned, None
    outcome = standardise(returned, np)
    plain = outcome.constraints is None and outcome.residuals is None and outcome.aux is None
    value = float(outcome.value)
    return value, None if plain else outcome.replace(value=value, aux=_copied(outcome.aux))


def _copied(aux: Any) -> Any:
    """The objective may write into the same buffer on its next call. What cannot be copied is kept itself."""
    try:
        return copy.deepcopy(aux)
    except Exception:  # a lock, an open file or a connection, each with an error of its own
        if type(aux) is dict:
            return {key: _copied(part) for key, part in aux.items()}
        return type(aux)(map(_copied, aux)) if type(aux) in (list, tuple) else aux


def violation(trial: Trial) -> float:
    if trial.details is None or trial.details.constraints is None:
        return 0.0
    return float(np.maximum(trial.details.constraints, 0).sum())


def has_failed(trial: Trial) -> bool:
    return not (math.isfinite(trial.value) and math.isfinite(violation(trial)))


def without_aux(trial: Trial) -> Trial:
    """Only the best point and the table of trials need an aux, which may be large."""
    if trial.details is None or trial.details.aux is None:
        return trial
    return trial._replace(details=trial.details.replace(aux=None))


def _shapes(details: Outcome | None) -> dict[str, Any]:
    parts = {name: getattr(details, name, None) for name in ("constraints", "residuals")}
    return {name: None if part is None else np.shape(part) for name, part in parts.items()}


def _bytes_in(aux: object) -> int:
    """Roughly, with all that it holds. Each part counts once, since an object may refer to itself."""
    total = 0
    seen = set()
    waiting = [aux]
    while waiting:
        part = waiting.pop()
        if id(part) in seen or isinstance(part, _NEVER_COPIED):
            continue
        seen.add(id(part))
        if isinstance(part, np.ndarray | jax.Array):
            total += part.nbytes
        else:
            # A table's own size would count its arrays a second time.
            total += object.__sizeof__(part) if hasattr(part, "__dict__") else sys.getsizeof(part)
            waiting += gc.get_referents(part)
    return total


class Caller:
    """Makes the arguments of each call, and turns what comes of it into a trial."""

    def __init__(self, fun: Callable[..., Any], args: tuple, noise: list[int] | None, skip_errors: bool) -> None:
        self.fun = fun
        self._args = args
        self._noise = noise
        self._skip_errors = skip_errors

    def arguments(self, layout: Layout, values: np.ndarray, number: int) -> tuple:
        """Each call of a noisy objective has a generator of its own, so none depends on those before it."""
        noise = () if self._noise is None else (np.random.default_rng([*self._noise, number]),)
        return layout.to_python(values), *noise, *self._args

    def outcome(self, call: Callable[..., Any], *arguments: object) -> tuple[float, Outcome | None, str]:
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
        upcoming: The next of those that the journal held when it was opened. They are entered again, not paid for.
        kept: The trials, with their violation as their only constraint, and with no residuals or aux.
    """

    def __init__(self, journal: Journal | None = None) -> None:
        self.journal = journal
        self.count = 0
        self.example: Outcome | None = None
        self.kept = SpillingList()
        # Apart, so that a large aux never crowds out the points.
        self._auxes = SpillingList()
        self._is_plain = False
        self._replay: Iterator[Trial] = iter(()) if journal is None else journal.recorded()
        self.upcoming = next(self._replay, None)

    def claim(self) -> None:
        """Before an evaluation is paid for. What other writers have added to the journal becomes `upcoming`."""
        if self.journal is not None:
            seen = self.journal.count
            self.journal.claim()
            if self.journal.count > seen:
                self._replay = self.journal.recorded(skip=seen)
                self.upcoming = next(self._replay, None)

    def __getstate__(self) -> dict[str, Any]:
        """A result can be pickled or copied, without the open file."""
        return vars(self) | {"journal": None, "_replay": None}

    def check(self, value: float, details: Outcome | None, example: Outcome | None = None) -> None:
        if details is None and self._is_plain:
            return
        example = self.example or example
        if example is not None and math.isfinite(value) and _shapes(details) != _shapes(example):
            raise ValueError(
                f"the objective's first outcome had the shapes {_shapes(example)}, but a later one {_shapes(details)}"
            )

    def replayed(self) -> Trial:
        assert self.upcoming is not None
        trial = self.upcoming
        self.upcoming = next(self._replay, None)
        return trial

    def add(self, trial: Trial, is_new: bool = True) -> None:
        if trial.details is not None or not self._is_plain:
            self.check(trial.value, trial.details)
            if self.example is None and math.isfinite(trial.value):
                self.example = (trial.details or Outcome(0.0)).replace(aux=None)
                self._is_plain = _shapes(self.example) == _shapes(None)
        self.count += 1
        if trial.details is None:
            self.kept.add(trial, _RECORD_BYTES + trial.values.nbytes)
        else:
            broken = None if trial.details.constraints is None else Outcome(trial.value, violation(trial))
            self.kept.add(trial._replace(details=broken), 2 * _RECORD_BYTES + trial.values.nbytes)
            if trial.details.aux is not None:
                self._auxes.add((self.count - 1, trial.details.aux), _bytes_in(trial.details.aux))
        if is_new and self.journal is not None:
            self.journal.append(trial)

    def frame(self, layout: Layout, count: int) -> "pd.DataFrame":
        """A DataFrame of the first `count` trials."""
        trials = list(itertools.islice(self.kept, count))
        if len(trials) < count:
            raise ValueError(
                f"only {len(trials):,} of this run's {count:,} trials could be kept: they filled the temporary folder, "
                f"or the limit of {BYTES_ON_DISK / 2**30:g} GiB"
            )
        table = np.array([trial.values for trial in trials]).reshape(count, layout.size)
        columns: dict[str, Any] = {}
        for name, column in layout.named_columns(table):
            # Pandas would turn None into NaN, and 1 beside 2.5 into 1.0.
            kind = object if isinstance(column, list) and len(set(map(type, column))) > 1 else None
            columns[f"x.{name}" if name in _OWN_COLUMNS else name] = pd.Series(column, dtype=kind)
        columns["value"] = np.array([trial.value for trial in trials], float)
        if self.example is not None and self.example.constraints is not None:
            columns["violation"] = [np.nan if has_failed(trial) else violation(trial) for trial in trials]
        columns["failed"] = np.array([has_failed(trial) for trial in trials], bool)
        columns["error"] = [trial.error for trial in trials]
        columns["seconds"] = np.array([trial.seconds for trial in trials], float)
        auxes = dict(itertools.takewhile(lambda entry: entry[0] < count, self._auxes))
        if auxes:
            columns["aux"] = pd.Series(np.fromiter(map(auxes.get, range(count)), object, count), dtype=object)
        return pd.DataFrame(columns)
