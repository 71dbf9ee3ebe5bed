"""Whether rounding in an objective's values hides where its optimum is, as it does for 1e8 + x**2 in float32.

A true plateau ends in a step that is far above rounding. One that rounding has made ends in a step of a unit or two in
the last place, and that tells them apart.
"""

import math
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from memejax.frontends.probing import Prober
from memejax.spaces.domain import Domain
from memejax.spaces.values import nearest, spans, whole_moves
from memejax.storage.journal import Trial

# The optimum counts as placed if the values change within this share of each range. In float32 they must also change
# within the larger share of the variable's own size, since wide bounds excuse nothing that float64 would get right.
_SHARE_OF_RANGE = 1e-3
_SHARE_OF_SIZE = 0.05
# In units in the last place: a change that may be rounding alone, and the largest first step of a rounded slope.
_ROUNDING = 2
_FIRST_STEP = 8
# Float64 values below this size are not examined, which spares nearly every run the cost.
_LARGE_FLOAT64 = 1e9
# From this size on, float32 skips whole numbers.
_LARGE_FLOAT32 = 2.0**24
_MOST_VARIABLES = 6
_MOST_DOUBLINGS = 40


class Coarseness(NamedTuple):
    """The finding that values of this type, at the size of the best one, are too coarse."""

    dtype: type
    value: float

    @property
    def is_avoidable(self) -> bool:
        """Whether a wider precision would give a better answer."""
        return self.dtype is np.float32

    def __str__(self) -> str:
        remedy = "Compute the objective in float64, or take" if self.is_avoidable else "Take"
        return (
            f"the values are too coarse to place the optimum: near {self.value:.6g}, {self.dtype.__name__} has steps "
            f"of {_last_place(self.value, self.dtype):.3g}. {remedy} the constant part out of the value"
        )


def fits_float32(numbers: Any) -> bool:
    with np.errstate(over="ignore"):
        return np.array_equal(np.asarray(numbers, np.float32).astype(float), numbers, equal_nan=True)


def _last_place(value: float, dtype: type) -> float:
    return float(np.spacing(dtype(abs(value))))


def _least_moves(domain: Domain, values: np.ndarray, dtype: type) -> np.ndarray:
    """How far each variable may move without a change in value."""
    moves = _SHARE_OF_RANGE * spans(domain, values)
    if dtype is np.float32:
        moves = np.minimum(moves, _SHARE_OF_SIZE * np.maximum(np.abs(values), 1))
    return whole_moves(domain, moves)


def coarseness_on_device(prober: Prober, values: np.ndarray, value: float) -> Coarseness | None:
    """By steps from the best point along some axes. At least half of those that matter must be coarse."""
    domain = prober.domain
    objective = prober.problem.objective
    is_single = objective is not None and objective.has_float32 and fits_float32(value)
    variables = np.flatnonzero(domain.free)
    if value == 0 or not variables.size or not (is_single or abs(value) > _LARGE_FLOAT64):
        return None
    dtype: type = np.float32 if is_single else np.float64
    variables = variables[:: -(-len(variables) // _MOST_VARIABLES)]
    moves = _least_moves(domain, values, dtype)
    centre = prober(values[None])[0, 0]
    coarse = 0
    sharp = 0
    for doublings in range(_MOST_DOUBLINGS):
        steps = np.zeros((len(variables), domain.size))
        steps[np.arange(len(variables)), variables] = 2.0**doublings * moves[variables]
        wanted = values + np.concatenate([steps, -steps])
        points = np.where(domain.free, nearest(domain, wanted), values)
        changes = np.abs(prober(points)[:, 0] - centre).reshape(2, -1).max(axis=0) / _last_place(value, dtype)
        is_slight = (changes > 0) & (changes <= (_FIRST_STEP if doublings else _ROUNDING))
        coarse += is_slight.sum()
        sharp += (~is_slight & (changes != 0)).sum()
        has_room = (points == wanted).all(axis=1).reshape(2, -1).any(axis=0)
        variables = variables[(changes == 0) & has_room]
        if not variables.size or sharp > coarse + variables.size:
            break
    if coarse + sharp == 0:
        # Nothing changes the value at all. Beside constraints a small constant is most likely meant.
        is_coarse = abs(value) >= _LARGE_FLOAT32 or not prober.problem.task.constrained
    else:
        is_coarse = coarse >= sharp
    return Coarseness(dtype, value) if is_coarse else None


def coarseness_of_trials(
    trials: Iterable[Trial], domain: Domain, values: np.ndarray, value: float
) -> Coarseness | None:
    """By what a Python objective has returned, since each further call would have to be paid for."""
    if value == 0 or not domain.smooth.any() or not (fits_float32(value) or abs(value) > _LARGE_FLOAT64):
        return None
    seen = np.array([trial.value for trial in trials if math.isfinite(trial.value)])
    # Small whole numbers, or a single value, fit float32 by chance.
    is_telling = (seen != value).any() and (abs(value) >= _LARGE_FLOAT32 or (seen != np.round(seen)).any())
    dtype: type = np.float32 if is_telling and fits_float32(seen) else np.float64
    if dtype is np.float64 and abs(value) <= _LARGE_FLOAT64 and (seen != value).any():
        return None
    if (seen == value).all():
        return Coarseness(dtype, value) if abs(value) >= _LARGE_FLOAT32 and len(seen) > 1 else None
    last_place = _last_place(value, dtype)
    if np.abs(seen[seen != value] - value).min() > _FIRST_STEP * last_place:
        return None
    moves = _least_moves(domain, values, dtype)
    # It is placed if a point close by has another value, or if all that tie with it agree on some variable.
    agreed = domain.smooth
    for trial in trials:
        is_close = np.abs(trial.values - values) <= moves
        if abs(trial.value - value) <= _ROUNDING * last_place:
            agreed = agreed & is_close
        elif is_close.all() and math.isfinite(trial.value):
            return None
    return None if agreed.any() else Coarseness(dtype, value)
